"""Runs Pulsar IO's Kafka source, the connector that this project replaces."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import jvm
from .bridge import Bridge, Connector, Process


def source_file(bridge: Bridge, topic: str, target: str, **changes: Any) -> Connector:
    """A file with only the keys that the Java connector knows, so both programs can run it."""
    archive = jvm.java_connector_archive()
    required = {"tenant": "public", "namespace": "default", "archive": str(archive)}
    return bridge.connector(topic, target, pulsar=None, **required, **changes)


@contextmanager
def running(
    bridge: Bridge, files: list[Connector], options: list[str] = jvm.LIGHT
) -> Iterator[Process]:
    command = [*jvm.program("RunSources", options, jvm.java_connector_classpath()), bridge.servers.pulsar]
    process = Process([*command, *files], bridge.folder / "java.log", dict(os.environ), http="")
    try:
        yield process
    finally:
        process.kill()
