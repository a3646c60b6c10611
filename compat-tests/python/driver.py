"""Drives the official Python client: one JSON request per line in, one JSON reply per line out."""

import json
import os
import sys
from typing import Any

import rocketmq
from rocketmq.grpc_protocol import definition_pb2, service_pb2
from rocketmq.v5.exception.client_exception import ClientException
from rocketmq.v5.util import Misc

Json = dict[str, Any]


class Driver:
    """Each public method is an operation. Clients and received messages go by their index."""

    def __init__(self) -> None:
        self._clients: list[Any] = []
        self._received: list[Any] = []

    def descriptors(self, _: Json) -> Json:
        files = (definition_pb2, service_pb2)
        return {"files": [file.DESCRIPTOR.serialized_pb.hex() for file in files]}

    def producer(self, request: Json) -> Json:
        return self._start(rocketmq.Producer(configuration(request), [request["topic"]]))

    def simple_consumer(self, request: Json) -> Json:
        return self._start(
            rocketmq.SimpleConsumer(
                configuration(request), request["group"], subscription(request), request["wait_s"]
            )
        )

    def push_consumer(self, request: Json) -> Json:
        return self._start(
            rocketmq.PushConsumer(
                configuration(request), request["group"], AcceptAll(), subscription(request)
            )
        )

    def close(self, request: Json) -> Json:
        self._clients[request["client"]].shutdown()
        return {}

    def send(self, request: Json) -> Json:
        producer = self._clients[request["client"]]
        message = to_message(request["message"])
        transaction = rocketmq.Transaction(producer) if request["transactional"] else None
        return {"id": producer.send(message, transaction).message_id}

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

    def _start(self, client: Any) -> Json:
        client.startup()
        self._clients.append(client)
        return {"client": len(self._clients) - 1}

    def _delivery(self, message: Any) -> Json:
        self._received.append(message)
        return {
            "index": len(self._received) - 1,
            "id": message.message_id,
            "attempt": message.delivery_attempt,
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


class AcceptAll(rocketmq.MessageListener):  # type: ignore[misc]
    def consume(self, _: Any) -> Any:
        return rocketmq.ConsumeResult.SUCCESS


def configuration(request: Json) -> Any:
    return rocketmq.ClientConfiguration(request["endpoints"], rocketmq.Credentials())


def subscription(request: Json) -> Json:
    return {request["topic"]: rocketmq.FilterExpression(request["filter"])}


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


def main() -> None:
    # The client would aim a socket at a public DNS server to learn its own address.
    Misc.get_local_ip = staticmethod(lambda: "127.0.0.1")
    driver = Driver()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {"Ok": getattr(driver, request["op"])(request)}
        except Exception as error:
            code = error.code if isinstance(error, ClientException) else None
            reply = {"Err": {"code": code, "text": f"{type(error).__name__}: {error}"}}
        print(json.dumps(reply), flush=True)
    # The client's threads would keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
