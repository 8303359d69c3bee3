"""A registry with set answers, for what the real one lacks: GUIDs, contexts, logins, faults."""

import json
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness.support import LOOPBACK


@dataclass
class Reply:
    status: int  # 0 closes the connection unanswered
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: Message
    time: float


def error(code: int, message: str = "no") -> Reply:
    """An error as the registry spells it. The status is the code's first three digits."""
    return Reply(int(str(code)[:3]), {"error_code": code, "message": message})


def schema_reply(schema: Any, **more: Any) -> Reply:
    return Reply(200, {"schema": schema if isinstance(schema, str) else json.dumps(schema), **more})


class StandIn(ThreadingHTTPServer):
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.server_port}"
        # By path with its query, or else by path alone.
        self.replies = {"/schemas/types": Reply(200, ["AVRO"])}
        # Asked first. It lets a request pass by giving None.
        self.gate: Callable[[Request], Reply | None] = lambda _: None
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def asked(self, path: str) -> list[Request]:
        return [request for request in self.requests if request.path.partition("?")[0] == path]

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        return (
            self.gate(request)
            or self.replies.get(request.path)
            or self.replies.get(request.path.partition("?")[0], error(40403, "Schema not found"))
        )


class _Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_GET(self) -> None:
        reply = self.server.answer(Request(self.path, self.headers, time.monotonic()))
        if reply.status:
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            self.wfile.write(text.encode())

    def log_message(self, *_: Any) -> None:
        pass
