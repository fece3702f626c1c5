#!/usr/bin/env python3
"""Streaming SQL over files, beside DuckDB and Flink.

Bifrons is timed as a whole process that writes its rows as JSON Lines: to a file, or for Nexmark to nowhere. DuckDB
is timed from an open connection to its result in a temporary table. Flink is timed in a JVM that has run the job
before, from submission to the end of the job, and discards its rows. So neither peer pays for start-up or output.

The main job and Nexmark's queries come from $BIFRONS_SUITES. flink.py says how Flink is found and set up.
"""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import flink
import nexmark
from backtest import SLOWDOWN_FRAMES, SLOWDOWN_TOTALS, Benchmark
from harness import ROOT, Timing, absent, made, parse, parser, print_table, race, record, require, run

Row = tuple[object, ...]

#: Answers are compared cell by cell at this many events, and by their number of rows at full size.
CHECKED_EVENTS = 20_000
TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.(\d+))?Z?")

HALF_HOURS = "FROM TABLE(HOP(TABLE traffic, DESCRIPTOR(`time`), INTERVAL '5' MINUTE, INTERVAL '30' MINUTE))"
GROUPS = "GROUP BY window_start, window_end, road"
MEAN = f"SELECT window_end, road, avg(speed) AS mean {HALF_HOURS} {GROUPS}"
USUAL = MEAN.replace(" AS mean", " AS mean, usual(avg(speed), INTERVAL '7' DAY, 8) AS usual")
SLID = """
WITH panes AS (
  SELECT road, epoch_ms(time) // 300000 + 1 AS pane, sum(speed) AS total, count(*) AS n FROM {source} GROUP BY ALL
), grid AS (
  SELECT road, unnest(range(min(pane), max(pane) + 6)) AS pane FROM panes GROUP BY road
), slid AS MATERIALIZED (
  SELECT road, pane, sum(total) OVER half / sum(n) OVER half AS mean FROM grid LEFT JOIN panes USING (road, pane)
  WINDOW half AS (PARTITION BY road ORDER BY pane ROWS 5 PRECEDING) QUALIFY mean IS NOT NULL
)"""
USUAL_FORMS = [
    """SELECT pane * 300000 AS window_end, road, mean, if(count(mean) OVER weeks >= 4, median(mean) OVER weeks, NULL) AS usual
       FROM slid WINDOW weeks AS (PARTITION BY road, pane % 2016 ORDER BY pane RANGE BETWEEN 16128 PRECEDING AND 1 PRECEDING)""",
    """SELECT a.pane * 300000 AS window_end, a.road, a.mean, if(count(b.mean) >= 4, median(b.mean), NULL) AS usual
       FROM slid a CROSS JOIN range(1, 9) AS weeks(back) LEFT JOIN slid b ON b.road = a.road AND b.pane = a.pane - 2016 * back
       GROUP BY a.pane, a.road, a.mean""",
]

OSP_TABLE = """CREATE TABLE {0}s (
  measurementId STRING, internalId STRING, publishTimestamp BIGINT, lat DOUBLE, `long` DOUBLE, {0} DOUBLE,
  `period` INT, accuracy INT, num_lanes INT, rounded AS (publishTimestamp + 500) / 1000,
  ts AS TO_TIMESTAMP_LTZ(publishTimestamp, 3), WATERMARK FOR ts AS ts - INTERVAL '0.050' SECOND
) WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '{1}/{0}.jsonl')"""
OSP_VIEWS = [
    """CREATE VIEW lanes AS
       SELECT f.*, s.speed, s.accuracy AS speedAccuracy, greatest(f.publishTimestamp, s.publishTimestamp) AS latest
       FROM flows f JOIN speeds s ON s.measurementId = f.measurementId AND s.internalId = f.internalId
        AND s.rounded = f.rounded AND s.ts BETWEEN f.ts - INTERVAL '1' SECOND AND f.ts + INTERVAL '1' SECOND""",
    """CREATE VIEW locations AS
       SELECT measurementId, max(latest) AS latest, sum(flow) AS flow, avg(speed) AS speed, array_agg(internalId) AS lanes,
              min(lat) AS lat, min(`long`) AS lon, min(`period`) AS p, min(accuracy) AS a, min(speedAccuracy) AS b,
              max(num_lanes) AS numLanes, rounded, window_time AS ts
       FROM TABLE(TUMBLE(TABLE lanes, DESCRIPTOR(ts), INTERVAL '1' SECOND))
       GROUP BY window_start, window_end, window_time, measurementId, rounded""",
]
OSP_RESULTS = "measurementId, latest, flow, speed, {} lanes, lat, lon, p, a, b, numLanes FROM locations"
OSP_CHANGE = "CASE WHEN lag(rounded, {1}) OVER w = rounded - {1} THEN {0} / lag({0}, {1}) OVER w - 1 END,"
OSP_QUERIES = {
    3: "SELECT " + OSP_RESULTS.format(""),
    4: "SELECT "
    + OSP_RESULTS.format(" ".join(OSP_CHANGE.format(name, back) for back in (1, 2) for name in ("flow", "speed")))
    + " WINDOW w AS (PARTITION BY measurementId ORDER BY ts)",
}


