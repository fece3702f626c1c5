#!/usr/bin/env python3
"""Measure `bifrons serve` from outside, over loopback, and check every result that it sends.

throughput  events a second over HTTP, synced, until the last result has reached a WebSocket
latency     from sending the events that close a window to that window's last frame at the client
restart     from starting the server on a killed store to its first answer, and to its first frame
memory      resident memory while sensors and observations keep changing; it runs only when named

The query is a sliding mean for each sensor, joined with that sensor's mean in history.
Needs `pip install websockets`, and Linux for /dev/shm, where a sync costs nothing.
"""

import argparse
import http.client
import json
import math
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from harness import HOST, TIMEOUT_S, await_line, background, made, parser, print_table, require
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

EX = "https://example.org/"
SOSA = "http://www.w3.org/ns/sosa/"
LINES = {"Content-Type": "application/n-quads"}
JSON = {"Content-Type": "application/json"}
START_S = 1_700_000_000  # History lies before this second, and live events from it on.
RANGE_S = 10
PATTERNS = 7  # The values repeat after this many seconds.
QUERY = f"""PREFIX ex: <{EX}>
SELECT ?sensor ?now ?usual
FROM NAMED WINDOW ex:live ON STREAM ex:readings [RANGE {RANGE_S}000 STEP 1000]
FROM NAMED WINDOW ex:past ON LOG ex:readings [START 0 END {(START_S - RANGE_S) * 1000}]
WHERE {{
  {{ SELECT ?sensor (AVG(?v) AS ?now) {{ WINDOW ex:live {{ ?sensor ex:value ?v }} }} GROUP BY ?sensor }}
  {{ SELECT ?sensor (AVG(?v) AS ?usual) {{ WINDOW ex:past {{ ?sensor ex:value ?v }} }} GROUP BY ?sensor }}
}}"""
CHURN_QUERY = f"""PREFIX ex: <{EX}> PREFIX sosa: <{SOSA}>
SELECT ?sensor ?readings ?before
FROM NAMED WINDOW ex:live ON STREAM ex:readings [RANGE 5000 STEP 1000]
FROM NAMED WINDOW ex:past ON LOG ex:readings [OFFSET 10000 RANGE 5000 STEP 1000]
WHERE {{
  {{ SELECT ?sensor (COUNT(?v) AS ?readings)
    {{ WINDOW ex:live {{ ?o sosa:madeBySensor ?sensor ; sosa:hasSimpleResult ?v }} }} GROUP BY ?sensor }}
  {{ SELECT ?sensor (COUNT(?v) AS ?before)
    {{ WINDOW ex:past {{ ?o sosa:madeBySensor ?sensor ; sosa:hasSimpleResult ?v }} }} GROUP BY ?sensor }}
}}"""

Row = tuple[str, str]


class Readings:
    """Sensors that each give the same number of readings every second."""

    def __init__(self, sensors: int, each_second: int) -> None:
        self.sensors, self.each_second, self.count = sensors, each_second, sensors * each_second
        ticks = range(each_second)
        self.templates = [
            "".join(
                f"@@@@@@@@@@{tick * 1000 // each_second:03} <{EX}sensor/{sensor}> <{EX}value> "
                f'"{tenths(pattern, tick, sensor) / 10}" .\n'
                for tick in ticks
                for sensor in range(sensors)
            ).encode()
            for pattern in range(PATTERNS)
        ]
        self.sums = [
            [sum(tenths(pattern, tick, sensor) for tick in ticks) for sensor in range(sensors)]
            for pattern in range(PATTERNS)
        ]

    def lines(self, second: int) -> bytes:
        return self.templates[second % PATTERNS].replace(b"@@@@@@@@@@", b"%d" % second)

    def means(self, seconds: range) -> list[float]:
        sums = zip(*(self.sums[second % PATTERNS] for second in seconds), strict=True)
        return [sum(each) / (10 * self.each_second * len(seconds)) for each in sums]


def tenths(pattern: int, tick: int, sensor: int) -> int:
    return 150 + sensor % 50 + (pattern * 7919 + tick * tick * 31 + sensor * tick * 17) % 97


