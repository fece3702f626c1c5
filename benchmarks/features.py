"""Every kind of SQL over awkward data, ranked by the gap to DuckDB

Bifrons is a warm server that reads its store and uses nothing precomputed. DuckDB is asked in its own process, on its
own tables in memory, with hand-written SQL where it has no such window. Each query is reduced to its number of rows and
the sum of its column `x`, so that no side is timed for writing rows, and those two must agree.
"""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import duckdb
from harness import Timing, clocked, made, parse, parser, print_table, race, record, require, run
from planner import START_MS, copy_served, load, post

DAY_MS = 86_400_000


@dataclass(frozen=True)
class Data:
    """A day of events. Each field is SQL over the event's number `i`, and `n`, the number of events."""

    key: str = "hash(i) % 1000"
    name: str = "'s' || id"
    late_ms: str = "0"
    events: int | None = None

    def rows(self, events: int) -> str:
        n = self.events or events
        return f"""SELECT make_timestamptz(({START_MS} + i * {DAY_MS} // n - {self.late_ms}) * 1000) AS time,
            {self.name} AS sensor, id, i AS serial, (hash(i + 1) % 1000)::BIGINT AS code,
            (hash(i + 2) % 100000) / 100 AS value, '/api/v' || hash(i + 3) % 3 || '/item/' || hash(i + 4) % 5000 AS path
            FROM (SELECT i, n, ({self.key})::BIGINT AS id FROM (SELECT i, {n} AS n FROM range({n}) t(i)))"""


DATA = {
    "plain": Data(),
    "tiny": Data(key="hash(i) % 10", events=1000),
    "one key": Data(key="0"),
    "many keys": Data(key="hash(i) % n"),
    "skewed": Data(key="floor(1e6 ^ ((hash(i) % 1000000) / 1e6)) - 1"),
    "long keys": Data(name="'https://example.org/plant/' || repeat(md5(id::TEXT), 5)"),
    "late": Data(late_ms="if(hash(i + 5) % 10 = 0, hash(i + 6) % 3600000, 0)::BIGINT"),
}


def grouped(aggregate: str) -> str:
    return f"SELECT {aggregate} AS x FROM t GROUP BY sensor"


def tumbled(aggregate: str, size: str = "1 hour") -> tuple[str, str]:
    ours = f"SELECT {aggregate} AS x FROM TUMBLE(t, time, INTERVAL '{size}') GROUP BY window_end, sensor"
    return ours, f"SELECT {aggregate} AS x FROM t GROUP BY time_bucket(INTERVAL '{size}', time), sensor"


def each(value: str) -> str:
    return f"SELECT {value} AS x FROM t"


ORDERED = "PARTITION BY sensor ORDER BY time, serial"
PAIRS = "SELECT a.value - b.value AS x FROM (SELECT * FROM t WHERE code < 100) a {} JOIN (SELECT * FROM t WHERE code >= 990) b"
RANKED = "SELECT value AS x FROM {} QUALIFY row_number() OVER (PARTITION BY {} ORDER BY value DESC) <= 3"
FEATURES: dict[str, str | tuple[str, str]] = {
    "sum": grouped("sum(value)"),
    "by an integer": "SELECT avg(value) AS x FROM t GROUP BY id",
    "by two keys": "SELECT count(*) AS x FROM t GROUP BY sensor, code % 10",
    "extremes": grouped("max(value) - min(code)"),
    "deviation": grouped("stddev_pop(value)"),
    "median": grouped("median(value)"),
    "distinct count": grouped("count(DISTINCT code)"),
    "filtered count": grouped("count(*) FILTER (WHERE value > 500)"),
    "latest": grouped("max_by(value, serial)"),
    "text extreme": grouped("length(max(path))"),
    "covariance": grouped("covar_pop(value, code)"),
    "distinct rows": "SELECT length(sensor) AS x FROM (SELECT DISTINCT sensor, code FROM t)",
    "top": "SELECT value AS x FROM t ORDER BY value DESC LIMIT 10",
    "one key's rows": "SELECT value AS x FROM t WHERE id = 0",
    "arithmetic": each("sqrt(abs(value - code)) + round(value / 3) * ln(code + 1)"),
    "case": each("CASE WHEN value < 100 THEN 1 WHEN code IN (1, 5, 9) THEN 2 ELSE code END"),
    "text": each("length(upper(sensor) || substr(path, 3, 8))"),
    "like": "SELECT value AS x FROM t WHERE path LIKE '%v1%/12%'",
    "regular expression": each("regexp_extract(path, 'item/([0-9]+)', 1)::BIGINT"),
    "split": each("length(split_part(path, '/', 5))"),
    "calendar": each("hour(time) + day(time)"),
    "formatted time": each("length(strftime(time, '%Y-%m-%d %H:%M'))"),
    "tumble": tumbled("avg(value)"),
    "tumble, median": tumbled("median(value)"),
    "tumble, distinct": tumbled("count(DISTINCT code)"),
    "tumble, latest": tumbled("max_by(value, serial)"),
    "hop": (
        "SELECT sum(value) AS x FROM HOP(t, time, INTERVAL '10 minutes', INTERVAL '1 hour') GROUP BY window_end, sensor",
        """SELECT sum(part) AS x FROM (SELECT sensor, epoch_ms(time) // 600000 AS pane, sum(value) AS part FROM t
           GROUP BY ALL), range(6) r(later) GROUP BY sensor, pane + later""",
    ),
    "session": (
        "SELECT count(*) AS x FROM SESSION(t, time, INTERVAL '1 minute') GROUP BY window_start, window_end, sensor",
        f"""SELECT count(*) AS x FROM (SELECT sensor, sum(begins) OVER ({ORDERED}) AS session FROM
            (SELECT *, coalesce(time - lag(time) OVER ({ORDERED}) >= INTERVAL '1 minute', true)::INT AS begins FROM t))
            GROUP BY sensor, session""",
    ),
    "top of each window": (
        RANKED.format("TUMBLE(t, time, INTERVAL '1 minute')", "window_end"),
        RANKED.format("t", "time_bucket(INTERVAL '1 minute', time)"),
    ),
    "top of each key": RANKED.format("t", "sensor"),
    "lag": each(f"abs(value - lag(value) OVER ({ORDERED}))"),
    "frame of rows": each(f"avg(value) OVER ({ORDERED} ROWS 10 PRECEDING)"),
    "frame of time": each("max(value) OVER (PARTITION BY sensor ORDER BY time RANGE INTERVAL '5 minutes' PRECEDING)"),
    "static join": "SELECT sum(value * weight) AS x FROM t JOIN codes USING (code) GROUP BY kind",
    "interval join": PAIRS.format("")
    + " ON a.sensor = b.sensor AND b.time BETWEEN a.time - INTERVAL '10 seconds' AND a.time",
    "as-of join": PAIRS.replace("a.value - b.value", "b.serial - b.serial % 1000").format("ASOF")
    + " ON a.sensor = b.sensor AND a.time >= b.time",
    "semi join": "SELECT value AS x FROM t WHERE sensor IN (SELECT sensor FROM t WHERE value > 999)",
}
CODES = "SELECT i AS code, 'kind ' || i % 7 AS kind, i / 10 AS weight FROM range(1000) t(i)"


