"""PyPI's `rocketmq`, which wraps the classic C++ client. It fails if any scenario does.

Given a name server's address, as here, the client asks no address server for one.
"""

import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rocketmq.client import Message, Producer, PullConsumer, PushConsumer
from rocketmq.ffi import MessageModel

ADDRESS = os.environ["ADDRESS"]
PATIENCE_S = 90
# A client shuts down when it is collected, which can take many seconds.
CLIENTS: list[Any] = []


@dataclass(frozen=True)
class Got:
    body: str
    tags: str
    keys: str
    region: str
    retries: int


def start(client: Any) -> Any:
    client.set_namesrv_addr(ADDRESS)
    client.start()
    CLIENTS.append(client)
    return client


def message(topic: str, body: str, tag: str = "paid") -> Any:
    made = Message(topic)
    made.set_body(body)
    made.set_tags(tag)
    made.set_keys("order-1 user-7")
    made.set_property("region", "south")
    return made


def collect(topic: str, tags: str = "*", **options: Any) -> list[Got]:
    """Starts a push consumer. The list grows with what it gets."""
    got: list[Got] = []

    def handle(it: Any) -> None:
        texts = [it.body, it.tags, it.keys, it.get_property("region")]
        body, tag, keys, region = (t.decode() if isinstance(t, bytes) else t for t in texts)
        got.append(Got(body, tag, keys, region, it.reconsume_times))

    consumer = PushConsumer(f"{topic}-readers", **options)
    consumer.subscribe(topic, handle, tags)
    start(consumer)
    return got


def wait_for(got: list[Got], count: int) -> list[Got]:
    deadline = time.monotonic() + PATIENCE_S
    while len(got) < count:
        assert time.monotonic() < deadline, f"{count} messages were due, and these came: {got}"
        time.sleep(0.05)
    return got


def push(producer: Any, topic: str) -> None:
    producer.send_sync(message(topic, "unwanted", "shipped"))
    # The second is compressed.
    bodies = ["small", "x" * 10_000]
    for body in bodies:
        producer.send_sync(message(topic, body))
    got = wait_for(collect(topic, "paid"), 2)
    assert set(got) == {Got(body, "paid", "order-1 user-7", "south", 0) for body in bodies}, got


def orderly(producer: Any, topic: str) -> None:
    bodies = [str(number) for number in range(10)]
    for body in bodies:
        producer.send_orderly(message(topic, body), 1)
    got = wait_for(collect(topic, orderly=True), len(bodies))
    assert [it.body for it in got] == bodies, got


def broadcast(producer: Any, topic: str) -> None:
    producer.send_sync(message(topic, "early"))
    got = collect(topic, message_model=MessageModel.BROADCASTING)
    # It starts at the end, at a moment that nothing tells.
    deadline = time.monotonic() + PATIENCE_S
    while not got and time.monotonic() < deadline:
        producer.send_sync(message(topic, "late"))
        time.sleep(0.2)
    assert {it.body for it in got} == {"late"}, got


def pull(producer: Any, topic: str) -> None:
    for body in ["first", "second"]:
        producer.send_sync(message(topic, body))
    consumer = start(PullConsumer(f"{topic}-readers"))
    bodies = sorted(it.body for it in consumer.pull(topic))
    assert bodies == [b"first", b"second"], bodies


def main() -> None:
    producer = start(Producer("writers", timeout=PATIENCE_S * 1000))
    scenarios: list[Callable[[Any, str], None]] = [push, orderly, broadcast, pull]
    status = 0
    for scenario in scenarios:
        try:
            scenario(producer, f"cpp-{scenario.__name__}-{os.getpid()}")
        except Exception:
            traceback.print_exc()
            status = 1
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
