"""The fleet of a copy or a table of the orders, and a record of its probes."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from harness.audit import Kind
from harness.bridge import Argument, Bridge, merged
from harness.cluster import Cluster
from harness.route import EFFECTIVELY_ONCE
from harness.stream import Stream
from harness.support import eventually, fetch

from .fleet import QUICK_GROUP, TARGET_PARTITIONS, Fleet

# What a table says when it needs to start afresh.
LOST_ITS_STATE = "the stored state cannot follow"


@dataclass
class Life:
    """One group and one target. A table gets another each time that it must start afresh."""

    name: str
    target: str
    offsets: list[int]
    began: float = field(default_factory=time.time)
    met_unclean_election: bool = False
    ended_by: str | None = None
    # When each round of probes that every instance answered with 200 began and ended.
    ready: list[tuple[float, float]] = field(default_factory=list)


class SourceFleet(Fleet):
    def __init__(
        self,
        name: str,
        kind: Kind,
        cluster: Cluster,
        bridge: Bridge,
        stream: Stream,
        file: dict[str, Any],
    ) -> None:
        super().__init__(name, bridge)
        self.kind = kind
        self.is_exact = kind != "copy" or file["processingGuarantees"] == EFFECTIVELY_ONCE
        self._cluster, self._stream, self._file = cluster, stream, file
        self.lives: list[Life] = []
        self._begin_life([0] * len(stream.ends()))
        threading.Thread(target=self._probe, daemon=True).start()

    def _begin_life(self, offsets: list[int]) -> None:
        pulsar, name = self._cluster.awake_pulsar(), f"{self.name}-{len(self.lives) + 1}"
        if "createTopic" in self._file:
            self.target = pulsar.name()
        else:
            self.target = pulsar.topic(TARGET_PARTITIONS, dedup=self.is_exact)
        file = merged({"name": name, "configs": {**QUICK_GROUP, "groupId": name}}, self._file)
        self.connector = self._bridge.connector(self._stream.orders, self.target, **file)
        if any(offsets):
            self._stream.kafka.commit(self.connector.group, self._stream.orders, offsets)
            place: list[Argument] = ["offsets", self.connector, "--to", "committed"]
            eventually(lambda: not self._bridge.run(*place).code, f"the offsets of {name}")
        self.lives.append(Life(name, self.target, offsets))
        self.start_all()

    def _probe(self) -> None:
        while True:
            time.sleep(0.5)
            life, instances, asked = self.lives[-1], list(self.instances), time.time()
            with suppress(OSError):
                answers = {fetch(f"{it.http}/readyz", timeout=2)[0] for it in instances}
                if answers == {200}:
                    life.ready.append((asked, time.time()))

    def starts_afresh(self, reason: str) -> bool:
        if self.kind == "copy" or LOST_ITS_STATE not in reason:
            return False
        self.stop_all(signal.SIGTERM)
        self.lives[-1].ended_by = reason
        self._cluster.start()
        self._begin_life(self._stream.ends())
        return True

    def meet_unclean_election(self) -> None:
        self.lives[-1].met_unclean_election = True

    def goal(self, beyond: int) -> Callable[[], bool]:
        offsets = [it + beyond for it in self._stream.ends()]
        return lambda: self._stream.has_committed(self.connector.group, offsets)
