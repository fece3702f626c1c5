"""PromQL: range queries never seen before, over HTTP

All servers take the same samples by remote write, 15 s apart, and then answer in turns. No result cache is on, and
each turn asks for other instants. The time runs until the last byte of the reply. Bifrons must first give
Prometheus's numbers within 1e-9. VictoriaMetrics defines rates and edges in its own way, and must be within 5%.
"""

import itertools
import json
import math
import random
import re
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
BOUNDS = [*map(str, range(1, 10)), "+Inf"]
TOLERANCES = {"Prometheus": 1e-9, "VictoriaMetrics": 0.05}


@dataclass(frozen=True)
class Case:
    """`series` counters named m, and as many gauges named g and buckets named h if a query reads those."""

    series: int
    length_s: int
    step_s: int
    queries: Sequence[str]
    lead_s: int = LEAD_S
    lags_ms: Sequence[int] = (0,)


# Each family of functions, aggregation and kind of operator, reduced so that no side is timed for writing points.
FEATURES = [
    f"sum by (job) ({query})"
    for query in [
        "g",
        "increase(m[5m])",
        "irate(m[5m])",
        "changes(m[10m])",
        "deriv(m[5m])",
        "predict_linear(m[5m], 600)",
        "avg_over_time(g[5m])",
        "max_over_time(g[10m])",
        "count_over_time(g[5m])",
        "stddev_over_time(g[10m])",
        "quantile_over_time(0.9, g[10m])",
        "last_over_time(g[5m] offset 5m)",
        "max_over_time(rate(m[2m])[270s:1m])",
        "histogram_quantile(0.75, rate(h[5m]))",
        "histogram_quantile(0.75, sum by (job, le) (rate(h[5m])))",
        "round(sqrt(g) * ln(g), 0.1)",
        "clamp(g, 1010, 1030)",
        "year(timestamp(g))",
        'label_replace(g, "job", "job-$1", "instance", ".*(.)")',
        'label_join(g, "both", "/", "job", "instance")',
        'absent(g{job="none"})',
        'g{instance=~"host-.*7"}',
        "avg without (instance) (g)",
        "stddev by (job) (g)",
        "quantile by (job) (0.9, g)",
        "topk by (job) (3, g)",
        'count_values by (job) ("value", round(g))',
        "g > 1020",
        "g / scalar(sum(g))",
        "m / g",
        "g / on (job) group_left sum by (job) (g)",
        "m and g > 1020",
        "g > 1030 or m",
    ]
]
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
    "features": Case(2_000, HOUR_S, MINUTE_S, FEATURES, 2 * LEAD_S),
    # Neighbouring series have other timestamps, as those of different targets do.
    "scattered": Case(2_000, HOUR_S, MINUTE_S, FEATURES, 2 * LEAD_S, range(0, 13_000, 1_000)),
    "week": Case(100, WEEK_S, 10 * MINUTE_S, ["sum by (job) (rate(m[10m]))", 'rate(m{instance="host-42"}[10m])']),
    "million": Case(
        1_000_000, 2 * MINUTE_S, MINUTE_S, ["sum by (job) (rate(m[1m]))", 'rate(m{instance="host-42"}[1m])'], 90
    ),
}


def bodies(case: Case, series: int, end_s: int) -> tuple[list[bytes], int]:
    """The requests, and how many samples they have. No sample lies on the edge of a range, which version 3 moved."""
    names = [name for name in "mgh" if name == "m" or re.search(rf"\b{name}\b", " ".join(case.queries))]

    def of_host(number: int) -> dict[str, str]:
        return {"job": f"job-{number % 10}", "instance": f"host-{number}"}

    def of_bucket(number: int) -> dict[str, str]:
        return {**of_host(number // len(BOUNDS)), "le": BOUNDS[number % len(BOUNDS)]}

    labels = [
        {"__name__": name, **(of_bucket if name == "h" else of_host)(number)}
        for name in names
        for number in range(series)
    ]
    times_ms = range(1000 * (end_s - case.length_s - case.lead_s) + 500, 1000 * end_s, INTERVAL_MS)
    chance = random.Random(1).random

    def scrapes() -> Iterator[tuple[int, list[float]]]:
        counts = [1e6] * series
        for time_ms in times_ms:
            counts = [count + 1000 + int(40 * chance()) for count in counts]
            gauges = [1000 + int(4000 * chance()) / 100 for _ in counts if "g" in names]
            buckets = [count * (1 + number % len(BOUNDS)) for number, count in enumerate(counts) if "h" in names]
            yield time_ms, counts + gauges + buckets

    return list(requests(labels, scrapes(), case.lags_ms)), len(labels) * len(times_ms)


def has_all(running: Server, case: Case, end_s: int, samples: int) -> bool:
    """VictoriaMetrics shows samples a few seconds after it has taken them."""
    range_s = case.length_s + case.lead_s + 1
    query = " + ".join(f"(sum(count_over_time({name}[{range_s}s])) or vector(0))" for name in "mgh")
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
    options = parse(flags, series=50, cases=["hour", "scattered"])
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
