"""AWS's services from moto, and stand-ins for the metadata of a container and an instance."""

import json
import logging
import re
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.support import LOOPBACK, unique
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

REGION = "eu-west-1"
ROLE = "arn:aws:iam::123456789012:role/bridge"


class Aws:
    """Leaves all credentials that it gives out in `folder`, as Validator.java reads them."""

    def __init__(self, folder: Path) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.lifetime = 3600
        self.is_down = False
        self.answers = threading.Event()
        self.answers.set()
        self.secrets: list[str] = []
        self._folder, self._moto = folder, DomainDispatcherApplication(create_backend_app)
        self._server = make_server(LOOPBACK, 0, self._serve, threaded=True)
        self.url = f"http://{LOOPBACK}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.answers.set()
        self._server.shutdown()

    @property
    def environment(self) -> dict[str, str]:
        """Has no credentials, and hides those of whoever runs the tests."""
        files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], "/dev/null")
        return {**files, "AWS_REGION": REGION, "AWS_ENDPOINT_URL": self.url}

    def user(self, principal: str) -> dict[str, str]:
        """Its keys, as variables."""
        key, secret = unique("AKID").replace("-", ""), unique("secret/key+")
        self._note(key, secret, "-", 2**33, principal)
        return {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}

    def _note(self, key: str, secret: str, session: str, end: int, principal: str) -> None:
        self.secrets += [it for it in (secret, session) if it != "-"]
        (self._folder / key).write_text(f"{secret} {session} {end} {principal}")

    def _serve(self, environ: Any, start: Any) -> Iterable[bytes]:
        self.answers.wait()
        path = Request(environ).path
        if self.is_down:
            reply = Response(status=503)
        elif path.startswith(("/container", "/latest")):
            reply = self._metadata(path)
        else:
            reply = Response.from_app(self._moto, environ)
            if "<SessionToken>" in (text := reply.get_data(as_text=True)):
                reply.set_data(self._with_our_lifetime(text))
        return reply(environ, start)

    def _with_our_lifetime(self, text: str) -> str:
        tags = dict(re.findall(r"<(\w+)>([^<]+)</", text))
        end, principal = int(time.time()) + self.lifetime, tags["Arn"].split("/", 1)[1]
        self._note(
            tags["AccessKeyId"], tags["SecretAccessKey"], tags["SessionToken"], end, principal
        )
        return text.replace(tags["Expiration"], _moment(end))

    def _metadata(self, path: str) -> Response:
        if path.endswith(("/token", "/security-credentials/")):
            return Response("instance")
        key, secret, session = unique("ASIA"), unique("secret"), unique("session=")
        end = int(time.time()) + self.lifetime
        self._note(key, secret, session, end, path.rsplit("/", 1)[1])
        keys = {"AccessKeyId": key, "SecretAccessKey": secret, "Token": session}
        return Response(json.dumps({"Code": "Success", **keys, "Expiration": _moment(end)}))


def _moment(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
