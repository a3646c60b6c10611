"""What twice the sustainable load does to memory and to the master.

Ten clients send on a schedule that adds up to twice the rate that the cluster has just reached.
Each falls behind until it has 30 MiB unanswered, which together is more than a broker takes in.
"""

import json
import time

from cluster import BATCHES, Figures, cluster_with, memory_mib

CLIENTS = 10
PERIODS = 6


def overload(seconds: int) -> Figures:
    # The limit keeps the disk from filling.
    with cluster_with(["--retention-size", "2GiB"]) as nodes:
        master, _ = nodes.master_and_slave()
        steady = ["bench", *BATCHES, "--duration", f"{min(seconds, 10)}s"]
        sustainable = nodes.run(*steady, server=master["address"])["messages_per_second"]
        epoch = nodes.group()["epoch"]
        rate = round(2 * sustainable / CLIENTS)
        load = ["bench", "--batch", "100", "--in-flight", "300", "--rate", str(rate)]
        load += ["--duration", f"{seconds}s"]
        clients = [nodes.start(*load, server=master["address"]) for _ in range(CLIENTS)]
        began, peaks = time.monotonic(), [0.0] * PERIODS
        while (elapsed := time.monotonic() - began) < seconds:
            period = int(elapsed / seconds * PERIODS)
            peaks[period] = max(peaks[period], *(memory_mib(it["pid"]) for it in nodes.brokers))
            time.sleep(0.2)
        # Refused sends are a figure here, so they do not end the measurement.
        reports = [json.loads(client.communicate()[0]) for client in clients]
        group = nodes.group()
    return {
        "sustainable, messages/s": sustainable,
        "offered, messages/s": rate * CLIENTS,
        "served, messages/s": sum(it["messages"] for it in reports)
        / max(it["seconds"] for it in reports),
        "refused messages": sum(it["errors"] for it in reports),
        "elections": group["epoch"] - epoch,
        "brokers in sync at the end": len(group["in_sync"]),
        **{
            f"largest own MiB until {seconds * (period + 1) / PERIODS:.1f} s": peak
            for period, peak in enumerate(peaks)
        },
    }
