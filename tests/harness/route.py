"""The scene of most delivery tests: a feed, one connector, and its target."""

from collections.abc import Callable
from typing import Any

from .bridge import Bridge, Process, merged
from .feed import Feed, numbers
from .proxy import Proxy
from .pulsar import Audit, Pulsar
from .servers import PROXIED_LISTENER

AT_LEAST_ONCE, EFFECTIVELY_ONCE = LOSSLESS = ("ATLEAST_ONCE", "EFFECTIVELY_ONCE")
AT_MOST_ONCE = "ATMOST_ONCE"


class Route:
    def __init__(
        self,
        bridge: Bridge,
        pulsar: Pulsar,
        feed: Feed,
        guarantee: str = AT_LEAST_ONCE,
        target: str | int = 0,
        **changes: Any,
    ) -> None:
        """`target` is a topic, or how many partitions a new one has."""
        self.bridge, self.pulsar, self.kafka, self.feed = bridge, pulsar, feed.kafka, feed
        self.guarantee = guarantee
        if isinstance(target, int):
            target = pulsar.topic(target, dedup=guarantee == EFFECTIVELY_ONCE)
        self.target = target
        base = {"processingGuarantees": guarantee, "configs": {"autoCommitIntervalMs": 500}}
        self.connector = bridge.connector(feed.topic, target, **merged(base, changes))
        self.group = self.connector.group

    def behind(self, *, pulsar: Proxy | None = None, kafka: Proxy | None = None) -> "Route":
        if pulsar:
            url = f"pulsar://{pulsar.address}"
            self.connector.update(pulsar={"serviceUrl": url, "listenerName": PROXIED_LISTENER})
        if kafka:
            self.connector.update(configs={"bootstrapServers": kafka.address})
        return self

    def start(self, *arguments: str) -> Process:
        return self.bridge.start(self.connector, *arguments)

    def catch_up(self, code: int = 0) -> str:
        """Returns the log."""
        return self.bridge.catch_up(self.connector, code=code).stderr

    def committed(self) -> list[int]:
        return [offset or 0 for offset in self.kafka.committed(self.group, self.feed.topic)]

    def await_caught_up(self, process: Process, timeout: float = 120) -> None:
        process.until(
            lambda: self.kafka.caught_up(self.group, self.feed.topic), "every commit", timeout
        )

    def running(self, records: int = 200, *arguments: str) -> Process:
        """Starts the bridge, and returns once it has delivered and committed some records."""
        self.feed.send(records)
        process = self.start(*arguments)
        self.await_caught_up(process)
        return process

    def lose_receipts(self, process: Process, proxy: Proxy, send: Callable[[], object]) -> None:
        """Returns when Pulsar has stored some of what `send` writes, unknown to the bridge."""
        before = len(self.pulsar.read(self.target))
        proxy.freeze(requests=False)
        send()
        process.until(lambda: len(self.pulsar.read(self.target)) > before, "unconfirmed messages")

    def crash_before_commit(self, proxy: Proxy) -> None:
        """Leaves messages in Pulsar whose offsets are not committed, and no bridge running."""
        process = self.running()
        self.lose_receipts(process, proxy, lambda: self.feed.send(200))
        process.kill()
        proxy.cut()
        proxy.heal()

    def numbers(self) -> list[int]:
        return numbers(self.pulsar.read(self.target))

    def audit(self) -> Audit:
        return self.pulsar.audit(self.target, self.feed.sent)

    def assert_promise_kept(self) -> None:
        found = self.audit()
        allowed = {
            AT_LEAST_ONCE: Audit(repeated=found.repeated),
            EFFECTIVELY_ONCE: Audit(),
            AT_MOST_ONCE: Audit(lost=found.lost),
        }
        if found != allowed[self.guarantee]:
            raise AssertionError(
                f"{self.guarantee}, {self.feed.sent} records: {found} {found.where}"
            )
