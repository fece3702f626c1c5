"""A day of generated observations, and a query for each aggregate, family of functions and kind of join."""

from pathlib import Path

import duckdb

XSD = "http://www.w3.org/2001/XMLSchema#"
START_MS, HOUR_MS = 1_735_689_600_000, 3_600_000
SENSORS = 1000


def write(namespace: str, triples: int, folder: Path) -> None:
    """About this many triples in graph.nt. Those of the observations are also the events of stream.nq."""
    count = triples // 6

    def iri(name: str) -> str:
        return f"'<{namespace}' || {name} || '>'"

    def typed(value: str, datatype: str) -> str:
        return f"""'"' || {value} || '"^^<{XSD}{datatype}>'"""

    def instant(time_ms: str) -> str:
        return typed(f"strftime(epoch_ms({time_ms}), '%Y-%m-%dT%H:%M:%SZ')", "dateTime")

    def lines(subject: str, objects: dict[str, str]) -> str:
        pairs = ", ".join(f"'<{namespace}{predicate}> ' || {value}" for predicate, value in objects.items())
        return f"{iri(subject)} || ' ' || unnest([{pairs}]) || ' .' AS line"

    observation = {
        "sensor": iri(f"'sensor' || hash(i) % {SENSORS}"),
        "value": typed("hash(i + 1) % 1000 || '.' || 1 + hash(i + 2) % 9", "decimal"),
        "code": typed("hash(i + 3) % 1000", "integer"),
        "path": """'"/api/v' || hash(i + 4) % 3 || '/item/' || hash(i + 5) % 5000 || '"'""",
        "at": instant("time_ms"),
        "hour": instant(f"(time_ms // {HOUR_MS} + 1) * {HOUR_MS}"),
    }
    sensor = {"limit": typed("900 + i % 100", "integer"), "feeds": iri("'sensor' || i // 2")}
    folder.mkdir()
    options = "(FORMAT csv, HEADER false, QUOTE '', DELIMITER '|')"
    duckdb.connect().execute(f"""SET enable_progress_bar = false;
        CREATE TABLE events AS SELECT time_ms, {lines("'reading' || i", observation)}
            FROM (SELECT i, {START_MS} + i * {24 * HOUR_MS} // {count} AS time_ms FROM range({count}) t(i));
        COPY (SELECT time_ms || ' ' || line FROM events) TO '{folder}/stream.nq' {options};
        COPY (SELECT line FROM events UNION ALL SELECT {lines("'sensor' || i", sensor)} FROM range({SENSORS}) t(i))
            TO '{folder}/graph.nt' {options}""")


def total(pattern: str, value: str = "1") -> str:
    """One row, so that no side is timed for writing rows."""
    return f"SELECT (COUNT(*) AS ?n) (SUM({value}) AS ?total) {{ {pattern} }}"


def grouped(aggregate: str, predicate: str = "value", value: str = "?x") -> str:
    return total(f"SELECT ({aggregate} AS ?x) {{ ?o :sensor ?s ; :{predicate} ?v }} GROUP BY ?s", value)


def hourly(aggregate: str, pattern: str) -> tuple[str, str]:
    """With a window, and for a store that has none."""
    window = "FROM NAMED WINDOW :w ON STREAM :readings [RANGE PT1H STEP PT1H]"
    return (
        f"SELECT ({aggregate} AS ?x) {window} {{ WINDOW :w {{ {pattern} }} }}",
        f"SELECT ?window_end ({aggregate} AS ?x) {{ ?o :hour ?window_end . {pattern} }} GROUP BY ?window_end",
    )


