"""The instances of one connector, and a record of their stops and probes."""

import re
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaException
from harness.audit import Kind
from harness.bridge import Bridge, Connector, Process, merged
from harness.cluster import Cluster
from harness.route import EFFECTIVELY_ONCE
from harness.stream import Stream
from harness.support import fetch

INSTANCES = 2
TARGET_PARTITIONS = 3
SESSION_SECONDS = 4
QUICK_GROUP = {
    "sessionTimeoutMs": SESSION_SECONDS * 1000,
    "heartbeatIntervalMs": 400,
    # A coordinator that was killed can wait this long for members that are gone.
    "consumerConfigProperties": {"max.poll.interval.ms": 20_000},
}
# What a table says when it needs to start afresh.
LOST_ITS_STATE = "the stored state cannot follow"


@dataclass
class Life:
    """One group and one target. A table gets another each time that it must start afresh."""

    connector: Connector
    offsets: list[int]
    began: float = field(default_factory=time.time)
    met_unclean_election: bool = False
    ended_by: str | None = None
    # When each round of probes that every instance answered with 200 began and ended.
    ready: list[tuple[float, float]] = field(default_factory=list)

    @property
    def target(self) -> str:
        return str(self.connector.document["topicName"])


class Fleet:
    def __init__(
        self,
        name: str,
        kind: Kind,
        cluster: Cluster,
        bridge: Bridge,
        stream: Stream,
        file: dict[str, Any],
    ) -> None:
        self.name, self.kind = name, kind
        self.is_exact = kind != "copy" or file["processingGuarantees"] == EFFECTIVELY_ONCE
        self._cluster, self._bridge, self._stream, self._file = cluster, bridge, stream, file
        self.lives: list[Life] = []
        # The reason for each stop after which it could go on, and each exit that had none.
        self.stops: list[str] = []
        self.crashes: list[str] = []
        self.instances: list[Process] = []
        self._begin_life([0] * len(stream.ends()))
        threading.Thread(target=self._probe, daemon=True).start()

    def _begin_life(self, offsets: list[int]) -> None:
        pulsar, name = self._cluster.awake_pulsar(), f"{self.name}-{len(self.lives) + 1}"
        if "createTopic" in self._file:
            target = pulsar.name()
        else:
            target = pulsar.topic(TARGET_PARTITIONS, dedup=self.is_exact)
        file = merged({"name": name, "configs": {**QUICK_GROUP, "groupId": name}}, self._file)
        connector = self._bridge.connector(self._stream.orders, target, **file)
        if any(offsets):
            self._stream.kafka.commit(connector.group, self._stream.orders, offsets)
        self.lives.append(Life(connector, offsets))
        self.start_all()

    def _start(self, index: int) -> Process:
        connector = self.lives[-1].connector
        state = self._bridge.folder / f"{connector.name}-state-{index}"
        return self._bridge.start(connector, "--state-dir", state)

    def start_all(self) -> None:
        self.instances = [self._start(index) for index in range(INSTANCES)]

    def stop_all(self, how: signal.Signals) -> None:
        instances, self.instances = self.instances, []
        for instance in instances:
            instance.send(how)
        for instance in instances:
            instance.wait()

    def replace(self, index: int, how: signal.Signals) -> None:
        self.instances[index].stop(how)
        self.instances[index] = self._start(index)

    def _probe(self) -> None:
        while True:
            time.sleep(0.5)
            life, instances, asked = self.lives[-1], list(self.instances), time.time()
            with suppress(OSError):
                answers = {fetch(f"{it.http}/readyz", timeout=2)[0] for it in instances}
                if answers == {200}:
                    life.ready.append((asked, time.time()))

    def tend(self) -> None:
        """Notes why an instance exited unasked, and starts it again as an operator would."""
        for index, instance in enumerate(self.instances):
            if instance.running:
                continue
            errors = re.findall(r"^\S+ +ERROR +(.*)", instance.log, re.MULTILINE)
            reason = next((it for it in reversed(errors) if not it.endswith(" failed")), None)
            print(f"    {self.name} exited with {instance.wait()}: {reason}", flush=True)
            if instance.wait() != 1 or reason is None:
                self.crashes.append(f"exit {instance.wait()}: {instance.log[-300:]}")
            elif self.kind != "copy" and LOST_ITS_STATE in reason:
                self.stop_all(signal.SIGTERM)
                self.lives[-1].ended_by = reason
                self._cluster.start()
                self._begin_life(self._stream.ends())
                return
            else:
                self.stops.append(reason)
            self.instances[index] = self._start(index)

    def has_committed(self, offsets: list[int]) -> bool:
        with suppress(KafkaException):
            found = self._stream.kafka.committed(
                self.lives[-1].connector.group, self._stream.orders
            )
            return all((at or 0) >= due for at, due in zip(found, offsets, strict=True))
        return False

    def claims_to_be_done(self) -> bool:
        return all(it.ready and not it.metric("kafka2pulsar_lag_records") for it in self.instances)
