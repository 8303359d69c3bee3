"""A few values of each format: their bytes in Kafka, and what a consumer must get from Pulsar."""

import base64
import json
import struct
from dataclasses import dataclass
from typing import Any

from harness.registry import Registry, framed

from .encoding import compiled, indexes, record, registered_avro

FORMATS = [
    *("bytes", "string", "uuid", "short", "int", "long", "float", "double", "boolean"),
    *("avro", "protobuf", "json-schema", "json", "variant"),
]
OBJECT_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
AVRO_POINT = record("samples.Point", x="int", label="string")
PROTOBUF_POINT = 'syntax = "proto3"; package samples; message Point { int32 x=1; string label=2; }'


@dataclass
class Samples:
    schema_type: str
    written: list[bytes]
    read: list[Any]


def samples(registry: Registry) -> dict[str, Samples]:
    def numbers(schema_type: str, layout: str, *values: float) -> Samples:
        return Samples(schema_type, [struct.pack(layout, value) for value in values], [*values])

    def texts(*values: str) -> Samples:
        return Samples("STRING", [value.encode() for value in values], [*values])

    binary = [b"\xff\x00\x80", b"text", b""]
    rows: list[Any] = [{"x": -1, "label": "größe"}, {"x": 2**31 - 1, "label": "😀"}]
    documents: list[Any] = [{"b": [1.5, None], "a": {"é": "😀"}}, {}, [1, "two"], "text", 7]
    spelt = [json.dumps(document, indent=1).encode() for document in documents]
    json_id = registry.register(OBJECT_SCHEMA, "JSON")
    point_id = registry.register(PROTOBUF_POINT, "PROTOBUF")
    point = compiled({"point.proto": PROTOBUF_POINT})("samples.Point")
    # A message of only defaults has no bytes at all.
    messages: list[Any] = [*rows, {}]
    points = [framed(point_id, indexes(0) + point(**row).SerializeToString()) for row in messages]
    return {
        "bytes": Samples("BYTES", binary, [base64.b64encode(one).decode() for one in binary]),
        "string": texts("größe 😀", "a\0\n", ""),
        "uuid": texts("123e4567-e89b-12d3-a456-426614174000"),
        "short": numbers("INT16", ">h", -(2**15), 258),
        "int": numbers("INT32", ">i", -(2**31), 258),
        "long": numbers("INT64", ">q", -(2**63), 2**63 - 1, 258),
        "float": numbers("FLOAT", ">f", -1.5, 1024.25),
        "double": numbers("DOUBLE", ">d", 0.1, -1e300),
        "boolean": numbers("BOOLEAN", "?", True, False),
        "avro": Samples("AVRO", registered_avro(registry, AVRO_POINT, *rows), rows),
        "protobuf": Samples("PROTOBUF_NATIVE", points, messages),
        "json-schema": Samples("JSON", [framed(json_id, one) for one in spelt[:2]], documents[:2]),
        "json": Samples("JSON", spelt, documents),
        "variant": Samples("JSON", spelt, documents),
    }