class History:
    """At least so many readings, well before the live ones."""

    def __init__(self, sensors: int, events: int) -> None:
        self.readings = Readings(sensors, min(250, max(1, events // sensors // 100)))
        self.seconds = range(START_S - 100 - math.ceil(events / self.readings.count), START_S - 100)
        self.events = len(self.seconds) * self.readings.count
        self.means = self.readings.means(self.seconds)

    def store(self, flags: argparse.Namespace) -> Path:
        def make(folder: Path) -> None:
            with serving(flags.bifrons, folder) as server:
                server.call("POST", "/api/streams/readings/load", map(self.readings.lines, self.seconds), LINES)

        return made(flags.work / f"live-{self.readings.sensors}-{self.events}-store", make)


@cache
def history(sensors: int, events: int) -> History:
    return History(sensors, events)


class Server:
    def __init__(self, process: "subprocess.Popen[str]", port: int) -> None:
        self.process, self.port = process, port
        self.connection = http.client.HTTPConnection(HOST, port, timeout=TIMEOUT_S)

    def call(self, method: str, path: str, body: bytes | Iterable[bytes] = b"", head: dict[str, str] = LINES) -> Any:
        self.connection.request(method, path, body, head)
        return json.loads(self.reply())

    def reply(self) -> bytes:
        response = self.connection.getresponse()
        text = response.read()
        if response.status != 200:
            raise SystemExit(f"The server answered {response.status}: {text.decode()}")
        return text

    def run_query(self, text: str) -> None:
        # Only events close windows here, however long this script pauses.
        self.call("PUT", "/api/streams/readings/settings", b'{"idle": "PT1H"}', JSON)
        self.call("POST", "/api/queries", json.dumps({"query_id": "q", "janusql": text}).encode(), JSON)
        self.call("POST", "/api/queries/q/start")

    def metric(self, name: str) -> float:
        self.connection.request("GET", "/metrics")
        return next(float(line.split()[1]) for line in self.reply().decode().splitlines() if line.split()[0] == name)


@contextmanager
def serving(bifrons: Path, store: Path) -> Iterator[Server]:
    command = [bifrons, "serve", "--data", store, "--port", "0", "--config", "/dev/null"]
    with background(*command, stderr=subprocess.PIPE, env={}) as process:
        yield Server(process, int(await_line(process.stderr, "Listening on").rsplit(":", 1)[1]))


@contextmanager
def copy_of(store: Path | None, parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield shutil.copytree(store, Path(folder) / "store") if store else Path(folder)


class WebSocket:
    """A client with no thread of its own, which notes when a frame's bytes arrived."""

    def __init__(self, server: Server, parameters: str = "") -> None:
        self.protocol = ClientProtocol(
            parse_uri(f"ws://{HOST}:{server.port}/api/queries/q/results?{parameters}"), max_size=None
        )
        self.socket = socket.create_connection((HOST, server.port), timeout=TIMEOUT_S)
        self.protocol.send_request(self.protocol.connect())
        self.texts: list[bytes] = []
        self.arrived = 0.0
        while self.protocol.state.name == "CONNECTING":
            self.receive()

    def receive(self) -> None:
        self.socket.sendall(b"".join(self.protocol.data_to_send()))
        data = self.socket.recv(1 << 18)
        self.arrived = time.perf_counter()
        require(bool(data), "the WebSocket was closed")
        self.protocol.receive_data(data)
        frames = (event for event in self.protocol.events_received() if isinstance(event, Frame))
        self.texts += [bytes(frame.data) for frame in frames if frame.opcode is Opcode.TEXT]

    def take(self, count: int) -> list[Any]:
        while len(self.texts) < count:
            self.receive()
        taken, self.texts = self.texts[:count], self.texts[count:]
        return [json.loads(text) for text in taken]


def check(rows: list[Any], end_s: int, live: Readings, seconds: range, past: History) -> None:
    """The rows of the window that ends at `end_s`, when `seconds` were sent."""
    means = live.means(range(max(seconds.start, end_s - RANGE_S), min(seconds.stop, end_s)))
    by_sensor = {int(row["sensor"].rsplit("/", 1)[1]): row for row in rows}
    require(len(rows) == len(by_sensor) == live.sensors, f"{len(rows)} rows at {end_s}")
    for sensor, row in by_sensor.items():
        agree = math.isclose(float(row["now"]), means[sensor]) and math.isclose(float(row["usual"]), past.means[sensor])
        require(agree, f"{row} at {end_s}")


def throughput_once(flags: argparse.Namespace, live: Readings, past: History, seconds: range) -> float:
    senders = 4

    def send(sender: int) -> None:
        with closing((own := Server(server.process, server.port)).connection):
            for second in seconds[sender::senders]:
                stored = own.call("POST", f"/api/streams/readings?source={sender}", live.lines(second))
                require(stored["events"] == live.count, str(stored))

    def listen() -> None:
        while not client.texts or b'"timestamp":%d000' % (seconds.stop - 1 + RANGE_S) not in client.texts[-1][:200]:
            client.receive()

    with copy_of(past.store(flags), flags.work) as store, serving(flags.bifrons, store) as server:
        server.run_query(QUERY)
        client = WebSocket(server, "revisions=1")
        # A sender that has said nothing yet could not hold the watermark.
        for sender in range(senders):
            server.call("POST", f"/api/streams/readings?source={sender}")
        with ThreadPoolExecutor(senders + 1) as pool:
            listening, start = pool.submit(listen), time.perf_counter()
            list(pool.map(send, range(senders)))
            server.call("POST", "/api/streams/readings/flush")
            listening.result()
    latest = {frame["timestamp"] // 1000: frame["bindings"] for frame in client.take(len(client.texts))}
    require(sorted(latest) == list(range(seconds.start + 1, seconds.stop + RANGE_S)), "a window is missing")
    for end_s, rows in latest.items():
        check(rows, end_s, live, seconds, past)
    return len(seconds) * live.count / (client.arrived - start)


def throughput(flags: argparse.Namespace) -> Iterator[Row]:
    live, seconds = Readings(1000, 20), range(START_S, START_S + 1500)
    rates = [throughput_once(flags, live, history(1000, 1_000_000), seconds) / 1e6 for _ in range(flags.runs)]
    figure = f"{statistics.median(rates):.2f} M events/s ({min(rates):.2f} to {max(rates):.2f})"
    yield "Throughput: 30 M events of 1,000 sensors, 20,000 a request, 4 connections", figure


def close_windows(server: Server, past: History, seconds: range) -> list[float]:
    """Sends one reading a sensor for each second, and times the window that it closes."""
    live, client, times = Readings(64, 1), WebSocket(server), []
    for second in seconds:
        body = live.lines(second)
        time.sleep(0.002)
        start = time.perf_counter()
        server.connection.request("POST", "/api/streams/readings", body, LINES)
        if second > START_S:
            frames = client.take(live.sensors)
            times.append(client.arrived - start)
            require(all(frame["timestamp"] == second * 1000 for frame in frames), f"the frames at {second}")
            check([frame["bindings"][0] for frame in frames], second, live, range(START_S, seconds.stop), past)
        server.reply()
    return times


def latency(flags: argparse.Namespace) -> Iterator[Row]:
    for events in (10_000, flags.history):
        past = history(64, events)
        for place, parent in (("without the sync", Path("/dev/shm")), ("with the sync", flags.work)):
            with copy_of(past.store(flags), parent) as store, serving(flags.bifrons, store) as server:
                server.run_query(QUERY)
                # The first window also waits for the history to be read.
                times = close_windows(server, past, range(START_S, START_S + 1002))[1:]
            cuts = statistics.quantiles(times, n=100)
            figure = f"p50 {cuts[49] * 1e3:.2f} ms, p99 {cuts[98] * 1e3:.2f} ms"
            yield f"Latency: 1,000 windows of 64 sensors, {past.events:,} events of history, {place}", figure


def restart(flags: argparse.Namespace) -> Iterator[Row]:
    past, ready, resumed = history(64, flags.history), [], []
    other = Readings(1000, 20)
    with copy_of(past.store(flags), flags.work) as store:
        with serving(flags.bifrons, store) as server:
            server.run_query(QUERY)
            close_windows(server, past, range(START_S, START_S + 2))
            # The write-ahead log is left almost as long as it gets.
            while server.metric("bifrons_unflushed_bytes") < 15e6:
                server.call("POST", "/api/streams/other", other.lines(START_S))
            server.process.kill()
        for second in range(START_S + 2, START_S + 2 + flags.runs):
            start = time.perf_counter()
            with serving(flags.bifrons, store) as server:
                stream = server.call("GET", "/api/streams/readings")
                ready.append(time.perf_counter() - start)
                require(stream["events"] == past.events + 64 * (second - START_S), str(stream))
                resumed.append(time.perf_counter() - start + close_windows(server, past, range(second, second + 1))[0])
                server.process.kill()
    for what, times in (("answer", ready), ("frame, for which all history is read again", resumed)):
        figure = f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
        yield f"Restart after kill -9 on {past.events:,} events: to the first {what}", figure


def memory(flags: argparse.Namespace) -> Iterator[Row]:
    """250 sensors report ten times a second. Each lives for 25 s, and each observation has an IRI of its own."""
    sensors, born, ticks, peaks = 250, 10, 10, [0.0] * 10

    def alive(second: int) -> range:
        return range(second * born, second * born + sensors)

    def readings(sensor: int, seconds: range) -> int:
        return ticks * sum(sensor in alive(second) for second in seconds if second >= 0)

    with copy_of(None, flags.work) as store, serving(flags.bifrons, store) as server:
        server.run_query(CHURN_QUERY)
        client, start, seconds = WebSocket(server, "revisions=1"), time.monotonic(), int(flags.minutes * 60)
        for second in range(seconds):
            for tick in range(ticks):
                time.sleep(max(0, start + (second + tick / ticks) / flags.speed - time.monotonic()))
                ms = (START_S + second) * 1000 + tick * 1000 // ticks
                lines = (
                    f"{ms} <{EX}observation/{ms}-{sensor}> <{SOSA}madeBySensor> <{EX}sensor/{sensor}> .\n"
                    f'{ms} <{EX}observation/{ms}-{sensor}> <{SOSA}hasSimpleResult> "{tenths(tick, second, sensor)}" .\n'
                    for sensor in alive(second)
                )
                server.call("POST", "/api/streams/readings", "".join(lines).encode())
            if second > 5:
                now, before = range(second - 5, second), range(second - 10, second - 5)
                counts = (
                    (n, readings(n, now), readings(n, before)) for n in range(alive(second - 10)[0], alive(second).stop)
                )
                expected = {(f"{EX}sensor/{n}", str(one), str(other)) for n, one, other in counts if one and other}
                rows = client.take(1)[0]["bindings"]
                require({(row["sensor"], row["readings"], row["before"]) for row in rows} == expected, f"at {second}")
            part = second * len(peaks) // seconds
            peaks[part] = max(peaks[part], server.metric("process_resident_memory_bytes") / 1e6)
        share = server.metric("process_cpu_seconds_total") / (time.monotonic() - start)
    what = f"Memory: the peak in each tenth of {flags.minutes:g} minutes at {2 * sensors * ticks:,} events/s"
    yield what, ", ".join(f"{peak:.0f}" for peak in peaks) + f" MB; {share:.1%} of a core"


def main() -> None:
    cases = {case.__name__: case for case in (throughput, latency, restart, memory)}
    arguments = parser(__doc__)
    arguments.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    arguments.add_argument("--history", type=int, default=50_000_000, help="the events of the long history")
    arguments.add_argument("--minutes", type=float, default=20, help="of event time, for memory")
    arguments.add_argument("--speed", type=float, default=1, help="how many times as fast as the clock those pass")
    flags = arguments.parse_args()
    if unknown := set(flags.cases) - set(cases):
        arguments.error(f"there is no case {unknown.pop()}")
    version = subprocess.run([flags.bifrons, "--version"], capture_output=True, text=True, check=True).stdout
    rows = (row for name in flags.cases or list(cases)[:-1] for row in cases[name](flags))
    print_table(["Measure", "Result"], rows, version.strip())


if __name__ == "__main__":
    main()
