"""Random keys and values in every format, spelt as `restore` writes them."""

import base64
import io
import json
import struct
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import fastavro

from .registry import Registry, framed

ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": "id", "type": "long"}, {"name": "note", "type": "string"}],
}
NOTE = 'syntax = "proto3"; message Note { string text = 1; }'


@dataclass(frozen=True)
class Sample:
    data: bytes
    # As `preview` shows it.
    shown: Any


def text(dice: Random, alphabet: str = 'ab "\\\t\0é€🙂') -> str:
    return "".join(dice.choices(alphabet, k=dice.randrange(12)))


def canonical(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode()


def makers(registry: Registry) -> dict[str, Callable[[Random], Sample]]:
    """For each format's short name, a maker of one sample."""
    order_id = registry.register(ORDER)
    note_id = registry.register(NOTE, "PROTOBUF")
    object_id = registry.register(
        {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}, "JSON"
    )

    def document(dice: Random) -> dict[str, Any]:
        return {"id": dice.randrange(-(2**63), 2**63), "note": text(dice)}

    def avro(order: dict[str, Any]) -> bytes:
        fastavro.schemaless_writer(payload := io.BytesIO(), ORDER, order)
        return framed(order_id, payload.getvalue())

    def protobuf(note: dict[str, str]) -> bytes:
        field = note["text"].encode()
        return framed(note_id, b"\0\x0a" + bytes([len(field)]) + field)

    def of(draw: Callable[[Random], Any], encode: Callable[[Any], bytes]) -> Any:
        return lambda dice: Sample(encode(value := draw(dice)), value)

    def whole(code: str, bits: int) -> Any:
        return of(lambda dice: dice.getrandbits(bits) - 2 ** (bits - 1), struct.Struct(code).pack)

    def fraction(code: str) -> Any:
        return of(lambda dice: dice.randrange(-999, 999) / 8, struct.Struct(code).pack)

    def binary(dice: Random) -> Sample:
        data = b"\xff" + dice.randbytes(dice.randrange(40))
        return Sample(data, {"base64": base64.b64encode(data).decode()})

    return {
        "bytes": binary,
        "string": of(text, str.encode),
        "uuid": of(lambda dice: str(uuid.UUID(int=dice.getrandbits(128))), str.encode),
        "short": whole(">h", 16),
        "int": whole(">i", 32),
        "long": whole(">q", 64),
        "float": fraction(">f"),
        "double": fraction(">d"),
        "boolean": of(lambda dice: dice.random() < 0.5, struct.Struct("?").pack),
        "avro": of(document, avro),
        "protobuf": of(lambda dice: {"text": "n" + text(dice)}, protobuf),
        "json-schema": of(document, lambda it: framed(object_id, json.dumps(it).encode())),
        "json": of(document, lambda it: json.dumps(it, indent=1).encode()),
        "variant": of(document, canonical),
    }
