#!/usr/bin/env python3
"""Compare bifrons-bench's load tools with redis-benchmark, Ruby Sidekiq and iperf3.

Everything runs on loopback, against servers that this script starts and stops. Rivals take turns, and
each figure is the median of the runs, with the least and the greatest in brackets.

Needs a release build of bifrons-bench and Debian's redis-server, redis-tools, ruby-sidekiq and iperf3.
"""

import argparse
import csv
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from harness import HOST, TIMEOUT_S, await_line, background

RUBY_WORKER = """
require "sidekiq"
Sidekiq.logger.level = Logger::WARN
Redis.silence_deprecations = true if defined?(Redis) # Else some versions print a warning for each job.
class LoadWorker
  include Sidekiq::Worker
  def perform(*) = nil
end
"""
# The tool's own variables could point it at another server.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("REDIS", "SIDEKIQ"))}


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_S, env=ENVIRONMENT, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def started(*command: object, **variables: str) -> AbstractContextManager["subprocess.Popen[str]"]:
    return background(*command, end=signal.SIGKILL, stdout=subprocess.PIPE, env=ENVIRONMENT | variables)


def free_ports() -> int:
    """The first of two free ports in a row."""
    while True:
        with socket.create_server((HOST, 0)) as first:
            port: int = first.getsockname()[1]
            try:
                socket.create_server((HOST, port + 1)).close()
            except (OSError, OverflowError):
                continue
            return port


def spread(values: Sequence[float], decimals: int = 0) -> str:
    middle, low, high = (f"{value:,.{decimals}f}" for value in (statistics.median(values), min(values), max(values)))
    return f"{middle} ({low} to {high})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def compare(name: str, ours: Callable[[], float], theirs: Callable[[], float], runs: int, decimals: int = 0) -> None:
    our_values, their_values = zip(*((ours(), theirs()) for _ in range(runs)), strict=True)
    ratio = statistics.median(our_values) / statistics.median(their_values)
    row(name, spread(our_values, decimals), spread(their_values, decimals), f"{ratio:.2f}")


class Queue:
    """A Redis server of our own, and three ways to drain its queue of the same jobs."""

    def __init__(self, bench: Path, stack: ExitStack) -> None:
        self.port = free_ports()
        self.url = f"redis://{HOST}:{self.port}/13"
        self.sidekiq = [bench, "sidekiq", "--url", self.url]
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = ["--bind", HOST, "--port", self.port, "--save", "", "--dir", self.folder]
        await_line(stack.enter_context(started("redis-server", *options)).stdout, "Ready to accept")

    def length(self) -> int:
        return int(run("redis-cli", "-h", HOST, "-p", self.port, "-n", 13, "LLEN", "queue:default"))

    def bifrons(self, workers: int, jobs: int) -> float:
        report = json.loads(run(*self.sidekiq, "--workers", workers, "--jobs", jobs, "--output", "-"))
        return float(report["results"][0]["jobs_per_sec"])

    def redis_benchmark(self, workers: int, jobs: int) -> float:
        run(*self.sidekiq, "prefill", "--jobs", jobs)
        options = ["-h", HOST, "-p", self.port, "--dbnum", 13, "-c", workers, "-n", jobs, "--csv"]
        table = run("redis-benchmark", *options, "BRPOP", "queue:default", 2)
        if self.length():
            sys.exit("redis-benchmark left jobs in the queue")
        return float(next(csv.DictReader(table.splitlines()))["rps"])

    def ruby(self, workers: int, jobs: int) -> float:
        """Times the drain from Ruby's first job, so that its start-up does not count."""
        run(*self.sidekiq, "prefill", "--jobs", jobs)
        worker = self.folder / "worker.rb"
        worker.write_text(RUBY_WORKER)
        with started("sidekiq", "-r", worker, "-c", workers, "-e", "production", REDIS_URL=self.url) as sidekiq:
            first, start = jobs, time.monotonic()
            while left := self.length():
                if first == jobs:
                    first, start = left, time.monotonic()
                if sidekiq.poll() is not None or time.monotonic() > start + TIMEOUT_S:
                    sys.exit("Ruby Sidekiq did not empty the queue")
                time.sleep(0.05)
            return first / (time.monotonic() - start)


