"""Apache Flink as a peer, through the `apache-flink` package. $BIFRONS_FLINK names a Python that has it.

One JVM runs all jobs, in streaming mode on all cores, with its state on the heap, mini-batches and no checkpoints.
Run as a program, this reads lists of SQL statements as JSON Lines, and answers each with the seconds of its last.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SETTINGS = {
    "parallelism.default": str(os.cpu_count()),
    "pipeline.object-reuse": "true",
    "table.local-time-zone": "UTC",
    "rest.bind-address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
    "taskmanager.memory.network.min": "256mb",
    "taskmanager.memory.network.max": "256mb",
}
MINI_BATCHES = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
}


class Flink:
    """A JVM that waits for jobs."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.version = self.answer()

    def answer(self) -> str:
        return self.process.stdout.readline().strip() if self.process.stdout else ""

    def seconds(self, tables: Sequence[str], query: str, sink: str = "'connector' = 'blackhole'") -> float:
        """How long a query takes, from its submission to the end of its job."""
        print(json.dumps([*tables, sink, query]), file=self.process.stdin, flush=True)
        return float(self.answer() or sys.exit(f"Flink has failed on\n{query}"))

    def rows(self, tables: Sequence[str], query: str) -> tuple[float, list[list[Any]]]:
        """The same, with the rows that stand when all changes are applied."""
        with tempfile.TemporaryDirectory() as folder:
            sink = f"'connector' = 'filesystem', 'path' = '{folder}', 'format' = 'debezium-json'"
            seconds, rows = self.seconds(tables, query, sink), Counter[str]()
            for file in Path(folder).glob("part-*"):
                for change in map(json.loads, file.open()):
                    rows[json.dumps(change["after"] or change["before"])] += 1 if change["after"] else -1
        return seconds, [list(json.loads(row).values()) for row in rows.elements()]


@contextmanager
def started() -> Iterator[Flink | None]:
    """None if Flink is absent."""
    command = [os.environ.get("BIFRONS_FLINK", sys.executable), __file__]
    environment = {**os.environ, "JVM_ARGS": "-Xmx8g -XX:+UseParallelGC"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        flink = Flink(process)
        yield flink if flink.version else None


def serve() -> None:
    answers, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    os.dup2(2, 1)
    try:
        table = importlib.import_module("pyflink.table")
    except ModuleNotFoundError:
        return
    print(importlib.import_module("pyflink.version").__version__, file=answers)
    for *statements, sink, query in map(json.loads, sys.stdin):
        flink = table.TableEnvironment.create(table.EnvironmentSettings.in_streaming_mode())
        for key, value in {**SETTINGS, **MINI_BATCHES}.items():
            flink.get_config().set(key, value)
        for statement in statements:
            flink.execute_sql(statement)
        result = flink.sql_query(query)
        types = result.get_resolved_schema()._j_resolved_schema.getColumnDataTypes()
        columns = ", ".join(f"c{n} {own.getLogicalType().asSerializableString()}" for n, own in enumerate(types))
        flink.execute_sql(f"CREATE TABLE sink ({columns}) WITH ({sink})")
        start = time.perf_counter()
        result.execute_insert("sink").wait()
        print(time.perf_counter() - start, file=answers)


if __name__ == "__main__":
    serve()