def reduced(query: str) -> str:
    return f"SELECT count(*) AS n, coalesce(sum(x), 0) AS total FROM ({query})"


def ask(connection: HTTPConnection, query: str) -> list[float]:
    reply = post(connection, "/api/query?format=csv&plan=events", query, "application/sql")
    return [float(cell) for cell in reply.split()[1].split(b",")]


def fill(bifrons: Path, rows: str, store: Path) -> None:
    load(bifrons, store, "t", rows)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        duckdb.execute(f"COPY ({CODES}) TO '{file.name}' (USE_TMP_FILE false)")
        run(bifrons, "load", "--table", f"codes={file.name}", "--data", store)


def measure(
    bifrons: Path, work: Path, data: str, events: int, features: Sequence[str], runs: int
) -> Iterator[tuple[str, list[Timing]]]:
    rows = DATA[data].rows(events)
    store = made(work / f"features-{data.replace(' ', '-')}-{events}", partial(fill, bifrons, rows))
    with tempfile.TemporaryDirectory() as spill, duckdb.connect(config={"temp_directory": spill}) as peer:
        # Without a zone, DuckDB's functions of time need no calendar library.
        peer.execute(
            f"SET TimeZone = 'UTC'; CREATE TABLE t AS SELECT * REPLACE (time::TIMESTAMP AS time) FROM ({rows})"
        )
        peer.execute(f"SET enable_progress_bar = false; CREATE TABLE codes AS {CODES}")
        with copy_served(bifrons, store) as (_, connection, _):
            for feature in features:
                texts, name = FEATURES[feature], f"{feature}, {data}"
                own, other = map(reduced, (texts, texts) if isinstance(texts, str) else texts)
                ours, theirs = partial(ask, connection, own), partial(lambda text: peer.sql(text).fetchall()[0], other)
                answers = ours(), theirs()
                require(all(map(partial(math.isclose, rel_tol=1e-6), *answers)), f"{name}: {answers}")
                timings = race(runs, clocked(ours), clocked(theirs))
                record(name, dict(zip(["Bifrons", "DuckDB"], timings, strict=True)))
                yield name, timings


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("features", nargs="*", help=f"of {', '.join(FEATURES)}; all by default")
    flags.add_argument("--data", nargs="+", choices=DATA, default=list(DATA), help="the shapes of the data")
    flags.add_argument("--events", type=int, default=5_000_000, help="of each shape but the tiny one")
    flags.set_defaults(runs=3)
    options = parse(flags, events=5_000, data=["skewed", "late"])
    features = options.features or list(FEATURES)
    cases = [
        (theirs.median / ours.median, name, ours, theirs)
        for data in options.data
        for name, (ours, theirs) in measure(options.bifrons, options.work, data, options.events, features, options.runs)
    ]
    rows = ([name, ours, theirs, f"{ratio:.2f}x"] for ratio, name, ours, theirs in sorted(cases))
    print_table(["Case", "Bifrons", "DuckDB", "As fast"], rows, f"DuckDB {duckdb.__version__}")


if __name__ == "__main__":
    main()
