"""Whether full load causes elections, and whether a long backlog slows anything."""

import statistics
import time

from cluster import BATCHES, Figures, cluster_with, finish, memory_mib
from loads import drain
from nodes import chill

# More than the broker takes to be in the page cache.
SHORT_BACKLOG = 400_000
READ = 300_000
SENT = 100_000
PAIRS = 2


def full_load(seconds: int) -> Figures:
    """Batches as fast as they go, with consumers. Retention keeps the disk from filling."""
    with cluster_with(["--retention-size", "2GiB"]) as nodes:
        epoch = nodes.group()["epoch"]
        load = nodes.start("bench", *BATCHES, "--consumers", "4", "--duration", f"{seconds}s")
        peak_mib, short_handed = 0.0, 0
        while load.poll() is None:
            for _ in range(5):
                peak_mib = max(peak_mib, *(memory_mib(it["pid"]) for it in nodes.brokers))
                time.sleep(0.2)
            short_handed += not nodes.is_in_sync()
        report = finish(load)
        return {
            "elections": nodes.group()["epoch"] - epoch,
            "seconds without a full sync set": short_handed,
            "messages/s": report["messages_per_second"],
            "longest pause ms": report["longest_pause_ms"],
            "largest broker's peak, own MiB": peak_mib,
        }


def tenfold_backlog() -> Figures:
    """On two clusters in turn, a new group reads the oldest messages from disk. Then sends."""
    with cluster_with([]) as short, cluster_with([]) as long:
        for nodes, messages in [(short, SHORT_BACKLOG), (long, 10 * SHORT_BACKLOG)]:
            nodes.run("bench", *BATCHES, "--messages", str(messages))
        reads: list[list[float]] = [[], []]
        sends: list[list[float]] = [[], []]
        for index in [0, 1, 1, 0] * PAIRS:
            nodes = [short, long][index]
            for broker in nodes.brokers:
                chill([broker["pid"]], broker["data_dir"])
            reads[index].append(drain(nodes, "bench", READ))
        for index in [0, 1, 1, 0] * PAIRS:
            report = [short, long][index].run("bench", *BATCHES, "--messages", str(SENT))
            sends[index].append(report["messages_per_second"])
    return {
        f"{name} rate beside it, %": 100 * statistics.median(rates[1]) / statistics.median(rates[0])
        for name, rates in [("send", sends), ("receive", reads)]
    }
