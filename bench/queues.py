"""What many queues and consumer groups cost.

One cluster has a topic of 10 queues and one group. The other has many such topics, each with a
group of its own, and its load goes to all of them in turn. The two take turns in short runs,
because a shared machine's speed drifts by more than the difference that is looked for.
"""

import statistics
from collections import defaultdict

from cluster import BATCHES, Cluster, Figures, Json, cluster, setting

PAIRS = 5


def many_queues(topics: int) -> Figures:
    samples: defaultdict[str, list[float]] = defaultdict(list)
    with cluster() as few, cluster() as many:
        for nodes, count in [(few, 1), (many, topics)]:
            for index in range(count):
                nodes.run("group", "create", f"reader-{index}")
        # Sends alone come last, since they leave a backlog.
        for kind in ["end to end", "sends alone"]:
            for pair in range(PAIRS):
                turns = [(few, 1), (many, topics)][:: 1 if pair % 2 else -1]
                reports = {nodes is many: measure(nodes, count, kind) for nodes, count in turns}
                (rate, cpu), (many_rate, many_cpu) = reports[False], reports[True]
                samples[f"{kind}: few, messages/s"].append(rate)
                samples[f"{kind}: many, messages/s"].append(many_rate)
                samples[f"{kind}: rate with many, %"].append(100 * many_rate / rate)
                samples[f"{kind}: CPU with many, %"].append(100 * many_cpu / cpu)
        groups = len(many.run("group", "list")["groups"])
        queues = sum(topic["queues"] for topic in many.run("topic", "list")["topics"])
    medians = {name: statistics.median(values) for name, values in samples.items()}
    return {"queues": queues, "groups": groups, **medians}


def measure(nodes: Cluster, topics: int, kind: str) -> tuple[float, float]:
    """Messages a second, and the servers' CPU time for each."""
    duration = ["--duration", f"{setting('SECONDS', 3)}s"]
    if kind == "sends alone":
        report = load(nodes, topics, *duration)
        return report["messages_per_second"], report["server_cpu_us_per_message"]
    consumers = ["--consumers", "4" if topics == 1 else "1", "--group", "reader"]
    report = load(nodes, topics, *duration, *consumers)
    return report["end_to_end"]["messages_per_second"], report["server_cpu_us_per_message"]


def load(nodes: Cluster, topics: int, *flags: str) -> Json:
    master, _ = nodes.master_and_slave()
    spread = ["--topics", str(topics), "--queues", "10"]
    return nodes.run("bench", *spread, *BATCHES, *flags, server=master["address"])
