"""What a million waiting messages cost everything else.

Two clusters run side by side. Both have stored a million messages, but only in the burdened one do
they still wait. The same load then goes to each in turn, in short runs, because a shared machine's
speed drifts by more than the difference that is looked for.
"""

import statistics
import subprocess
import time

from cluster import BATCHES, GIMBAL, Cluster, Figures, cluster

MILLION = 1_000_000
PAIRS = 10
FILL = ["bench", "--topic", "timers", "--messages", str(MILLION), *BATCHES]


def pending_timers() -> Figures:
    with cluster() as plain, cluster() as burdened:
        plain.run(*FILL)
        set_timers(burdened)
        return compare(plain, burdened, ["--topic", "timers"])


def timer_lateness() -> Figures:
    """Beside the latency of messages that are not delayed, which is what the disk allows."""
    load = ["--rate", "5000", "--consumers", "4", "--duration", "10s"]
    with cluster() as nodes:
        set_timers(nodes)
        fired = nodes.run("bench", "--topic", "soon", "--delay", "2s", *load)["end_to_end"]
        undelayed = nodes.run("bench", "--topic", "now", *load)["end_to_end"]
    return {
        "due to receipt, p50 ms": fired["lateness_ms"]["p50"],
        "due to receipt, p99 ms": fired["lateness_ms"]["p99"],
        "timers fired early": fired["early"],
        "send to receipt, p99 ms": undelayed["latency_ms"]["p99"],
    }


def set_timers(nodes: Cluster) -> None:
    nodes.run(*FILL, "--delay", "2h")
    assert nodes.summary()["delayed_messages"] == MILLION


def parked_key() -> Figures:
    with cluster() as plain, cluster() as burdened:
        for nodes, start in [(plain, "latest"), (burdened, "earliest")]:
            nodes.run("topic", "create", "orders", "--queues", "1")
            send_to_one_key(nodes)
            nodes.run("group", "create", "billing", "--max-attempts", "1", "--from", start)
        park(burdened)
        same_queue = ["--topic", "orders", "--group", "billing", "--message-groups", "1000"]
        return compare(plain, burdened, [*same_queue, "--consumers", "4"])


def send_to_one_key(nodes: Cluster) -> None:
    command = [GIMBAL, "send", "orders", "--message-group", "stuck", "--server", nodes.server]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as sender:
        assert sender.stdin is not None
        sender.stdin.writelines(b"x" * 1024 + b"\n" for _ in range(MILLION + 1))
    assert sender.returncode == 0


def park(nodes: Cluster) -> None:
    """A consumer that cannot print gives its message back, which uses up its one attempt."""
    consume = [GIMBAL, "consume", "orders", "--group", "billing", "--server", nodes.server]
    with open("/dev/full", "wb") as full:
        subprocess.run(consume, stdout=full, stderr=subprocess.DEVNULL, check=False)
    subprocess.run([*consume, "--idle-exit", "2s"], check=True)
    time.sleep(1)
    assert nodes.run("group", "parked", "billing")["keys"][0]["backlog"] == MILLION


def compare(plain: Cluster, burdened: Cluster, load: list[str]) -> Figures:
    rates, costs, memory = [], [], []
    for pair in range(PAIRS):
        order = [plain, burdened] if pair % 2 else [burdened, plain]
        reports = [nodes.run("bench", "--duration", "2s", *load) for nodes in order]
        without, beside = reports if pair % 2 else reversed(reports)
        rates.append(beside["messages_per_second"] / without["messages_per_second"])
        costs.append(beside["server_cpu_us_per_message"] / without["server_cpu_us_per_message"])
        memory += [broker["own_memory_bytes"] for broker in beside["brokers"]]
    return {
        "rate beside it, %": 100 * statistics.median(rates),
        "server CPU beside it, %": 100 * statistics.median(costs),
        "largest broker, own MiB": max(memory) / 2**20,
    }
