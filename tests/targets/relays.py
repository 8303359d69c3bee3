"""Stand before a real Pulsar, and give some answers in its place, as an old or sick one would."""

import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from json import dumps, loads
from typing import Any

from harness.support import LOOPBACK, fetch

# A status and a body, from a method, a path and a body. None lets the broker answer.
AdminAnswer = Callable[[str, str, Any], tuple[int, Any] | None]


class AdminRelay(ThreadingHTTPServer):
    def __init__(self, admin_url: str, answer: AdminAnswer) -> None:
        super().__init__((LOOPBACK, 0), _AdminHandler)
        self.admin_url, self.answer = admin_url, answer
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _AdminHandler(BaseHTTPRequestHandler):
    server: AdminRelay

    def do_GET(self) -> None:
        body = loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if own := self.server.answer(self.command, self.path, body):
            status, text = own[0], dumps(own[1])
        else:
            status, text = fetch(self.server.admin_url + self.path, self.command, body)
        self.send_response(status)
        self.end_headers()
        if status != 204:
            self.wfile.write(text.encode())

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_: Any) -> None:
        pass


# The types of Pulsar's commands, each of which is also the number of the field that holds it.
CONNECT, PRODUCER, CLOSE_PRODUCER, TOPIC_MIGRATED = 2, 5, 15, 68
COUNT, COUNT_RESPONSE, LOOKUP, LOOKUP_RESPONSE = 21, 22, 23, 24
AUTHORIZATION_ERROR, SERVICE_NOT_READY = 4, 6

# A Protobuf message, by field number.
Fields = dict[int, Any]
Command = tuple[int, Fields]
BrokerAnswer = Callable[[int, Fields], Command | None]


def refusal(kind: int, asked: Fields, code: int, message: str) -> Command | None:
    """Fails a lookup or a question for the partition count."""
    if kind == LOOKUP:
        return LOOKUP_RESPONSE, {3: 2, 4: asked[2], 6: code, 7: message.encode()}
    if kind == COUNT:
        return COUNT_RESPONSE, {2: asked[2], 3: 1, 4: code, 5: message.encode()}
    return None


class BrokerRelay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker_port: int, answer: BrokerAnswer) -> None:
        super().__init__((LOOPBACK, 0), _BrokerHandler)
        self.broker_port, self.answer = broker_port, answer
        self.address = f"{LOOPBACK}:{self.server_address[1]}"
        self.url = f"pulsar://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _BrokerHandler(socketserver.BaseRequestHandler):
    server: BrokerRelay

    def handle(self) -> None:
        turn = threading.Lock()

        def reply(frame: bytes) -> None:
            with turn:
                self.request.sendall(frame)

        def ask(frame: bytes) -> None:
            command = _decode(frame[8 : 8 + int.from_bytes(frame[4:8])])
            if own := self.server.answer(command[1], _decode(command.get(command[1], b""))):
                body = _encode({1: own[0], own[0]: _encode(own[1])})
                reply((4 + len(body)).to_bytes(4) + len(body).to_bytes(4) + body)
            else:
                broker.sendall(frame)

        with socket.create_connection((LOOPBACK, self.server.broker_port)) as broker:
            threading.Thread(target=_each_frame, args=(broker, reply), daemon=True).start()
            _each_frame(self.request, ask)
            with suppress(OSError):
                broker.shutdown(socket.SHUT_RDWR)


def _each_frame(source: socket.socket, take: Callable[[bytes], None]) -> None:
    with suppress(OSError), source.makefile("rb") as stream:
        while length := stream.read(4):
            take(length + stream.read(int.from_bytes(length)))


def _encode(fields: Fields) -> bytes:
    def varint(number: int) -> bytes:
        return (
            bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)
        )

    return b"".join(
        varint(field << 3) + varint(value)
        if isinstance(value, int)
        else varint(field << 3 | 2) + varint(len(value)) + value
        for field, value in fields.items()
    )


def _decode(data: bytes) -> Fields:
    rest = iter(data)

    def varint(first: int) -> int:
        return first if first < 128 else first - 128 + (varint(next(rest)) << 7)

    fields: Fields = {}
    for first in rest:
        tag, value = varint(first), varint(next(rest))
        fields[tag >> 3] = bytes(next(rest) for _ in range(value)) if tag & 7 else value
    return fields
