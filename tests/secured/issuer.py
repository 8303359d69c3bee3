"""A stand-in OAuth issuer, and the tokens that the brokers take."""

import base64
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from harness.support import LOOPBACK

SIGNING_KEY = b"thirty-two bytes to sign tokens!"
CLIENT_ID = "alice"
CLIENT_SECRET = "client-secret-77d1"


def token(subject: str, lifetime: int = 3600, key: bytes | None = SIGNING_KEY, **more: str) -> str:
    """A JWT. Pulsar checks its signature; Kafka's built-in validator wants none."""

    def encoded(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    now = int(time.time())
    claims = {"sub": subject, "iat": now - 1, "exp": now + lifetime, **more}
    parts = ({"alg": "HS256" if key else "none"}, claims)
    signed = ".".join(encoded(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{encoded(hmac.digest(key, signed.encode(), 'sha256')) if key else ''}"


class Issuer(ThreadingHTTPServer):
    """Signs tokens for the audience `pulsar`, and leaves the others unsigned."""

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.lifetime = 3600
        self.is_down, self.refusals = False, 0
        self.issued: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Issuer

    def do_GET(self) -> None:
        found = self.path == "/.well-known/openid-configuration"
        self._reply(200 if found else 404, {"token_endpoint": f"{self.server.url}/token"})

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.server.is_down:
            # An error, and a page about maintenance, by turns.
            self.server.refusals += 1
            self._reply(*((503, {}) if self.server.refusals % 2 else (200, "Back soon")))
            return
        header = self.headers.get("Authorization", "").removeprefix("Basic ")
        login = base64.b64decode(header).decode() or f"{form['client_id']}:{form['client_secret']}"
        if login != f"{CLIENT_ID}:{CLIENT_SECRET}" or form["grant_type"] != "client_credentials":
            # Careless, as some real issuers are.
            self._reply(401, {"error": "invalid_client", "error_description": f"not {login}"})
            return
        key = SIGNING_KEY if form.get("audience") == "pulsar" else None
        issued = token(CLIENT_ID, self.server.lifetime, key, scope=form.get("scope", "none"))
        self.server.issued.append(issued)
        self._reply(200, {"access_token": issued, "expires_in": self.server.lifetime})

    def _reply(self, status: int, body: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the tests' output."""
