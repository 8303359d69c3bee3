"""Publishes entries that no client would, over Pulsar's protocol."""

import socket
import struct
import time
from collections.abc import Iterable
from urllib.parse import urlsplit

# A protobuf message by its field numbers.
Fields = dict[int, "int | str | bytes | Fields"]
_CONNECT, _PRODUCER, _SEND, _RECEIPT = 2, 5, 6, 7


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _encode(fields: Fields) -> bytes:
    def field(tag: int, value: int | str | bytes | Fields) -> bytes:
        if isinstance(value, int):
            return _varint(tag << 3) + _varint(value)
        data = _encode(value) if isinstance(value, dict) else value
        data = data.encode() if isinstance(data, str) else data
        return _varint(tag << 3 | 2) + _varint(len(data)) + data

    return b"".join(field(tag, value) for tag, value in fields.items())


def _sized(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def publish_entries(url: str, topic: str, entries: Iterable[tuple[Fields, bytes]]) -> None:
    """Each is more fields of `MessageMetadata`, and a payload. The broker must own the topic."""
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port or 0), timeout=60) as link:
        replies = link.makefile("rb")

        def ask(kind: int, command: Fields, rest: bytes = b"") -> int:
            link.sendall(_sized(_sized(_encode({1: kind, kind: command})) + rest))
            return replies.read(struct.unpack(">I", replies.read(4))[0])[5]

        ask(_CONNECT, {1: "test", 4: 19})
        ask(_PRODUCER, {1: topic, 2: 1, 3: 1})
        for number, (more, payload) in enumerate(entries):
            metadata = _encode({1: "by-hand", 2: number, 3: int(time.time() * 1000), **more})
            if ask(_SEND, {1: 1, 2: number}, _sized(metadata) + payload) != _RECEIPT:
                raise RuntimeError(f"{topic} refused entry {number}")
