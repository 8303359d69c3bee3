"""Administers Pulsar over HTTP, and reads it with Apache's Java client."""

import atexit
import base64
import json
import subprocess
import tempfile
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from . import jvm
from .support import HttpError, call, eventually, unique

# The subscription that keeps what a test itself writes to Pulsar.
APPLICATION = "application"


@dataclass(frozen=True)
class Message:
    """What the Java client makes of a message."""

    partition: int
    key: str | None  # base64 text if `binary_key`
    binary_key: bool
    payload: bytes | None  # None for a tombstone
    properties: dict[str, str]
    event_time: int
    publish_time: int
    producer: str
    sequence_id: int
    entry: str  # "ledger:entry", which the messages of a batch share
    compression: str
    schema_version: int | None
    # With `decode`: the value under AUTO_CONSUME, as JSON. KeyValue is {"key": .., "value": ..},
    # and bytes are base64.
    value: Any = None
    decode_error: str | None = None

    @property
    def key_bytes(self) -> bytes | None:
        if self.key is None:
            return None
        return base64.b64decode(self.key) if self.binary_key else self.key.encode()


@dataclass(frozen=True)
class Audit:
    """How a topic differs from the numbered records sent. `Audit()` is a perfect copy."""

    lost: int = 0
    repeated: int = 0
    reordered: int = 0  # first copies that follow a later record of their Kafka partition
    foreign: int = 0  # messages that are none of the records
    # For each kind of fault, the number at which each cluster of them starts.
    where: dict[str, list[int]] = field(default_factory=dict, compare=False, repr=False)


class Pulsar:
    """Topics are named `persistent://tenant/namespace/name`, or `tenant/namespace/name`."""

    def __init__(self, url: str, admin_url: str, client: dict[str, Any] | None = None) -> None:
        """`client` holds more settings of the Java client, such as `authPluginClassName`."""
        self.url = url
        self.admin_url = admin_url
        self._client = {"serviceUrl": url, **(client or {})}

    def admin(self, method: str, path: str, body: Any = None) -> Any:
        """Calls `/admin/v2/<path>`."""
        return call(method, f"{self.admin_url}/admin/v2/{path}", body)

    def topic_admin(self, method: str, topic: str, path: str = "", body: Any = None) -> Any:
        """Calls `/admin/v2/persistent/<topic><path>`."""
        return self.admin(method, f"persistent/{_bare(topic)}{path}", body)

    def namespace(self, name: str | None = None, **policies: Any) -> str:
        """Creates a namespace of the tenant `public`, unless it exists."""
        namespace = f"public/{name or unique('ns')}"
        try:
            self.admin("PUT", f"namespaces/{namespace}", {"bundles": _ONE_BUNDLE, **policies})
        except HttpError as error:
            if error.status != 409:
                raise
        return namespace

    def name(self, dedup: bool = False, namespace: str | None = None) -> str:
        """The name of a topic that does not exist yet."""
        if namespace is None:
            namespace = self.namespace("dedup", deduplicationEnabled=True) if dedup else None
        return f"persistent://{namespace or 'public/default'}/{unique('out')}"

    def topic(self, partitions: int = 0, dedup: bool = False, namespace: str | None = None) -> str:
        """Creates a topic, which has no partitions by default."""
        topic = self.name(dedup, namespace)
        self.topic_admin("PUT", topic, "/partitions" if partitions else "", partitions or None)
        return topic

    def keep(self, topic: str) -> str:
        """Subscribes as an application would, so that Pulsar keeps the topic and its messages.

        It is for topics that others write. On a target it would hide what the bridge fails to keep.
        """
        earliest = {"ledgerId": -1, "entryId": -1}
        self.topic_admin("PUT", topic, f"/subscription/{APPLICATION}", earliest)
        return topic

    def partitions(self, topic: str) -> int:
        return int(self.topic_admin("GET", topic, "/partitions")["partitions"])

    def grow(self, topic: str, partitions: int) -> None:
        self.topic_admin("POST", topic, "/partitions", partitions)

    def unload(self, topic: str) -> None:
        self.topic_admin("PUT", topic, "/unload")

    def stats(self, topic: str) -> dict[str, Any]:
        path = "/partitioned-stats?perPartition=false" if self.partitions(topic) else "/stats"
        return dict(self.topic_admin("GET", topic, path))

    def schemas(self, topic: str) -> list[dict[str, Any]]:
        """Every version of the topic's schema, oldest first: its `type`, `data`, `properties`."""
        try:
            return list(self.admin("GET", f"schemas/{_bare(topic)}/schemas")["getSchemaResponses"])
        except HttpError as error:
            if error.status != 404:
                raise
            return []

    def compact(self, topic: str) -> None:
        self.topic_admin("PUT", topic, "/compaction")
        eventually(
            lambda: self.topic_admin("GET", topic, "/compaction")["status"] == "SUCCESS",
            f"the compaction of {topic}",
        )

    def read(
        self,
        topic: str,
        *,
        decode: bool = False,
        compacted: bool = False,
        subscription: str | None = None,
    ) -> list[Message]:
        """All that the topic holds now, partition by partition.

        With `subscription`, all that this subscription has yet to receive. Nothing is acknowledged.
        """
        request = {"topic": topic, "decode": decode, "compacted": compacted}
        rows = _reader().ask({**request, "subscription": subscription, "client": self._client})
        for row in rows:
            row["payload"] = None if row["payload"] is None else base64.b64decode(row["payload"])
        return [Message(**row) for row in rows]

    def audit(self, topic: str, sent: int) -> Audit:
        """Compares the topic with the first `sent` records of a `Feed`, however many they are."""
        return Audit(**_reader().ask({"topic": topic, "audit": sent, "client": self._client}))

    def wait_for(self, topic: str, count: int, *, decode: bool = False) -> list[Message]:
        """Reads the topic once it holds at least `count` messages."""

        def enough() -> list[Message] | None:
            messages = self.read(topic, decode=decode)
            return messages if len(messages) >= count else None

        return eventually(enough, f"{count} messages in {topic}")


_ONE_BUNDLE = {"numBundles": 1, "boundaries": ["0x00000000", "0xffffffff"]}


def _bare(topic: str) -> str:
    return topic.removeprefix("persistent://")


class _Reader:
    """One JVM serves every test, because starting it costs more than most tests do."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - lives as long as the JVM
        self._process = subprocess.Popen(
            jvm.program("ReadTopic"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            encoding="utf-8",
        )
        atexit.register(self._process.kill)

    def ask(self, request: dict[str, Any]) -> Any:
        assert self._process.stdout
        with self._turn:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            line = self._process.stdout.readline()
        if not line:
            self._log.seek(0)
            raise RuntimeError(f"the Java reader exited:\n{self._log.read()[-3000:]}")
        answer = json.loads(line)
        if "error" in answer:
            raise RuntimeError(f"reading {request['topic']}: {answer['error']}")
        return answer["result"]


@cache
def _reader() -> _Reader:
    return _Reader()
