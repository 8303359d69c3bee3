"""Numbered records, whose fate `Pulsar.audit` can tell."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from confluent_kafka import KafkaError

from .kafka import Kafka
from .pulsar import Message

KEYS = 997


class Feed:
    """Values are the JSON `[number, source, padding]`. A source is one partition of one topic."""

    def __init__(
        self,
        kafka: Kafka,
        partitions: int = 1,
        topic: str | None = None,
        replicas: list[list[int]] | None = None,
    ) -> None:
        """Creates its topic as `Kafka.topic` does, under the name `topic` if that is given."""
        self.kafka = kafka
        self.topic = kafka.topic(partitions, topic, replicas=replicas)
        self.partitions = len(replicas) if replicas else partitions
        self.sent = 0
        self._sources: dict[tuple[str, int], int] = {}

    def _next(self, topic: str, keyed: bool, padding: bytes) -> dict[str, Any]:
        number, partition = self.sent, self.sent % self.partitions
        source = self._sources.setdefault((topic, partition), len(self._sources))
        self.sent += 1
        return {
            "key": b"k%d" % (number % KEYS) if keyed else None,
            "value": b'[%d,%d,"%s"]' % (number, source, padding),
            "partition": partition,
        }

    def send(
        self, count: int, *, keyed: bool = True, padding: int = 0, topic: str | None = None
    ) -> list[int]:
        """Returns the numbers. Another `topic` must have as many partitions as the feed's own."""
        first, topic = self.sent, topic or self.topic
        self.kafka.produce(topic, (self._next(topic, keyed, b"." * padding) for _ in range(count)))
        return list(range(first, self.sent))

    def flowing(self, rate: int = 1000) -> AbstractContextManager[None]:
        return pouring(self.kafka, lambda: (self.topic, self._next(self.topic, True, b"")), rate)


@contextmanager
def pouring(
    kafka: Kafka, next_record: Callable[[], tuple[str, dict[str, Any]]], rate: int
) -> Iterator[None]:
    """Sends `rate` records a second through any outage. Kafka has each once on leaving."""
    errors: list[KafkaError] = []
    producer = kafka.producer(
        {
            "message.timeout.ms": 0,
            "linger.ms": 10,
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
    )
    done = threading.Event()

    def pour() -> None:
        sent, start = 0, time.monotonic()
        while not done.wait(0.02):
            producer.poll(0)  # frees what Kafka has confirmed
            while sent < (time.monotonic() - start) * rate:
                topic, record = next_record()
                producer.produce(topic, **record)
                sent += 1

    thread = threading.Thread(target=pour, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if producer.flush(300) or any(errors):
        raise RuntimeError(f"Kafka did not take the whole feed: {errors[:1]}")


def numbers(messages: Iterable[Message]) -> list[int]:
    return [json.loads(message.payload or b"")[0] for message in messages]
