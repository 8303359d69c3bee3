"""A connector that keeps a table, and its inputs and outputs as JSON."""

import json
from collections.abc import Iterable
from typing import Any

from harness.bridge import Bridge, Process, merged
from harness.kafka import Kafka
from harness.pulsar import Message, Pulsar
from harness.route import EFFECTIVELY_ONCE


def row(key: object, value: Any, **more: Any) -> dict[str, Any]:
    """A record of a JSON table. A value of None is a tombstone."""
    text = None if value is None else json.dumps(value).encode()
    return {"key": None if key is None else str(key).encode(), "value": text, **more}


def value(message: Message) -> Any:
    return None if message.payload is None else json.loads(message.payload)


def changes(messages: Iterable[Message]) -> list[tuple[str | None, str | None, Any]]:
    return [(it.key, it.properties.get("__rowkind"), value(it)) for it in messages]


class Scene:
    def __init__(
        self,
        bridge: Bridge,
        kafka: Kafka,
        pulsar: Pulsar,
        partitions: int = 1,
        topic: str | None = None,
        **file: Any,
    ) -> None:
        self.bridge, self.kafka, self.pulsar = bridge, kafka, pulsar
        self.topic = topic or kafka.topic(partitions)
        self.target = pulsar.topic(dedup=True)
        base = {
            "processingGuarantees": EFFECTIVELY_ONCE,
            "configs": {"valueDeserializationClass": "json", "autoCommitIntervalMs": 500},
        }
        self.connector = bridge.connector(self.topic, self.target, **merged(base, file))
        self.group = self.connector.group
        self.state_topic = f"__kafka2pulsar-{self.group}-state"
        self.outbox_topic = f"__kafka2pulsar-{self.group}-outbox"
        self.state_dir = bridge.folder / "state"

    def send(self, *records: dict[str, Any]) -> None:
        self.kafka.produce(self.topic, records)

    def start(self) -> Process:
        return self.bridge.start(self.connector, "--state-dir", self.state_dir)

    def catch_up(self, code: int = 0) -> str:
        """Returns the log."""
        return self.bridge.catch_up(self.connector, "--state-dir", self.state_dir, code=code).stderr

    def refusal(self) -> str:
        """What `check --connect` says, which must fail."""
        result = self.bridge.run("check", self.connector, "--connect")
        if result.code != 1:
            raise AssertionError(f"exit {result.code}:\n{result.stdout}")
        return " ".join(result.stdout.split())

    def read(self, *, decode: bool = False, compacted: bool = False) -> list[Message]:
        return self.pulsar.read(self.target, decode=decode, compacted=compacted)
