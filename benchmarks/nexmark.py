"""Nexmark's events, and its queries for each engine. The queries are read from $BIFRONS_SUITES/nexmark."""

import os
import re
from pathlib import Path

import duckdb

QUERIES = range(24)
#: The others need all of history for each result.
LIVE = {0, 1, 2, 5, 7, 8, 10, 11, 12, 13, 14, 21, 22}
#: Flink has no OVER function on rows that change.
NOT_IN_FLINK = {6}
#: Flink rounds a mean of integers down.
INTEGER_MEANS = {4, 17}

# Of 50 events, one is a person, three are auctions and the rest are bids, half of them on a hot auction. No two have
# the same time, and no two bids on an auction the same price, so that the first rows in an order are always the same.
EVENTS = """
WITH numbered AS (
  SELECT i, CASE WHEN i % 50 = 0 THEN 0 WHEN i % 50 < 4 THEN 1 ELSE 2 END AS event_type,
         1000 + i // 50 AS persons, 1000 + i // 50 * 3 + least(i % 50, 3) AS auctions,
         TIMESTAMP '2025-01-01 17:30:00' + to_milliseconds(3 * i) AS moment,
         (hash(i) % 1000003)::BIGINT AS a, (hash(i, 1) % 1000003)::BIGINT AS b, (hash(i, 2) % 1000003)::BIGINT AS c
  FROM range({count}) AS numbers(i) WHERE i // 1000 % {files} = {file}
), timed AS (
  SELECT *, strftime(moment, '%Y-%m-%d %H:%M:%S.%g') AS dateTime, left(repeat(md5(i::VARCHAR), 3), 60 + a % 20) AS extra
  FROM numbered
)
SELECT event_type, dateTime,
  if(event_type = 0, {{id: persons, name: 'person ' || a % 99, emailAddress: a || '@example.org', creditCard: b || ' ' || c,
     city: 'city ' || b % 10, state: ['AZ', 'CA', 'ID', 'OR', 'WA', 'WY'][1 + c % 6], dateTime: dateTime, extra: extra}},
     NULL) AS person,
  if(event_type = 1, {{id: auctions, itemName: 'item ' || a, description: 'about ' || b, initialBid: a, reserve: a + b,
     dateTime: dateTime, expires: strftime(moment + to_milliseconds(c % 9000), '%Y-%m-%d %H:%M:%S.%g'),
     seller: persons - b % 40, category: 10 + c % 5, extra: extra}}, NULL) AS auction,
  if(event_type = 2, {{auction: if(a % 2 = 0, auctions // 100 * 100, auctions - b % 100), bidder: persons - c % 1000,
     price: floor(pow(10, b % 4700 / 1000))::BIGINT * 2000 + i % 2000,
     channel: if(c % 2 = 0, ['Google', 'Facebook', 'Baidu', 'Apple'][1 + a % 4], 'channel-' || a % 10000),
     url: 'https://example.org/' || a % 97 || '/' || b % 89 || '/' || c % 83 || '/item.htm?query=1'
          || if(b % 10 > 0, '&channel_id=' || a % 10000, ''),
     dateTime: dateTime, extra: extra}}, NULL) AS bid
FROM timed ORDER BY i
"""

# Where a query needs processing time or a Java function, or is not valid, all engines run it with these changes.
CHANGES = {
    6: [(r"FROM \(\s*SELECT \*, ROW.*", """FROM (
        SELECT A.seller, B.price, B.`dateTime`, ROW_NUMBER() OVER (PARTITION BY A.id ORDER BY B.price DESC) AS place
        FROM auction A JOIN bid B ON A.id = B.auction AND B.`dateTime` BETWEEN A.`dateTime` AND A.expires
    ) Q WHERE place = 1""")],
    12: [(r"TABLE B, DESCRIPTOR\(p_time\)", "TABLE bid, DESCRIPTOR(`dateTime`)")],
    13: [(r"\(SELECT \*, PROCTIME.*?\) B", "bid B"), (r"FOR SYSTEM_TIME AS OF B.p_time", "")],
    14: [(r"count_char\(extra, 'c'\)", "CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', ''))")],
    23: [(r"A\.dateTime", "A.`dateTime`")],
}  # fmt: skip

