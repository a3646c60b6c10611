"""What idle long polls cost in memory.

They are RocketMQ's `ReceiveMessage` calls, all to the master. No client library opens thousands of
connections cheaply, so this writes the few HTTP/2 frames itself.
"""

import resource
import socket
import struct
import time
from contextlib import ExitStack, suppress

from cluster import Figures, cluster, memory_mib, wait_until

GROUPS = 50
# At once; more could overflow the queue of the listening socket.
CONNECTING = 100
DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM = ACK = 1
END_HEADERS = 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def idle_polls(polls: int, per_connection: int) -> Figures:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with cluster() as nodes, ExitStack() as held:
        nodes.run("topic", "create", "idle")
        master, _ = nodes.master_and_slave()
        host, port = master["address"].rsplit(":", 1)
        before = memory_mib(master["pid"], "VmRSS")
        connections, greeted = [], 0
        for first in range(0, polls, per_connection):
            connection = held.enter_context(socket.create_connection((host, int(port))))
            numbers = range(first, min(first + per_connection, polls))
            calls = [poll(2 * index + 1, number) for index, number in enumerate(numbers)]
            connection.sendall(PREFACE + frame(SETTINGS, 0, 0, b"") + b"".join(calls))
            connections.append(connection)
            if len(connections) % CONNECTING == 0 or numbers.stop == polls:
                for connection in connections[greeted:]:
                    acknowledge_settings(connection)
                greeted = len(connections)

        def waiting() -> int:
            return sum(it["consumers"] for it in nodes.run("lag")["lag"])

        wait_until("every poll to arrive", lambda: waiting() == polls)
        time.sleep(3)
        figures = {
            "polls": polls,
            "master before, resident MiB": before,
            "master, resident MiB": memory_mib(master["pid"], "VmRSS"),
            "master, own MiB": memory_mib(master["pid"]),
        }
        if any(map(is_answered, connections)):
            raise SystemExit("a poll ended before it was measured")
        nodes.run("bench", "--topic", "idle", "--messages", "1")
        wait_until("a poll to get the message", lambda: any(map(is_answered, connections)))
    return figures


def acknowledge_settings(connection: socket.socket) -> None:
    """They are the broker's first frame."""
    connection.settimeout(30)
    if not connection.recv(1, socket.MSG_PEEK):
        raise SystemExit("the broker closed a connection")
    connection.sendall(frame(SETTINGS, ACK, 0, b""))
    connection.setblocking(False)


def poll(stream: int, number: int) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": "bench",
        ":path": "/apache.rocketmq.v2.MessagingService/ReceiveMessage",
        "content-type": "application/grpc",
        "te": "trailers",
        "grpc-timeout": "63S",
        "x-mq-language": "JAVA",
        "x-mq-client-id": f"idle-{number}",
    }
    block = b"".join(
        b"\0" + sized(name.encode()) + sized(value.encode()) for name, value in headers.items()
    )
    a_minute = bytes([1 << 3, 60])
    request = b"".join(
        [
            field(1, field(2, f"group-{number % GROUPS}".encode())),
            field(2, field(1, field(2, b"idle"))),
            bytes([4 << 3, 32]),  # The batch size.
            field(5, a_minute),  # The invisible time.
            field(7, a_minute),  # The wait.
        ]
    )
    body = struct.pack(">BI", 0, len(request)) + request
    return frame(HEADERS, END_HEADERS, stream, block) + frame(DATA, END_STREAM, stream, body)


def sized(content: bytes) -> bytes:
    """HPACK and Protocol Buffers both write a length under 127 as one byte."""
    assert len(content) < 127
    return bytes([len(content)]) + content


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + sized(content)


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def is_answered(connection: socket.socket) -> bool:
    received = b""
    with suppress(BlockingIOError):
        received = connection.recv(1 << 16, socket.MSG_PEEK)
        if not received:
            raise SystemExit("the broker closed a connection")
    while len(received) >= 9:
        length, kind = int.from_bytes(received[:3]), received[3]
        if kind in (DATA, HEADERS):
            return True
        received = received[9 + length :]
    return False
