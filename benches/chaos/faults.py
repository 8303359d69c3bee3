"""The faults, and how often each comes."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from harness.cluster import (
    BOOKIES,
    KAFKA_BROKERS,
    KAFKA_SESSION_SECONDS,
    PULSAR_BROKERS,
    PULSAR_SESSION_SECONDS,
    Cluster,
)
from harness.proxy import Proxy
from harness.stream import Stream
from harness.support import eventually

from .fleet import INSTANCES, SESSION_SECONDS, Fleet

# Of the orders: two each, so that an unclean election needs only two brokers to fail.
REPLICAS = [[1, 2], [2, 3], [3, 1]]
RECOVERY_SECONDS = 180
# Longer than a record may wait behind a probe that says "ready".
OUTAGE_SECONDS = 70


class Faults:
    """A fault of the bridges hits every fleet. A node that is killed returns in the background."""

    def __init__(
        self,
        cluster: Cluster,
        stream: Stream,
        fleets: list[Fleet],
        proxies: dict[str, list[Proxy]],
        rng: random.Random,
    ) -> None:
        self._cluster, self._stream, self._fleets = cluster, stream, fleets
        self._proxies, self._rng = proxies, rng

    def tend(self) -> None:
        for fleet in self._fleets:
            fleet.tend()

    def await_recovery(self) -> None:
        """Until every node serves, and every fleet has committed records not yet written."""
        self._cluster.start()
        self._await_progress()

    def _await_progress(self) -> None:
        for fleet in self._fleets:
            self.await_fleet(fleet, fleet.goal(beyond=1))

    def await_fleet(self, fleet: Fleet, holds: Callable[[], bool]) -> None:
        def check() -> bool:
            self.tend()
            return holds()

        eventually(check, f"{fleet.name} to catch up", RECOVERY_SECONDS)

    def _await_servers(self) -> None:
        self._cluster.start()
        self._cluster.await_in_sync()

    def kill_bridge(self) -> None:
        """Pulsar has stored messages that it knows nothing of."""
        with self._replies_lost("pulsar"):
            self._replace(signal.SIGKILL)

    def restart_bridge(self) -> None:
        self._replace(signal.SIGTERM)

    def _replace(self, how: signal.Signals) -> None:
        index = self._rng.randrange(INSTANCES)
        for fleet in self._fleets:
            fleet.replace(index, how)

    def stall_bridge(self) -> None:
        """It wakes with records in hand, after its group has dropped it."""
        index = self._rng.randrange(INSTANCES)
        with ExitStack() as stack:
            for fleet in self._fleets:
                fleet.instances[index].send(signal.SIGSTOP)
                stack.callback(fleet.instances[index].send, signal.SIGCONT)
            self._outlast(SESSION_SECONDS)

    def _outlast(self, session_seconds: float) -> None:
        time.sleep(session_seconds + self._rng.uniform(1, 4))

    def cut_kafka_links(self) -> None:
        with self._replies_lost("kafka"):
            pass

    def cut_pulsar_links(self) -> None:
        with self._replies_lost("pulsar"):
            pass

    @contextmanager
    def _replies_lost(self, system: str) -> Iterator[None]:
        for proxy in self._proxies[system]:
            proxy.freeze(requests=False)
        time.sleep(self._rng.uniform(0.2, 0.8))
        yield
        for proxy in self._proxies[system]:
            proxy.cut()
            proxy.heal()

    def unload_targets(self) -> None:
        def unloaded(target: str) -> bool:
            with suppress(OSError):  # a broker refuses while the topic moves
                self._cluster.awake_pulsar().unload(target)
                return True
            return False

        for fleet in self._fleets:
            self.tend()
            eventually(partial(unloaded, fleet.target), f"the unload of {fleet.name}")

    def _leader(self) -> str:
        self._await_servers()
        return self._cluster.leader(self._stream.orders, self._rng.randrange(len(REPLICAS)))

    def _coordinator(self) -> str:
        self._await_servers()
        return self._cluster.coordinator()

    def _owner(self) -> str:
        self._await_servers()
        target = self._rng.choice(self._fleets).target

        def ask() -> str | None:
            with suppress(OSError):
                return self._cluster.owner(target)
            return None

        return eventually(ask, f"the owner of {target}")

    def _bookie(self) -> str:
        self._await_servers()
        return self._rng.choice(BOOKIES)

    def _kill(self, node: str) -> None:
        self._cluster.kill(node)
        self._cluster.launch(node)

    def _freeze(self, node: str) -> None:
        with self._cluster.frozen(node):
            self._outlast(
                KAFKA_SESSION_SECONDS if node in KAFKA_BROKERS else PULSAR_SESSION_SECONDS
            )

    def kill_leader(self) -> None:
        self._kill(self._leader())

    def freeze_leader(self) -> None:
        self._freeze(self._leader())

    def kill_coordinator(self) -> None:
        self._kill(self._coordinator())

    def freeze_coordinator(self) -> None:
        self._freeze(self._coordinator())

    def kill_owner(self) -> None:
        self._kill(self._owner())

    def freeze_owner(self) -> None:
        self._freeze(self._owner())

    def kill_bookie(self) -> None:
        self._kill(self._bookie())

    def freeze_bookie(self) -> None:
        self._freeze(self._bookie())

    def long_bookie_outage(self) -> None:
        """Pulsar's brokers answer, and can store nothing."""
        self.await_recovery()
        first, second = self._rng.sample(BOOKIES, 2)
        with self._cluster.frozen(first), self._cluster.frozen(second):
            time.sleep(OUTAGE_SECONDS)

    def roll_kafka(self) -> None:
        self._roll(KAFKA_BROKERS)

    def roll_pulsar(self) -> None:
        self._roll(PULSAR_BROKERS)

    def _roll(self, nodes: tuple[str, ...]) -> None:
        for node in nodes:
            self._await_servers()
            self._cluster.stop(node)
            self._cluster.launch(node)

    def unclean_election_seen(self) -> None:
        with self._losing_what_was_copied():
            pass
        self.await_recovery()

    def unclean_election_unseen(self) -> None:
        """The bridges are dead meanwhile, and the new log outgrows their position."""
        with self._losing_what_was_copied() as partition:
            for fleet in self._fleets:
                fleet.stop_all(signal.SIGKILL)
            position = self._stream.ends()[partition]
        eventually(lambda: self._stream.ends()[partition] > position, "the new log to grow")
        for fleet in self._fleets:
            fleet.start_all()
        self.await_recovery()

    @contextmanager
    def _losing_what_was_copied(self) -> Iterator[int]:
        self.await_recovery()
        partition = self._rng.randrange(len(REPLICAS))
        with self._cluster.unclean_election(self._stream.orders, partition=partition):
            self._await_progress()
            for fleet in self._fleets:
                fleet.meet_unclean_election()
            yield partition