WINDOW = r"TABLE\(\s*(?:HOP|TUMBLE)\(TABLE (\w+), DESCRIPTOR\(`dateTime`\),(?: INTERVAL '(\d+)' SECOND,)? INTERVAL '(\d+)' SECOND\)\)"
SESSIONS = """
SELECT bidder, count(*), min(dateTime), max(dateTime) + INTERVAL 10 SECOND
FROM (SELECT *, sum(begins) OVER (PARTITION BY bidder ORDER BY dateTime) AS session
      FROM (SELECT *, coalesce(dateTime - lag(dateTime) OVER (PARTITION BY bidder ORDER BY dateTime)
                               >= INTERVAL 10 SECOND, true)::INT AS begins FROM bid))
GROUP BY bidder, session"""
MACROS = """
CREATE OR REPLACE MACRO split_index(text, sign, n) AS string_split(text, sign)[n + 1];
CREATE OR REPLACE MACRO extracted(text, pattern, n) AS if(regexp_matches(text, pattern), regexp_extract(text, pattern, n), NULL);
CREATE OR REPLACE MACRO date_format(time, pattern) AS
  if(pattern = 'HH:mm', strftime(time, '%H:%M'), strftime(time, '%Y-%m-%d'));
"""


def suite(name: str) -> str:
    text = (Path(os.environ["BIFRONS_SUITES"]) / "nexmark/queries" / name).read_text()
    return re.sub(r"--.*", "", text)


def query(number: int) -> str:
    """The SELECT of a query's file, in Flink's SQL, which is also how Bifrons reads it."""
    text = re.split(r"INSERT INTO \w+", suite(f"q{number}.sql"))[1].strip().rstrip(";")
    for pattern, replacement in CHANGES.get(number, []):
        text = re.sub(pattern, replacement, text, flags=re.DOTALL)
    return text


def views() -> list[str]:
    return [view for view in suite("ddl_views.sql").replace("${NEXMARK_TABLE}", "events").split(";") if view.strip()]


def columns() -> str:
    """The declared columns of the events, with a stored time in place of the computed one."""
    text = suite("ddl_gen.sql")
    return text[text.index("(") + 1 : text.index("`dateTime` AS")] + "`dateTime` TIMESTAMP(3)"


def generate(folder: Path, count: int) -> None:
    """Writes a file of events for each core, since Flink reads a file on one, and the static table."""
    (folder / "events").mkdir(parents=True)
    duck, files = duckdb.connect().execute("SET enable_progress_bar = false"), os.cpu_count() or 1
    for file in range(files):
        duck.execute(f"COPY ({EVENTS.format(count=count, files=files, file=file)}) TO '{folder}/events/{file}.json'")
    duck.execute(f"COPY (SELECT range AS key, 'v' || range AS value FROM range(10000)) TO '{folder}/side.json'")


def for_bifrons(folder: Path, number: int, around: str = "{}") -> str:
    tables = [
        f"CREATE STREAM events ({columns()}) WITH (source = '{folder}/events/*.json', time = 'dateTime')",
        *[f"CREATE TABLE side_input WITH (source = '{folder}/side.json')"] * (number == 13),
        *(view.replace("VIEW", "TEMPORARY VIEW") for view in views()),
    ]
    return ";\n".join([*tables, around.format(query(number))])


def for_flink(folder: Path) -> list[str]:
    source = "WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '{}')"
    watermark = "WATERMARK FOR `dateTime` AS `dateTime` - INTERVAL '4' SECOND"
    return [
        f"CREATE TABLE events ({columns()}, {watermark}) {source.format(folder / 'events')}",
        f"CREATE TABLE side_input (key BIGINT, `value` VARCHAR) {source.format(folder / 'side.json')}",
        *views(),
    ]


def for_duckdb(folder: Path, number: int) -> str:
    def windows(call: re.Match[str]) -> str:
        size = int(call[3]) * 1000
        step = int(call[2] or call[3]) * 1000
        end = f"epoch_ms(epoch_ms(dateTime) // {step} * {step} + ahead)"
        ends = f"range({step}, {size} + 1, {step}) AS ends(ahead)"
        return (
            f"(SELECT *, {end} AS window_end, {end} - to_milliseconds({size}) AS window_start FROM {call[1]}, {ends})"
        )

    own = SESSIONS if number == 11 else re.sub(WINDOW, windows, query(number)).replace("REGEXP_EXTRACT", "extracted")
    types = re.sub(r"ROW<(.*?)>", r"STRUCT(\1)", columns().replace("TIMESTAMP(3)", "TIMESTAMP"), flags=re.DOTALL)
    fields = re.findall(r"`?(\w+)`?\s+(STRUCT\(.*?\)|\w+)", types, flags=re.DOTALL)
    typed = ", ".join(f"'{name}': '{' '.join(kind.split())}'" for name, kind in fields)
    tables = [
        f"CREATE OR REPLACE VIEW events AS FROM read_json('{folder}/events/*.json', columns = {{{typed}}})",
        f"CREATE OR REPLACE VIEW side_input AS FROM '{folder}/side.json'",
        *(view.replace("VIEW", "OR REPLACE VIEW") for view in views()),
    ]
    return ";\n".join([MACROS, *tables, f"CREATE OR REPLACE TEMP TABLE peer AS {own}"]).replace("`", '"')
