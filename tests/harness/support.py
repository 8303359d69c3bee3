"""Names, waiting and HTTP, for every part of the harness."""

import json
import socket
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).parents[2]
LOOPBACK = "127.0.0.1"

T = TypeVar("T")

# Every server here is on loopback, so a proxy in the environment must not be asked.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def eventually(probe: Callable[[], T | None], what: str = "a condition", timeout: float = 120) -> T:
    """Calls `probe` until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.4)
    return found


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def listens(port: int) -> bool:
    try:
        socket.create_connection((LOOPBACK, port), timeout=2).close()
    except OSError:
        return False
    return True


class HttpError(OSError):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request}: {status} {body[:400]}")
        self.status = status


def fetch(
    url: str, method: str = "GET", body: Any = None, timeout: float = 90, redirects: int = 5
) -> tuple[int, str]:
    """The status and text of the reply. `body` is sent as JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with _OPENER.open(request, timeout=timeout) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        with refusal:
            # So a Pulsar broker points to a topic's owner, and urllib follows it only for a GET.
            if refusal.code == 307 and redirects:
                return fetch(refusal.headers["Location"], method, body, timeout, redirects - 1)
            return refusal.code, refusal.read().decode(errors="replace")


def call(method: str, url: str, body: Any = None) -> Any:
    """The reply's JSON, or None if it is empty. Any status but 2xx raises."""
    status, text = fetch(url, method, body)
    if status >= 300:
        raise HttpError(f"{method} {url}", status, text)
    return json.loads(text) if text else None
