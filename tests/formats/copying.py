"""Records in, messages out: the steps that every test of a format takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.bridge import Bridge, Connector, merged
from harness.kafka import Kafka, Record
from harness.pulsar import Message, Pulsar

DEAD_LETTERS = {"policy": "dead-letter"}


@dataclass
class Copy:
    """One connector between two topics. Pass it wherever its file is wanted."""

    pulsar: Pulsar
    connector: Connector
    topic: str
    target: str
    log: str = ""

    def __fspath__(self) -> str:
        return str(self.connector.path)

    @cached_property
    def messages(self) -> list[Message]:
        """Read once, with AUTO_CONSUME, which must decode every one."""
        messages = self.pulsar.read(self.target, decode=True)
        if errors := [message.decode_error for message in messages if message.decode_error]:
            raise AssertionError(f"the Java client cannot decode {self.target}: {errors}")
        return messages

    @property
    def values(self) -> list[Any]:
        return [message.value for message in self.messages]

    @property
    def payloads(self) -> list[bytes | None]:
        return [message.payload for message in self.pulsar.read(self.target)]

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return self.pulsar.schemas(self.target)

    @property
    def causes(self) -> list[str]:
        """Why each dead letter was bad."""
        letters = self.pulsar.read(f"{self.target}-dlq")
        return [letter.properties["__kafka_error"] for letter in letters]


@dataclass
class Copier:
    bridge: Bridge
    kafka: Kafka
    pulsar: Pulsar

    def topic(self, records: Iterable[Record]) -> str:
        topic = self.kafka.topic()
        self.kafka.produce(topic, records)
        return topic

    def prepare(
        self,
        source: str | list[Any],
        value: str = "bytes",
        key: str = "string",
        *,
        target: str | None = None,
        registry: str | None = None,
        **changes: Any,
    ) -> Copy:
        """`source` is a Kafka topic, or the records of a new one. `changes` go into the file."""
        topic = source if isinstance(source, str) else self.topic(source)
        target = target or self.pulsar.name()
        configs = {
            "keyDeserializationClass": key,
            "valueDeserializationClass": value,
            "consumerConfigProperties": {
                "schema.registry.url": registry or self.bridge.servers.registry
            },
        }
        connector = self.bridge.connector(topic, target, **merged({"configs": configs}, changes))
        return Copy(self.pulsar, connector, topic, target)

    def run(self, *copies: Copy, code: int = 0) -> str:
        """Runs them in one process until they have caught up, and returns its log."""
        return self.bridge.catch_up(*copies, code=code).stderr

    def __call__(self, *arguments: Any, code: int = 0, **changes: Any) -> Copy:
        """`prepare`, then `run`."""
        copy = self.prepare(*arguments, **changes)
        copy.log = self.run(copy, code=code)
        return copy

    def committed(self, copy: Copy) -> int:
        return self.kafka.committed(copy.connector.group, copy.topic)[0] or 0
