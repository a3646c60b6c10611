"""Measures Gimbal beside each peer. Both are up and warm, and take each workload in turns."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryDirectory

import systems
from cluster import Figures, setting
from loads import JavaLoad, Load, SdkLoad, Workload
from nodes import PEERS, Nodes, running
from report import Results, write_report

OUTPUT = PEERS.parent / "compare"
WORKLOADS = {
    "1 in flight": Workload(in_flight=1),
    "64 in flight": Workload(),
    "batches": Workload(batch=100, in_flight=16),
    "end to end": Workload(consumes=True),
    # Its rate is half of what RocketMQ has reached end to end.
    "at half rate": Workload(consumes=True, in_flight=1024),
    "100 B": Workload(size=100),
    "64 KiB": Workload(size=64 << 10),
    "ordered": Workload("ordered", consumes=True),
    "transactional": Workload("transactional"),
    "cold backlog": Workload(consumes=True, rate=1000, backlog=100_000),
    # Last and once, since its master stays dead.
    "failover": Workload("failover"),
}
OF_RIVALS = [it for it in WORKLOADS if it not in ("at half rate", "ordered", "transactional")]
PACED = ["64 in flight", "end to end", "at half rate"]
# Warming up ends when a round of this length no longer raises the rate by a twentieth.
WARM_UP_SECONDS = 12
MAX_WARM_UPS = setting("WARM_UPS", 12)


@dataclass
class Peer:
    start: Callable[[Nodes], None]
    # Of Gimbal's topics.
    flush: str
    # By the protocol of the peer's client.
    workloads: dict[str, list[str]]


PEERS_BY_NAME = {
    "RocketMQ": Peer(
        partial(systems.rocketmq, "sync"), "sync", {"grpc": PACED, "classic": list(WORKLOADS)}
    ),
    "RocketMQ async": Peer(
        partial(systems.rocketmq, "async"), "async", {"grpc": PACED, "classic": [*PACED, "batches"]}
    ),
    "Kafka": Peer(systems.kafka, "sync", {"kafka": OF_RIVALS}),
    "NATS": Peer(systems.nats, "sync", {"nats": OF_RIVALS}),
    "RabbitMQ": Peer(systems.rabbitmq, "sync", {"rabbitmq": OF_RIVALS}),
}
RELAY = "Bare relay"


def contest(name: str, peer: Peer, rounds: int, results: Results) -> None:
    with running(peer.start) as theirs, running(systems.gimbal) as ours:
        for protocol, workloads in peer.workloads.items():
            is_shared = protocol in ours.addresses
            rows = results[f"{name}, {protocol}" if is_shared else name] = {}
            own = JavaLoad(ours, protocol, peer.flush) if is_shared else SdkLoad(ours, peer.flush)
            with closing(own), closing(JavaLoad(theirs, protocol, peer.flush)) as other:
                for load in (own, other):
                    warm_up(load, "batches" in workloads)
                for title in workloads:
                    workload, turns = WORKLOADS[title], rows.setdefault(title, [])
                    if title == "at half rate":
                        peak = statistics.median(it["rate"] for _, it in rows["end to end"])
                        workload = replace(workload, rate=int(peak / 2))
                    for _ in range(1 if title == "failover" else rounds):
                        turns.append((own.run(workload), other.run(workload)))
                        print(f"{name}, {protocol}: {title}: {turns[-1]}", file=sys.stderr)
                    save(results)
            if "proxy" in theirs.processes:
                theirs.kill("proxy")


def warm_up(load: Load, with_batches: bool) -> None:
    if with_batches:
        load.run(WORKLOADS["batches"])
    if isinstance(load, SdkLoad):
        return
    rates = [0.0]
    while len(rates) <= MAX_WARM_UPS and (len(rates) < 3 or rates[-1] > 1.05 * rates[-2]):
        rates.append(load.run(Workload(consumes=True, seconds=WARM_UP_SECONDS))["rate"])
    print(f"warmed up: {[round(rate) for rate in rates[1:]]}", file=sys.stderr)


def against_relay(rounds: int, results: Results) -> None:
    def relay() -> Figures:
        with TemporaryDirectory() as directory:
            command = [str(PEERS / "bare_relay"), directory, str(Workload().seconds)]
            return {"rate": float(subprocess.check_output(command))}

    with running(systems.gimbal) as nodes:
        load = SdkLoad(nodes, "sync")
        turns = [(load.run(WORKLOADS["batches"]), relay()) for _ in range(1 + rounds)]
    results[RELAY] = {"batches": turns[1:]}
    save(results)


def save(results: Results) -> None:
    (OUTPUT / "results.json").write_text(json.dumps(results))


def main() -> None:
    names = [*PEERS_BY_NAME, RELAY]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=3)
    parser.add_argument("--only", choices=names, help="keeps the last figures of the others")
    arguments = parser.parse_args()
    OUTPUT.mkdir(exist_ok=True)
    earlier = OUTPUT / "results.json"
    results: Results = (
        json.loads(earlier.read_text()) if arguments.only and earlier.exists() else {}
    )
    for name in [arguments.only] if arguments.only else names:
        if name == RELAY:
            against_relay(arguments.rounds, results)
        else:
            contest(name, PEERS_BY_NAME[name], arguments.rounds, results)
    write_report(results, OUTPUT)
    print(f"The table and the plots are in {OUTPUT}")


if __name__ == "__main__":
    main()
