"""From Pulsar to Kafka, beside Pulsar IO's Java sink."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from harness import java_connector
from harness.bridge import Process
from harness.route import EFFECTIVELY_ONCE
from harness.sink import sink_file
from stand import JAVA_OPTIONS, Stand
from timing import JAVA, OURS, Figures, Meter, Timing

PARTITIONS = 4
RECORDS, VALUE_BYTES = 3_000_000, 100
# The Java sink's fastest. Both programs get the same file.
TUNED = {
    "batchSize": 262_144,
    "producerConfigProperties": {"linger.ms": 5, "compression.type": "lz4"},
}
FROZEN_SECONDS, FROZEN_LIMIT = 15, "64MiB"


@cache
def written(stand: Stand) -> str:
    """A Pulsar topic of keyed messages without properties."""
    topic, source = stand.fill(PARTITIONS, stand.scaled(RECORDS), VALUE_BYTES), stand.pulsar.topic()
    file = stand.bridge.connector(topic, source, configs={"copyHeadersEnabled": False})
    stand.pulsar.keep(source)
    stand.bridge.catch_up(file)
    stand.kafka.delete(topic)
    return source


@contextmanager
def running(
    stand: Stand, runner: str, *flags: str, **changes: Any
) -> Iterator[tuple[Process, Callable[[], int]]]:
    topic = stand.kafka.topic(PARTITIONS)
    file = sink_file(stand.bridge, written(stand), topic, **changes)
    if runner == JAVA:
        javas = java_connector.as_javas(file).update(retainOrdering=True)
        process = java_connector.start(stand.bridge, [javas], JAVA_OPTIONS)
    else:
        process = stand.bridge.start(file, *flags)
    try:
        yield process, lambda: sum(stand.kafka.ends(topic))
    finally:
        process.kill()
    stand.kafka.delete(topic)


def race(stand: Stand, label: str, runner: str = OURS, **changes: Any) -> Figures:
    with running(stand, runner, **changes) as (process, count):
        return Timing(label, runner, process, count).backlog(stand.scaled(RECORDS), VALUE_BYTES)


def sink(stand: Stand) -> Iterator[Figures]:
    for runner in stand.runners:
        yield race(stand, "sink", runner, configs=TUNED)
    yield race(stand, "sink, exactly once", configs=TUNED, processingGuarantees=EFFECTIVELY_ONCE)
    yield race(stand, "sink, defaults")


def frozen_kafka(stand: Stand) -> Iterator[Figures]:
    with running(stand, OURS, "--memory-limit", FROZEN_LIMIT) as (process, count):
        process.until(count, "the first records")
        with stand.servers.frozen("kafka"):
            time.sleep(FROZEN_SECONDS)
            (meter := Meter(process)).cpu_seconds()
    yield Figures(f"sink, Kafka frozen, {FROZEN_LIMIT}", OURS, meter.peak_mib)


CASES: dict[str, Callable[[Stand], Iterable[Figures]]] = {"sink": sink, "sink-frozen": frozen_kafka}
