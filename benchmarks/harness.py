"""What the benchmarks share: running a program, timing rivals in turns, and the table of figures.

A script prints its table for people. It also hands each figure to `record`, and each missing peer to `absent`, which
append JSON Lines to the file $BIFRONS_FIGURES. That is how `bifrons-bench suite` gathers them.
"""

import argparse
import json
import os
import platform
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
TIMEOUT_S = 120


@dataclass(frozen=True)
class Timing:
    """The median of several runs, with the fastest and slowest."""

    median: float
    low: float
    high: float

    @staticmethod
    def of(runs: Iterable[float]) -> "Timing":
        ordered = sorted(runs)
        return Timing(statistics.median(ordered), ordered[0], ordered[-1])

    def rate(self, count: float) -> "Timing":
        """How many a second, if each run did `count`."""
        return Timing(count / self.median, count / self.high, count / self.low)

    def __str__(self) -> str:
        scale, unit = (1000, "ms") if self.median < 1 else (1, "s")
        return f"{self.median * scale:.3g} {unit} ({self.low * scale:.3g} to {self.high * scale:.3g})"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The flags that every benchmark has."""
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    flags.add_argument("--bifrons", type=Path, default=target / "release/bifrons", help="the binary")
    flags.add_argument("--work", type=Path, default=ROOT / "data", help="keeps generated data between runs")
    flags.add_argument("--runs", type=int, default=7, help="timed runs of each side")
    flags.add_argument("--short", action="store_true", help="one run on little data, which tests the answers")
    return flags


def parse(flags: argparse.ArgumentParser, **short: object) -> argparse.Namespace:
    """Reads the command line and makes the work folder. Under --short, the defaults are those of `short`."""
    if flags.parse_args().short:
        flags.set_defaults(**{"runs": 1, **short})
    options = flags.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    return options


def run(*command: str | Path, output: Path | None = None) -> float:
    """The seconds that a whole process takes, with its standard output in a file. It must succeed."""
    with open(output or os.devnull, "wb") as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        process.wait()
        seconds = time.perf_counter() - start
        stderr.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{stderr.read().decode()}")
    return seconds


def peak_mb(*command: str | Path) -> float:
    """The peak resident memory of a process. GNU time starts it, as a child of Python would inherit Python's."""
    with tempfile.NamedTemporaryFile() as report:
        run("time", "--format=%M", f"--output={report.name}", *command)
        return int(report.read()) * 1024 / 1e6


def clocked(work: Callable[[], object]) -> Callable[[], float]:
    """Makes `work` return its own time."""

    def timed() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return timed


def race(runs: int, *rivals: Callable[[], float]) -> list[Timing]:
    """Times rivals in turns, after one turn to warm up, so that a busy moment hits all alike."""
    turns = [[rival() for rival in rivals] for _ in range(runs + 1)][1:]
    return [Timing.of(times) for times in zip(*turns, strict=True)]


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """A file or folder, which `make` writes unless it is there. A half-made one is never kept."""
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(partial, ignore_errors=True)
        make(partial)
        partial.rename(path)
    return path


def wait_for(is_done: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not is_done():
        if time.monotonic() > deadline:
            raise SystemExit("Timed out: a program did not start, or messages were lost.")
        time.sleep(0.02)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def background(*command: object, end: int = signal.SIGTERM, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """Runs a program for the length of a block, and then sends it `end`. The options are those of `Popen`."""
    options.setdefault("stderr", subprocess.DEVNULL)
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(end)


def await_line(output: IO[str] | None, words: str) -> str:
    """The next line of a program's output that has `words`."""
    for line in output or []:
        if words in line:
            return line
    raise SystemExit(f"A program ended before it said {words!r}.")


@contextmanager
def serving(port: int, *command: str | Path, folder: Path | None = None) -> Iterator[None]:
    """Runs a server for the length of a block, which begins once it listens."""
    with background(*command, cwd=folder) as process:
        wait_for(lambda: process.poll() is not None or is_listening(port))
        if process.returncode is not None:
            raise SystemExit(f"{' '.join(map(str, command))} did not start.")
        yield


def require(agree: bool, what: str) -> None:
    """Stops the benchmark unless the answers agree. A time for a wrong answer is worth nothing."""
    if not agree:
        raise SystemExit(f"The answers differ: {what}")


def tell_suite(**fields: object) -> None:
    with open(os.environ.get("BIFRONS_FIGURES", os.devnull), "a") as figures:
        print(json.dumps(fields), file=figures)


def record(case: str, sides: Mapping[str, Timing | float], unit: str = "s") -> None:
    """Reports what each system measured in a case: "Bifrons", and its peers by name, without their versions.

    A later run finds the figure by these names. More is better if the unit ends in `/s` or is `x`, and else less.
    """
    for system, value in sides.items():
        spread = value if isinstance(value, Timing) else Timing.of([value])
        tell_suite(kind="figure", case=case, system=system, unit=unit, **asdict(spread))


def absent(name: str, remedy: str) -> None:
    """Names a peer or a data set that is missing, and how to get it. The script goes on without it."""
    print(f"{name} (absent): {remedy}", file=sys.stderr)
    tell_suite(kind="absent", name=name, remedy=remedy)


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]], versions: str) -> None:
    """Prints the machine, then Markdown rows as they come."""
    tell_suite(kind="versions", text=versions)
    cpus = Path("/proc/cpuinfo")
    lines = cpus.read_text().splitlines() if cpus.exists() else []
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    print(f"{model}, {os.cpu_count()} cores; {versions}\n")
    for row in (heading, ["---"] * len(heading)):
        print("| " + " | ".join(row) + " |")
    for cells in rows:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
