"""A long run that writes its retention size many times over.

Beside the load, a timer outlasts its segment, and a key is parked with its followers. As root, each
broker has a file system half as large again as the limit, plus the broker's reserve.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cluster import GIMBAL, Cluster, Figures, cluster_with, memory_mib, setting, wait_until

PERIODS = 8
PARKED = 100
RESERVE_MIB = 96


def small_disk(seconds: int, limit_mib: int) -> Figures:
    with ExitStack() as held:
        disks = [held.enter_context(disk(limit_mib * 3 // 2 + RESERVE_MIB)) for _ in range(3)]
        nodes = held.enter_context(cluster_with(["--retention-size", f"{limit_mib}MiB"], disks))
        park_a_key(nodes)
        send(nodes, "timers", b"due\n", "--delay", f"{seconds * 9 // 10}s")
        timer = command(nodes, "consume", "timers", "--group", "clock", "--count", "1")
        clock = held.enter_context(subprocess.Popen(timer, stdout=subprocess.PIPE))
        held.callback(clock.terminate)
        rate = ["--rate", str(setting("RATE", 20_000)), "--batch", "100", "--in-flight", "16"]
        load = nodes.start("bench", *rate, "--consumers", "8", "--duration", f"{seconds}s")
        held.callback(load.terminate)

        began, sizes, peaks = time.monotonic(), [0.0] * 3, [0.0] * PERIODS
        while (elapsed := time.monotonic() - began) < seconds:
            sizes = [max(size, used_mib(path)) for size, path in zip(sizes, disks, strict=True)]
            period = int(elapsed / seconds * PERIODS)
            peaks[period] = max(peaks[period], *(memory_mib(it["pid"]) for it in nodes.brokers))
            time.sleep(0.1)
        # Failed sends are a figure here, so they do not end the measurement.
        report = json.loads(load.communicate()[0])
        wait_until("the timer", lambda: clock.poll() is not None)
        fired = clock.communicate()[0].count(b"due\n")
        # Dead letters expire in their turn, so they are counted and not listed.
        (parked,) = nodes.run("lag", "--group", "billing")["lag"]
        elections = nodes.group()["epoch"] - 1
        expired_unread = nodes.summary()["expired_unread"]
    return {
        "limit MiB": limit_mib,
        "bodies sent, MiB": report["messages"] / 1024,
        "failed sends": report["errors"],
        "sent and not received": max(0, report["messages"] - report["end_to_end"]["messages"]),
        "expired unread": expired_unread,
        "send p50 ms": report["latency_ms"]["p50"],
        "send p99 ms": report["latency_ms"]["p99"],
        **{f"b{index + 1}, largest directory MiB": size for index, size in enumerate(sizes)},
        **{
            f"largest own MiB until {seconds * (period + 1) / PERIODS:.1f} s": peak
            for period, peak in enumerate(peaks)
        },
        "timers fired, of 1": fired,
        f"parked dead-lettered, of {PARKED}": parked["dead_lettered"],
        "elections": elections,
    }


def command(nodes: Cluster, *arguments: str) -> list[str]:
    return [GIMBAL, *arguments, "--server", nodes.server]


def send(nodes: Cluster, topic: str, lines: bytes, *flags: str) -> None:
    sender = command(nodes, "send", topic, *flags)
    subprocess.run(sender, input=lines, capture_output=True, check=True)


def park_a_key(nodes: Cluster) -> None:
    """A consumer that cannot print gives its message back, which uses up its one attempt."""
    nodes.run("group", "create", "billing", "--max-attempts", "1")
    send(nodes, "orders", b"step\n" * PARKED, "--message-group", "stuck")
    consume = command(nodes, "consume", "orders", "--group", "billing")
    with open("/dev/full", "wb") as full:
        subprocess.run(consume, stdout=full, stderr=subprocess.DEVNULL, check=False)
    subprocess.run([*consume, "--idle-exit", "1s"], check=True)
    assert len(nodes.run("group", "parked", "billing")["keys"]) == 1


def used_mib(directory: Path) -> float:
    used = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                used += Path(parent, name).stat().st_blocks * 512
    return used / 2**20


@contextmanager
def disk(size_mib: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as parent:
        image, mounted = Path(parent, "image"), Path(parent, "mounted")
        mounted.mkdir()
        if os.geteuid() != 0:
            print("note: without root, a directory stands in for the small disk", file=sys.stderr)
            yield mounted
            return
        with image.open("wb") as file:
            file.truncate(size_mib << 20)
        subprocess.run(["mkfs.ext4", "-q", "-b", "4096", "-m", "0", image], check=True)
        subprocess.run(["mount", "-o", "loop", image, mounted], check=True)
        try:
            yield mounted
        finally:
            subprocess.run(["umount", mounted], check=True)
