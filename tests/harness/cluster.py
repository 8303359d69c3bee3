"""Kafka and Pulsar as clusters on loopback, which can lose a node and go on.

Kafka is a `controller` and the brokers `kafka1` to `kafka3`, whose ids are 1 to 3. Pulsar is
`zookeeper`, `bookie1` to `bookie3`, and the brokers `pulsar1` and `pulsar2`. The policies are the
defaults, as in `servers.py`. Only the time-outs by which a dead node is noticed are shorter.
"""

import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TypeVar

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, PartitionMetadata

from . import jvm
from .engines import Jars
from .kafka import Kafka
from .proxy import Proxy
from .pulsar import Pulsar
from .servers import Ports, Servers, Settings, in_private_slot, kafka_defaults, pulsar_defaults
from .support import LOOPBACK, call, eventually, fetch, listens

KAFKA_BROKERS = ("kafka1", "kafka2", "kafka3")
BOOKIES = ("bookie1", "bookie2", "bookie3")
PULSAR_BROKERS = ("pulsar1", "pulsar2")
# Each wave starts once the one before it serves.
WAVES = (("controller", *KAFKA_BROKERS, "zookeeper", "registry"), BOOKIES, PULSAR_BROKERS)
SYSTEMS = {
    "kafka": ("controller", *KAFKA_BROKERS),
    "pulsar": ("zookeeper", *BOOKIES, *PULSAR_BROKERS),
}
PULSAR_CLUSTER = "cluster"
# How long a silent node keeps its place.
KAFKA_SESSION_SECONDS = 4
PULSAR_SESSION_SECONDS = 6
START_ATTEMPTS = 4

T = TypeVar("T")


