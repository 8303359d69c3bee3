"""Inputs that could take far more memory or CPU than their size in Kafka suggests."""

from collections.abc import Callable, Iterable, Iterator

from harness.route import AT_LEAST_ONCE, EFFECTIVELY_ONCE
from stand import Stand
from timing import Figures

HEADERS = [(f"header-{index}", b"h" * 1000) for index in range(30)]
RECORDS_A_PARTITION = 10


def headers(stand: Stand) -> Iterator[Figures]:
    topic, count = stand.kafka.topic(4), stand.scaled(15_000)
    records = ({"value": b"v", "headers": HEADERS} for _ in range(count))
    stand.kafka.produce(topic, records)
    yield stand.cost("30 kB of headers", topic, count)
    stand.kafka.delete(topic)


def zeros(stand: Stand) -> Iterator[Figures]:
    topic, count = stand.kafka.topic(), stand.scaled(1500)
    stand.kafka.produce(topic, [bytes(900_000)] * count, {"compression.type": "zstd"})
    yield stand.cost("900 kB of zeros, zstd", topic, count)
    stand.kafka.delete(topic)


def partitions(stand: Stand) -> Iterator[Figures]:
    """The records grow with the partitions, so a linear cost gives equal figures."""
    for count in map(stand.scaled, (100, 1000)):
        topic, records = stand.kafka.topic(count), count * RECORDS_A_PARTITION
        stand.kafka.produce(
            topic, ({"value": b"v", "partition": n % count} for n in range(records))
        )
        label = f"{count:,} partitions"
        yield stand.cost(label, topic, records)
        yield stand.cost(
            f"{label}, exactly once", topic, records, processingGuarantees=EFFECTIVELY_ONCE
        )
        stand.kafka.delete(topic)


def start(stand: Stand) -> Iterator[Figures]:
    """How long a new group takes to copy a record from each of many partitions."""
    count = stand.scaled(2000)
    topic = stand.kafka.topic(count)
    stand.kafka.produce(topic, ({"value": bytes(1000), "partition": n} for n in range(count)))
    with stand.distant(round_trip=0.05, carries_pulsar=False) as link:
        for name, guarantee in {"": AT_LEAST_ONCE, ", exactly once": EFFECTIVELY_ONCE}.items():
            label = f"{count:,} partitions, 50 ms{name}"
            yield stand.cost(label, topic, count, link=link, processingGuarantees=guarantee)
    stand.kafka.delete(topic)


CASES: dict[str, Callable[[Stand], Iterable[Figures]]] = {
    "headers": headers,
    "zeros": zeros,
    "partitions": partitions,
    "start": start,
}