PATH, AT, PAIR = "?o :path ?p", "?o :at ?t ; :hour ?h", "?o :value ?v ; :code ?c"
HIGHEST = "?o :value ?v FILTER NOT EXISTS { ?other :value ?w FILTER(?w > ?v) }"
QUERIES: dict[str, str | tuple[str, str]] = {
    "sum": grouped("SUM(?v)"),
    "mean": grouped("AVG(?v)"),
    "extremes": grouped("MAX(?v) - MIN(?v)"),
    "text-extreme": grouped("MAX(?v)", "path", "STRLEN(?x)"),
    "distinct-count": grouped("COUNT(DISTINCT ?v)", "code"),
    "concatenation": grouped("GROUP_CONCAT(?v)", "path", "STRLEN(?x)"),
    "distinct-rows": total("SELECT DISTINCT ?s ?c { ?o :sensor ?s ; :code ?c }"),
    "sorted": total("SELECT ?p { ?o :path ?p } ORDER BY ?p OFFSET 1000 LIMIT 1000", "STRLEN(?p)"),
    "arithmetic": total(PAIR, "ROUND(ABS(?v - ?c) / 4) + FLOOR(?v)"),
    "conditions": total(PAIR, "IF(?v < 100, 1, IF(?c IN (1, 5, 9), 2, COALESCE(?none, ?c)))"),
    "casts": total(PAIR, "xsd:integer(xsd:double(STR(?v))) + STRLEN(xsd:string(?c))"),
    "terms": total("?o :code ?c", "IF(isIRI(IRI(CONCAT(STR(?o), '/x'))) && DATATYPE(?c) = xsd:integer, 1, 0)"),
    "strings": total(PATH, "STRLEN(CONCAT(UCASE(?p), SUBSTR(?p, 3, 8), STRAFTER(?p, 'item/')))"),
    "unique-strings": total(PATH, "STRLEN(STRBEFORE(STRAFTER(SUBSTR(STR(?o), 9), '/'), '7'))"),
    "patterns": total(f"{PATH} FILTER REGEX(?p, 'v1.*/12')", "STRLEN(REPLACE(?p, '[0-9]+', 'n'))"),
    "hashes": total(f"{PATH} FILTER STRSTARTS(MD5(STR(?o)), 'a')", "STRLEN(ENCODE_FOR_URI(?p))"),
    "calendar": total(AT, "HOURS(?t) + MINUTES(?t) + DAY(?h)"),
    "durations": total(f"{AT} FILTER(?h - ?t > 'PT20M'^^xsd:dayTimeDuration)"),
    "shifted-times": total(f"{AT} FILTER(?t + 'PT20M'^^xsd:dayTimeDuration > ?h)"),
    "join": total("?o :sensor ?s ; :value ?v . ?s :limit ?l FILTER(?v > ?l)", "?v"),
    "left-join": total("?o :code ?c OPTIONAL { ?o :value ?v FILTER(?v > ?c) }", "COALESCE(?v, 0)"),
    "minus": total("?o :code ?c MINUS { ?o :value ?v FILTER(?v > 500) }", "?c"),
    "union": total("{ ?o :code ?x } UNION { ?o :value ?x }", "?x"),
    "subquery": total(
        "{ SELECT ?s (MAX(?x) AS ?v) { ?r :sensor ?s ; :value ?x } GROUP BY ?s } ?o :sensor ?s ; :value ?v"
    ),
    "closure": total("?o :sensor/:feeds+ :sensor5"),
    "highest": total(HIGHEST),
    "window-mean": hourly("AVG(?v)", "?o :value ?v"),
    "window-distinct": hourly("COUNT(DISTINCT ?p)", PATH),
    "window-join": hourly("SUM(?v)", f"{PAIR} FILTER(?v > ?c)"),
    "window-left-join": hourly("COUNT(?v)", "?o :code ?c OPTIONAL { ?o :value ?v FILTER(?v > ?c) }"),
    # Oxigraph would take minutes over the same pattern.
    "window-highest": (
        hourly("COUNT(?o)", HIGHEST)[0],
        """SELECT ?window_end (COUNT(?o) AS ?x) {
            { SELECT ?window_end (MAX(?w) AS ?v) { ?other :hour ?window_end ; :value ?w } GROUP BY ?window_end }
            ?o :value ?v ; :hour ?window_end } GROUP BY ?window_end""",
    ),
}
