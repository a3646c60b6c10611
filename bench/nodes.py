"""The server processes of one system, whatever it is, and what they cost."""

import ctypes
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster import cpu_seconds_in, memory_mib, read_stat, wait_until
from restart import evict

PEERS = Path(os.environ.get("BENCH_PEERS", "."))
PROCESS_MADVISE, MADV_PAGEOUT = 440, 21


@dataclass
class Nodes:
    home: Path
    processes: dict[str, "subprocess.Popen[bytes]"] = field(default_factory=dict)
    # For each protocol, what its client is given. Calling it may start a proxy.
    addresses: dict[str, Callable[[], list[str]]] = field(default_factory=dict)
    # For a system whose client cannot tell which of the nodes "0" to "2" leads.
    master: Callable[[], int] = lambda: -1
    seconds_to_share_a_topic: int = 0
    # Rises with each change of the master or the sync set, where the system has one.
    role_changes: Callable[[], int] = lambda: 0

    def write(self, name: str, text: str) -> str:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)
        return str(self.home / name)

    def start(self, name: str, command: list[str], **variables: str) -> None:
        """In a session of its own, by which its children are known."""
        with (self.home / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.home,
                env={**os.environ, "HOME": str(self.home), **variables},
                start_new_session=True,
            )

    def wait_until(self, what: str, holds: Callable[[], bool]) -> None:
        def holds_while_all_run() -> bool:
            for name, process in self.processes.items():
                if process.poll() is not None:
                    log = (self.home / f"{name}.log").read_text()
                    raise SystemExit(f"node {name} has ended:\n{log[-3000:]}")
            return holds()

        wait_until(what, holds_while_all_run, pause=0.3)

    def wait_for_port(self, port: int) -> None:
        def is_open() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(f"port {port}", is_open)

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def java(self, jars: str, *arguments: str) -> list[str]:
        """It looks up no host name, and keeps its files under `home`."""
        hosts = self.write("hosts", f"127.0.0.1 localhost {socket.gethostname()}\n")
        classes = f"{PEERS / jars}/classes:{PEERS / jars}/dependency/*"
        settings = [f"-Duser.home={self.home}", f"-Djdk.net.hosts.file={hosts}"]
        return ["java", *settings, "-cp", classes, *arguments]

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds_in(stat) for _, stat in self.members())

    def largest_memory_mib(self) -> float:
        return max(memory_mib(pid) for pid, stat in self.members() if stat[0] != "Z")

    def members(self) -> Iterator[tuple[int, list[str]]]:
        """Each process's id, and its `stat` from the state on."""
        sessions = {process.pid for process in self.processes.values()}
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                stat = read_stat(path)
                if int(stat[3]) in sessions:
                    yield int(path.name), stat


def chill(pids: list[int], data_dir: Path) -> None:
    """Takes the data out of the page cache, even where these processes have mapped it."""
    os.sync()
    for pid in pids:
        lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
        handle = os.pidfd_open(pid)
        for span in (line.split()[0] for line in lines if str(data_dir) in line):
            start, end = (int(address, 16) for address in span.split("-"))
            vector = (ctypes.c_size_t * 2)(start, end - start)
            count = ctypes.c_size_t(1)
            ctypes.CDLL(None).syscall(PROCESS_MADVISE, handle, vector, count, MADV_PAGEOUT, 0)
        os.close(handle)
    evict(data_dir)


@contextmanager
def running(start: Callable[[Nodes], None]) -> Iterator[Nodes]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        nodes = Nodes(Path(home))
        try:
            start(nodes)
            yield nodes
        finally:
            for name in list(nodes.processes):
                nodes.kill(name)
    os.sync()
