"""What the benchmarks of metrics share: generated samples, and servers that take them by remote write."""

import http.client
import itertools
import json
import random
import struct
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import cramjam
from harness import HOST, TIMEOUT_S, free_port, wait_for

INTERVAL_MS = 15_000
# Prometheus's own max_samples_per_send.
REQUEST_SAMPLES = 2_000
HEADERS = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
PROGRAMS = {"Prometheus": "prometheus", "VictoriaMetrics": "victoria-metrics"}


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(tag: int, content: bytes) -> bytes:
    return bytes([tag << 3 | 2]) + varint(len(content)) + content


def requests(
    series: Sequence[Mapping[str, str]], scrapes: Iterable[tuple[int, Sequence[float]]], lags_ms: Sequence[int] = (0,)
) -> Iterator[bytes]:
    """The bodies that Prometheus would send. A scrape is a time in ms, after 1971, and a value for each series.

    The series take turns through `lags_ms`, by which their samples are later than the scrape.
    """
    # A sample has a fixed size, so all that comes before its value is the same each time.
    sample = field(2, b"\x09" + bytes(8) + b"\x10" + bytes(6))
    heads = []
    for labels in series:
        pairs = (field(1, field(1, name.encode()) + field(2, labels[name].encode())) for name in sorted(labels))
        heads.append(field(1, b"".join(pairs) + sample)[:-15])
    pack, pending = struct.Struct("<d").pack, list[bytes]()
    for time_ms, values in scrapes:
        tails = itertools.cycle([b"\x10" + varint(time_ms + lag_ms) for lag_ms in lags_ms])
        pending += [head + pack(value) + next(tails) for head, value in zip(heads, values, strict=True)]
        whole = len(pending) - len(pending) % REQUEST_SAMPLES
        for start in range(0, whole, REQUEST_SAMPLES):
            yield bytes(cramjam.snappy.compress_raw(b"".join(pending[start : start + REQUEST_SAMPLES])))
        del pending[:whole]
    if pending:
        yield bytes(cramjam.snappy.compress_raw(b"".join(pending)))


def fleet(count: int) -> list[dict[str, str]]:
    """Targets with a thousand series each, of a hundred metrics, with the labels of a Kubernetes cluster."""
    return [
        {
            "__name__": f"service_operation_{number // 10 % 100}_total",
            "cluster": "production",
            "instance": f"10.0.{number // 250_000}.{number // 1000 % 250}:9100",
            "job": f"job-{number // 1000 % 20}",
            "namespace": f"team-{number // 1000 % 7}",
            "pod": f"service-7d9f8b6c5-{number // 1000:05}",
            "route": f"/api/route-{number % 10}",
        }
        for number in range(count)
    ]


def fleet_scrapes(count: int, scrapes: int, end_ms: int) -> Iterator[tuple[int, list[float]]]:
    """Of ten metrics, five stay constant, three are counters, one is a whole gauge and one counts seconds."""
    chance = random.Random(1)
    kinds = [number // 10 % 10 for number in range(count)]
    counts = [chance.randrange(10 ** chance.randrange(1, 9)) for _ in kinds]
    steps = [(0, 0, 0, 0, 0, 4, 100, 5_000, 200, 1_500)[kind] for kind in kinds]
    floors = [step // 2 if kind == 8 else 0 for kind, step in zip(kinds, steps, strict=True)]
    scales = [100 if kind == 9 else 1 for kind in kinds]
    for scrape in range(scrapes):
        moves = zip(counts, steps, floors, strict=True)
        counts = [value + int(chance.random() * step) - floor if step else value for value, step, floor in moves]
        yield end_ms - (scrapes - 1 - scrape) * INTERVAL_MS, [a / b for a, b in zip(counts, scales, strict=True)]


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(HOST, self.port, timeout=TIMEOUT_S))

    def write(self, bodies: Sequence[bytes], senders: int = 1) -> float:
        """Returns the seconds that it takes. Sender `n` takes every `senders`th body from the `n`th on."""

        def send(first: int) -> None:
            with self.connect() as connection:
                for body in bodies[first::senders]:
                    connection.request("POST", "/api/v1/write", body, HEADERS)
                    reply = connection.getresponse()
                    if (text := reply.read()) or reply.status != 204:
                        raise SystemExit(f"A write was answered with {reply.status}: {text[:200]!r}")

        start = time.perf_counter()
        with ThreadPoolExecutor(senders) as pool:
            list(pool.map(send, range(senders)))
        return time.perf_counter() - start

    def ask(self, path: str, **parameters: object) -> Any:
        """The `data` of the reply to a POST."""
        with self.connect() as connection:
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            connection.request("POST", f"/api/v1/{path}", urlencode(parameters), form)
            reply = json.load(connection.getresponse())
        if reply["status"] != "success":
            raise SystemExit(f"{path} failed: {reply}")
        return reply["data"]

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise SystemExit(f"{self.process.args!r} did not start.")
        try:
            with self.connect() as connection:
                connection.request("GET", "/api/v1/query?query=1")
                return connection.getresponse().status == 200
        except OSError:
            return False


@contextmanager
def server(system: str, bifrons: Path, folder: Path) -> Iterator[Server]:
    """Runs Bifrons, or one of `PROGRAMS`, with its data in `folder`, and with no limit or cache in the way."""
    port = free_port()
    flags = {
        "Bifrons": ["serve", f"--port={port}", f"--data={folder}"],
        "Prometheus": [
            f"--web.listen-address={HOST}:{port}",
            f"--storage.tsdb.path={folder}",
            "--config.file=/dev/null",
            "--web.enable-remote-write-receiver",
            "--web.enable-admin-api",
        ],
        "VictoriaMetrics": [
            f"-httpListenAddr={HOST}:{port}",
            f"-storageDataPath={folder}",
            "-retentionPeriod=1200",
            "-search.disableCache",
            "-search.latencyOffset=0s",
            "-search.maxUniqueTimeseries=10000000",
        ],
    }
    with subprocess.Popen([PROGRAMS.get(system, bifrons), *flags[system]], stderr=subprocess.DEVNULL) as process:
        try:
            running = Server(port, process)
            wait_for(running.is_ready)
            yield running
        finally:
            process.terminate()
