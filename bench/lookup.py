"""How long `gimbal find` takes in a large log, from the command's start to its end."""

import os
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

from cluster import BATCHES, Cluster, Figures
from restart import evict, standalone

WARM_LOOKUPS = 50
COLD_LOOKUPS = 5


def lookup(retained_mib: int) -> Figures:
    # Each body is 1 KiB, and each message has a key of its own.
    messages = retained_mib * 1024
    choose = random.Random(1).randrange
    with tempfile.TemporaryDirectory() as data_dir:
        with standalone(data_dir, signal.SIGTERM) as node:
            node.run("bench", "--messages", str(messages), "--key-prefix", "order-", *BATCHES)
            first = find_ms(node, "order-0", 1)
            warm = [find_ms(node, f"order-{choose(messages)}", 1) for _ in range(WARM_LOOKUPS)]
            absent = find_ms(node, "no-such-order", 0)
        cold = []
        for _ in range(COLD_LOOKUPS):
            # Pages that a running broker maps cannot be dropped.
            evict(Path(data_dir))
            with standalone(data_dir, signal.SIGTERM) as node:
                cold.append(find_ms(node, f"order-{choose(messages)}", 1))
        segments = Path(data_dir, "commitlog").iterdir()
        log_mib = sum(segment.stat().st_size for segment in segments) / 2**20
    os.sync()
    return {
        "log MiB": log_mib,
        "straight after the sends, ms": first,
        "warm, median ms": statistics.median(warm),
        "warm, longest ms": max(warm),
        "warm, absent key, ms": absent,
        "cold, median ms": statistics.median(cold),
        "cold, longest ms": max(cold),
    }


def find_ms(node: Cluster, key: str, expected: int) -> float:
    began = time.monotonic()
    found = node.run("find", key)["messages"]
    elapsed_ms = (time.monotonic() - began) * 1000
    if [it["message"]["keys"] for it in found] != [[key]] * expected:
        raise SystemExit(f"the lookup of {key} found {found}")
    return elapsed_ms
