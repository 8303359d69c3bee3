"""The servers of a benchmark, and how a source runs on them."""

import statistics
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pulsar
from harness import java_connector, jvm
from harness.bridge import USUAL_TIMING, Bridge, Process
from harness.kafka import Kafka
from harness.proxy import Proxy
from harness.pulsar import Pulsar
from harness.registry import Registry
from harness.route import EFFECTIVELY_ONCE
from harness.servers import PROXIED_LISTENER, Servers, private_servers
from harness.support import LOOPBACK
from secured.certificates import STORE_PASSWORD, Party
from timing import JAVA, OURS, Figures, Meter, Timing

# Pulsar IO's default memory for an instance.
JAVA_OPTIONS = ["-Xmx1g"]
# The bookie gives back the room of a deleted target at once, and not after many minutes.
THRIFTY_BOOKIE = {
    "gcWaitTime": 10_000,
    "logSizeLimit": 256 << 20,
    "journalMaxSizeMB": 256,
    "journalMaxBackups": 0,
}
LATENCY_RATE, BURST = 2000, 10


@dataclass(frozen=True)
class Link:
    """How a bridge reaches the brokers."""

    kafka: str
    pulsar: str
    authority: str | None = None


class Stand:
    def __init__(self, servers: Servers, bridge: Bridge, scale: float, runners: list[str]) -> None:
        self.servers, self.bridge = servers, bridge
        self.kafka = Kafka(servers.kafka)
        self.pulsar = Pulsar(servers.pulsar, servers.admin)
        self._scale, self.runners = scale, runners
        kafka_tls, pulsar_tls, self._pulsar_behind_proxy = servers.ports.spare[:3]
        authority = Party(bridge.folder, "authority", is_authority=True)
        self.plain = Link(servers.kafka, servers.pulsar)
        self.tls = Link(
            f"{LOOPBACK}:{kafka_tls}", f"pulsar+ssl://{LOOPBACK}:{pulsar_tls}", authority.pem
        )
        self._add_listeners(authority.issue("server"), kafka_tls, pulsar_tls)

    def _add_listeners(self, identity: Party, kafka_tls: int, pulsar_tls: int) -> None:
        kafka, broker = self.servers.defaults("kafka"), self.servers.defaults("pulsar")
        self.servers.settings["kafka"] = {
            **{
                key: f"{kafka[key]},SSL://{LOOPBACK}:{kafka_tls}"
                for key in ("listeners", "advertised.listeners")
            },
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": identity.pkcs12,
            "ssl.keystore.password": STORE_PASSWORD,
        }
        self.servers.settings["pulsar"] = {
            **THRIFTY_BOOKIE,
            "advertisedListeners": f"{broker['advertisedListeners']},direct:{self.tls.pulsar}",
            "brokerServicePortTls": pulsar_tls,
            "tlsCertificateFilePath": identity.pem,
            "tlsKeyFilePath": identity.key,
            # The Java connector cannot name a listener, so the port must imply it.
            "bindAddresses": f"{PROXIED_LISTENER}:pulsar://{LOOPBACK}:{self._pulsar_behind_proxy}",
        }

    @property
    def registry(self) -> Registry:
        self.servers.start("registry")
        return Registry(self.servers.registry)

    def scaled(self, count: int) -> int:
        return round(count * self._scale)

    def fill(self, partitions: int, records: int, size: int, schema_id: int | None = None) -> str:
        """Returns a new topic that holds what Fill.java writes."""
        topic = self.kafka.topic(partitions)
        java = ["java", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
        java += ["-cp", jvm.classpath("kafka", jvm.KAFKA_VERSION)]
        arguments = [self.servers.kafka, topic, records, size, *filter(None, [schema_id])]
        subprocess.run(
            [*java, Path(__file__).with_name("Fill.java"), *map(str, arguments)], check=True
        )
        if sum(self.kafka.ends(topic)) != records:
            raise RuntimeError(f"Kafka did not take all {records} records")
        return topic

    @contextmanager
    def distant(self, round_trip: float, carries_pulsar: bool = True) -> Iterator[Link]:
        ports = self.servers.ports
        with (
            Proxy(ports.kafka_behind_proxy, ports.kafka_proxy, round_trip) as kafka,
            Proxy(self._pulsar_behind_proxy, ports.pulsar_proxy, round_trip) as broker,
        ):
            yield Link(
                kafka.address, f"pulsar://{broker.address}" if carries_pulsar else self.plain.pulsar
            )
        # Brokers redirect their clients, which would go unnoticed and flatter the figures.
        if kafka.carried < 2**20 or (carries_pulsar and broker.carried < 2**20):
            raise RuntimeError("the records went round a proxy")

    def race(
        self,
        label: str,
        topic: str,
        messages: int,
        bytes_each: int = 0,
        brief: bool = False,
        **options: Any,
    ) -> Figures:
        """`options` are `runner`, `link`, `partitions` of the target, and changes to the file."""
        runner = options.get("runner", OURS)
        with self._running(topic, **options) as (process, target):
            race = Timing(label, runner, process, self._counter(target))
            return race.backlog(messages, bytes_each, brief)

    def cost(self, label: str, topic: str, messages: int, **options: Any) -> Figures:
        with self._running(topic, **options) as (process, target):
            return Timing(label, OURS, process, self._counter(target)).whole(messages)

    def _counter(self, target: str) -> Callable[[], int]:
        is_partitioned = self.pulsar.partitions(target)
        stats = "/partitioned-stats?perPartition=false&" if is_partitioned else "/stats?"
        path = f"{stats}excludePublishers=true"
        return lambda: int(self.pulsar.topic_admin("GET", target, path)["msgInCounter"])

    def latency(self, label: str, **options: Any) -> Figures:
        """From the send to Kafka until a Pulsar reader has it."""
        topic = self.kafka.topic(4)
        producer = self.kafka.producer({"linger.ms": 0, "socket.nagle.disable": True})

        def send(payload: bytes, number: int) -> None:
            producer.produce(topic, payload, b"key-%d" % number)
            if number % BURST == 0:
                producer.poll(0)

        with self._running(topic, **options) as (process, target), self._client() as client:
            meter = Meter(process)
            p50, p99 = self._delays(send, client, target)
            meter.cpu_seconds()
        return Figures(label, options.get("runner", OURS), meter.peak_mib, p50_ms=p50, p99_ms=p99)

    def pulsar_latency(self, label: str) -> Figures:
        """What no bridge can beat: the same messages, sent straight to Pulsar."""
        target = self.pulsar.topic()
        with self._client() as client:
            producer = client.create_producer(
                target, batching_enabled=True, batching_max_messages=BURST
            )

            def send(payload: bytes, number: int) -> None:
                producer.send_async(payload, None, partition_key=f"key-{number}")

            p50, p99 = self._delays(send, client, target)
        return Figures(label, "Pulsar alone", None, p50_ms=p50, p99_ms=p99)

    def _client(self) -> "closing[pulsar.Client]":
        quiet = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        return closing(pulsar.Client(self.pulsar.url, logger=quiet))

    def _delays(
        self, send: Callable[[bytes, int], None], client: pulsar.Client, target: str
    ) -> tuple[float, float]:
        """The median and the 99th percentile, in ms. The first half is warm-up."""
        count = max(self.scaled(20 * LATENCY_RATE), 200)
        reader = client.create_reader(target, pulsar.MessageId.earliest)

        def send_now(number: int) -> None:
            send(struct.pack("d92x", time.monotonic()), number)

        def send_steadily() -> None:
            start = time.monotonic()
            for number in range(count):
                if number % BURST == 0:
                    time.sleep(max(0, start + number / LATENCY_RATE - time.monotonic()))
                send_now(number)

        def delay_ms() -> float:
            (sent,) = struct.unpack_from("d", reader.read_next(120_000).data())
            return float(time.monotonic() - sent) * 1000

        send_now(0)
        delay_ms()
        threading.Thread(target=send_steadily, daemon=True).start()
        delays = [delay_ms() for _ in range(count)]
        percentiles = statistics.quantiles(delays[count // 2 :], n=100)
        return percentiles[49], percentiles[98]

    @contextmanager
    def _running(
        self,
        topic: str,
        runner: str = OURS,
        link: Link | None = None,
        partitions: int = 0,
        **changes: Any,
    ) -> Iterator[tuple[Process, str]]:
        link = link or self.plain
        is_table = "changelog" in changes or "join" in changes
        exactly_once = is_table or changes.get("processingGuarantees") == EFFECTIVELY_ONCE
        target = self.pulsar.topic(partitions, dedup=exactly_once)
        configs: dict[str, Any] = {**USUAL_TIMING, "bootstrapServers": link.kafka}
        if link.authority:
            configs["securityProtocol"] = "SSL"
            configs["sslTruststoreLocation"] = link.authority
            configs["consumerConfigProperties"] = {"ssl.truststore.type": "PEM"}
        if runner == JAVA:
            # The bridge holds a subscription of its own, so Pulsar keeps the messages of both.
            self.pulsar.keep(target)
            # Its fastest: large polls, and commits that do not wait for Pulsar unless they must.
            tuned = {"max.poll.records": 20_000}
            fastest = {"autoCommitEnabled": not exactly_once, "consumerConfigProperties": tuned}
            file = java_connector.source_file(self.bridge, topic, target, configs=configs)
            # The nearest that it has to the bridge's default metadata.
            file.update(configs={**fastest, "copyHeadersEnabled": True}).update(**changes)
            process = java_connector.start(
                self.bridge, [file], JAVA_OPTIONS, link.pulsar, link.authority
            )
        else:
            broker = {"serviceUrl": link.pulsar, "tlsTrustCertsFilePath": link.authority}
            file = self.bridge.connector(topic, target, configs=configs, pulsar=broker)
            state = tempfile.mkdtemp(dir=self.bridge.folder)
            process = self.bridge.start(file.update(**changes), "--state-dir", state)
        try:
            yield process, target
        finally:
            process.kill()
        self.pulsar.topic_admin("DELETE", target, f"{'/partitions' * bool(partitions)}?force=true")


@contextmanager
def started(scale: float, runners: list[str]) -> Iterator[Stand]:
    with (
        private_servers() as servers,
        tempfile.TemporaryDirectory() as folder,
        Bridge(servers, Path(folder)) as bridge,
    ):
        servers.jvm_options = []
        stand = Stand(servers, bridge, scale, runners)
        servers.start("kafka", "pulsar")
        yield stand
