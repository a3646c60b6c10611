"""What a message costs each part of a replica group. The sizing guide is worked out from these."""

from pathlib import Path

from cluster import Figures, Json, cluster, cpu_seconds_in, process_figure, read_stat

KINDS = {"sent": [], "sent, received and acknowledged": ["--consumers", "4"]}


def costs(batch: int, in_flight: int, consumers: list[str]) -> Figures:
    load = ["bench", "--batch", str(batch), "--in-flight", str(in_flight), *consumers]
    with cluster() as nodes:
        master, slave = nodes.master_and_slave()
        nodes.run(*load, "--duration", "1s", server=master["address"])
        before = spent(master, slave)
        messages = nodes.run(*load, "--duration", "5s", server=master["address"])["messages"]
        after = spent(master, slave)
    return {name: (after[name] - before[name]) / messages for name in after}


def spent(master: Json, slave: Json) -> Figures:
    threads = Path(f"/proc/{master['pid']}/task").iterdir()
    writer = next(it for it in threads if (it / "comm").read_text() == "writer\n")
    return {
        "master CPU us/message": cpu_microseconds(Path(f"/proc/{master['pid']}")),
        "of that, its writer thread": cpu_microseconds(writer),
        "a slave's CPU us/message": cpu_microseconds(Path(f"/proc/{slave['pid']}")),
        "a slave's written bytes/message": process_figure(slave["pid"], "io", "write_bytes"),
    }


def cpu_microseconds(task: Path) -> float:
    return 1e6 * cpu_seconds_in(read_stat(task))
