"""Remote write: samples a second, disk for each sample, and memory

Each server gets the same requests of 2,000 samples from several senders at once, on the same cores. Bifrons syncs
before it answers, and the peers do not. Disk counts all files of a store that is shut down; for Prometheus, those of
a snapshot, which is compacted and has no write-ahead log. Memory is the peak, and includes a query of every series.
"""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import Timing, absent, parse, parser, print_table, record, require, wait_for
from samples import INTERVAL_MS, PROGRAMS, REQUEST_SAMPLES, Server, fleet, fleet_scrapes, requests, server

SENDERS = 10


@dataclass(frozen=True)
class Outcome:
    seconds: float
    disk_bytes: int
    peak_mb: float


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def total(running: Server, query: str, end_ms: int) -> float:
    rows = running.ask("query", query=query, time=end_ms / 1000)["result"]
    return sum(float(row["value"][1]) for row in rows)


def measure(system: str, bifrons: Path, work: Path, bodies: Sequence[bytes], series: int, end_ms: int) -> Outcome:
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name) / "data"
        with server(system, bifrons, folder) as running:
            # Each series stays with one sender, since Prometheus refuses samples that are out of order.
            scrape_bodies = series // REQUEST_SAMPLES
            seconds = running.write(bodies, max(n for n in range(1, SENDERS + 1) if scrape_bodies % n == 0))
            # VictoriaMetrics shows samples a few seconds after it has taken them.
            wait_for(lambda: total(running, 'count({cluster="production"})', end_ms) == series)
            counted = "sum(count_over_time(service_operation_7_total[30d]))"
            wait_for(lambda: total(running, counted, end_ms) * 100 == len(bodies) * REQUEST_SAMPLES)
            peak_mb = running.peak_mb()
            if system == "Prometheus":
                folder = folder / "snapshots" / running.ask("admin/tsdb/snapshot")["name"]
            else:
                settle(folder)
        return Outcome(seconds, size(folder), peak_mb)


def settle(folder: Path) -> None:
    """Waits until the files have stayed the same for a while, and so compaction is done."""
    before = None
    while before != (before := sorted(folder.rglob("*"))):
        time.sleep(2)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--series", type=int, nargs="+", default=[20_000, 1_000_000], help="multiples of 2,000")
    flags.add_argument("--samples", type=int, default=30_000_000, help="in each case")
    flags.add_argument("--systems", nargs="+", default=["Bifrons", *PROGRAMS])
    flags.set_defaults(runs=1)
    options = parse(flags, series=[4_000], samples=40_000)
    systems = [system for system in options.systems if system == "Bifrons" or shutil.which(PROGRAMS[system])]
    for system in set(options.systems) - set(systems):
        absent(system, f"apt install {PROGRAMS[system]}")

    rows = []
    for series in options.series:
        scrapes, end_ms = options.samples // series, int(time.time() * 1000) // INTERVAL_MS * INTERVAL_MS
        bodies = list(requests(fleet(series), fleet_scrapes(series, scrapes, end_ms)))
        samples, case = series * scrapes, f"{series:,} series, {scrapes:,} scrapes"
        require(len(bodies) * REQUEST_SAMPLES == samples, "the series do not fill whole requests")
        for system in systems:
            runs = [measure(system, options.bifrons, options.work, bodies, series, end_ms) for _ in range(options.runs)]
            rate = Timing.of(run.seconds for run in runs).rate(samples)
            disk, memory = max(run.disk_bytes for run in runs) / samples, max(run.peak_mb for run in runs)
            record(f"remote write, {case}", {system: rate}, unit="samples/s")
            record(f"disk for a sample, {case}", {system: disk}, unit="B")
            record(f"memory, {case}", {system: memory}, unit="MB")
            rows.append([case, system, f"{rate.median / 1e6:.2f} M", f"{disk:.2f}", f"{memory:,.0f} MB"])
    print_table(["Case", "System", "Samples/s", "Bytes a sample", "Memory"], rows, ", ".join(systems))


if __name__ == "__main__":
    main()