Fault = Callable[[Faults], None]

# Of a hundred. The quick ones come most often.
SHARES: dict[Fault, int] = {
    Faults.kill_bridge: 15,
    Faults.restart_bridge: 6,
    Faults.stall_bridge: 7,
    Faults.cut_kafka_links: 13,
    Faults.cut_pulsar_links: 13,
    Faults.unload_targets: 11,
    Faults.kill_leader: 4,
    Faults.freeze_leader: 4,
    Faults.kill_coordinator: 3,
    Faults.freeze_coordinator: 3,
    Faults.kill_owner: 3,
    Faults.freeze_owner: 3,
    Faults.kill_bookie: 3,
    Faults.freeze_bookie: 3,
    Faults.long_bookie_outage: 1,
    Faults.roll_kafka: 2,
    Faults.roll_pulsar: 2,
    Faults.unclean_election_seen: 2,
    Faults.unclean_election_unseen: 2,
}


def deal(count: int, kinds: list[Fault], rng: random.Random) -> list[Fault]:
    """So many faults in random order: each kind once, if there is room, and then by its share."""
    hundred = Counter({kind: SHARES[kind] for kind in kinds})
    rest = list((hundred - Counter(kinds)).elements())
    deck: list[Fault] = []
    while len(deck) < count:
        deck += rng.sample(kinds, len(kinds)) + rng.sample(rest, len(rest))
    return rng.sample(deck[:count], count)