def drains(bench: Path, runs: int, scale: float, ruby: bool) -> None:
    with ExitStack() as stack:
        queue = Queue(bench, stack)
        name, rival = ("Ruby Sidekiq", queue.ruby) if ruby else ("redis-benchmark", queue.redis_benchmark)
        jobs = max(1, int((30_000 if ruby else 100_000) * scale))
        header("Workers", "bifrons-bench, jobs/s", f"{name}, jobs/s", "Ratio")
        for workers in [10] if ruby else [10, 50, 200, 2000]:
            ours, theirs = partial(queue.bifrons, workers, jobs), partial(rival, workers, jobs)
            compare(str(workers), ours, theirs, runs)


def stream(bench: Path, seconds: float, *options: object) -> tuple[list[Any], list[Any]]:
    """Serves both streams to the client, and returns the runs that each side reports."""
    port = free_ports()
    serve = [bench, "tcp", "serve", "--portsBegin", port, "--duration", f"{seconds * 1000:.0f}ms", *options]
    with started(*serve, "--quiet", "--output", "-") as server:
        received = run(bench, "tcp", "client", port, port + 1, "--output", "-")
        sent = server.communicate(timeout=TIMEOUT_S)[0]
    return json.loads(sent)["runs"], json.loads(received)["runs"]


def iperf3(seconds: int, streams: int) -> float:
    port = free_ports()
    with started("iperf3", "--server", "--bind", HOST, "--port", port, "--forceflush") as server:
        await_line(server.stdout, "Server listening")
        options = ["--client", HOST, "--port", port, "--time", seconds, "--parallel", streams, "--json"]
        return float(json.loads(run("iperf3", *options))["end"]["sum_received"]["bits_per_second"]) / 8e9


def ceiling(bench: Path, runs: int, seconds: int) -> None:
    def generator() -> float:
        received = [side["figures"] for side in stream(bench, seconds)[1]]
        return float(sum(side["bytes"] for side in received) / max(side["duration_s"] for side in received) / 1e9)

    header("Unthrottled", "Both streams, GB/s", "iperf3, GB/s", "Ratio")
    compare("loopback", generator, lambda: max(iperf3(seconds, 1), iperf3(seconds, 2)), runs, decimals=2)


def rates(bench: Path, seconds: int) -> None:
    header("Set, records/s per stream", "Worse stream's error", "Generator lag p99, ms", "Waiting for the reader")
    for rate in [100, 10_000, 1_000_000, 10_000_000, 40_000_000, 50_000_000, 60_000_000]:
        sent, received = stream(bench, seconds, "--rate", rate)
        error = max((side["figures"]["records_per_sec"] / rate - 1 for side in received), key=abs)
        lag_ms = max(side["series"]["generator_lag"]["latency_us"]["p99"] for side in sent) / 1000
        blocked = max(side["figures"]["blocked_by_reader_s"] / side["figures"]["duration_s"] for side in sent)
        row(f"{rate:,}", f"{error:+.2%}", f"{lag_ms:.1f}", f"{blocked:.0%}")


def main() -> None:
    needs = {
        "drain": ["redis-server", "redis-cli", "redis-benchmark"],
        "ruby": ["redis-server", "redis-cli", "sidekiq"],
        "ceiling": ["iperf3"],
        "rates": [],
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(needs)} (default: all)")
    parser.add_argument("--bench", type=Path, default=Path(__file__).parents[1] / "target/release/bifrons-bench")
    parser.add_argument("--runs", type=int, default=3, help="runs of each rival (default: 3)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the length of each run")
    arguments = parser.parse_args()
    bench, runs, seconds = arguments.bench.absolute(), max(1, arguments.runs), max(1, round(arguments.scale))
    if unknown := set(arguments.parts) - set(needs):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    if not bench.is_file():
        parser.error(f"{bench} is missing: run `cargo build --release -p bifrons-bench`, or pass --bench")

    for part in arguments.parts or needs:
        if absent := [program for program in needs[part] if not shutil.which(program)]:
            print(f"\n{part}: skipped, because these are absent: {', '.join(absent)}")
        elif part == "ceiling":
            ceiling(bench, runs, seconds)
        elif part == "rates":
            rates(bench, seconds)
        else:
            drains(bench, runs, arguments.scale, ruby=part == "ruby")


if __name__ == "__main__":
    main()
