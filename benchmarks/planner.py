"""The planner: repeated queries, and how good its choices are

panel    A quantile panel over 10,000 series, refreshed, beside Prometheus. First nothing changes; then a scrape
         arrives before each refresh, and the panel moves on by a step. The values must be Prometheus's.
mean     A mean with new bounds each time, beside DuckDB in its own process on its own tables. Bifrons is asked over
         HTTP.
choices  Twenty workloads. The server learns each, and then runs every alternative that it has not rejected. The cost
         is its processor time for one run, upkeep included, plus 1/360 of what the first run took on top.
ingestion  The same events, with and without a summary being maintained.
scale    `bifrons plan` on 1,000 queries, from their text.
"""

import itertools
import json
import math
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import CDLL, byref, c_int
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import duckdb
from harness import Timing, absent, clocked, made, parse, parser, print_table, race, record, require, run
from samples import INTERVAL_MS, Server, requests, server

START_MS, MINUTE_MS, HOUR_MS = 1_700_002_800_000, 60_000, 3_600_000
# The runs after which a query has been learnt and its summary built.
REPEATS = 4
# A dashboard that refreshes every 10 s does so this often within the planner's horizon.
HORIZON_RUNS = 360
MEAN_GAP_MS = 10


def post(connection: HTTPConnection, path: str, body: str | bytes, kind: str = "application/json") -> bytes:
    connection.request("POST", path, body, {"Content-Type": kind})
    reply = connection.getresponse()
    text = reply.read()
    if reply.status >= 300:
        raise SystemExit(f"{path} was answered with {reply.status}: {text[:300]!r}")
    return text


def moment(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms / 1000, UTC).isoformat(timespec="milliseconds")


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def readings(first: int, count: int, gap_ms: int) -> str:
    """A query for events of 1,000 sensors in 10 regions, by 200,000 users of whom few are busy."""
    return f"""SELECT make_timestamptz(({START_MS} + i * {gap_ms}) * 1000) AS time, 's' || hash(i) % 1000 AS sensor,
        'r' || hash(i) % 10 AS region, (200000 ^ ((hash(i + 1) % 10000) / 10000))::BIGINT AS visitor,
        (hash(i + 2) % 10000) / 100 AS value FROM range({first}, {first + count}) t(i)"""


def load(bifrons: Path, store: Path, stream: str, query: str) -> None:
    with tempfile.TemporaryDirectory(dir=store.parent) as folder:
        duckdb.execute(f"COPY ({query}) TO '{folder}/events.parquet'")
        run(bifrons, "load", stream, f"{folder}/events.parquet", "--data", store)


@contextmanager
def copy_served(bifrons: Path, store: Path) -> Iterator[tuple[Server, HTTPConnection, Path]]:
    """A server on a copy of a store, whose segments are links."""

    def copy(source: str, target: str) -> None:
        Path(target).hardlink_to(source) if source.endswith(".parquet") else shutil.copy(source, target)

    with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
        folder = shutil.copytree(store, Path(scratch) / "store", copy_function=copy)
        with server("Bifrons", bifrons, folder) as running, running.connect() as connection:
            yield running, connection, folder


