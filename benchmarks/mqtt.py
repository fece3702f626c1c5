#!/usr/bin/env python3
"""Compare Bifrons's MQTT source with mosquitto_sub, over MQTT 5 at QoS 1.

Each run starts Mosquitto on a free loopback port, with one subscriber, and `bifrons replay` publishes one
event line a message as fast as the broker takes them. mosquitto_sub writes each message to a file. Bifrons
parses it, syncs it to disk before it acknowledges it, and keeps a sliding mean for each of 64 sensors.
Both ask for a Receive Maximum of 65,535. The time runs from the publisher's start to the last message.

"Flowing" is that. In "queued", the messages are published while the subscriber is away, and the time is
that of draining its session, including its start. Every run checks that each message arrived exactly once.

Needs a release build of bifrons and Debian's mosquitto and mosquitto-clients.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness import HOST, TIMEOUT_S, Timing, free_port, made, parser, print_table, race, require, run, serving, wait_for

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin") or "mosquitto"
MEAN = """SELECT ?sensor (AVG(?v) AS ?mean) FROM NAMED WINDOW <urn:w> ON STREAM <sensors> [RANGE PT1M STEP PT10S]
WHERE { WINDOW <urn:w> { ?sensor <urn:value> ?v } } GROUP BY ?sensor"""
DISTINCT = """SELECT (COUNT(DISTINCT ?v) AS ?n) FROM NAMED WINDOW <urn:w> ON LOG <sensors> [START 0 END 9999999999]
WHERE { WINDOW <urn:w> { ?sensor <urn:value> ?v } }"""
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Case:
    """What both subscribers get."""

    bifrons: Path
    events: Path
    count: int
    queued: bool

    def publish(self, port: int) -> None:
        run(self.bifrons, "replay", self.events, "--to", f"mqtt://{HOST}:{port}/sensors", "--rate", "0")


@contextmanager
def broker(case: Case) -> Iterator[tuple[int, Path]]:
    """A broker's port, and a folder on the same disk as the data. Its queue is long enough to drop nothing."""
    with tempfile.TemporaryDirectory(dir=case.events.parent) as name:
        folder, port = Path(name), free_port()
        settings = f"listener {port} {HOST}\nallow_anonymous true\nmax_queued_messages {case.count}\n"
        (folder / "mosquitto.conf").write_text(settings)
        with serving(port, MOSQUITTO, "-c", "mosquitto.conf", folder=folder):
            yield port, folder


def time_mosquitto_sub(case: Case) -> float:
    with broker(case) as (port, folder), open(folder / "received", "wb") as received:
        session = ["mosquitto_sub", "-h", HOST, "-p", str(port), "-V", "5", "-q", "1", "-t", "sensors", "-c", "-i", "s"]
        session += ["-D", "connect", "receive-maximum", "65535"]
        run(*session, "-E")
        if case.queued:
            case.publish(port)
        start = time.perf_counter()
        with subprocess.Popen([*session, "-C", str(case.count), "-W", str(TIMEOUT_S)], stdout=received):
            if not case.queued:
                time.sleep(0.2)  # For it to connect.
                start = time.perf_counter()
                case.publish(port)
        seconds = time.perf_counter() - start
        require((folder / "received").read_bytes() == case.events.read_bytes(), "mosquitto_sub's messages")
    return seconds


def call(port: int, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{HOST}:{port}{path}", data, {"Content-Type": "application/json"})
    with OPENER.open(request, timeout=TIMEOUT_S) as reply:
        return json.load(reply)


def time_bifrons(case: Case) -> float:
    with broker(case) as (port, folder), ExitStack() as running:
        http = free_port()
        flags = ["--port", str(http), "--data", "store", "--mqtt", f"mqtt://{HOST}:{port}"]
        server = partial(serving, http, case.bifrons, "serve", *flags, folder=folder)
        running.enter_context(server())
        call(http, "/api/queries", {"query_id": "mean", "janusql": MEAN})
        call(http, "/api/queries/mean/start", {})
        if case.queued:
            running.close()
            case.publish(port)
        start = time.perf_counter()
        if case.queued:
            running.enter_context(server())
        else:
            case.publish(port)
        wait_for(lambda: call(http, "/api/streams/sensors")["events"] >= case.count)
        seconds = time.perf_counter() - start
        stored = call(http, "/api/streams/sensors")["events"], call(http, "/api/query", {"janusql": DISTINCT})["n"]
        require(stored == (case.count, case.count), f"Bifrons stored {stored[0]} events, {stored[1]} distinct")
    return seconds


def write_events(count: int, path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f'{n} <https://example.org/sensor/{n % 64}> <urn:value> "{n}" .\n' for n in range(count))


def rate(count: int, timing: Timing) -> str:
    return f"{count / timing.median:,.0f} ({count / timing.high:,.0f} to {count / timing.low:,.0f})"


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--messages", type=int, default=200_000, help="in each run")
    options = flags.parse_args()
    count = options.messages
    events = made(options.work.resolve() / f"mqtt-{count}.nq", partial(write_events, count))

    def row(name: str) -> list[str]:
        case = Case(options.bifrons.resolve(), events, count, queued=name == "queued")
        theirs, ours = race(options.runs, partial(time_mosquitto_sub, case), partial(time_bifrons, case))
        return [name, rate(count, theirs), rate(count, ours), f"{theirs.median / ours.median:.0%}"]

    version = subprocess.run([MOSQUITTO, "-h"], capture_output=True, text=True, check=False).stdout.splitlines()[0]
    heading = [f"{count:,} messages", "mosquitto_sub, messages/s", "Bifrons, messages/s", "Share"]
    print_table(heading, map(row, ["flowing", "queued"]), version)


if __name__ == "__main__":
    main()