class Cluster(Servers):
    """Stands wherever `Servers` does. `start` takes nodes, or "kafka" or "pulsar" whole.

    `settings` are by node, or by kind of node: "kafka", "bookie" or "pulsar".
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kafka = _hosts(map(self.port, KAFKA_BROKERS))
        self.pulsar = f"pulsar://{_hosts(map(self.port, PULSAR_BROKERS))}"
        self.admins = {it: f"http://{LOOPBACK}:{self.ports_of(it).admin}" for it in PULSAR_BROKERS}
        self._frozen: set[str] = set()

    @cached_property
    def engine(self) -> Jars:
        options = jvm.LIGHT if self.jvm_options is None else self.jvm_options
        return Jars(self.folder, self.pulsar_version, options)

    def ports_of(self, name: str) -> Ports:
        """The first node of each kind has the slot's ports, and the others an unused slot's."""
        return Ports(self.slot + 100 * max(_number(name) - 1, 0))

    def port(self, name: str) -> int:
        ports = self.ports_of(name)
        spare = {"zookeeper": ports.spare[-1], "bookie": ports.spare[-2]}
        return spare.get(_kind(name)) or int(getattr(ports, _kind(name)))

    def defaults(self, name: str) -> Settings:
        match _kind(name):
            case "controller" | "kafka":
                return self._kafka_defaults(name)
            case "zookeeper":
                return self._zookeeper_defaults()
            case "bookie":
                return self._bookie_defaults(name)
            case "pulsar":
                return self._pulsar_defaults(name)
        return super().defaults(name)

    def _changes(self, name: str) -> Settings:
        return {**self.settings.get(_kind(name), {}), **self.settings.get(name, {})}

    def _kafka_defaults(self, name: str) -> Settings:
        """The controller is a node apart, so that any brokers can be down together."""
        single = kafka_defaults(self.ports_of(name), LOOPBACK)
        is_controller = name == "controller"

        def own(listeners: object) -> str:
            each = str(listeners).split(",")
            return ",".join(it for it in each if it.startswith("CONTROLLER") == is_controller)

        return {
            **{key: value for key, value in single.items() if not key.endswith(("factor", "isr"))},
            "node.id": _number(name),
            "process.roles": "controller" if is_controller else "broker",
            "controller.quorum.voters": f"0@{LOOPBACK}:{self.ports.controller}",
            "listeners": own(single["listeners"]),
            "advertised.listeners": own(single["advertised.listeners"]),
            "broker.session.timeout.ms": KAFKA_SESSION_SECONDS * 1000,
            "replica.fetch.max.bytes": single["message.max.bytes"],
            # So one broker coordinates every group, and one every transaction.
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
        }

    def _zookeeper_defaults(self) -> Settings:
        return {
            "clientPortAddress": LOOPBACK,
            "clientPort": self.port("zookeeper"),
            "dataDir": self.folder / "zookeeper/data",
            "tickTime": 500,
            "maxSessionTimeout": 60_000,
            "forceSync": "no",
            "admin.enableServer": False,
        }

    @property
    def _zookeeper(self) -> str:
        return _hosts([self.port("zookeeper")])

    def _bookie_defaults(self, name: str) -> Settings:
        # Standalone Pulsar has its bookie's settings among its own.
        return {
            **pulsar_defaults(self.ports_of(name), LOOPBACK),
            "bookiePort": self.port(name),
            "metadataServiceUri": f"zk+hierarchical://{self._zookeeper}/ledgers",
            "zkTimeout": PULSAR_SESSION_SECONDS * 1000,
            "journalDirectories": "journal",
            "ledgerDirectories": "ledgers",
            "ledgerStorageClass": "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage",
            "dbStorage_writeCacheMaxSizeMb": 64,
            "dbStorage_readAheadCacheMaxSizeMb": 64,
        }

    def _pulsar_defaults(self, name: str) -> Settings:
        single = pulsar_defaults(self.ports_of(name), LOOPBACK)
        return {
            **{key: it for key, it in single.items() if not key.startswith("managedLedgerDefault")},
            "clusterName": PULSAR_CLUSTER,
            "metadataStoreUrl": f"zk:{self._zookeeper}",
            "metadataStoreSessionTimeoutMillis": PULSAR_SESSION_SECONDS * 1000,
            "bookkeeperClientTimeoutInSeconds": PULSAR_SESSION_SECONDS,
        }

    def start(self, *names: str) -> None:
        """Starts those of the nodes that do not run (default: Kafka's and Pulsar's), and waits."""
        wanted = {node for name in names or SYSTEMS for node in SYSTEMS.get(name, [name])}
        for wave in WAVES:
            if wave == BOOKIES and wanted & {*BOOKIES}:
                self._register_pulsar_cluster()
            with ThreadPoolExecutor(len(wave)) as pool:
                list(pool.map(self._start_node, wanted & {*wave}))

    def _start_node(self, name: str) -> None:
        """One that was killed exits again if ZooKeeper still has its former session."""
        for attempt in range(1, START_ATTEMPTS + 1):
            self.launch(name)
            try:
                return self._await_start(name)
            except RuntimeError:
                if attempt == START_ATTEMPTS:
                    raise

    def _register_pulsar_cluster(self) -> None:
        done = self.folder / "zookeeper/registered"
        if done.exists():
            return
        options = {
            "--cluster": PULSAR_CLUSTER,
            "--metadata-store": f"zk:{self._zookeeper}",
            "--configuration-store": f"zk:{self._zookeeper}",
            "--web-service-url": self.admin,
            "--broker-service-url": self.pulsar,
        }
        java = ["java", *jvm.LIGHT, *self.engine.pulsar_options()]
        arguments = [f"{flag}={value}" for flag, value in options.items()]
        jvm.tool(self.folder, *java, "org.apache.pulsar.PulsarClusterMetadataSetup", *arguments)
        done.touch()

    def serves(self, name: str) -> bool:
        if name in SYSTEMS:
            return all(map(self.serves, SYSTEMS[name]))
        if not listens(self.port(name)):
            return False
        with suppress(OSError, KafkaException):
            if name in KAFKA_BROKERS:
                admin = Kafka(_hosts([self.port(name)])).admin
                return _number(name) in admin.list_topics(timeout=5).brokers
            if name in PULSAR_BROKERS:
                return fetch(f"{self.admins[name]}/admin/v2/brokers/ready", timeout=10)[0] == 200
            return name != "registry" or super().serves(name)
        return False

    @contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        self._frozen.add(name)
        try:
            with super().frozen(name):
                yield
        finally:
            self._frozen.remove(name)

    def awake(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name not in self._frozen and listens(self.port(name))]

    @contextmanager
    def proxies(self, system: str) -> Iterator[list[Proxy]]:
        """A proxy before each broker of "kafka" or "pulsar", as the fixtures give before one."""
        if system == "kafka":
            each = map(self.ports_of, KAFKA_BROKERS)
            ends = [(ports.kafka_behind_proxy, ports.kafka_proxy) for ports in each]
        else:
            ends = [
                (ports.pulsar, ports.pulsar_proxy) for ports in map(self.ports_of, PULSAR_BROKERS)
            ]
        with ExitStack() as stack:
            yield [stack.enter_context(Proxy(*pair)) for pair in ends]

    def awake_kafka(self) -> Kafka:
        """A new client, which no frozen broker holds up."""
        return Kafka(_hosts(map(self.port, self.awake(KAFKA_BROKERS))))

    def awake_pulsar(self) -> Pulsar:
        """Administers through a broker that is up, whereas `admin` is always `pulsar1`."""
        return Pulsar(self.pulsar, self.admins[self.awake(PULSAR_BROKERS)[0]])

    def owner(self, topic: str) -> str:
        """The Pulsar broker that has the topic, or most of its partitions."""
        pulsar = self.awake_pulsar()
        path = f"{pulsar.admin_url}/lookup/v2/topic/{topic.replace('://', '/')}"
        suffixes = [f"-partition-{index}" for index in range(pulsar.partitions(topic))] or [""]
        urls = Counter(call("GET", path + suffix)["httpUrl"] for suffix in suffixes)
        return next(
            name for name, url in self.admins.items() if url == max(urls, key=urls.__getitem__)
        )

    def _ask_kafka(self, question: Callable[[AdminClient], T | None], what: str) -> T:
        """Waits for a true answer."""

        def ask() -> T | None:
            with suppress(KafkaException):
                return question(self.awake_kafka().admin)
            return None

        return eventually(ask, what)

    def await_partition(
        self, topic: str, partition: int, holds: Callable[[PartitionMetadata], bool], what: str
    ) -> PartitionMetadata:
        """Waits until `holds` is true of the partition's `leader`, `replicas` and `isrs`."""

        def found(admin: AdminClient) -> PartitionMetadata | None:
            it = admin.list_topics(topic, 5).topics[topic].partitions.get(partition)
            return it if it and holds(it) else None

        return self._ask_kafka(found, f"{what} of {topic}-{partition}")

    def leader(self, topic: str, partition: int = 0) -> str:
        found = self.await_partition(topic, partition, lambda it: it.leader > 0, "a leader")
        return f"kafka{found.leader}"

    def coordinator(self) -> str:
        """The Kafka broker that coordinates every group."""
        with suppress(KafkaException):
            # The first question about a group makes Kafka create the topic.
            self.awake_kafka().members("any")
        return self.leader("__consumer_offsets")

    def await_in_sync(self) -> None:
        """Until every replica of every Kafka topic has caught up."""

        def is_in_sync(admin: AdminClient) -> bool:
            topics = admin.list_topics(timeout=5).topics.values()
            return all(
                len(it.isrs) == len(it.replicas)
                for topic in topics
                for it in topic.partitions.values()
            )

        self._ask_kafka(is_in_sync, "Kafka's replicas to catch up")

    @contextmanager
    def unclean_election(self, *topics: str, partition: int = 0) -> Iterator[None]:
        """Kafka loses what the block writes to that partition of the topics.

        Each must have the same two replicas there, as with `replicas=[[1, 2]]`. The follower is
        down during the block. Then the leader is killed, and the follower is elected with its
        shorter log. On leaving, both are up and in sync.
        """
        self.await_in_sync()
        found = [
            self.await_partition(it, partition, lambda it: it.leader > 0, "a leader")
            for it in topics
        ]
        leader = found[0].leader
        (follower,) = {replica for it in found for replica in it.replicas} - {leader}

        def await_all(holds: Callable[[PartitionMetadata], bool], what: str) -> None:
            for topic in topics:
                self.await_partition(topic, partition, holds, what)

        def allow(is_allowed: str) -> None:
            kafka = self.awake_kafka()
            for topic in topics:
                kafka.configure(topic, {"unclean.leader.election.enable": is_allowed})

        self.stop(f"kafka{follower}")
        try:
            await_all(lambda it: it.isrs == [leader], "a lone replica")
            allow("true")
            yield
            self.kill(f"kafka{leader}")
            self.start(f"kafka{follower}")
            await_all(lambda it: it.leader == follower, "the unclean election")
            allow("false")
        finally:
            self.start(f"kafka{follower}", f"kafka{leader}")
        self.await_in_sync()


def private_cluster() -> AbstractContextManager[Cluster]:
    """A cluster that is the caller's alone, not yet started, and removed afterwards."""
    return in_private_slot(Cluster)


def _kind(name: str) -> str:
    return name.rstrip(string.digits)


def _number(name: str) -> int:
    return int(name.removeprefix(_kind(name)) or 0)


def _hosts(ports: Iterable[int]) -> str:
    return ",".join(f"{LOOPBACK}:{port}" for port in ports)
