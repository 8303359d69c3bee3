"""Drops one topic's receipts on their way through a proxy, which a real broker will not do."""

from collections.abc import Iterator
from contextlib import contextmanager

from .proxy import Filter, Proxy

# Each is both a command's type and the field that holds it.
PRODUCER, SEND_RECEIPT = 5, 7


@contextmanager
def droppable_receipts(proxy: Proxy) -> Iterator[set[str]]:
    """Gives the topics whose receipts are dropped, on connections that open from now on."""
    topics: set[str] = set()
    proxy.new_filter = lambda: _connection_filter(topics)
    try:
        yield topics
    finally:
        topics.clear()


def _connection_filter(dropped: set[str]) -> Filter:
    unread = {"requests": bytearray(), "replies": bytearray()}
    topic_of: dict[int | bytes, str] = {}

    def passing(direction: str, chunk: bytes) -> bytes:
        buffer, passed = unread[direction], bytearray()
        buffer += chunk
        while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            command = _fields(bytes(buffer[8 : 8 + int.from_bytes(buffer[4:8])]))
            if isinstance(body := command.get(PRODUCER), bytes):
                topic, producer = (_fields(body)[number] for number in (1, 2))
                topic_of[producer] = topic.decode() if isinstance(topic, bytes) else ""
            body = command.get(SEND_RECEIPT)
            if not isinstance(body, bytes) or topic_of.get(_fields(body)[1]) not in dropped:
                passed += buffer[:end]
            del buffer[:end]
        return bytes(passed)

    return passing


def _fields(message: bytes) -> dict[int, int | bytes]:
    """Of a Protobuf message that has only varints and sized fields, as Pulsar's commands do."""
    rest, fields = iter(message), dict[int, int | bytes]()

    def varint() -> int:
        byte = next(rest, 0)
        return byte & 0x7F | (varint() << 7 if byte & 0x80 else 0)

    while tag := varint():
        number = varint()
        fields[tag >> 3] = bytes(next(rest) for _ in range(number)) if tag & 7 == 2 else number
    return fields
