"""One topic, its connector, and the commands that work on them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer
from harness.bridge import Bridge, Result, binary
from harness.kafka import Kafka, Record
from harness.proxy import Proxy
from harness.pulsar import Pulsar
from harness.route import EFFECTIVELY_ONCE
from harness.support import eventually

JSON = {"valueDeserializationClass": "json"}
LETTERS = {"configs": JSON, "errors": {"policy": "dead-letter"}}
# Bad as ASCII, and good once the file names its charset.
LATIN = "é".encode("latin-1")
TEXT_LETTERS = {
    **LETTERS,
    "configs": {"valueDeserializationClass": "string", "raw.charset": "US-ASCII"},
}
AS_LATIN = {"raw.charset": "ISO-8859-1"}


def keyed(*pairs: tuple[bytes, bytes | None]) -> list[Record]:
    return [{"key": key, "value": value, "partition": 0} for key, value in pairs]


class Copy:
    def __init__(
        self,
        bridge: Bridge,
        kafka: Kafka,
        pulsar: Pulsar,
        records: Iterable[Record] = (),
        *,
        sources: int = 1,
        targets: int = 0,
        topic_config: dict[str, str] | None = None,
        **changes: Any,
    ) -> None:
        self.bridge, self.kafka, self.pulsar = bridge, kafka, pulsar
        self.topic = kafka.topic(sources, config=topic_config)
        self.target = pulsar.topic(targets, dedup=True)
        changes = {"processingGuarantees": EFFECTIVELY_ONCE, **changes}
        self.file = bridge.connector(self.topic, self.target, **changes)
        self.write(records)

    def write(self, records: Iterable[Record]) -> None:
        self.kafka.produce(self.topic, records)

    def catch_up(self) -> "Copy":
        self.bridge.catch_up(self.file)
        return self

    def lose(self, records: Iterable[Record]) -> None:
        """Writes records that the connector then passes without copying."""
        self.catch_up().write(records)
        self.run("offsets", "--to", "latest")

    def run(self, command: str, *flags: str, code: int = 0) -> Result:
        result = self.bridge.run(*command.split(), self.file, *flags)
        assert result.code == code, result.stdout + result.stderr[-3000:]
        return result

    def json(self, command: str, *flags: str, code: int = 0) -> Any:
        """The one connector's part, of a command that prints one for each."""
        document = self.run(command, *flags, "--json", code=code).json()
        return document[0] if command in ("verify", "status") else document

    def payloads(self) -> list[bytes | None]:
        return [message.payload for message in self.pulsar.read(self.target)]

    def kill_half_way(self, proxy: Proxy, command: str, is_half_way: Callable[[], bool]) -> None:
        """Behind a slow link, so that it has messages in flight when it dies."""
        usual = self.file.document["pulsar"]
        self.file.update(
            pulsar={"serviceUrl": f"pulsar://{proxy.address}", "listenerName": "proxied"}
        )
        proxy.round_trip = 0.1
        process = self.bridge.spawn([binary(), *command.split(), self.file])
        process.until(is_half_way, "the first messages")
        process.kill()
        self.file.update(pulsar=None).update(pulsar=usual)


@contextmanager
def member(kafka: Kafka, group: str, *topics: str) -> Iterator[Consumer]:
    """A consumer that has its partitions, paused, and commits only when told to."""
    settings = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer({**kafka.settings, **settings})
    consumer.subscribe(list(topics), on_assign=_hold)
    eventually(lambda: consumer.poll(0.1) or consumer.assignment(), "an assignment")
    try:
        yield consumer
    finally:
        consumer.close()


def _hold(consumer: Consumer, partitions: Any) -> None:
    consumer.assign(partitions)
    consumer.pause(partitions)
