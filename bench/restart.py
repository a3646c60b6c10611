"""Whether a start takes longer with more log behind it."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cluster import BATCHES, GIMBAL, Cluster, Figures, server_on

FLAGS = ["standalone", *(f"--{port}=127.0.0.1:0" for port in ["listen", "http", "remoting"])]


def restart(retained_mib: int) -> Figures:
    """From the start of the process to its first answered send, with none of its files cached."""
    figures = {}
    with tempfile.TemporaryDirectory() as data_dir:
        with standalone(data_dir, signal.SIGKILL) as node:
            # Each body is 1 KiB.
            node.run("bench", "--messages", str(retained_mib * 1024), *BATCHES)
        for stop in ["kill -9", "SIGTERM"]:
            evict(Path(data_dir))
            began = time.monotonic()
            with standalone(data_dir, signal.SIGTERM) as node:
                send = [GIMBAL, "send", "bench", "--server", node.server]
                subprocess.run(send, input=b"first\n", capture_output=True, check=True)
                figures[f"after {stop}, ms"] = (time.monotonic() - began) * 1000
        segments = Path(data_dir, "commitlog").iterdir()
        figures["log MiB"] = sum(segment.stat().st_size for segment in segments) / 2**20
    os.sync()
    return figures


@contextmanager
def standalone(data_dir: str, stop: int) -> Iterator[Cluster]:
    with server_on(data_dir, *FLAGS, stop=stop) as (_, line):
        yield Cluster(line.split("listen=")[1].split()[0], [])


def evict(data_dir: Path) -> None:
    for path in filter(Path.is_file, data_dir.rglob("*")):
        with suppress(FileNotFoundError), path.open("rb") as file:
            # Only clean pages can be dropped.
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
