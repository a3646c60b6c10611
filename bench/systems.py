"""Starts each system with three replicas, named "0" to "2", and its recommended settings."""

import json
import re
import socket
import struct
import subprocess
from contextlib import suppress
from urllib.request import urlopen

from cluster import GIMBAL, Cluster, Json
from nodes import PEERS, Nodes

THREE = range(3)
HEAP = ["-Xms2g", "-Xmx2g", "-XX:+UseG1GC"]


def local(first_port: int) -> list[str]:
    return [f"127.0.0.1:{first_port + index}" for index in THREE]


def properties(settings: dict[str, object]) -> str:
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def gimbal(nodes: Nodes) -> None:
    controllers, clients, classic = local(7000), local(7100), local(7200)
    peers = ",".join(f"{index + 1}={controllers[index]}" for index in THREE)
    for index in THREE:
        controller = ["controller", f"--id={index + 1}", f"--peers={peers}"]
        nodes.start(f"c{index}", [GIMBAL, *controller, f"--data-dir=c{index}"])
        broker = ["broker", f"--id={index}", f"--controllers={','.join(controllers)}"]
        broker += [f"--listen={clients[index]}", f"--remoting={classic[index]}"]
        # The client stays on the node that it is given, as in the other systems.
        broker += [f"--peer-listen={local(7300)[index]}", "--echo-access-point"]
        nodes.start(str(index), [GIMBAL, *broker, "--auto-create-topics", f"--data-dir={index}"])
    cluster = Cluster(",".join(clients), [])
    nodes.wait_until("a full sync set", cluster.is_in_sync)
    nodes.master = lambda: int(cluster.group()["master"])
    nodes.role_changes = lambda: sum(
        len(re.findall("now master|the sync set changed", (nodes.home / f"{it}.log").read_text()))
        for it in THREE
    )

    def master_and_slave(addresses: list[str]) -> list[str]:
        return [addresses[(nodes.master() + step) % 3] for step in (0, 1)]

    nodes.addresses["sdk"] = lambda: master_and_slave(clients)
    nodes.addresses["classic"] = lambda: master_and_slave(classic)
    nodes.addresses["grpc"] = lambda: [classic[nodes.master()], clients[nodes.master()]]


def rocketmq(flush: str, nodes: Nodes) -> None:
    """In controller mode, with one name server that is also the controller."""
    name_server, controller = "127.0.0.1:9876", "127.0.0.1:9877"
    packages = ["java.nio", "sun.nio.ch", "jdk.internal.ref"]
    opened = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages]

    def start(name: str, main: str, flag: str, settings: str) -> None:
        file = nodes.write(f"{name}.conf", settings)
        java = nodes.java("rocketmq", *HEAP, *opened, f"-Duser.home={nodes.home / name}")
        nodes.start(name, [*java, f"org.apache.rocketmq.{main}", flag, file], ROCKETMQ_HOME=".")

    settings: dict[str, object] = {
        "enableControllerInNamesrv": "true",
        "controllerDLegerGroup": "controllers",
        "controllerDLegerPeers": f"n0-{controller}",
        "controllerDLegerSelfId": "n0",
    }
    start("names", "namesrv.NamesrvStartup", "-c", properties(settings))
    nodes.wait_for_port(9877)
    for index in THREE:
        settings = {
            "brokerName": "rocketmq",
            "brokerIP1": "127.0.0.1",
            "brokerIP2": "127.0.0.1",
            "listenPort": 10911 + 10 * index,
            "haListenPort": 10912 + 10 * index,
            "namesrvAddr": name_server,
            "enableControllerMode": "true",
            "controllerAddr": controller,
            "allAckInSyncStateSet": "true",
            "minInSyncReplicas": 2,
            "flushDiskType": f"{flush.upper()}_FLUSH",
            # Or it refuses sends whenever the two cores are busy.
            "brokerFastFailureEnable": "false",
            "osPageCacheBusyTimeOutMills": 10_000,
            "slaveTimeout": 20_000,
            "syncFlushTimeout": 20_000,
            "diskMaxUsedSpaceRatio": 95,
        }
        start(str(index), "broker.BrokerStartup", "-c", properties(settings))
    nodes.wait_until("a full sync set", lambda: len(rocketmq_replicas()) == 4)
    nodes.seconds_to_share_a_topic = 15
    nodes.master = lambda: (rocketmq_replicas()[0] - 10911) // 10
    nodes.role_changes = lambda: int(rocketmq_group()["syncStateSetEpoch"])

    def through_proxy() -> list[str]:
        proxy = {"namesrvAddr": name_server, "rocketMQClusterName": "DefaultCluster"}
        unchecked = {"enableTopicMessageTypeCheck": False, "localServeAddr": "127.0.0.1"}
        start("proxy", "proxy.ProxyStartup", "-pc", json.dumps({**proxy, **unchecked}))
        nodes.wait_for_port(8081)
        return [name_server, "127.0.0.1:8081"]

    nodes.addresses["classic"] = lambda: [name_server, name_server]
    nodes.addresses["grpc"] = through_proxy


