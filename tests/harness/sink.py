"""The scene of a sink's tests: a Pulsar topic, the sink's file, and a Kafka topic."""

import json
from collections.abc import Iterable
from typing import Any

from confluent_kafka import Message

from .bridge import Bridge, Connector, Process, Result
from .kafka import Kafka
from .plant import Planted, in_batches, publish
from .proxy import Proxy
from .pulsar import Audit, Pulsar
from .servers import PROXIED_LISTENER
from .support import unique


def sink_file(bridge: Bridge, source: str, topic: str, **changes: Any) -> Connector:
    """Starts at the earliest. `changes` are merged over it."""
    name = unique("sink")
    document = {
        "name": name,
        "inputs": [source],
        "sourceSubscriptionPosition": "Earliest",
        "configs": {
            "bootstrapServers": bridge.servers.kafka,
            "topic": topic,
            # A killed sink's tasks are free again after this long.
            "producerConfigProperties": {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500},
        },
        "pulsar": {"serviceUrl": bridge.servers.pulsar},
    }
    return Connector(bridge.folder / f"{name}.yaml", document).update(**changes)


def headers(record: Message) -> list[tuple[str, bytes | None]]:
    found: Any = record.headers()
    return list(found or [])


def audit(arrivals: Iterable[tuple[object, int]], sent: int) -> Audit:
    """Each arrival is what it must be in order within, and its number."""
    seen, highest, repeated, reordered = set(), dict[object, int](), 0, 0
    for lane, number in arrivals:
        repeated += number in seen
        reordered += number not in seen and number < highest.get(lane, -1)
        highest[lane] = max(number, highest.get(lane, -1))
        seen.add(number)
    due = set(range(sent))
    return Audit(len(due - seen), repeated, reordered, len(seen - due))


class Sink:
    def __init__(
        self,
        bridge: Bridge,
        kafka: Kafka,
        pulsar: Pulsar,
        inputs: int = 0,
        outputs: int = 1,
        topic_config: dict[str, str] | None = None,
        **changes: Any,
    ) -> None:
        """`inputs` and `outputs` count partitions."""
        self.bridge, self.kafka, self.pulsar = bridge, kafka, pulsar
        self.input = pulsar.keep(pulsar.topic(inputs))
        self.topic = kafka.topic(outputs, config=topic_config)
        self.file = sink_file(bridge, self.input, self.topic, **changes)
        self.sent = 0

    @property
    def subscription(self) -> str:
        return f"public/default/{self.file.name}"

    def behind(self, *, pulsar: Proxy | None = None, kafka: Proxy | None = None) -> "Sink":
        if pulsar:
            url = f"pulsar://{pulsar.address}"
            self.file.update(pulsar={"serviceUrl": url, "listenerName": PROXIED_LISTENER})
        if kafka:
            self.file.update(configs={"bootstrapServers": kafka.address})
        return self

    def publish(self, *batches: list[Planted], **settings: Any) -> None:
        publish(self.pulsar.url, self.input, batches, keep=False, **settings)

    def send(self, count: int, batch: int = 20, padding: int = 0) -> None:
        """Numbered messages, each of which is JSON."""
        numbers, self.sent = range(self.sent, self.sent + count), self.sent + count
        messages = [
            {"content": b"%d" % n + b" " * padding, "partition_key": f"k{n % 97}"} for n in numbers
        ]
        self.publish(*in_batches(messages, batch), block_if_queue_full=True)

    def start(self, *arguments: str) -> Process:
        return self.bridge.start(self.file, *arguments)

    def catch_up(self, code: int = 0) -> str:
        """Returns the log."""
        return self.bridge.catch_up(self.file, code=code).stderr

    def run(self, command: str, *flags: str, code: int = 0) -> Result:
        result = self.bridge.run(command, self.file, *flags)
        assert result.code == code, result.stdout + result.stderr[-3000:]
        return result

    def backlog(self) -> int:
        found = self.pulsar.stats(self.input)["subscriptions"].get(self.subscription)
        return int(found["msgBacklog"]) if found else -1

    def await_caught_up(self, process: Process) -> None:
        process.until(lambda: self.backlog() == 0, "every acknowledgement")

    def records(self) -> list[Message]:
        return self.kafka.consume(self.topic)

    def values(self) -> list[bytes | None]:
        return [record.value() for record in self.records()]

    def audit(self) -> Audit:
        def arrival(record: Message) -> tuple[object, int]:
            origin = (dict(headers(record)).get("__pulsar_message_id") or b"::").split(b":")[2]
            return (origin, record.partition()), json.loads(record.value() or b"")

        return audit(map(arrival, self.records()), self.sent)

    def assert_promise_kept(self) -> None:
        found, guarantee = self.audit(), self.file.document.get("processingGuarantees")
        allowed = {"EFFECTIVELY_ONCE": Audit(), "ATMOST_ONCE": Audit(lost=found.lost)}
        assert found == allowed.get(str(guarantee), Audit(repeated=found.repeated)), found
