"""Faults, inflicted on groups of bridges that copy one steady feed."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import KafkaException

from .bridge import Process
from .proxy import Proxy
from .route import Route
from .servers import Servers
from .support import eventually

INSTANCES = 3
RECOVERY_SECONDS = 300


class Fleet:
    """The instances that run one connector."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.instances = [route.start() for _ in range(INSTANCES)]
        self._skipped: dict[Process, float] = {}

    @property
    def skipped(self) -> int:
        """Replayed records that instances left out because Pulsar had them. A lower bound."""
        return int(sum(self._skipped.values()))

    def inspect(self) -> None:
        for instance in self.instances:
            instance.assert_running()
            count = instance.metric("kafka2pulsar_replayed_messages_total")
            self._skipped[instance] = max(count, self._skipped.get(instance, 0))

    def replace(self, index: int, how: signal.Signals) -> None:
        self.instances[index].stop(how)
        self.instances[index] = self.route.start()

    def passed(self, ends: list[int]) -> bool:
        """Whether the group has committed past these offsets in every partition."""
        with suppress(KafkaException):
            return all(at > end for at, end in zip(self.route.committed(), ends, strict=True))
        return False


class Chaos:
    """Each fault hits every fleet. The fleets reach both brokers through the proxies."""

    def __init__(
        self, servers: Servers, routes: list[Route], kafka: Proxy, pulsar: Proxy, seed: int
    ) -> None:
        self.fleets = [Fleet(route.behind(pulsar=pulsar, kafka=kafka)) for route in routes]
        self.inflicted: Counter[str] = Counter()
        self._servers, self._feed = servers, routes[0].feed
        self._kafka_proxy, self._pulsar_proxy = kafka, pulsar
        self._dice = random.Random(seed)

    def inflict(self, faults: dict["Fault", int]) -> None:
        """Each fault so many times, in random order. Half meet the recovery from the last one."""
        deck = list(Counter(faults).elements())
        self._dice.shuffle(deck)
        self.await_progress()
        for fault in deck:
            print(time.strftime("%T", time.gmtime()), fault.__name__, self._feed.sent, flush=True)
            fault(self)
            self.inflicted[fault.__name__] += 1
            if self._dice.random() < 0.5:
                self.await_progress()
            time.sleep(self._dice.uniform(0, 1))
            for fleet in self.fleets:
                fleet.inspect()
        self.await_progress()

    def await_progress(self) -> None:
        """Until every fleet has committed records that are not written yet."""

        def ends_now() -> list[int] | None:
            with suppress(KafkaException):
                return self._feed.kafka.ends(self._feed.topic)
            return None

        ends = eventually(ends_now, "Kafka to answer")
        for fleet in self.fleets:

            def progressed(fleet: Fleet = fleet) -> bool:
                for instance in fleet.instances:
                    instance.assert_running()
                return fleet.passed(ends)

            eventually(progressed, f"{fleet.route.guarantee} to recover", RECOVERY_SECONDS)

    def kill_bridge(self) -> None:
        self._replace(signal.SIGKILL)

    def restart_bridge(self) -> None:
        self._replace(signal.SIGTERM)

    def _replace(self, how: signal.Signals) -> None:
        index = self._dice.randrange(INSTANCES)
        for fleet in self.fleets:
            fleet.instances[index].until(lambda f=fleet: f.instances[index].get("/healthz")[0])
            fleet.replace(index, how)

    def stall_bridge(self) -> None:
        """It wakes with records in hand, after others have taken its partitions and moved on."""
        index = self._dice.randrange(INSTANCES)
        stalled = [fleet.instances[index] for fleet in self.fleets]
        for instance in stalled:
            instance.send(signal.SIGSTOP)
        try:
            self.await_progress()
        finally:
            for instance in stalled:
                instance.send(signal.SIGCONT)

    def cut_kafka_connections(self) -> None:
        self._lose_replies(self._kafka_proxy)

    def cut_pulsar_connections(self) -> None:
        self._lose_replies(self._pulsar_proxy)

    def _lose_replies(self, proxy: Proxy) -> None:
        proxy.freeze(requests=False)
        time.sleep(self._dice.uniform(0.1, 0.8))
        proxy.cut()
        proxy.heal()

    def unload_topic(self) -> None:
        for fleet in self.fleets:
            fleet.route.pulsar.unload(fleet.route.target)

    def add_pulsar_partition(self) -> None:
        for route in (fleet.route for fleet in self.fleets):
            route.pulsar.grow(route.target, route.pulsar.partitions(route.target) + 1)
        self.cut_pulsar_connections()  # so that a replay spans the change

    def kill_kafka(self) -> None:
        self._kill_broker("kafka")

    def kill_pulsar(self) -> None:
        self._kill_broker("pulsar")

    def _kill_broker(self, name: str) -> None:
        self.await_progress()  # so that it dies in mid-stream
        self._servers.kill(name)
        self._servers.start(name)
        # Now and then a standalone Pulsar that was killed comes back without its bookie.
        while name == "pulsar" and not self._servers.can_store():
            self._servers.kill(name)
            self._servers.start(name)


Fault = Callable[[Chaos], None]