def rocketmq_group() -> Json:
    """By the controller's word."""
    header, body = json.dumps({"code": 1006, "language": "JAVA"}).encode(), b'["rocketmq"]'
    with socket.create_connection(("127.0.0.1", 9877)) as link, link.makefile("rb") as reader:
        link.sendall(struct.pack(">II", 4 + len(header + body), len(header)) + header + body)
        length, header_length = struct.unpack(">II", reader.read(8))
        table = json.loads(reader.read(length - 4)[header_length:] or "{}")
    return dict(table.get("replicasInfoTable", {}).get("rocketmq", {}))


def rocketmq_replicas() -> list[int]:
    """The port of the master, and those of its sync set."""
    group = rocketmq_group()
    if not group.get("masterAddress"):
        return []
    addresses = [group["masterAddress"], *(it["brokerAddress"] for it in group["inSyncReplicas"])]
    return [int(address.split(":")[1]) for address in addresses]


def kafka(nodes: Nodes) -> None:
    brokers, controllers = local(9092), local(9192)
    voters = ",".join(f"{index}@{controllers[index]}" for index in THREE)
    files = []
    for index in THREE:
        settings: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": index,
            "controller.quorum.voters": voters,
            "listeners": f"PLAINTEXT://{brokers[index]},CONTROLLER://{controllers[index]}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": nodes.home / str(index),
            "min.insync.replicas": 2,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        files.append(nodes.write(f"{index}.properties", properties(settings)))
    tool = nodes.java("kafka", "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool")
    tool += ["format", "--cluster-id", "YmVuY2htYXJrY2x1c3Rlcg", "--config"]
    for file in files:
        subprocess.run([*tool, file], capture_output=True, check=True)
    for index in THREE:
        nodes.start(str(index), nodes.java("kafka", *HEAP, "kafka.Kafka", files[index]))
    for index in THREE:
        nodes.wait_for_port(9092 + index)
    nodes.addresses["kafka"] = lambda: brokers


def nats(nodes: Nodes) -> None:
    routes = ",".join(f"nats://{address}" for address in local(6222))
    for index in THREE:
        server = [f"--name={index}", "--addr=127.0.0.1", f"--port={4222 + index}"]
        server += [f"--http_port={8222 + index}", "--jetstream", f"--store_dir={index}"]
        server += ["--cluster_name=c", f"--cluster=nats://{local(6222)[index]}"]
        nodes.start(str(index), [str(PEERS / "nats-server"), *server, f"--routes={routes}"])

    def is_healthy() -> bool:
        with suppress(OSError):
            return all(urlopen(f"http://{it}/healthz").status == 200 for it in local(8222))
        return False

    nodes.wait_until("a leader", is_healthy)
    nodes.addresses["nats"] = lambda: local(4222)


def rabbitmq(nodes: Nodes) -> None:
    programs = PEERS / "rabbitmq/bin"
    nodes.start("names", [str(programs / "epmd")])
    nodes.write(".erlang.cookie", "bench")
    (nodes.home / ".erlang.cookie").chmod(0o600)
    for index in THREE:
        settings: dict[str, object] = {
            "listeners.tcp.1": local(5672)[index],
            "cluster_formation.peer_discovery_backend": "classic_config",
            **{
                f"cluster_formation.classic_config.nodes.{it + 1}": f"n{it}@localhost"
                for it in THREE
            },
        }
        nodes.start(
            str(index),
            [str(programs / "rabbitmq-server")],
            PATH=f"{programs}:/usr/bin:/bin",
            RABBITMQ_NODENAME=f"n{index}@localhost",
            RABBITMQ_DIST_PORT=str(25672 + index),
            RABBITMQ_CONFIG_FILE=nodes.write(f"{index}.conf", properties(settings)),
            RABBITMQ_ENABLED_PLUGINS_FILE=nodes.write("plugins", "[]."),
            RABBITMQ_MNESIA_BASE=str(nodes.home / str(index)),
            RABBITMQ_LOG_BASE=str(nodes.home / "logs"),
        )
    for index in THREE:
        nodes.wait_for_port(5672 + index)
    nodes.addresses["rabbitmq"] = lambda: local(5672)
