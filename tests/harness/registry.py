"""Registers schemas, through the registry's Confluent-compatible API."""

import fcntl
import json
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .support import call, unique


class Registry:
    def __init__(self, url: str) -> None:
        self.url = url

    def register(
        self,
        schema: Any,
        kind: str = "AVRO",
        subject: str | None = None,
        references: list[dict[str, Any]] | None = None,
    ) -> int:
        """Returns the schema's id. A `str` is the schema's text; anything else is sent as JSON."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        body = {"schemaType": kind, "schema": text, "references": references or []}
        url = f"{self.url}/subjects/{quote(subject or unique('subject'), safe='')}/versions"
        # The registry fails one of two writes that overlap, so test processes take turns.
        with open(Path(tempfile.gettempdir()) / "kafka2pulsar-registry.lock", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            return int(call("POST", url, body)["id"])


def framed(schema_id: int, payload: bytes) -> bytes:
    """A key or value as Confluent's serializers write it."""
    return b"\0" + schema_id.to_bytes(4, "big") + payload
