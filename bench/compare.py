"""Measures Gimbal beside each peer. Both are up and warm, and take each workload in turns."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryDirectory

import systems
from cluster import Figures, setting
from loads import JavaLoad, Load, SdkLoad, Workload
from nodes import PEERS, Nodes, running
from report import Results, Turn, write_report

OUTPUT = PEERS.parent / "compare"
WORKLOADS = {
    "1 in flight": Workload(in_flight=1),
    "64 in flight": Workload(),
    "batches": Workload(batch=100, in_flight=16),
    "end to end": Workload(consumes=True),
    # Half of what RocketMQ has reached end to end. In a short turn, one stall would be the p99.
    "at half rate": Workload(consumes=True, in_flight=1024, seconds=10),
    "100 B": Workload(size=100),
    "64 KiB": Workload(size=64 << 10),
    "ordered": Workload("ordered", consumes=True),
    "transactional": Workload("transactional", consumes=True),
    "cold backlog": Workload(consumes=True, rate=1000, backlog=100_000),
    # Last and once, since its master stays dead.
    "failover": Workload("failover"),
}
OF_RIVALS = [it for it in WORKLOADS if it not in ("at half rate", "ordered", "transactional")]
PACED = ["64 in flight", "end to end", "at half rate"]
WARM_UP = Workload(consumes=True, seconds=12)
# These take paths of their own through a JVM, so each is warmed up by itself.
OWN_PATHS = ("batches", "ordered", "transactional", "cold backlog")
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
FAILED: list[str] = []


def contest(name: str, peer: Peer, rounds: int, results: Results) -> None:
    with running(peer.start) as theirs, running(systems.gimbal) as ours:
        for protocol, workloads in peer.workloads.items():
            is_shared = protocol in ours.addresses
            rows = results[f"{name}, {protocol}" if is_shared else name] = {}
            with noting_failure(f"{name}, {protocol}"), ExitStack() as loads:
                own = (
                    JavaLoad(ours, protocol, peer.flush) if is_shared else SdkLoad(ours, peer.flush)
                )
                loads.enter_context(closing(own))
                other = loads.enter_context(closing(JavaLoad(theirs, protocol, peer.flush)))
                for load in (own, other):
                    warm_up(load, WARM_UP)
                for title in workloads:
                    for load in (own, other) if title in OWN_PATHS else ():
                        warm_up(load, WORKLOADS[title])
                    rows[title] = take_turns(own, other, paced(title, rows), rounds)
                    print(f"{name}, {protocol}: {title}: {rows[title]}", file=sys.stderr)
                    save(results)
            if "proxy" in theirs.processes:
                theirs.kill("proxy")


def paced(title: str, rows: dict[str, list[Turn]]) -> Workload:
    if title != "at half rate":
        return WORKLOADS[title]
    peak = statistics.median(theirs["rate"] for _, theirs in rows["end to end"])
    return replace(WORKLOADS[title], rate=int(peak / 2))


def take_turns(own: Load, other: Load, workload: Workload, rounds: int) -> list[Turn]:
    turns: list[Turn] = []
    for index in range(1 if workload.kind == "failover" else rounds):
        order = (other, own) if index % 2 else (own, other)
        figures = {load: load.run(workload) for load in order}
        turns.append((figures[own], figures[other]))
    return turns


def warm_up(load: Load, workload: Workload) -> None:
    """Runs it until two rounds have not raised the rate by a twentieth."""
    rates: list[float] = []
    while isinstance(load, JavaLoad) and len(rates) < MAX_WARM_UPS:
        rates.append(load.run(workload)["rate"])
        if len(rates) > 2 and max(rates[-2:]) < 1.05 * max(rates[:-2]):
            break
    print(f"warmed up: {[round(rate) for rate in rates]}", file=sys.stderr)


@contextmanager
def noting_failure(what: str) -> Iterator[None]:
    """One peer's failure should not cost the figures of all."""
    try:
        yield
    except (SystemExit, Exception) as error:
        FAILED.append(what)
        print(f"{what} failed: {error}", file=sys.stderr)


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
        with noting_failure(name):
            if name == RELAY:
                against_relay(arguments.rounds, results)
            else:
                contest(name, PEERS_BY_NAME[name], arguments.rounds, results)
    write_report(results, OUTPUT)
    print(f"The table and the plots are in {OUTPUT}")
    if FAILED:
        raise SystemExit(f"these are incomplete: {'; '.join(FAILED)}")


if __name__ == "__main__":
    main()