def panel(bifrons: Path, series: int, runs: int) -> Iterator[list[object]]:
    if not shutil.which("prometheus"):
        return absent("Prometheus", "apt install prometheus")
    labels = [{"__name__": "latency", "job": f"job-{n % 10}", "instance": f"host-{n}"} for n in range(series)]
    chance, steps = random.Random(1), HOUR_MS // INTERVAL_MS
    times = itertools.count((time.time_ns() // 10**6 // INTERVAL_MS - 2 * steps) * INTERVAL_MS, INTERVAL_MS)
    end_ms = 0

    def scrape(count: int) -> None:
        nonlocal end_ms
        scrapes = [(next(times), [chance.randrange(10**5) / 100 for _ in labels]) for _ in range(count)]
        bodies, end_ms = list(requests(labels, scrapes)), scrapes[-1][0] if scrapes else end_ms
        for running in servers:
            running.write(bodies)

    def refresh(side: int) -> bytes:
        bounds = {"start": (end_ms - HOUR_MS) / 1000, "end": end_ms / 1000, "step": INTERVAL_MS / 1000}
        form = urlencode({"query": "quantile by (job) (0.99, latency)", **bounds})
        return post(connections[side], "/api/v1/query_range", form, "application/x-www-form-urlencoded")

    def points(side: int) -> list[float]:
        result = sorted(json.loads(refresh(side))["data"]["result"], key=lambda one: one["metric"]["job"])
        return [float(number) for one in result for point in one["values"] for number in point]

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        systems = ["Bifrons", "Prometheus"]
        servers = [stack.enter_context(server(name, bifrons, Path(folder) / name)) for name in systems]
        scrape(steps + 20)
        connections = [stack.enter_context(running.connect()) for running in servers]
        rivals = [clocked(lambda: refresh(0)), clocked(lambda: refresh(1))]
        cold, *_ = (rivals[0]() for _ in range(REPEATS))
        for case, count in [("unchanged", 0), ("while samples arrive", 1)]:
            ours, theirs = race(runs, clocked(partial(scrape, count)), *rivals)[1:]
            pairs = zip(points(0), points(1), strict=True)
            require(all(math.isclose(one, other, rel_tol=1e-12) for one, other in pairs), f"the panel, {case}")
            record(f"quantile panel, {case}", dict(zip(systems, [ours, theirs], strict=True)))
            yield [f"Quantile panel, {case}", ours, f"Prometheus {theirs}", f"{theirs.median / ours.median:.0f}x"]
        yield ["Its first run", Timing.of([cold]), "", ""]


def mean_store(bifrons: Path, work: Path, events: int) -> Path:
    def fill(store: Path) -> None:
        for first in range(0, events, 50_000_000):
            rows = readings(first, min(50_000_000, events - first), MEAN_GAP_MS)
            load(bifrons, store, "readings", f"SELECT time, sensor, value FROM ({rows})")

    return made(work / f"planner-mean-{events}", fill)


def mean(bifrons: Path, work: Path, events: int, runs: int, has_peer: bool) -> Iterator[list[object]]:
    def texts(grouping: str) -> Iterator[str]:
        chance = random.Random(1)
        while True:
            since, until = (
                START_MS + int(MEAN_GAP_MS * events * chance.uniform(*ends)) for ends in [(0, 0.1), (0.9, 1)]
            )
            yield f"SELECT avg(value) FROM readings WHERE time >= '{moment(since)}' AND time < '{moment(until)}'{grouping}"

    peer = duckdb.connect()
    if has_peer:
        peer.execute(f"CREATE TABLE readings AS SELECT time, sensor, value FROM ({readings(0, events, MEAN_GAP_MS)})")
    store = mean_store(bifrons, work, events)
    for case, grouping in [("mean", ""), ("mean by sensor", " GROUP BY sensor")]:
        with copy_served(bifrons, store) as (running, connection, folder):

            def ours(text: str, connection: HTTPConnection = connection) -> list[bytes]:
                return post(connection, "/api/query?format=csv", text, "application/sql").split()[1:]

            def theirs(text: str) -> list[Any]:
                return [row[0] for row in peer.execute(text).fetchall()]

            def rival(ask: Callable[[str], object], asked: Iterator[str]) -> Callable[[], float]:
                return clocked(lambda: ask(next(asked)))

            first = rival(ours, texts(grouping))
            learning, asked = [first() for _ in range(REPEATS)], itertools.islice(texts(grouping), REPEATS, None)
            time.sleep(1)
            sides = [rival(ours, asked)] + [rival(theirs, texts(grouping))] * has_peer
            timings, text = race(5 * runs, *sides), next(asked)
            plain = post(connection, "/api/query?format=csv&plan=events", text, "application/sql").split()[1:]
            answers = [sorted(map(float, rows)) for rows in (ours(text), theirs(text) if has_peer else plain)]
            require(all(map(math.isclose, *answers)) and len(answers[0]) == len(answers[1]), text)
            name = f"{case} of {events:,} events"
            record(name, dict(zip(["Bifrons", "DuckDB"], timings, strict=False)))
            ratio = f"{timings[-1].median / timings[0].median:.0f}x" if has_peer else ""
            yield [name.capitalize(), timings[0], f"DuckDB {timings[1]}" if has_peer else "", ratio]
            room = f"{bytes_in(folder / 'summaries') / 1e6:.1f} MB on disk beside {bytes_in(store) / 1e6:.0f} MB"
            yield ["Its first four runs", ", ".join(f"{s:.2g}" for s in learning) + " s", room, ""]
            yield ["The server's peak memory", f"{running.peak_mb():.0f} MB", "", ""]


def ingestion(bifrons: Path, events: int) -> Iterator[list[object]]:
    """Sends the same CSV to a server that nobody asks, and to one whose repeated mean is maintained."""
    with tempfile.TemporaryDirectory() as scratch:
        bodies = []
        for first in range(0, events, events // 40):
            duckdb.execute(
                f"COPY (SELECT time, sensor, value FROM ({readings(first, events // 40, 10)})) TO '{scratch}/a.csv'"
            )
            bodies.append(Path(scratch, "a.csv").read_bytes())
        rates = {}
        for case, is_asked in [("without a summary", False), ("with a maintained one", True)]:
            with server("Bifrons", bifrons, Path(scratch, case)) as running, running.connect() as connection:
                for body in bodies[:8]:
                    post(connection, "/api/streams/readings", body, "text/csv")
                    for _ in range(is_asked):
                        post(
                            connection,
                            "/api/query",
                            "SELECT avg(value) FROM readings GROUP BY sensor",
                            "application/sql",
                        )
                start, before = time.perf_counter(), processor_s(running)
                for body in bodies[8:]:
                    post(connection, "/api/streams/readings", body, "text/csv")
                rates[case] = 0.8 * events / (time.perf_counter() - start)
                time.sleep(1)
                each = f"{(processor_s(running) - before) / (0.8 * events) * 1e9:.0f} ns of processor time an event"
                yield [f"Ingestion {case}", f"{rates[case] / 1e6:.1f} M events/s", each, f"{running.peak_mb():.0f} MB"]
                record(f"ingestion {case}", {"Bifrons": rates[case]}, "events/s")


def processor_s(running: Server) -> float:
    clock = c_int()
    CDLL(None).clock_getcpuclockid(running.process.pid, byref(clock))
    return time.clock_gettime(clock.value)


def wait_until_idle(running: Server) -> None:
    before = -1.0
    while (now := processor_s(running)) > before + 0.0002:
        before = now
        time.sleep(0.01)


@dataclass(frozen=True)
class Workload:
    """A query over the last `minutes` of ten hours, whose end moves on by `step_ms` at each run."""

    language: str
    text: str
    minutes: int = 540
    step_ms: int = 7_777
    options: dict[str, object] = field(default_factory=dict)
    is_live: bool = False


def hop(select: str, step: str, size: str, stream: str = "big") -> str:
    return f"SELECT window_end, {select} FROM HOP({stream}, time, INTERVAL '{step}', INTERVAL '{size}') GROUP BY ALL"


def window(select: str, rest: str = "") -> str:
    block = "WHERE { WINDOW <urn:w> { ?s <urn:value> ?v } }"
    return f"SELECT {select} FROM NAMED WINDOW <urn:w> ON STREAM <graph> [RANGE PT4H STEP PT10M] {block} {rest}"


ROUGH: dict[str, object] = {"epsilon": 0.02}
TOP = "SELECT visitor, count(*) AS n FROM big GROUP BY visitor ORDER BY n DESC LIMIT 10"
WORKLOADS = {
    "mean": Workload("sql", "SELECT avg(value) FROM big"),
    "mean of a minute": Workload("sql", "SELECT avg(value) FROM big", 1),
    "mean of a small table": Workload("sql", "SELECT avg(value) FROM small"),
    "range by sensor": Workload("sql", "SELECT sensor, min(value), max(value) FROM big GROUP BY sensor"),
    "sum of one region": Workload("sql", "SELECT sum(value) FROM big WHERE region = 'r3'", 240),
    "groups of one row": Workload("sql", "SELECT max(n) FROM (SELECT sum(value) AS n FROM big GROUP BY time)", 60),
    "exact median": Workload("sql", "SELECT region, median(value) FROM big GROUP BY region", 120),
    "rough median": Workload("sql", "SELECT region, median(value) FROM big GROUP BY region", options=ROUGH),
    "rough distinct": Workload("sql", "SELECT count(DISTINCT visitor) FROM big", options=ROUGH),
    "rough top ten": Workload("sql", TOP, 240, options=ROUGH),
    "sliding panel": Workload("sql", hop("region, avg(value)", "5 minutes", "2 hours"), 300, 5 * MINUTE_MS),
    "RDF panel": Workload("janusql", window("?s (AVG(?v) AS ?mean)", "GROUP BY ?s"), 120, 10 * MINUTE_MS),
    "RDF rough quantile": Workload(
        "janusql", window("(<https://janus.rs/fn#quantile>(?v, 0.9) AS ?q)"), 0, 10 * MINUTE_MS, ROUGH
    ),
    "PromQL rates": Workload("promql", "sum by (job) (rate(m[5m]))", 120, MINUTE_MS),
    "PromQL long means": Workload("promql", "sum(avg_over_time(m[6h]))", 0, MINUTE_MS),
    "PromQL rough quantile": Workload("promql", "max(quantile_over_time(0.9, m[5m]))", 60, MINUTE_MS, ROUGH),
    "live, sliding": Workload("sql", hop("region, avg(value)", "1 minute", "1 hour", "live"), is_live=True),
    "live, tumbling": Workload("sql", hop("sensor, max(value)", "1 minute", "1 minute", "live"), is_live=True),
    "live, many groups": Workload("sql", hop("sensor, sum(value)", "1 minute", "20 minutes", "live"), is_live=True),
    "live, rough median": Workload(
        "sql", hop("median(value)", "1 minute", "1 hour", "live"), options=ROUGH, is_live=True
    ),
}


def fill_choices(bifrons: Path, events: int, store: Path) -> None:
    gap_ms = 10 * HOUR_MS // events
    load(bifrons, store, "big", readings(0, events, gap_ms))
    load(bifrons, store, "live", readings(0, events // 5, gap_ms))
    load(bifrons, store, "small", readings(0, 1000, 36_000))
    quads = f"""SELECT epoch_ms(time) || ' <urn:' || region || '> <urn:value> "' || value || '" .'
        FROM ({readings(0, events // 3, 3 * gap_ms)})"""
    samples = f"""SELECT 'm{{job="j' || s % 10 || '",instance="' || s || '"}} ' || t * s || ' ' || {START_MS} + t * 15000
        FROM range(2400) a(t), range({events // 6000}) b(s) ORDER BY t"""
    for stream, name, query in [("graph", "a.log", quads), ("metrics", "a.prom", samples)]:
        with tempfile.TemporaryDirectory(dir=store.parent) as folder:
            duckdb.execute(f"COPY ({query}) TO '{folder}/{name}' (FORMAT csv, HEADER false, QUOTE '', DELIMITER '\t')")
            run(bifrons, "load", stream, f"{folder}/{name}", "--data", store)


def trial(bifrons: Path, store: Path, workload: Workload, plan: str | None, scrapes: list[bytes]) -> tuple[float, Any]:
    """The cost of a run under a plan, or the planner's own, on a fresh server, and the report of the query."""
    query = {workload.language: workload.text, "plan": plan, **workload.options}
    with copy_served(bifrons, store) as (running, connection, _):
        if workload.is_live:
            post(connection, "/api/queries", json.dumps({"query_id": "q", **query}))
            post(connection, "/api/queries/q/start", "{}")

        def once(turn: int) -> float:
            before = processor_s(running)
            if workload.is_live:
                post(connection, "/api/streams/live", scrapes[turn], "text/csv")
                wait_until_idle(running)
            else:
                end_ms = START_MS + 9 * HOUR_MS + (turn - 6) * workload.step_ms
                query.update({"from": end_ms - workload.minutes * MINUTE_MS, "to": end_ms})
                post(connection, "/api/query", json.dumps(query))
            return processor_s(running) - before

        learning, steady = ([once(turn) for turn in turns] for turns in (range(REPEATS), range(REPEATS, len(scrapes))))
        if workload.is_live:
            connection.request("GET", "/api/queries/q/plan")
            report = connection.getresponse().read()
        else:
            report = post(connection, "/api/explain?format=json", json.dumps(query))
        typical = statistics.median(steady)
        return typical + max(0, max(learning) - typical) / HORIZON_RUNS, json.loads(report)["queries"][0]


def choices(bifrons: Path, work: Path, events: int, runs: int, names: list[str]) -> Iterator[list[object]]:
    store = made(work / f"planner-choices-{events}", lambda store: fill_choices(bifrons, events, store))
    scrapes, ratios = [], []
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        for turn in range(REPEATS + runs):
            minute = readings(events // 5 + turn * events // 600, events // 600, 10 * HOUR_MS // events)
            duckdb.execute(f"COPY ({minute}) TO '{file.name}' (USE_TMP_FILE false)")
            scrapes.append(Path(file.name).read_bytes())
    for name in names:
        workload = WORKLOADS[name]
        _, report = trial(bifrons, store, workload, None, scrapes[: REPEATS + 1])
        alternatives = max(
            (aggregate["alternatives"] for aggregate in report["aggregates"]),
            key=lambda all: sum(not one["rejected"] for one in all),
        )
        if name == "rough top ten":
            alternatives = report["aggregates"][-1]["alternatives"]
        plans = [one["name"] for one in alternatives if one["chosen"] or not one["rejected"]]
        if report["steps"] == "reused":
            # Over several steps these two are the same.
            plans = [plan.replace("whole", "rebuilt") for plan in plans]
            plans = [f"{plan}+steps" for plan in plans] + plans
        costs = {plan: trial(bifrons, store, workload, plan, scrapes)[0] for plan in dict.fromkeys(plans)}
        best = min(costs, key=lambda plan: costs[plan])
        ratios.append(costs[plans[0]] / costs[best])
        worst = f"{len(costs)} plans, up to {max(costs.values()) * 1e3:.3g} ms; best {best}"
        yield [name, f"{plans[0]}: {costs[plans[0]] * 1e3:.3g} ms", worst, f"{ratios[-1]:.2f} of the best"]
    close = sum(ratio <= 1.1 for ratio in ratios)
    record("the worst choice, beside the best plan", {"Bifrons": max(ratios)}, "times")
    yield ["Choices within 10% of the best", f"{close} of {len(ratios)}", "", f"{max(ratios):.2f} at worst"]


def scale(bifrons: Path, runs: int) -> Iterator[list[object]]:
    chance, text = random.Random(1), "".join(f"[streams.m{n}]\nevents_per_s = 20000\ngroups = 500\n" for n in range(20))
    for _ in range(1000):
        inner = chance.choice(["rate(", "sum_over_time(", "max_over_time(", "quantile_over_time(0.99, "])
        selector = f"m{chance.randrange(20)}[{chance.choice([1, 5, 15, 60, 360])}m]"
        text += f'[[queries]]\npromql = "{chance.choice(["sum by (job) (", "topk(5, "])}{inner}{selector}))"\n'
        text += f'every = "{chance.choice([10, 30, 60])}s"\n' + chance.choice(["", "epsilon = 0.01\n"])
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        print(text, file=file, flush=True)
        (timing,) = race(runs, lambda: run(bifrons, "plan", file.name))
    record("planning 1,000 queries", {"Bifrons": timing})
    yield ["Planning 1,000 queries", timing, "", ""]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("cases", nargs="*", default=["panel", "mean", "ingestion", "choices", "scale"])
    flags.add_argument("--series", type=int, default=10_000, help="of the panel")
    flags.add_argument(
        "--events", type=int, nargs="+", default=[20_000_000], help="of the mean; DuckDB gets up to 50 M"
    )
    flags.add_argument("--table-events", type=int, default=6_000_000, help="of the ingestion and the choices")
    flags.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    few = ["rough median", "RDF panel", "PromQL rates", "live, sliding"]
    options = parse(flags, series=50, events=[200_000], table_events=60_000, workloads=few)
    bifrons, runs = options.bifrons, options.runs
    cases: dict[str, Callable[[], Iterator[list[object]]]] = {
        "panel": lambda: panel(bifrons, options.series, runs),
        "mean": lambda: (row for n in options.events for row in mean(bifrons, options.work, n, runs, n <= 50_000_000)),
        "ingestion": lambda: ingestion(bifrons, options.table_events),
        "choices": lambda: choices(bifrons, options.work, options.table_events, runs, options.workloads),
        "scale": lambda: scale(bifrons, runs),
    }
    rows = (row for case in options.cases for row in cases[case]())
    print_table(["Case", "Bifrons", "Beside it", "Ratio"], rows, f"DuckDB {duckdb.__version__}")


if __name__ == "__main__":
    main()
