"""Drives the official Python client. The protocol is in ../README.md."""

import itertools
import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import rocketmq
from rocketmq.grpc_protocol import definition_pb2, service_pb2
from rocketmq.v5.exception.client_exception import ClientException
from rocketmq.v5.util import Misc

Json = dict[str, Any]

OUTPUT_LOCK = threading.Lock()
START_ATTEMPTS = 5
USES_TLS = "GIMBAL_TEST_TLS" in os.environ


class Driver:
    """Each public method is an operation."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._clients: dict[int, Any] = {}
        self._received: dict[int, Any] = {}
        self._transactions: dict[int, Any] = {}
        self._calls: dict[int, Future[str]] = {}

    def descriptors(self, _: Json) -> Json:
        files = (definition_pb2, service_pb2)
        return {"files": [file.DESCRIPTOR.serialized_pb.hex() for file in files]}

    def producer(self, request: Json) -> Json:
        checker = Callbacks(partial(self._call, request["client"]))
        topics = [request["topic"]]
        producer = partial(rocketmq.Producer, configuration(request), topics, checker, USES_TLS)
        return self._start(request, producer)

    def simple_consumer(self, request: Json) -> Json:
        consumer = partial(
            rocketmq.SimpleConsumer,
            configuration(request),
            request["group"],
            subscription(request),
            request["wait_s"],
        )
        return self._start(request, consumer)

    def push_consumer(self, request: Json) -> Json:
        handler = Callbacks(partial(self._call, request["client"]))
        consumer = partial(
            rocketmq.PushConsumer,
            configuration(request),
            request["group"],
            handler,
            subscription(request),
        )
        return self._start(request, consumer)

    def close(self, request: Json) -> Json:
        self._clients[request["client"]].shutdown()
        return {}

    def send(self, request: Json) -> Json:
        producer = self._clients[request["client"]]
        transaction = producer.begin_transaction() if request["transactional"] else None
        receipt = producer.send(to_message(request["message"]), transaction)
        reply = {"id": receipt.message_id, "recall_handle": receipt.recall_handle}
        if transaction is not None:
            reply["transaction"] = next(self._numbers)
            self._transactions[reply["transaction"]] = transaction
        return reply

    def commit(self, request: Json) -> Json:
        self._transactions[request["transaction"]].commit()
        return {}

    def rollback(self, request: Json) -> Json:
        self._transactions[request["transaction"]].rollback()
        return {}

    def recall(self, request: Json) -> Json:
        producer = self._clients[request["client"]]
        return {"id": producer.recall_message(request["topic"], request["recall_handle"])}

    def receive(self, request: Json) -> Json:
        consumer = self._clients[request["client"]]
        messages = consumer.receive(request["max"], request["invisible_s"])
        return {"deliveries": [self._delivery(message) for message in messages]}

    def ack(self, request: Json) -> Json:
        self._clients[request["client"]].ack(self._received[request["delivery"]])
        return {}

    def change_invisible(self, request: Json) -> Json:
        message = self._received[request["delivery"]]
        self._clients[request["client"]].change_invisible_duration(message, request["invisible_s"])
        return {}

    def answer(self, request: Json) -> Json:
        self._calls.pop(request["call"]).set_result(request["answer"])
        return {}

    def _start(self, request: Json, create: Callable[[], Any]) -> Json:
        # If its route comes before it has added its callback, the client runs that on this thread,
        # which has no event loop, and fails to start.
        for attempts_left in reversed(range(START_ATTEMPTS)):
            client = create()
            try:
                client.startup()
                break
            except Exception as error:
                if attempts_left == 0 or "failed to fetch topic" not in str(error):
                    raise
        self._clients[request["client"]] = client
        return {}

    def _call(self, client: int, message: Any) -> str:
        number = next(self._numbers)
        answer: Future[str] = Future()
        self._calls[number] = answer
        write({"call": number, "client": client, "delivery": self._delivery(message)})
        return answer.result()

    def _delivery(self, message: Any) -> Json:
        index = next(self._numbers)
        self._received[index] = message
        return {
            "index": index,
            "id": message.message_id,
            "attempt": message.delivery_attempt or 0,
            "born_at_ms": message.born_timestamp,
            "born_host": message.born_host,
            "corrupted": message.corrupted,
            "message": {
                "topic": message.topic,
                "body": message.body.hex(),
                "tag": message.tag,
                "keys": list(message.keys),
                "properties": message.properties,
                "message_group": message.message_group,
                "deliver_at_ms": message.delivery_timestamp or None,
            },
        }


class Callbacks(rocketmq.MessageListener, rocketmq.TransactionChecker):  # type: ignore[misc]
    """A handler or a checker that returns what the test answers."""

    def __init__(self, ask: Callable[[Any], str]) -> None:
        self._ask = ask

    def consume(self, message: Any) -> Any:
        return rocketmq.ConsumeResult[self._ask(message).upper()]

    def check(self, message: Any) -> Any:
        answer = self._ask(message).upper()
        if answer == "UNKNOWN":
            return rocketmq.TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED
        return rocketmq.TransactionResolution.Value(answer)


def configuration(request: Json) -> Any:
    credentials = rocketmq.Credentials(request["access_key"], request["secret"])
    return rocketmq.ClientConfiguration(request["endpoints"], credentials, request["namespace"])


def subscription(request: Json) -> Json:
    kind = definition_pb2.FilterType.Value(request["filter_type"].upper())
    return {request["topic"]: rocketmq.FilterExpression(request["filter"], kind)}


def to_message(fields: Json) -> Any:
    message = rocketmq.Message()
    message.topic = fields["topic"]
    message.body = bytes.fromhex(fields["body"])
    for key in fields["keys"]:
        message.keys = key  # The setter adds.
    for name, value in fields["properties"].items():
        message.add_property(name, value)
    if fields["tag"] is not None:
        message.tag = fields["tag"]
    if fields["message_group"] is not None:
        message.message_group = fields["message_group"]
    if fields["deliver_at_ms"] is not None:
        message.delivery_timestamp = fields["deliver_at_ms"] // 1000
    return message


def write(line: Json) -> None:
    with OUTPUT_LOCK:
        print(json.dumps(line), flush=True)


def serve(driver: Driver, request: Json) -> None:
    try:
        reply = {"Ok": getattr(driver, request["op"])(request)}
    except Exception as error:
        code = error.code if isinstance(error, ClientException) else None
        reply = {"Err": {"code": code, "text": f"{type(error).__name__}: {error}"}}
    write({"id": request["id"], "reply": reply})


def main() -> None:
    # The client would aim a socket at a public DNS server to learn its own address.
    Misc.get_local_ip = staticmethod(lambda: "127.0.0.1")
    driver = Driver()
    for line in sys.stdin:
        threading.Thread(target=serve, args=(driver, json.loads(line))).start()
    # The client's threads would keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
