#!/usr/bin/env python3
"""Loads and queries on a store in a bucket, with a cold and a warm cache, beside a store in a folder.

The bucket is SeaweedFS (`weed`) on loopback, which this script starts and which shares the cores. It answers far sooner
than S3, so a cold query is also timed through a proxy that holds each request back. Each figure is a whole process.
"""

import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import duckdb
from harness import (
    HOST,
    Timing,
    absent,
    background,
    made,
    parse,
    parser,
    print_table,
    race,
    record,
    require,
    run,
    wait_for,
)

SERVICES = ("s3", "master", "volume", "filer")
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark"}
START_MS = 1_700_000_000_000
MEANS = "SELECT sensor, sum(value) AS total, count(*) AS n FROM readings {} GROUP BY sensor ORDER BY sensor"


@contextmanager
def seaweed(folder: Path) -> Iterator[int]:
    """Runs an S3 server with the bucket `history`, and gives its port."""
    with ExitStack() as held:
        ports = [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in SERVICES * 2]
    flags = f"-dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.peers=none -volume.max=64"
    flags += " -master.volumeSizeLimitMB=1024 -volume.minFreeSpace=0"
    flags += " -s3 -s3.port.iceberg=0 -filer.localSocket=filer -s3.localSocket=s3"
    for service, http, grpc in zip(SERVICES, ports[::2], ports[1::2], strict=True):
        flags += f" -{service}.port={http} -{service}.port.grpc={grpc}"
    put = (
        "curl --disable --silent --fail --noproxy * -X PUT --aws-sigv4 aws:amz:us-east-1:s3 --user benchmark:benchmark"
    )
    create = [*put.split(), "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", f"http://{HOST}:{ports[0]}/history"]
    upload = [*create[:-1], "--data", "ready", f"{create[-1]}/ready"]
    try:
        with background("weed", "-logtostderr", "server", *flags.split(), end=signal.SIGKILL, cwd=folder):
            # It takes the first object at once, and the second only when it has warmed up.
            for request in (create, upload, upload):
                wait_for(partial(succeeds, request))
            yield ports[0]
    finally:
        for service, grpc in zip(SERVICES, ports[1::2], strict=True):
            Path(f"/tmp/seaweedfs-{service}-grpc-{grpc}.sock").unlink(missing_ok=True)


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, check=False).returncode == 0


@contextmanager
def delaying(port: int, delay_s: float) -> Iterator[int]:
    """Runs a proxy that holds each GET back, and gives its port."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((HOST, port)) as server, suppress(ConnectionError):
                other = {self.request: server, server: self.request}
                for end in other:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                while data := (source := select.select(other, [], [])[0][0]).recv(1 << 20):
                    if source is self.request and data.startswith(b"GET "):
                        time.sleep(delay_s)
                    other[source].sendall(data)

    class Proxy(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Proxy((HOST, 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


class Benchmark:
    """The cases, each of which checks its answer before it yields a row of the table."""

    def __init__(self, bifrons: Path, folder: Path, runs: int, near_port: int, far_port: int) -> None:
        self.bifrons, self.folder, self.runs = bifrons, folder, runs
        self.near_port, self.far_port = near_port, far_port
        self.local, self.bucket, self.numbers = str(folder / "store"), "", count()

    def command(self, store: str, *arguments: str | Path, port: int = 0, cache: str = "warm") -> float:
        os.environ["AWS_ENDPOINT_URL"] = f"http://{HOST}:{port or self.near_port}"
        shutil.rmtree(self.folder / "cold", ignore_errors=True)
        where = ("--data", store, "--local-dir", self.folder / cache)
        return run(self.bifrons, *arguments, *where, output=self.folder / "result")

    def load(self, readings: Path, events: int) -> Iterator[list[object]]:
        def to_folder() -> float:
            shutil.rmtree(self.local, ignore_errors=True)
            return self.command(self.local, "load", "readings", readings)

        def to_bucket() -> float:
            self.bucket = f"s3://history/{next(self.numbers)}"
            return self.command(self.bucket, "load", "readings", readings, cache="cold")

        folder, bucket = race(min(self.runs, 3), to_folder, to_bucket)
        yield [*row(f"Load of {events:,} rows of CSV", {"folder": folder, "bucket": bucket}), "", ""]

    def query(self, case: str, sql: str, readings: Path) -> Iterator[list[object]]:
        ask = partial(self.command, self.bucket, "run", "-e", sql, "--format", "csv")
        sides: dict[str, Callable[[], float]] = {
            "folder": partial(self.command, self.local, "run", "-e", sql, "--format", "csv"),
            "warm cache": ask,
            "cold cache": partial(ask, cache="cold"),
            "cold cache, delayed": partial(ask, cache="cold", port=self.far_port),
        }
        table = f"(SELECT * REPLACE (epoch_ms(time) AS time) FROM '{readings}')"
        expected = duckdb.execute(sql.replace("readings", table)).fetchall()
        for name, side in sides.items():
            side()
            require(duckdb.read_csv(str(self.folder / "result")).fetchall() == expected, f"{case}, {name}")
        yield row(case, dict(zip(sides, race(self.runs, *sides.values()), strict=True)))


def row(case: str, sides: dict[str, Timing]) -> list[object]:
    for side, timing in sides.items():
        record(f"{case}: {side}", {"Bifrons": timing})
    return [case, *sides.values()]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--events", type=int, default=20_000_000, help="generated readings, one each millisecond")
    flags.add_argument("--delay-ms", type=int, default=30, help="for how long the proxy holds a request back")
    options = parse(flags, events=40_000)
    if not shutil.which("weed"):
        absent("SeaweedFS", "install it from conda-forge, and put weed on the PATH")
        return
    # No setting of the user's may lead a request anywhere else.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(CREDENTIALS, NO_PROXY="*")

    sql = f"""SELECT {START_MS} + i AS time, 'sensor-' || hash(i) % 1000 AS sensor, hash(i, 1) % 100 AS value
              FROM range({options.events}) AS numbers(i)"""
    readings = made(
        options.work / f"bucket-{options.events}.csv",
        lambda path: duckdb.execute(f"COPY ({sql}) TO '{path}' (FORMAT csv)"),
    )
    first_second = "WHERE time < TIMESTAMP '2023-11-14 22:13:21'"
    with (
        tempfile.TemporaryDirectory(dir=options.work) as folder,
        seaweed(Path(folder)) as port,
        delaying(port, options.delay_ms / 1000) as far_port,
    ):
        bench = Benchmark(options.bifrons, Path(folder), options.runs, port, far_port)
        cases = (
            bench.load(readings, options.events),
            bench.query("Sum per sensor of all rows", MEANS.format(""), readings),
            bench.query("Sum per sensor of one second", MEANS.format(first_second), readings),
        )
        heading = ["Work", "Folder", "Bucket", "Cold cache", f"Cold, {options.delay_ms} ms a request"]
        version = subprocess.run(["weed", "version"], capture_output=True, text=True, check=True).stdout.split()[2]
        print_table(heading, (cells for case in cases for cells in case), f"SeaweedFS {version}")


if __name__ == "__main__":
    main()