def canonical(
    rows: Iterable[Iterable[Any]], rounded: Callable[[float], float] = lambda x: round(x + 1e-7, 4)
) -> list[str]:
    """Rows in an order and a spelling that all engines share."""

    def cell(value: object) -> str:
        if time := TIME.fullmatch(str(value)):
            return f"{time[1]} {time[2]}.{(time[3] or '').ljust(3, '0')[:3]}"
        return str(value) if value is None or isinstance(value, str) else str(float(rounded(float(str(value)))))

    return sorted(" ".join(map(cell, row)) for row in rows)


def compared(case: str, ours: Timing, **peers: Timing | None) -> Row:
    record(case, {"Bifrons": ours, **{name: peer for name, peer in peers.items() if peer}})
    shown = (peers.get(name) for name in ("DuckDB", "Flink"))
    return case, ours, *(f"{peer}: {peer.median / ours.median:.1f}x" if peer else "" for peer in shown)


class Sql(Benchmark):
    """The cases, each of which checks its answers before it yields a row of the table."""

    jvm: flink.Flink | None = None

    def sql(self, text: str, *arguments: str | Path) -> Callable[[], float]:
        return self.query("-e", text, "--lang", "sql", *arguments)

    def rows(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.result.open()]

    def flink(self, tables: Sequence[str], query: str) -> Timing | None:
        """Flink's jobs are long, so it has one run in five."""
        jvm = self.jvm
        return Timing.of(jvm.seconds(tables, query) for _ in range(math.ceil(self.runs / 5))) if jvm else None

    def traffic(self, extension: str) -> Path:
        table = made(self.work / "aarhus", self.write_aarhus) / "traffic.csv"
        rows = f"SELECT * REPLACE (strftime(time, '%Y-%m-%d %H:%M:%S') AS time) FROM '{table}'"
        options = "FORMAT csv" if extension == "csv" else "FORMAT json"
        return made(self.work / f"traffic.{extension}", lambda path: self.copy(rows, path, options))

    def traffic_in_flink(self, file: Path) -> list[str]:
        options = "'csv', 'csv.ignore-parse-errors' = 'true'" if file.suffix == ".csv" else "'json'"
        return [
            f"""CREATE TABLE readings (`time` TIMESTAMP(3), road BIGINT, speed DOUBLE, vehicles INT,
                  known AS coalesce(`time`, TIMESTAMP '1970-01-01 00:00:00'), WATERMARK FOR known AS known - INTERVAL '1' SECOND)
                WITH ('connector' = 'filesystem', 'path' = '{file}', 'format' = {options})""",
            "CREATE VIEW traffic AS SELECT known AS `time`, road, speed FROM readings WHERE road IS NOT NULL",
        ]

    def main_job_in_sql(self) -> Iterator[Row]:
        text = (ROOT / "examples/slowdown.sql").read_text()
        in_flink = re.sub(r"HOP\(traffic, time,(.*)\)", r"TABLE(HOP(TABLE traffic, DESCRIPTOR(`time`),\1))", text)
        in_flink = in_flink.replace("GROUP BY", "GROUP BY window_start,")
        values = "road, round(now + 1e-9, 6), round(usual + 1e-9, 6), readings"
        for name, file in (("CSV", self.traffic("csv")), ("JSON Lines", self.traffic("jsonl"))):
            ours = self.sql(text, "--input", f"traffic={file}")
            source = f"(SELECT * REPLACE (time::TIMESTAMP AS time) FROM '{file}')"
            peers = [self.peer(form.format(source=source)) for form in (SLOWDOWN_FRAMES, SLOWDOWN_TOTALS)]
            own, *others = race(self.runs, ours, *peers)
            wrong = self.differences(f"epoch_ms(window_end::TIMESTAMP), {values}", f"window_end, {values}")
            require(wrong == 0, f"{wrong} rows of the main job")
            slow = None
            if self.jvm and name == "CSV":
                seconds, rows = self.jvm.rows(self.traffic_in_flink(file), in_flink)
                require(canonical(rows) == canonical(row.values() for row in self.rows()), "Flink's main job")
                slow = Timing.of([seconds])
            yield compared(f"Main job from {name}", own, DuckDB=min(others, key=lambda it: it.median), Flink=slow)

    def sliding(self) -> Iterator[Row]:
        file = self.traffic("csv")
        mean, usual = (self.sql(text, "--input", f"traffic={file}") for text in (MEAN, USUAL))
        slid = SLID.format(source=f"'{file}'")
        timings = []
        for ours, forms, values in (
            (mean, ["SELECT pane * 300000 AS window_end, road, mean FROM slid"], "round(mean + 1e-9, 6)"),
            (usual, USUAL_FORMS, "round(usual + 1e-9, 6)"),
        ):
            own, *others = race(self.runs, ours, *(self.peer(f"{slid} {form}") for form in forms))
            wrong = self.differences(f"epoch_ms(window_end::TIMESTAMP), road, {values}", f"window_end, road, {values}")
            require(wrong == 0, f"{wrong} sliding values")
            timings.append((own, min(others, key=lambda timing: timing.median)))
        if self.jvm:
            totals = f"SELECT count(*), round(sum(mean)) FROM ({MEAN})"
            expected = self.duck.execute("SELECT count(*), round(sum(mean)) FROM peer").fetchall()
            require(
                canonical(self.jvm.rows(self.traffic_in_flink(file), totals)[1]) == canonical(expected), "Flink's means"
            )
        yield compared(
            "Sliding mean", timings[0][0], DuckDB=timings[0][1], Flink=self.flink(self.traffic_in_flink(file), MEAN)
        )
        yield compared("Sliding mean with its usual value of eight weeks", timings[1][0], DuckDB=timings[1][1])

    def osp_files(self, events: int) -> Path:
        """About so many messages, of which a second at volume 27 has 11,400."""
        flags = ("--volume", "27" if events > CHECKED_EVENTS else "3", "--duration", f"{max(events // 11_400, 8)}s")
        generator = self.bifrons.with_name("bifrons-bench")
        return made(
            self.work / f"osp-{events}", lambda path: run(generator, "osp", "generate", "--files", path, *flags)
        )

    def osp(self) -> Iterator[Row]:
        stages = (ROOT / "examples/osp/stages.sql").read_text().split("CREATE VIEW result")[0]
        for stage, in_flink in OSP_QUERIES.items():
            sides = []
            for folder in (self.osp_files(CHECKED_EVENTS), self.osp_files(self.events)):
                inputs = (f"--input={name}s={folder}/{name}.jsonl" for name in ("flow", "speed"))
                tables = [*(OSP_TABLE.format(name, folder) for name in ("flow", "speed")), *OSP_VIEWS]
                sides.append((self.sql(f"{stages} SELECT * FROM stage{stage}", *inputs), tables))
            sides[0][0]()
            rows = [osp_values(row) for row in self.rows()]
            require(len(rows) > 0, f"stage {stage} has no rows")
            if self.jvm:
                theirs = [row[: len(rows[0])] for row in self.jvm.rows(sides[0][1], in_flink)[1]]
                require(canonical(theirs) == canonical(rows), f"stage {stage}")
            (own,) = race(self.runs, sides[1][0])
            yield compared(f"OSPBench stage {stage}", own, Flink=self.flink(sides[1][1], in_flink))

    def nexmark(self, numbers: Iterable[int]) -> Iterator[Row]:
        small, full = (
            made(self.work / f"nexmark-{count}", partial(nexmark.generate, count=count)).resolve()
            for count in (CHECKED_EVENTS, self.events)
        )
        for number in numbers:
            self.check_nexmark(small, number)
            peer = Timing.of([self.timed(nexmark.for_duckdb(full, number)) for _ in range(math.ceil(self.runs / 3))])
            self.sql(nexmark.for_bifrons(full, number, "SELECT count(*) AS n FROM ({})"))()
            count = self.duck.execute("SELECT count(*) FROM peer").fetchall()[0][0]
            require(self.rows() == [{"n": count}], f"the number of rows of q{number}")
            arguments = ("-e", nexmark.for_bifrons(full, number), "--lang", "sql", "--format", "jsonl")
            own = Timing.of(run(self.bifrons, "run", *arguments) for _ in range(math.ceil(self.runs / 3)))
            slow = (
                None if number in nexmark.NOT_IN_FLINK else self.flink(nexmark.for_flink(full), nexmark.query(number))
            )
            yield compared(f"Nexmark q{number}", own, DuckDB=peer, Flink=slow)

    def timed(self, statements: str) -> float:
        *setup, last = statements.split(";\n")
        self.duck.execute(";".join(setup))
        return self.peer(last.split(" AS ", 1)[1])()

    def check_nexmark(self, folder: Path, number: int) -> None:
        self.duck.execute(nexmark.for_duckdb(folder, number))
        expected = self.duck.execute("FROM peer").fetchall()
        require(len(expected) > 0, f"q{number} has no rows")
        for live in [[], ["--follow"]][: 1 + (number in nexmark.LIVE)]:
            self.sql(nexmark.for_bifrons(folder, number), *live)()
            rows = (
                [value for name, value in row.items() if name not in ("revision", "revised")] for row in self.rows()
            )
            require(canonical(rows) == canonical(expected), f"q{number} {live}")
        if self.jvm and number not in nexmark.NOT_IN_FLINK:
            spell = partial(canonical, rounded=math.floor) if number in nexmark.INTEGER_MEANS else canonical
            theirs = self.jvm.rows(nexmark.for_flink(folder), nexmark.query(number))[1]
            require(spell(theirs) == spell(expected), f"q{number} in Flink")


