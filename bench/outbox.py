"""The outbox on PostgreSQL, with its default settings, into three replicas."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import which

from cluster import GIMBAL, Figures, cluster, wait_until

ROWS = 200_000
NOBODY = 65534
# Hex digits of hashes, so that PostgreSQL cannot compress the bodies away.
FILL = f"""INSERT INTO gimbal_outbox (topic, message_group, body)
SELECT 'orders', 'order-' || n % 10000,
    (SELECT string_agg(md5(n || '-' || part), '') FROM generate_series(1, 32) part)::bytea
FROM generate_series(1, {ROWS}) n"""


def outbox() -> Figures:
    with postgres() as url, cluster() as nodes:
        for topic in ["orders", "latency"]:
            nodes.run("topic", "create", topic)
        subprocess.run(
            [GIMBAL, "outbox", "init", "--database", url], check=True, capture_output=True
        )
        example = Path(GIMBAL).with_name("examples") / "latency"
        latency = json.loads(subprocess.check_output([example, url, nodes.server]))

        psql(url, FILL)
        unsent = "SELECT id FROM gimbal_outbox WHERE sent_ms IS NULL ORDER BY id DESC LIMIT 1"
        began = time.monotonic()
        command = [GIMBAL, "outbox", "relay", "--database", url, "--server", nodes.server]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as relay:
            try:
                wait_until("the relay", lambda: not psql(url, unsent), pause=0.5)
            finally:
                relay.terminate()
        seconds = time.monotonic() - began
        if (published := nodes.run("topic", "describe", "orders")["published"]) != ROWS:
            raise SystemExit(f"{published} of {ROWS} rows were published")
    return {
        "relay, rows/s": ROWS / seconds,
        "commit to consumer, p50 ms": latency["p50"],
        "commit to consumer, p99 ms": latency["p99"],
    }


def psql(url: str, sql: str) -> str:
    return subprocess.check_output(["psql", "-XAtq", "-c", sql, url], text=True)


@contextmanager
def postgres() -> Iterator[str]:
    initdb = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None) or which("initdb")
    if initdb is None:
        raise SystemExit("this measurement needs PostgreSQL; install it")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    # It refuses to run as root.
    user = NOBODY if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as data:
        os.chown(data, user or -1, -1)
        init = [initdb, "-D", data, "-U", "bench", "--auth=trust", "--no-sync", "--no-locale"]
        subprocess.run(init, user=user, cwd=data, check=True, capture_output=True)
        program = str(Path(initdb).with_name("postgres"))
        command = [program, "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        with subprocess.Popen(command, user=user, cwd=data, stderr=subprocess.DEVNULL) as server:
            try:
                ready = ["pg_isready", "-q", "-h", "127.0.0.1", "-p", port, "-U", "bench"]
                wait_until("PostgreSQL", lambda: subprocess.call(ready) == 0)
                yield f"postgres://bench@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)
