"""What the benchmarks share: running a program, timing rivals in turns, and the table of figures."""

import argparse
import os
import platform
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
TIMEOUT_S = 120


@dataclass(frozen=True)
class Timing:
    """The median of several runs, with the fastest and slowest."""

    median: float
    low: float
    high: float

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
    return flags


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
    return [Timing(statistics.median(times), min(times), max(times)) for times in zip(*turns, strict=True)]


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
def serving(port: int, *command: str | Path, folder: Path | None = None) -> Iterator[None]:
    """Runs a server for the length of a block, which begins once it listens."""
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: process.poll() is not None or is_listening(port))
            if process.returncode is not None:
                raise SystemExit(f"{' '.join(map(str, command))} did not start.")
            yield
        finally:
            process.terminate()


def require(agree: bool, what: str) -> None:
    """Stops the benchmark unless the answers agree. A time for a wrong answer is worth nothing."""
    if not agree:
        raise SystemExit(f"The answers differ: {what}")


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]], versions: str) -> None:
    """Prints the machine, then Markdown rows as they come."""
    cpus = Path("/proc/cpuinfo")
    lines = cpus.read_text().splitlines() if cpus.exists() else []
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    print(f"{model}, {os.cpu_count()} cores; {versions}\n")
    for row in (heading, ["---"] * len(heading)):
        print("| " + " | ".join(row) + " |")
    for cells in rows:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
