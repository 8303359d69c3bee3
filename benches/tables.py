"""Changelogs and joins of 100-byte JSON rows. Their rates count the records read from Kafka."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from stand import Stand
from timing import Figures

ROW = b'{"id":%-8d,"customer":%-6d,"round":%d,"note":"%016x%016x%015x"}'
HEADERS = [("source", b"checkout"), ("trace", b"4bf92f3577b34da6")]
JSON = {"valueDeserializationClass": "json"}
CUSTOMERS = 10_000
# A prime, so that its multiples visit every key once, in an order that no cache can follow.
STRIDE = 2_654_435_761


def rows(keys: int, round_number: int) -> Iterator[dict[str, Any]]:
    for step in range(keys):
        key = step * STRIDE % keys
        noise = key * STRIDE**2 % 2**60
        value = ROW % (key, key % CUSTOMERS, round_number, noise, noise * 7, noise // 3)
        yield {"key": b"key-%d" % key, "value": value, "headers": HEADERS}


def filled(stand: Stand, *rounds: Iterable[dict[str, Any]]) -> str:
    topic = stand.kafka.topic(4)
    for records in rounds:
        stand.kafka.produce(topic, records, {"compression.type": "lz4", "linger.ms": 100})
    return topic


def changelog(label: str, keys: int, stand: Stand) -> Iterator[Figures]:
    """Each key is inserted, and once all are, updated. So a key gives three messages."""
    keys = stand.scaled(keys)
    topic = filled(stand, rows(keys, 0), rows(keys, 1))
    found = stand.race(label, topic, 3 * keys, configs=JSON, changelog={"primary-key": "id"})
    # The timed messages are the last four fifths: 0.4 inserts and 2 halves of an update a key.
    records_a_message = 1.4 / 2.4
    assert found.records_per_s and found.cpu_us_per_record
    yield dataclasses.replace(
        found,
        records_per_s=found.records_per_s * records_a_message,
        cpu_us_per_record=found.cpu_us_per_record / records_a_message,
    )


def join(stand: Stand) -> Iterator[Figures]:
    """Orders meet their customers by a foreign key."""
    orders = stand.scaled(1_000_000)
    customers = ({**row, "key": row["key"].removeprefix(b"key-")} for row in rows(CUSTOMERS, 0))
    other = {"topic": filled(stand, customers), "as": "customer", "foreignKey": "customer"}
    topic = filled(stand, rows(orders, 0))
    yield stand.race("join", topic, orders, configs=JSON, join={"as": "order", "with": [other]})


def fan_out(stand: Stand) -> Iterator[Figures]:
    """One record changes a million results, which are what is counted."""
    orders = stand.scaled(1_000_000)
    topic = filled(stand, rows(orders, 0))
    other = {"topic": filled(stand, [{"key": b"0", "value": b"{}"}]), "foreignKey": "round"}
    yield stand.race("join, one to many", topic, orders, configs=JSON, join={"with": [other]})


CASES: dict[str, Callable[[Stand], Iterable[Figures]]] = {
    "changelog": partial(changelog, "changelog, 1M keys", 1_000_000),
    "changelog-tenfold": partial(changelog, "changelog, 10M keys", 10_000_000),
    "join": join,
    "fan-out": fan_out,
}
