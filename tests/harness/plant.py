"""Writes to Pulsar with Apache's Python client, to lay out a topic message by message."""

import json
import subprocess
from collections.abc import Iterable
from typing import Any

import pulsar

from . import jvm
from .kafka import Kafka
from .pulsar import APPLICATION, Pulsar
from .support import eventually

# The arguments of Producer.send.
Planted = dict[str, Any]


def copies(kafka: Kafka, topic: str) -> list[Planted]:
    """The message due for each record. Keys and headers must be text, and no header repeated."""
    planted = []
    for record in kafka.consume(topic):
        headers: Any = record.headers() or []
        properties = {name: value.decode() for name, value in headers}
        if headers:
            properties["__kafka_headers"] = "[" + ",".join(f'"{name}"' for name in properties) + "]"
        properties["__kafka_topic"] = topic
        properties["__kafka_partition"] = str(record.partition())
        properties["__kafka_offset"] = str(record.offset())
        key = record.key()
        planted.append(
            {
                "content": record.value(),
                "partition_key": key.decode() if key else None,
                "properties": properties,
                "event_timestamp": record.timestamp()[1],
            }
        )
    return planted


def publish(
    url: str, topic: str, batches: Iterable[list[Planted]], *, keep: bool = True, **settings: Any
) -> None:
    """Each list becomes one entry, unless `settings` for the producer turn batching off.

    With `keep`, the topic gets the subscription of `Pulsar.keep`.
    """
    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    batching = {"batching_enabled": True, "batching_max_publish_delay_ms": 600_000}
    results: list[Any] = []
    try:
        if keep:
            client.subscribe(
                topic,
                APPLICATION,
                initial_position=pulsar.InitialPosition.Earliest,
                receiver_queue_size=1,
            ).close()
        producer = client.create_producer(topic, **{**batching, **settings})
        for batch in batches:
            for message in batch:
                producer.send_async(callback=lambda result, _: results.append(result), **message)
            producer.flush()
    finally:
        client.close()
    if refused := [result for result in results if result != pulsar.Result.Ok]:
        raise RuntimeError(f"{topic} refused {len(refused)} messages: {refused[0]}")


def send_from_java(url: str, *messages: tuple[str, str, str, Any]) -> None:
    """Each has the parts of a line of SendSchemas."""
    lines = "".join(
        f"{topic}\t{kind}\t{schema}\t{json.dumps(value)}\n"
        for topic, kind, schema, value in messages
    )
    command = [*jvm.program("SendSchemas"), url]
    subprocess.run(command, input=lines, text=True, check=True, timeout=180)


def in_batches(messages: list[Planted], size: int) -> list[list[Planted]]:
    return [messages[start : start + size] for start in range(0, len(messages), size)]


def expire(server: Pulsar, topic: str) -> None:
    """Does at once what retention does in time. What compaction kept stays."""

    def is_empty() -> bool:
        server.topic_admin("DELETE", topic, "/truncate")
        return bool(server.topic_admin("GET", topic, "/internalStats")["numberOfEntries"] == 0)

    server.topic_admin("PUT", topic, "/unload")
    eventually(is_empty, f"the ledgers of {topic} to go")
