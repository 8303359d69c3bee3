"""A mirror with producers on both sides, and a sink that reads its Pulsar topic."""

import itertools
import json
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import pulsar
from harness.bridge import Bridge, merged
from harness.cluster import Cluster
from harness.pulsar import Audit
from harness.route import EFFECTIVELY_ONCE
from harness.sink import audit, headers, sink_file
from harness.stream import BURSTS_A_SECOND, ORDER_KEYS, Stream
from harness.support import eventually

from .fleet import QUICK_GROUP, TARGET_PARTITIONS, Fleet

# Values, each with its partition, in the order of their topic.
Held = list[tuple[int, bytes | None]]
# A subscription that is no more entries behind is keeping up with the producers.
CLOSE_BEHIND = 100


class SinkFleet(Fleet):
    """At least once."""

    def __init__(self, cluster: Cluster, bridge: Bridge, source: str, base: dict[str, Any]) -> None:
        super().__init__("sink", bridge)
        self._cluster, self.target = cluster, source
        self._topic = cluster.awake_kafka().topic(2)
        hosts = {"bootstrapServers": base["configs"]["bootstrapServers"]}
        self.connector = sink_file(
            bridge, source, self._topic, name="sink", configs=hosts, pulsar=base["pulsar"]
        )
        self.start_all()

    def goal(self, beyond: int) -> Callable[[], bool]:
        return lambda: _keeps_up(self._cluster, self.target, "public/default/sink", beyond)

    def audits(self) -> Iterator[tuple[str, int, Audit, bool]]:
        """A name, the number of originals, what became of them, and whether none may repeat."""
        messages = self._cluster.awake_pulsar().read(self.target)
        records = self._cluster.awake_kafka().consume(self._topic)
        copies = [(it.partition() or 0, it.value()) for it in records]
        found = _compare([(it.partition, it.payload) for it in messages], copies)
        yield self.name, len(messages), found, False


class MirrorFleet(Fleet):
    """Exactly once."""

    def __init__(self, cluster: Cluster, bridge: Bridge, rate: int, base: dict[str, Any]) -> None:
        super().__init__("mirror", bridge)
        self._cluster, self._rate = cluster, rate
        self._stream = Stream(cluster.awake_kafka(), rate)
        admin = cluster.awake_pulsar()
        self.target = admin.keep(admin.topic(TARGET_PARTITIONS, dedup=True))
        own = {"name": "mirror", "mirror": True, "processingGuarantees": EFFECTIVELY_ONCE}
        file = merged(base, {**own, "configs": {**QUICK_GROUP, "groupId": "mirror"}})
        self.connector = bridge.connector(self._stream.orders, self.target, **file)
        self.start_all()

    @contextmanager
    def flowing(self) -> Iterator[None]:
        eventually(lambda: self.instances[0].ready, "the mirror's subscription", 180)
        done, quiet = threading.Event(), pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        with closing(pulsar.Client(self._cluster.pulsar, logger=quiet)) as client:
            producer = client.create_producer(
                self.target, send_timeout_millis=0, batching_enabled=True, block_if_queue_full=True
            )
            thread = threading.Thread(target=self._pour, args=[producer, done], daemon=True)
            thread.start()
            try:
                with self._stream.flowing():
                    yield
            finally:
                done.set()
                thread.join()
            producer.flush()

    def _pour(self, producer: pulsar.Producer, done: threading.Event) -> None:
        numbers = itertools.count()
        while not done.wait(1 / BURSTS_A_SECOND):
            for number in itertools.islice(numbers, max(self._rate // BURSTS_A_SECOND, 1)):
                value = json.dumps({"native": number}).encode()
                producer.send_async(value, None, partition_key=str(number % ORDER_KEYS))

    def goal(self, beyond: int) -> Callable[[], bool]:
        offsets = [it + beyond for it in self._stream.ends()]

        def holds() -> bool:
            is_back = _keeps_up(self._cluster, self.target, "mirror-mirror", beyond)
            # A transaction's marker takes an offset.
            due = offsets if beyond else [it - 1 for it in self._stream.ends()]
            return is_back and self._stream.has_committed("mirror", due)

        return holds

    def audits(self) -> Iterator[tuple[str, int, Audit, bool]]:
        in_kafka: dict[bool, Held] = defaultdict(list)
        in_pulsar: dict[bool, Held] = defaultdict(list)
        for record in self._cluster.awake_kafka().consume(self._stream.orders):
            is_copy = "__pulsar_topic" in dict(headers(record))
            in_kafka[is_copy].append((record.partition() or 0, record.value()))
        for it in self._cluster.awake_pulsar().read(self.target):
            in_pulsar["__kafka_topic" in it.properties].append((it.partition, it.payload))
        for way, origin, copy in ("Pulsar", in_kafka, in_pulsar), ("Kafka", in_pulsar, in_kafka):
            yield f"mirror, to {way}", len(origin[False]), _compare(origin[False], copy[True]), True


def _keeps_up(cluster: Cluster, topic: str, subscription: str, is_flowing: int) -> bool:
    with suppress(OSError, KeyError):
        found = cluster.awake_pulsar().stats(topic)["subscriptions"][subscription]
        return bool(found["msgBacklog"] <= CLOSE_BEHIND * is_flowing)
    return False


def _compare(originals: Held, copies: Held) -> Audit:
    """A value that its producer wrote twice is due twice."""
    places: dict[bytes | None, deque[tuple[int, int]]] = defaultdict(deque)
    for number, (partition, value) in enumerate(originals):
        places[value].append((partition, number))

    def arrival(partition: int, value: bytes | None) -> tuple[object, int]:
        left = places[value] or deque([(-1, -1)])
        origin, number = left.popleft() if len(left) > 1 else left[0]
        return (origin, partition), number

    return audit(itertools.starmap(arrival, copies), len(originals))
