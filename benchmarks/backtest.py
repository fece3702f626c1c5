#!/usr/bin/env python3
"""Backtests and loads, beside DuckDB.

Bifrons is timed as a whole process that writes its result to a file. DuckDB is timed inside this process, from
an open connection to its result in a temporary table, so it pays for neither start-up nor output.

The main job reads the Aarhus traffic of CityBench, from $BIFRONS_SUITES/citybench.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
from harness import ROOT, Timing, absent, clocked, made, parse, parser, peak_mb, print_table, race, record, require, run

Row = tuple[str, object, object, str]

EXAMPLES = ROOT / "examples"
SENSORS = 1000
START_MS = 1_700_000_000_000

# Sums per road and five-minute pane, slid by window functions over a dense grid, and joined a week apart.
SLOWDOWN_FRAMES = """
WITH panes AS (
  SELECT road, epoch_ms(time) // 300000 + 1 AS pane, sum(speed) AS total, count(*) AS n FROM {source} GROUP BY ALL
), grid AS (
  SELECT road, unnest(range(min(pane), max(pane) + 12)) AS pane FROM panes GROUP BY road
), slid AS MATERIALIZED (
  SELECT road, pane, sum(total) OVER half AS half_total, sum(n) OVER half AS readings,
         sum(total) OVER whole / sum(n) OVER whole AS usual
  FROM grid LEFT JOIN panes USING (road, pane)
  WINDOW half AS (PARTITION BY road ORDER BY pane ROWS 5 PRECEDING),
         whole AS (PARTITION BY road ORDER BY pane ROWS 11 PRECEDING)
)
SELECT live.pane * 300000 AS window_end, live.road, live.half_total / live.readings AS now, past.usual, live.readings
FROM slid live JOIN slid past ON past.road = live.road AND past.pane = live.pane - 2010
WHERE live.half_total / live.readings < 0.617 * past.usual ORDER BY 1
"""
# The same from running totals, which need one sort.
SLOWDOWN_TOTALS = """
WITH panes AS (
  SELECT road, epoch_ms(time) // 300000 + 1 AS pane, sum(speed)::BIGINT AS total, count(*) AS n
  FROM {source} GROUP BY ALL
), grid AS (
  SELECT road, unnest(range(min(pane), max(pane) + 12)) AS pane FROM panes GROUP BY road
), running AS (
  SELECT road, pane, (sum(coalesce(total, 0)) OVER w)::BIGINT AS total, (sum(coalesce(n, 0)) OVER w)::BIGINT AS n
  FROM grid LEFT JOIN panes USING (road, pane)
  WINDOW w AS (PARTITION BY road ORDER BY pane ROWS UNBOUNDED PRECEDING)
), slid AS (
  SELECT road, pane, total - lag(total, 6, 0) OVER w AS half_total, n - lag(n, 6, 0) OVER w AS readings,
         (lag(total, 2010) OVER w - lag(total, 2022, 0) OVER w)
           / nullif(lag(n, 2010) OVER w - lag(n, 2022, 0) OVER w, 0) AS usual
  FROM running WINDOW w AS (PARTITION BY road ORDER BY pane)
)
SELECT pane * 300000 AS window_end, road, half_total / readings AS now, usual, readings
FROM slid WHERE readings > 0 AND half_total / readings < 0.617 * usual ORDER BY 1
"""
EX, SOSA, W3 = "https://example.org/", "http://www.w3.org/ns/sosa/", "http://www.w3.org/"
FLAT = f"""{{0}} <{EX}road/{{1}}> <{EX}speed> "{{2}}" .
{{0}} <{EX}road/{{1}}> <{EX}vehicles> "{{3}}" .
"""
OBSERVATION = f"""{{0}} <{EX}road/{{1}}> <{W3}1999/02/22-rdf-syntax-ns#type> <{SOSA}Sensor> .
{{0}} <{EX}observation/{{number}}> <{SOSA}madeBySensor> <{EX}road/{{1}}> .
{{0}} <{EX}observation/{{number}}> <{SOSA}observedProperty> <{EX}speed> .
{{0}} <{EX}observation/{{number}}> <{SOSA}hasSimpleResult> "{{2}}"^^<{W3}2001/XMLSchema#double> .
"""
MEAN = """SELECT ?sensor (AVG(?v) AS ?mean) FROM NAMED WINDOW <w> ON {window}
WHERE {{ WINDOW <w> {{ ?sensor <https://example.org/value> ?v }} }} GROUP BY ?sensor"""


def compared(case: str, ours: Timing, peer: Timing, remark: str = "") -> Row:
    record(case, {"Bifrons": ours, "DuckDB": peer})
    return case, ours, peer, f"{peer.median / ours.median:.1f}x as fast{remark}"


class Benchmark:
    """The cases, each of which checks its answer before it yields a row of the table."""

    def __init__(self, bifrons: Path, work: Path, runs: int, events: int) -> None:
        self.bifrons, self.work, self.runs, self.events = bifrons, work, runs, events
        self.result = work / "result.jsonl"
        self.duck = duckdb.connect()
        self.duck.execute("SET enable_progress_bar = false")

    def query(self, *arguments: str | Path) -> Callable[[], float]:
        return partial(run, self.bifrons, "run", *arguments, "--format", "jsonl", output=self.result)

    def peer(self, sql: str) -> Callable[[], float]:
        return clocked(lambda: self.duck.execute(f"CREATE OR REPLACE TEMP TABLE peer AS {sql}"))

    def store(self, name: str, lines: Callable[[], Path]) -> Path:
        return made(self.work / name, lambda path: run(self.bifrons, "load", "traffic", lines(), "--data", path))

    def differences(self, ours: str, theirs: str) -> int:
        """How many rows the last result and the peer's do not have in common."""
        ours, theirs = f"SELECT {ours} FROM read_json('{self.result}', sample_size = -1)", f"SELECT {theirs} FROM peer"
        both = f"({ours} EXCEPT ALL {theirs}) UNION ALL ({theirs} EXCEPT ALL {ours})"
        return len(self.duck.execute(both).fetchall())

    def slowdown(self, source: str, *rivals: Callable[[], float]) -> tuple[list[Timing], Timing]:
        """Times ways of running the main job, and the faster of DuckDB's two forms."""
        peers = [self.peer(form.format(source=source)) for form in (SLOWDOWN_FRAMES, SLOWDOWN_TOTALS)]
        values = "round(now + 1e-9, 6), round(usual + 1e-9, 6), readings"
        for ours in rivals:
            ours()
            for peer in peers:
                peer()
                road = "parse_filename(road)::BIGINT"
                wrong = self.differences(
                    f"epoch_ms(window_end::TIMESTAMP), {road}, {values}", f"window_end, road, {values}"
                )
                require(wrong == 0, f"{wrong} rows of the main job")
        timings = race(self.runs, *rivals, *peers)
        return timings[: len(rivals)], min(timings[len(rivals) :], key=lambda timing: timing.median)

    def write_aarhus(self, folder: Path) -> None:
        """The real readings as a table, as flat events, and as SOSA observations."""
        folder.mkdir()
        streams = Path(os.environ["BIFRONS_SUITES"]) / "citybench/streams/AarhusTrafficData*.gz"
        table = f"""SELECT "TIMESTAMP" AS time, REPORT_ID AS road, avgSpeed AS speed, vehicleCount AS vehicles
                    FROM read_csv('{streams}') ORDER BY ALL"""
        self.copy(table, folder / "traffic.csv", "FORMAT csv")
        readings = self.duck.execute(f"SELECT epoch_ms(time), * EXCLUDE time FROM ({table})").fetchall()
        for name, template in (("traffic.nq", FLAT), ("traffic-sosa.nq", OBSERVATION)):
            with (folder / name).open("w") as file:
                file.writelines(template.format(*reading, number=number) for number, reading in enumerate(readings))

    def main_job(self) -> Iterator[Row]:
        aarhus = made(self.work / "aarhus", self.write_aarhus)
        table = f"read_csv('{aarhus}/traffic.csv')"
        parquet = made(self.work / "traffic.parquet", lambda path: self.copy(f"FROM {table}", path, "FORMAT parquet"))
        flat = self.store("aarhus-store", lambda: aarhus / "traffic.nq")
        sosa = self.store("aarhus-sosa-store", lambda: aarhus / "traffic-sosa.nq")
        events = [sum(1 for _ in (aarhus / name).open("rb")) for name in ("traffic.nq", "traffic-sosa.nq")]
        query, observations = EXAMPLES / "slowdown.rq", EXAMPLES / "slowdown-sosa.rq"
        for where, source, inputs in (
            ("a store", f"'{parquet}'", [["--data", str(store)] for store in (flat, sosa)]),
            ("text", table, [["--input", f"traffic={aarhus}/{name}.nq"] for name in ("traffic", "traffic-sosa")]),
        ):
            (ours, graphs), peer = self.slowdown(
                source, self.query(query, *inputs[0]), self.query(observations, *inputs[1])
            )
            yield compared(f"Main job from {where}", ours, peer)
            record(f"Main job over SOSA observations from {where}", {"Bifrons": graphs})
            cost = (graphs.median / events[1]) / (ours.median / events[0])
            yield "The same over SOSA observations", graphs, "", f"{cost:.1f}x the flat cost per event"
        size = sum(file.stat().st_size for file in flat.rglob("*") if file.is_file())
        record("Size of the Aarhus store", {"Bifrons": size / events[0]}, "bytes an event")
        yield "Size of the Aarhus store", f"{size / 1e6:.2f} MB", "", f"{size / events[0]:.2f} bytes an event"

    def copy(self, sql: str, path: Path, options: str) -> None:
        self.duck.execute(f"COPY ({sql}) TO '{path}' ({options})")

    def readings(self, count: int) -> str:
        """A reading each millisecond, of a random one of the sensors, with a random value."""
        return f"""SELECT {START_MS} + i AS time, 'https://example.org/sensor/' || hash(i) % {SENSORS} AS sensor,
                   (hash(i, 1) % 100)::INTEGER AS value FROM range({count}) AS numbers(i)"""

    def lines(self, count: int) -> Path:
        line = """time || ' <' || sensor || '> <https://example.org/value> "' || value || '" .'"""
        sql, options = f"SELECT {line} FROM ({self.readings(count)})", "HEADER false, QUOTE '', DELIMITER '|'"
        return made(self.work / f"readings-{count}.nq", lambda path: self.copy(sql, path, options))

    def mean(self, scale: int = 1) -> Iterator[Row]:
        count = self.events * scale
        store = self.store(f"readings-{count}-store", lambda: self.lines(count))
        parquet = made(
            self.work / f"readings-{count}.parquet",
            lambda path: self.copy(self.readings(count), path, "FORMAT parquet"),
        )
        last = START_MS + count - 1
        arguments = ("-e", MEAN.format(window=f"LOG <traffic> [START {START_MS} END {last}]"), "--data", store)
        sql = f"SELECT sensor, avg(value) AS mean FROM '{parquet}' WHERE time BETWEEN {START_MS} AND {last} GROUP BY sensor"
        ours, peer = race(self.runs, self.query(*arguments), self.peer(sql))
        require(self.differences(*["sensor, round(mean + 1e-10, 6)"] * 2) == 0, "the means")
        memory = peak_mb(self.bifrons, "run", *arguments)
        yield compared(f"Mean per sensor over {count:,} events", ours, peer, f", in {memory:.0f} MB")

    def load(self) -> Iterator[Row]:
        lines, store, parquet = self.lines(self.events), self.work / "loaded", self.work / "loaded.parquet"

        def ours() -> float:
            shutil.rmtree(store, ignore_errors=True)
            return run(self.bifrons, "load", "traffic", lines, "--data", store)

        columns = "{time: 'BIGINT', subject: 'VARCHAR', predicate: 'VARCHAR', object: 'INTEGER', dot: 'VARCHAR'}"
        sql = f"SELECT * EXCLUDE dot FROM read_csv('{lines}', delim = ' ', auto_detect = false, columns = {columns})"
        loaded, peer = race(min(self.runs, 3), ours, clocked(lambda: self.copy(sql, parquet, "FORMAT parquet")))
        totals = "SELECT count(*), count(DISTINCT subject), sum(object::INTEGER) FROM '{}'"
        answers = [self.duck.execute(totals.format(files)).fetchall() for files in (store / "**/*.parquet", parquet)]
        require(answers[0] == answers[1], f"the loads hold {answers}")
        yield compared(f"Durable load of {self.events:,} lines", loaded, peer)

    def overlap(self) -> Iterator[Row]:
        store, cost = self.store(f"readings-{self.events}-store", lambda: self.lines(self.events)), {}
        for panes in (10, 1000):
            query = self.query(
                "-e", MEAN.format(window=f"STREAM <traffic> [RANGE {panes * 4000} STEP 4000]"), "--data", store
            )
            (timing,) = race(self.runs, query)
            end = START_MS + self.events // 8000 * 4000
            self.peer(f"""SELECT sensor, avg(value) AS mean FROM ({self.readings(self.events)})
                          WHERE time >= {end - panes * 4000} AND time < {end} GROUP BY sensor""")()
            rounded = "sensor, round(mean + 1e-10, 6)"
            self.duck.execute(f"CREATE OR REPLACE TEMP TABLE ours AS FROM read_json('{self.result}')")
            sample = f"SELECT {rounded} FROM ours WHERE epoch_ms(window_end::TIMESTAMP) = {end} ORDER BY 1"
            expected = self.duck.execute(f"SELECT {rounded} FROM peer ORDER BY 1").fetchall()
            require(self.duck.execute(sample).fetchall() == expected, "the sliding means")
            rows = self.duck.execute("SELECT count(*) FROM ours").fetchall()[0][0]
            cost[panes] = timing.median / rows
            case = f"Sliding mean, RANGE/STEP = {panes:,}"
            record(case, {"Bifrons": timing})
            yield case, timing, "", f"{cost[panes] * 1e9:.0f} ns a row, {cost[panes] / cost[10]:.2f}x"


def main() -> None:
    cases = ["main-job", "mean", "load", "overlap", "large-mean"]
    flags = parser(__doc__)
    flags.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; by default all but the last")
    flags.add_argument(
        "--events", type=int, default=20_000_000, help="generated readings; large-mean has ten times as many"
    )
    options = parse(flags, cases=["mean", "load", "overlap"], events=40_000)
    bench = Benchmark(options.bifrons, options.work, options.runs, options.events)
    rows = dict(
        zip(cases, (bench.main_job(), bench.mean(), bench.load(), bench.overlap(), bench.mean(10)), strict=True)
    )
    if unknown := set(options.cases) - set(cases):
        flags.error(f"there is no case {', '.join(unknown)}")
    if "main-job" in (options.cases or cases) and "BIFRONS_SUITES" not in os.environ:
        absent("CityBench", "set BIFRONS_SUITES to the folder that holds citybench/")
        rows["main-job"] = iter(())
    chosen = (row for case in options.cases or cases[:-1] for row in rows[case])
    print_table(["Work", "Bifrons", "DuckDB", "Result"], chosen, f"DuckDB {duckdb.__version__}")


if __name__ == "__main__":
    main()
