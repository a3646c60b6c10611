"""The clients that put a workload on a system: the Java program, and `gimbal bench`."""

import json
import os
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from threading import Event, Thread, Timer

from cluster import GIMBAL, Cluster, Figures, finish, setting
from nodes import Nodes, chill

KILL_AFTER_SECONDS = 2
CONSUMERS = 4
TOPICS = (f"bench-{number}" for number in count())


@dataclass(frozen=True)
class Workload:
    kind: str = "plain"
    size: int = 1024
    batch: int = 1
    in_flight: int = 64
    consumes: bool = False
    rate: int = 0
    backlog: int = 0
    seconds: int = setting("TURN_SECONDS", 4)


@contextmanager
def measured(nodes: Nodes, workload: Workload, master: int) -> Iterator[Figures]:
    """Brings about the workload's conditions, and adds what the servers spent to its figures."""
    if workload.backlog:
        chill([pid for pid, _ in nodes.members()], nodes.home)
    os.sync()
    if workload.kind == "failover":
        time.sleep(nodes.seconds_to_share_a_topic)
        Timer(KILL_AFTER_SECONDS, nodes.kill, [str(master)]).start()
        yield {}
        return
    changes_before = nodes.role_changes()
    figures, is_over, cpu_before = {"memory": 0.0}, Event(), nodes.cpu_seconds()

    def watch_memory() -> None:
        while not is_over.wait(0.5):
            figures["memory"] = max(figures["memory"], nodes.largest_memory_mib())

    Thread(target=watch_memory, daemon=True).start()
    yield figures
    is_over.set()
    figures["cpu"] = 1e6 * (nodes.cpu_seconds() - cpu_before) / figures["messages"]
    figures["changes"] = nodes.role_changes() - changes_before


class Load(ABC):
    def __init__(self, nodes: Nodes, protocol: str, flush: str) -> None:
        self.nodes, self.flush, self.addresses = nodes, flush, nodes.addresses[protocol]()
        # Only Gimbal sets durability by topic.
        self.gimbal = Cluster(nodes.addresses["sdk"]()[0], []) if "sdk" in nodes.addresses else None

    def new_topic(self) -> str:
        topic = next(TOPICS)
        if self.gimbal:
            self.gimbal.run("topic", "create", topic, "--flush", self.flush)
        return topic

    @abstractmethod
    def run(self, workload: Workload) -> Figures: ...

    @abstractmethod
    def close(self) -> None: ...


class JavaLoad(Load):
    def __init__(self, nodes: Nodes, protocol: str, flush: str) -> None:
        super().__init__(nodes, protocol, flush)
        settings = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Drocketmq.serialize.type=ROCKETMQ"]
        self.log = nodes.home / "load.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                nodes.java("load", *settings, "Load", protocol, ",".join(self.addresses)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def run(self, workload: Workload) -> Figures:
        settings = {**asdict(workload), "topic": self.new_topic()}
        master = int(self.ask(" ".join(f"{name}={value}" for name, value in settings.items())))
        if workload.kind == "failover":
            master = max(master, self.nodes.master())
        with measured(self.nodes, workload, master) as figures:
            figures.update(json.loads(self.ask("")))
        print(file=self.process.stdin, flush=True)
        return figures

    def ask(self, line: str) -> str:
        print(line, file=self.process.stdin, flush=True)
        for answer in self.process.stdout or []:
            if answer.startswith("> "):
                return str(answer[2:])
        raise SystemExit(f"the load has ended:\n{self.log.read_text()[-5000:]}")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class SdkLoad(Load):
    def __init__(self, nodes: Nodes, flush: str) -> None:
        super().__init__(nodes, "sdk", flush)

    def run(self, workload: Workload) -> Figures:
        node = Cluster(self.addresses[workload.kind == "failover"], [])
        topic = self.new_topic()
        bench = ["bench", f"--topic={topic}", f"--size={workload.size}"]
        if workload.backlog:
            node.run(*bench, "--batch=100", f"--messages={workload.backlog}")
        bench += [f"--batch={workload.batch}", f"--in-flight={workload.in_flight}"]
        bench += [f"--rate={workload.rate}"] if workload.rate else []
        bench += [f"--message-groups={workload.in_flight}"] if workload.kind == "ordered" else []
        with measured(self.nodes, workload, self.nodes.master()) as figures:
            if workload.backlog:
                live = node.start(*bench, "--duration=1h")
                rate = drain(node, topic, workload.backlog)
                live.send_signal(signal.SIGINT)
                report = timed = finish(live)
            else:
                bench += [f"--consumers={CONSUMERS}"] if workload.consumes else []
                report = node.run(*bench, f"--duration={workload.seconds}s")
                timed = report["end_to_end"] or report
                rate = timed["messages_per_second"]
            figures.update(
                messages=report["messages"] + workload.backlog,
                failed=report["errors"],
                rate=rate,
                p50=timed["latency_ms"]["p50"],
                p99=timed["latency_ms"]["p99"],
                pause=report["longest_pause_ms"],
            )
        return figures

    def close(self) -> None:
        """Each workload had a process of its own."""


def drain(node: Cluster, topic: str, messages: int) -> float:
    """Receives and acknowledges that many for a new group, and gives their rate."""
    consume = [GIMBAL, "consume", topic, f"--group={next(TOPICS)}", "--from=earliest"]
    consume += [f"--count={messages // CONSUMERS}", f"--server={node.server}"]
    began = time.monotonic()
    consumers = [subprocess.Popen(consume, stdout=subprocess.DEVNULL) for _ in range(CONSUMERS)]
    if any(consumer.wait() for consumer in consumers):
        raise SystemExit(f"{consume!r} failed")
    return messages / (time.monotonic() - began)
