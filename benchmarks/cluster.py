#!/usr/bin/env python3
"""Backtests on Ballista: two executors beside one, and beside one process. Each has one core.

The scheduler and the client have no core of their own, so on two cores they take time from the two executors.
Each run is a whole `bifrons run` that writes its result to a file. The store is that of `planner.py mean`.

slowdown  The main job, which is divided by its instants.
window    A sliding mean over two thirds of the history, of which the executors exchange panes.
history   A mean by sensor over all events, likewise.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import duckdb
from harness import (
    HOST,
    ROOT,
    Timing,
    absent,
    free_port,
    parse,
    parser,
    print_table,
    record,
    require,
    run,
    serving,
    wait_for,
)
from planner import MEAN_GAP_MS, mean_store

SYSTEMS = ["One process", "One executor", "Two executors"]


def queries(events: int) -> dict[str, str]:
    step_ms = events * MEAN_GAP_MS // 30
    # A short history has no last week. A mean of uniform values is never far below usual.
    earlier = "'7' DAY" if events * MEAN_GAP_MS > 8 * 86_400_000 else "'1' HOUR"
    slowdown = (ROOT / "examples/slowdown.sql").read_text()
    for old, new in [("traffic", "readings"), ("road", "sensor"), ("speed", "value"), ("0.617", "0.85")]:
        slowdown = slowdown.replace(old, new)
    return {
        "slowdown": slowdown.replace("'7' DAY", earlier),
        "window": f"""SELECT window_end, sensor, avg(value) AS mean
            FROM HOP(readings, time, INTERVAL '{step_ms} milliseconds', INTERVAL '{20 * step_ms} milliseconds')
            GROUP BY window_end, sensor""",
        "history": "SELECT sensor, avg(value) AS mean, count(*) AS readings FROM readings GROUP BY sensor",
    }


def on_core(core: int) -> list[str]:
    return ["taskset", "--cpu-list", str(core)]


@contextmanager
def cluster(program: Path, cores: list[int]) -> Iterator[str]:
    """The address of a scheduler that has an executor on each of `cores`."""

    def has_all() -> bool:
        connection = HTTPConnection(HOST, port)
        connection.request("GET", "/readyz")
        return connection.getresponse().read().startswith(f"ready: {len(cores)} ".encode())

    with ExitStack() as stack:
        port = free_port()
        stack.enter_context(serving(port, program, "scheduler", "--port", str(port)))
        for core in cores:
            own = free_port()
            flags = ["--scheduler", f"{HOST}:{port}", "--port", str(own)]
            stack.enter_context(serving(own, *on_core(core), program, "executor", *flags))
        wait_for(has_all)
        yield f"{HOST}:{port}"


def compare(results: list[Path], case: str) -> int:
    """The number of rows in the results, which must be the same."""
    answers = [sorted(duckdb.execute(f"FROM '{result}'").fetchall()) for result in results]
    for answer in answers[1:]:
        cells = (pair for rows in zip(answers[0], answer, strict=False) for pair in zip(*rows, strict=True))
        agree = all(abs(a - b) <= 1e-9 * abs(a) if isinstance(a, float) else a == b for a, b in cells)
        require(agree and len(answer) == len(answers[0]) > 0, case)
    return len(answers[0])


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("cases", nargs="*", metavar="CASE", help="by default all")
    flags.add_argument("--events", type=int, default=500_000_000, help="generated readings")
    flags.set_defaults(runs=3)
    options = parse(flags, events=600_000)
    texts, cores = queries(options.events), sorted(os.sched_getaffinity(0))[:2]
    if unknown := set(options.cases) - set(texts):
        flags.error(f"there is no case {', '.join(unknown)}")
    program = options.bifrons.with_name("bifrons-cluster")
    if len(cores) < 2:
        return absent("A second core", "run this on a larger machine")
    if not program.is_file():
        return absent("bifrons-cluster", "cargo build --release --package bifrons-cluster")
    store = mean_store(options.bifrons, options.work, options.events)
    results = [options.work / f"cluster-{side}.csv" for side in range(len(SYSTEMS))]

    def query(text: str, side: int) -> float:
        pinned, where = (on_core(cores[0]), []) if side == 0 else ([], ["--cluster", schedulers[side - 1]])
        arguments = ["--lang", "sql", "-e", text, "--data", str(store), "--format", "csv", *where]
        return run(*pinned, options.bifrons, "run", *arguments, output=results[side])

    def row(case: str) -> list[object]:
        rivals = [partial(query, texts[case], side) for side in range(len(SYSTEMS))]
        turns = [[rival() for rival in rivals] for _ in range(options.runs)]
        alone, one, two = (Timing.of(times) for times in zip(*turns, strict=True))
        rows = compare(results, case)
        for system, timing in zip(SYSTEMS, [alone, one, two], strict=True):
            record(f"{case}, {options.events:,} events: {system.lower()}", {"Bifrons": timing})
        return [case, f"{rows:,}", alone, one, two, f"{one.median / two.median:.2f}x"]

    with cluster(program, cores[:1]) as small, cluster(program, cores) as large:
        schedulers = [small, large]
        # The cheapest query warms the files and the executors for all.
        for side in (2, 1):
            query(texts["history"], side)
        heading = ["Work", "Rows", *SYSTEMS, "Two against one"]
        print_table(heading, map(row, options.cases or texts), f"{options.events:,} events")


if __name__ == "__main__":
    main()
