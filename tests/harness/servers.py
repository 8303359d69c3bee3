"""A set of real servers on loopback: Kafka, Pulsar and a schema registry.

Each slot has ports and data of its own, so sets can run side by side.
This module needs only the standard library.
"""

import argparse
import fcntl
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from . import jvm
from .engines import SETTINGS_FILE, Containers, Jars, docker_answers
from .support import LOOPBACK, eventually, fetch, listens

NAMES = ("kafka", "pulsar", "registry")
PRIVATE_SLOTS = range(10, 100)
PROXIED_LISTENER = "proxied"

Settings = dict[str, object]
S = TypeVar("S", bound="Servers")


class Ports:
    """A slot's twenty ports, all below the range that systems give to outgoing connections."""

    def __init__(self, slot: int) -> None:
        first = 21000 + 20 * slot
        self.kafka, self.kafka_behind_proxy, self.controller = range(first, first + 3)
        self.pulsar, self.admin, self.registry = range(first + 3, first + 6)
        # The brokers advertise these two, and a test's proxy listens on them.
        self.kafka_proxy, self.pulsar_proxy = range(first + 6, first + 8)
        self.spare = range(first + 10, first + 20)


@dataclass
class Servers:
    """Change `settings` or `jvm_options` before `start`. A set with either runs from jars."""

    slot: int = field(default_factory=lambda: int(os.environ.get("KAFKA2PULSAR_SLOT", "0")))
    pulsar_version: str = os.environ.get("KAFKA2PULSAR_PULSAR_VERSION", jvm.PULSAR_VERSION)
    # By server name. These beat the defaults, and None removes one.
    settings: dict[str, Settings] = field(default_factory=dict)
    # In place of the options that keep the JVMs light.
    jvm_options: list[str] | None = None

    def __post_init__(self) -> None:
        self.ports = Ports(self.slot)
        self.folder = Path(tempfile.gettempdir()) / f"kafka2pulsar-servers-{self.slot}"
        self.kafka = f"{LOOPBACK}:{self.ports.kafka}"
        self.pulsar = f"pulsar://{LOOPBACK}:{self.ports.pulsar}"
        self.admin = f"http://{LOOPBACK}:{self.ports.admin}"
        self.registry = f"http://{LOOPBACK}:{self.ports.registry}/apis/ccompat/v6"

    @property
    def environment(self) -> dict[str, str]:
        """The addresses, under the names that the files in connectors/ use."""
        return {
            "KAFKA_BOOTSTRAP_SERVERS": self.kafka,
            "PULSAR_URL": self.pulsar,
            "PULSAR_ADMIN_URL": self.admin,
            "SCHEMA_REGISTRY_URL": self.registry,
        }

    @cached_property
    def engine(self) -> Jars | Containers:
        # Extra settings name files and ports of the host, which a container would not see.
        customised = self.settings or self.jvm_options is not None
        ran_from_jars = any(self.folder.glob("*/pid"))
        if customised or ran_from_jars or not docker_answers():
            options = jvm.LIGHT if self.jvm_options is None else self.jvm_options
            return Jars(self.folder, self.pulsar_version, options)
        published = {
            "kafka": f"{self.ports.kafka}-{self.ports.kafka_behind_proxy}",
            "pulsar": f"{self.ports.pulsar}-{self.ports.admin}",
            "registry": f"{self.ports.registry}",
        }
        return Containers(self.folder, self.pulsar_version, published)

    def start(self, *names: str) -> None:
        """Starts those of the named servers (default: all) that do not run, and waits for them."""
        for name in names or NAMES:
            self.launch(name)
        for name in names or NAMES:
            self._await_start(name)

    def defaults(self, name: str) -> Settings:
        return _DEFAULTS[name](self.ports, self.engine.bind)

    def launch(self, name: str) -> None:
        if self.engine.runs(name):
            return
        settings = {**self.defaults(name), **self._changes(name)}
        lines = [f"{key}={_java(value)}\n" for key, value in settings.items() if value is not None]
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / name / SETTINGS_FILE).write_text("".join(lines))
        self.engine.launch(name)

    def _changes(self, name: str) -> Settings:
        return self.settings.get(name, {})

    def port(self, name: str) -> int:
        return int(getattr(self.ports, name))

    def _await_start(self, name: str) -> None:
        def started() -> bool:
            if not self.engine.runs(name):
                raise RuntimeError(f"{name} exited:\n{self.engine.log(name)[-3000:]}")
            return self.serves(name)

        eventually(started, f"{name} to start", timeout=300)

    def serves(self, name: str) -> bool:
        if name == "kafka":
            return listens(self.ports.kafka)
        # Standalone Pulsar makes this namespace last. A secured one answers 401 sooner.
        url = f"{self.admin}/admin/v2/namespaces/public/default"
        try:
            status, _ = fetch(url if name == "pulsar" else f"{self.registry}/subjects", timeout=10)
        except OSError:
            return False
        return status in (200, 401)

    def can_store(self) -> bool:
        """Whether Pulsar can write a message and read it back."""
        try:
            return (
                fetch(f"{self.admin}/admin/v2/brokers/health?topicVersion=V2", timeout=30)[0] == 200
            )
        except OSError:
            return False

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM) -> None:
        """Ends a server and keeps its data. The registry has its data in memory, and loses it."""
        self.engine.send(name, how)
        eventually(lambda: not self.engine.runs(name), f"{name} to exit")
        eventually(lambda: not listens(self.port(name)), f"{name}'s port to close")

    def kill(self, name: str) -> None:
        self.stop(name, signal.SIGKILL)

    @contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        """The server keeps its connections, and answers nothing."""
        self.engine.send(name, signal.SIGSTOP)
        try:
            yield
        finally:
            self.engine.send(name, signal.SIGCONT)

    def down(self) -> None:
        """Ends every server, and deletes the data."""
        # By their folders, because a cluster may have had the slot.
        names = [file.parent.name for file in self.folder.glob(f"*/{SETTINGS_FILE}")]
        for name in names:
            self.engine.send(name, signal.SIGKILL)
        eventually(lambda: not any(map(self.engine.runs, names)), "the servers to exit")
        ports = [self.ports.kafka, self.ports.pulsar, self.ports.registry]
        eventually(lambda: not any(map(listens, ports)), "their ports to close")
        self.engine.remove()
        shutil.rmtree(self.folder, ignore_errors=True)


