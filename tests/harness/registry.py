"""Registers schemas, through the registry's Confluent-compatible API."""

import json
from typing import Any
from urllib.parse import quote

from .support import HttpError, call, eventually, unique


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

        def attempt() -> Any:
            try:
                return call("POST", url, body)
            except HttpError as error:
                # Of two tests that register the same text at once, the registry fails one.
                if "Unique index" not in str(error):
                    raise
                return None

        return int(eventually(attempt, "the schema's registration")["id"])


def framed(schema_id: int, payload: bytes) -> bytes:
    """A key or value as Confluent's serializers write it."""
    return b"\0" + schema_id.to_bytes(4, "big") + payload
