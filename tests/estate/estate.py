"""Forty topics as a real cluster has them: every format, and every kind of mess."""

import json
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any

from formats.encoding import avro, indexes, record
from harness.kafka import Kafka
from harness.registry import Registry, framed

RECORDS = 300
COMPACTED = {"cleanup.policy": "compact"}
ORDER = record("Order", id="long", note="string")
REFUND = record("Refund", sum="double")
ORDER_KEY = record("OrderKey", id="long")
PROTO = """syntax = "proto3";
    message Opened { string id = 1; } message Paid { string id = 1; }
    message Shut { string id = 1; }
"""
INTERNAL = [
    "_schemas",
    "connect-configs",
    "connect-offsets",
    "connect-status",
    "mm2-offsets.east.internal",
    "wordcount-counts-changelog",
]


@dataclass
class Topic:
    """`key` and `value` are the formats that `discover` is to choose."""

    value: str
    values: list[bytes | None]
    key: str = "string"
    keys: Iterable[bytes | None] = ()
    partitions: int = 2
    config: dict[str, str] = field(default_factory=dict)


def topics(registry: Registry) -> dict[str, Topic]:
    order, refund, order_key = map(registry.register, [ORDER, REFUND, ORDER_KEY])
    proto = registry.register(PROTO, "PROTOBUF")
    anything = registry.register({"$schema": "http://json-schema.org/draft-07/schema#"}, "JSON")
    numbers, dice = range(RECORDS), Random(1)

    def each(make: Any) -> list[bytes | None]:
        return [make(number) for number in numbers]

    def event(kind: int) -> bytes:
        return framed(proto, (indexes(kind) if kind else b"\0") + b"\x0a\x02id")

    documents = each(lambda n: json.dumps({"id": n}).encode())
    orders = each(lambda n: framed(order, avro(ORDER, {"id": n, "note": "x"})))
    refunds = each(lambda n: framed(refund, avro(REFUND, {"sum": n / 2})))
    texts, longs = each(lambda n: b"line %d" % n), each(lambda n: struct.pack(">q", n))
    avro_keys = each(lambda n: framed(order_key, avro(ORDER_KEY, {"id": n})))
    large = {"max.message.bytes": str(10 << 20)}
    return {
        **{f"shop.orders-{n}": Topic("avro", orders, "long", longs) for n in range(4)},
        **{f"logs.app-{n}": Topic("json", documents, partitions=n + 1) for n in range(4)},
        "shop.keyed": Topic("avro", orders, "avro", avro_keys),
        "shop.kinds": Topic("avro", orders[:150] + refunds[:150]),
        "shop.opened": Topic("protobuf", [event(0)] * RECORDS),
        "shop.events": Topic("protobuf", each(lambda n: event(n % 3))),
        "shop.described": Topic("json-schema", each(lambda n: framed(anything, b'{"n":%d}' % n))),
        "counters": Topic("string", texts, "int", each(lambda n: struct.pack(">i", n))),
        "users": Topic("json", [*documents, None], config=COMPACTED),
        "prices": Topic("avro", orders, config={"cleanup.policy": "compact,delete"}),
        "flags": Topic("string", [*texts, b""], config=COMPACTED),
        "brief": Topic("string", texts, config={"retention.ms": "7200000"}),
        "bounded": Topic("string", texts, config={"retention.bytes": str(10 << 20)}),
        "empty": Topic("bytes", []),
        "deletes": Topic("bytes", [None] * 10, config=COMPACTED),
        "json-then-avro": Topic("bytes", documents + orders),
        "avro-in-the-middle": Topic("bytes", documents + orders + documents, partitions=1),
        "zeros": Topic("bytes", each(lambda _: b"\0" + dice.randbytes(20))),
        "known-id-only": Topic("bytes", [framed(order, b"\xff" * 12)] * RECORDS),
        "blobs": Topic("bytes", each(lambda _: b"\xff" + dice.randbytes(50)), keys=refunds[:1]),
        "scans": Topic("bytes", [b"\xff" + dice.randbytes(6 << 20)], config=large),
        "by-partition-key": Topic("json", documents),
        "null": Topic("string", texts),
        "007": Topic("json", documents),
        "1e3": Topic("json", documents),
        "-": Topic("string", texts),
        "heartbeats-of-users": Topic("string", texts),
        "audit-changelog": Topic("json", documents),
        **{name: Topic("", [b"\0internal"], config=COMPACTED) for name in INTERNAL},
    }


def build(kafka: Kafka, estate: dict[str, Topic]) -> None:
    for name, topic in estate.items():
        kafka.topic(topic.partitions, name, topic.config)
        keys = list(topic.keys)
        keys += [b"key-%d" % number for number in range(len(keys), len(topic.values))]
        records = [{"key": key, "value": it} for key, it in zip(keys, topic.values, strict=True)]
        kafka.produce(name, records)
    kafka.commit("billing", "shop.orders-0", [5, 5])
    kafka.commit("wordcount", "logs.app-0", [5])
