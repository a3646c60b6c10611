"""TCP relays on loopback that can all fall silent, as a partition does."""

import socket
import threading
from contextlib import ExitStack, suppress


class Relays(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.is_open = threading.Event()
        self.is_open.set()
        self.callback(self.is_open.set)

    def to(self, address: str) -> str:
        """Gives an address that leads to this one."""
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(listener.shutdown, socket.SHUT_RDWR)
        host, port = address.rsplit(":", 1)
        threading.Thread(target=self.accept, args=(listener, host, int(port)), daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    def cut(self) -> None:
        self.is_open.clear()

    def accept(self, listener: socket.socket, host: str, port: int) -> None:
        with suppress(OSError):
            while True:
                caller, _ = listener.accept()
                threading.Thread(target=self.carry, args=(caller, host, port), daemon=True).start()

    def carry(self, caller: socket.socket, host: str, port: int) -> None:
        self.is_open.wait()
        with suppress(OSError), caller, socket.create_connection((host, port)) as callee:
            back = threading.Thread(target=self.pump, args=(callee, caller), daemon=True)
            back.start()
            self.pump(caller, callee)
            back.join()

    def pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(1 << 18):
                self.is_open.wait()
                sink.sendall(chunk)
        self.is_open.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
