"""Real Gimbal processes for one measurement."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

GIMBAL = os.environ.get("GIMBAL_TEST_BINARY", "gimbal")

Json = dict[str, Any]
Figures = dict[str, float]


@dataclass
class Cluster:
    server: str
    brokers: list[Json]

    def start(self, *arguments: str, server: str | None = None) -> "subprocess.Popen[str]":
        command = [GIMBAL, *arguments, "--json", "--server", server or self.server]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def run(self, *arguments: str, server: str | None = None) -> Json:
        return finish(self.start(*arguments, server=server))

    def group(self, server: str | None = None) -> Json:
        group: Json = self.run("status", server=server)["replica_groups"][0]
        return group

    def summary(self) -> Json:
        master, _ = self.master_and_slave()
        summary: Json = self.group(server=master["address"])["summary"]
        return summary

    def master_and_slave(self) -> tuple[Json, Json]:
        name = self.group()["master"]
        master, slave, _ = sorted(self.brokers, key=lambda broker: broker["name"] != name)
        return master, slave


def finish(process: "subprocess.Popen[str]") -> Json:
    output, _ = process.communicate()
    if process.returncode != 0:
        raise SystemExit(f"{process.args!r} failed: {output}")
    report: Json = json.loads(output)
    return report


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.1)


@contextmanager
def server(*arguments: str) -> Iterator[tuple[int, str]]:
    """Gives the pid and the first line of a server on a new data directory."""
    with tempfile.TemporaryDirectory() as data_dir:
        command = [GIMBAL, *arguments, "--data-dir", data_dir]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            try:
                assert process.stdout is not None
                yield process.pid, process.stdout.readline()
            finally:
                process.send_signal(signal.SIGTERM)
                process.communicate()
    # The next measurement should not wait for this one's files to be freed.
    os.sync()


@contextmanager
def cluster() -> Iterator[Cluster]:
    with server("local-cluster", "--base-port", "0", "--json") as (_, line):
        started = json.loads(line)
        yield Cluster(started["server"], started["brokers"])
