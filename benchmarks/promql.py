"""PromQL: range queries never seen before, over HTTP

All servers take the same samples by remote write, 15 s apart, and then answer in turns. No result cache is on, and
each turn asks for other instants. The time runs until the last byte of the reply. Bifrons must first give
Prometheus's numbers within 1e-9. VictoriaMetrics defines rates and edges in its own way, and must be within 5%.
"""

import itertools
import json
import math
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from harness import absent, clocked, parse, parser, print_table, race, record, require, wait_for
from samples import INTERVAL_MS, PROGRAMS, REQUEST_SAMPLES, Server, requests, server

MINUTE_S, HOUR_S, WEEK_S = 60, 3_600, 604_800
# Samples begin this long before the first instant, which leaves room for its range and for earlier turns.
LEAD_S = 600
TOLERANCES = {"Prometheus": 1e-9, "VictoriaMetrics": 0.05}


@dataclass(frozen=True)
class Case:
    """`series` counters named m, and as many gauges named g if a query reads those."""

    series: int
    length_s: int
    step_s: int
    queries: Sequence[str]
    lead_s: int = LEAD_S


CASES = {
    "hour": Case(
        10_000,
        HOUR_S,
        MINUTE_S,
        [
            "sum by (job) (rate(m[5m]))",
            "max by (job) (quantile_over_time(0.99, m[5m]))",
            "max by (job) (quantile_over_time(0.5, g[5m]))",
            "avg by (job) (avg_over_time(g[5m]))",
            "sum(g)",
            "sum by (job) (rate(m[5m]) / g)",
            "rate(m[5m])",
            'rate(m{instance="host-42"}[5m])',
        ],
    ),
    "week": Case(100, WEEK_S, 10 * MINUTE_S, ["sum by (job) (rate(m[10m]))", 'rate(m{instance="host-42"}[10m])']),
    "million": Case(
        1_000_000, 2 * MINUTE_S, MINUTE_S, ["sum by (job) (rate(m[1m]))", 'rate(m{instance="host-42"}[1m])'], 90
    ),
}


def bodies(case: Case, series: int, end_s: int) -> tuple[list[bytes], int]:
    """The requests, and how many samples they have. No sample lies on the edge of a range, which version 3 moved."""
    names = ["m", "g"] if any("g[" in query for query in case.queries) else ["m"]
    labels = [
        {"__name__": name, "job": f"job-{number % 10}", "instance": f"host-{number}"}
        for name in names
        for number in range(series)
    ]
    times_ms = range(1000 * (end_s - case.length_s - case.lead_s) + 500, 1000 * end_s, INTERVAL_MS)
    chance = random.Random(1).random

    def scrapes() -> Iterator[tuple[int, list[float]]]:
        counts = [1e6] * series
        for time_ms in times_ms:
            counts = [count + 1000 + int(40 * chance()) for count in counts]
            yield time_ms, counts + [1000 + int(4000 * chance()) / 100 for _ in range(len(labels) - series)]

    return list(requests(labels, scrapes())), len(labels) * len(times_ms)


def has_all(running: Server, case: Case, end_s: int, samples: int) -> bool:
    """VictoriaMetrics shows samples a few seconds after it has taken them."""
    range_s = case.length_s + case.lead_s + 1
    query = " + ".join(f"(sum(count_over_time({name}[{range_s}s])) or vector(0))" for name in "mg")
    return float(running.ask("query", query=query, time=end_s)["result"][0]["value"][1]) == samples


def asker(connection: HTTPConnection, case: Case, query: str, end_s: int) -> Callable[[], bytes]:
    """Asks for the same range a second earlier each time."""
    ends_s = itertools.cycle(range(end_s, end_s - 30, -1))

    def ask() -> bytes:
        end = next(ends_s)
        parameters = {"query": query, "start": end - case.length_s, "end": end, "step": case.step_s, "nocache": 1}
        connection.request("GET", f"/api/v1/query_range?{urlencode(parameters)}")
        reply = connection.getresponse()
        require(reply.status == 200, f"{query} was answered with {reply.status}")
        return reply.read()

    return ask


def points(reply: bytes) -> dict[tuple[object, ...], float]:
    return {
        (series["metric"].get("job"), series["metric"].get("instance"), instant): float(value)
        for series in json.loads(reply)["data"]["result"]
        for instant, value in series["values"]
    }


def compare(query: str, replies: Mapping[str, bytes]) -> None:
    ours = points(replies["Bifrons"])
    require(len(ours) > 0, f"{query} gave nothing")
    for system in replies.keys() & TOLERANCES.keys():
        theirs = points(replies[system])
        is_near = partial(math.isclose, rel_tol=TOLERANCES[system])
        require(ours.keys() == theirs.keys(), f"{query} has other points in {system}")
        require(all(is_near(value, theirs[key]) for key, value in ours.items()), f"{query} in {system}")


def measure(name: str, servers: Mapping[str, Server], series: int, runs: int) -> Iterator[list[object]]:
    case, end_s = CASES[name], int(time.time()) // HOUR_S * HOUR_S
    written, samples = bodies(case, series, end_s)
    # Each series stays with one sender, since Prometheus refuses samples that are out of order.
    senders = math.gcd(series // REQUEST_SAMPLES, 10) if series % REQUEST_SAMPLES == 0 else 1
    for running in servers.values():
        running.write(written, senders)
        wait_for(partial(has_all, running, case, end_s, samples))
    for query in case.queries:
        with ExitStack() as stack:
            askers = [asker(stack.enter_context(each.connect()), case, query, end_s) for each in servers.values()]
            compare(query, {system: ask() for system, ask in zip(servers, askers, strict=True)})
            timings = race(runs, *map(clocked, askers))
        record(f"{query}, {name}", dict(zip(servers, timings, strict=True)))
        yield [f"{name}, {series:,} series", f"`{query}`", *timings]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    flags.add_argument("--series", type=int, help="in the place of each case's own number, at least 43")
    flags.add_argument("--systems", nargs="+", default=list(PROGRAMS), help="the peers")
    options = parse(flags, series=50, cases=["hour"])
    peers = [system for system in options.systems if shutil.which(PROGRAMS[system])]
    for system in set(options.systems) - set(peers):
        absent(system, f"apt install {PROGRAMS[system]}")
    systems = ["Bifrons", *peers]

    def rows() -> Iterator[list[object]]:
        for name in options.cases or CASES:
            with tempfile.TemporaryDirectory(dir=options.work) as folder, ExitStack() as stack:
                start = (server(system, options.bifrons, Path(folder) / system) for system in systems)
                servers = dict(zip(systems, map(stack.enter_context, start), strict=True))
                yield from measure(name, servers, options.series or CASES[name].series, options.runs)

    print_table(["Case", "Query", *systems], rows(), ", ".join(systems))


if __name__ == "__main__":
    main()
