"""Whether full load causes elections, and whether a long backlog slows anything."""

import statistics

from cluster import BATCHES, Figures, cluster_with, memory_mib
from loads import drain
from nodes import chill

# More than the broker takes to be in the page cache.
SHORT_BACKLOG = 400_000
READ = 100_000
PAIRS = 2


def full_load(seconds: int) -> Figures:
    """Batches as fast as they go, with consumers. Retention keeps the disk from filling."""
    with cluster_with(["--retention-size", "2GiB"]) as nodes:
        epoch = nodes.group()["epoch"]
        report = nodes.run("bench", *BATCHES, "--consumers", "4", "--duration", f"{seconds}s")
        return {
            "elections": nodes.group()["epoch"] - epoch,
            "messages/s": report["messages_per_second"],
            "longest pause ms": report["longest_pause_ms"],
            "largest broker, own MiB": max(memory_mib(it["pid"]) for it in nodes.brokers),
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
            report = [short, long][index].run("bench", *BATCHES, "--messages", "50000")
            sends[index].append(report["messages_per_second"])
    return {
        f"{name} rate beside it, %": 100 * statistics.median(rates[1]) / statistics.median(rates[0])
        for name, rates in [("send", sends), ("receive", reads)]
    }