def osp_values(row: dict[str, Any]) -> list[Any]:
    """What the stages compute, as the first columns of Flink's rows."""
    own = row.get("aggregatedObservation", row)
    changes = [(row[name] or {}).get(part) for name in row if name.endswith("Diff") for part in ("flowPct", "speedPct")]
    return [own["measurementId"], own["publishTimestamp"], own["accumulatedFlow"], own["averageSpeed"], *changes]


def main() -> None:
    cases = ["main-job", "sliding", "osp", "nexmark"]
    flags = parser(__doc__)
    flags.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; by default all")
    flags.add_argument("--events", type=int, default=1_000_000, help="for OSPBench and Nexmark")
    flags.add_argument("--queries", type=int, nargs="+", default=nexmark.QUERIES, help="those of Nexmark to run")
    options = parse(flags, cases=["osp", "nexmark"], events=CHECKED_EVENTS)
    if unknown := set(options.cases) - set(cases):
        flags.error(f"there is no case {', '.join(unknown)}")
    bench = Sql(options.bifrons, options.work, options.runs, options.events)
    rows = dict(
        zip(cases, (bench.main_job_in_sql(), bench.sliding(), bench.osp(), bench.nexmark(options.queries)), strict=True)
    )
    chosen = options.cases or cases
    if "BIFRONS_SUITES" not in os.environ:
        absent("CityBench and Nexmark", "set BIFRONS_SUITES to the folder that holds citybench/ and nexmark/")
        chosen = [case for case in chosen if case == "osp"]
    with flink.started() as bench.jvm:
        if not bench.jvm:
            absent("Flink", "install Java, and apache-flink for the Python that $BIFRONS_FLINK names")
        versions = f"DuckDB {duckdb.__version__}" + (f", Flink {bench.jvm.version}" if bench.jvm else "")
        print_table(["Work", "Bifrons", "DuckDB", "Flink"], (row for case in chosen for row in rows[case]), versions)


if __name__ == "__main__":
    main()