def private_servers() -> AbstractContextManager[Servers]:
    """A set that is the caller's alone, not yet started, and removed afterwards."""
    return in_private_slot(Servers)


@contextmanager
def in_private_slot(make: Callable[[int], S]) -> Iterator[S]:
    # The servers outlive a caller that ends without unwinding.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    for slot in PRIVATE_SLOTS:
        with Path(f"{Servers(slot).folder}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            Servers(slot).down()  # what an interrupted run left
            servers = make(slot)
            try:
                yield servers
            finally:
                servers.down()
            return
    raise RuntimeError("every private slot is taken")


def _java(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def kafka_defaults(ports: Ports, bind: str) -> Settings:
    return {
        "node.id": 1,
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{LOOPBACK}:{ports.controller}",
        "listeners": f"PLAINTEXT://{bind}:{ports.kafka},CONTROLLER://{bind}:{ports.controller},"
        f"PROXIED://{bind}:{ports.kafka_behind_proxy}",
        "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{ports.kafka},"
        f"CONTROLLER://{LOOPBACK}:{ports.controller},PROXIED://{LOOPBACK}:{ports.kafka_proxy}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
        "PROXIED:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
        "log.dirs": "data",
        "auto.create.topics.enable": False,
        "message.max.bytes": 32 << 20,
        # Kafka's default retention of a week. Only the check comes sooner.
        "log.retention.check.interval.ms": 5000,
        "log.segment.delete.delay.ms": 1000,
        "log.cleaner.dedupe.buffer.size": 16 << 20,
        # Groups form, and notice a dead member, in seconds.
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        # A killed broker may register again as soon as it is back.
        "broker.heartbeat.interval.ms": 500,
        "offsets.topic.num.partitions": 2,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 2,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
    }


def pulsar_defaults(ports: Ports, bind: str) -> Settings:
    return {
        "clusterName": "standalone",
        "bindAddress": bind,
        "advertisedAddress": LOOPBACK,
        "brokerServicePort": ports.pulsar,
        "webServicePort": ports.admin,
        "advertisedListeners": f"direct:pulsar://{LOOPBACK}:{ports.pulsar},"
        f"{PROXIED_LISTENER}:pulsar://{LOOPBACK}:{ports.pulsar_proxy}",
        "internalListenerName": "direct",
        "brokerShutdownTimeoutMs": 5000,
        "loadBalancerEnabled": False,
        "backlogQuotaCheckIntervalInSeconds": 2,
        # Pulsar's default policies: no retention, and a topic that is idle for a minute is deleted.
        # Only the checks come sooner.
        "brokerDeleteInactiveTopicsFrequencySeconds": 2,
        "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds": 60,
        "retentionCheckIntervalInSeconds": 2,
        # One bookie, inside the broker's JVM.
        "managedLedgerDefaultEnsembleSize": 1,
        "managedLedgerDefaultWriteQuorum": 1,
        "managedLedgerDefaultAckQuorum": 1,
        "allowLoopback": True,
        "listeningInterface": {"darwin": "lo0"}.get(sys.platform, "lo")
        if bind == LOOPBACK
        else None,
        "nettyMaxFrameSizeBytes": 5 * 2**20 + 10 * 2**10,
        "diskUsageThreshold": 0.99,
        "diskUsageWarnThreshold": 0.99,
        # Tests kill processes, never the machine, so the page cache is durable enough.
        "journalSyncData": False,
    }


def _registry_defaults(ports: Ports, bind: str) -> Settings:
    return {"quarkus.http.host": bind, "quarkus.http.port": ports.registry}


_DEFAULTS = {"kafka": kafka_defaults, "pulsar": pulsar_defaults, "registry": _registry_defaults}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/servers",
        description="Runs Kafka, Pulsar and a schema registry on loopback.",
        epilog="stop and kill keep a server's data; down deletes it; env prints the addresses.",
    )
    parser.add_argument("action", choices=["start", "stop", "kill", "down", "status", "env", "log"])
    parser.add_argument("names", nargs="*", metavar="SERVER", help=f"of {NAMES}; default: all")
    parser.add_argument("--slot", type=int, choices=range(100), metavar="N", default=Servers().slot)
    parser.add_argument("--pulsar-version", default=Servers.pulsar_version, metavar="VERSION")
    parser.add_argument("--set", action="append", default=[], metavar="SERVER:KEY=VALUE")
    options = parser.parse_intermixed_args()

    servers = Servers(options.slot, options.pulsar_version)
    for assignment in options.set:
        name, _, setting = assignment.partition(":")
        key, _, value = setting.partition("=")
        servers.settings.setdefault(name, {})[key] = value
    names = options.names or NAMES
    if unknown := {*names, *servers.settings} - {*NAMES}:
        parser.error(f"{unknown.pop()!r} is none of {', '.join(NAMES)}")

    match options.action:
        case "start":
            servers.start(*names)
        case "down":
            servers.down()
        case "stop" | "kill":
            for name in names:
                servers.stop(name, signal.SIGKILL if options.action == "kill" else signal.SIGTERM)
        case "status":
            down = [name for name in names if not servers.serves(name)]
            print(*(f"{name}: {'down' if name in down else 'up'}" for name in names), sep="\n")
            sys.exit(bool(down))
        case "log":
            print(*map(servers.engine.log, names), sep="\n")
    if options.action in ("start", "env"):
        print(*(f"{name}={value}" for name, value in servers.environment.items()), sep="\n")
