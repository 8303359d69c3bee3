"""Runs Pulsar IO's Kafka source, the connector that this project replaces."""

from typing import Any

from . import jvm
from .bridge import Bridge, Connector, Process


def source_file(bridge: Bridge, topic: str, target: str, **changes: Any) -> Connector:
    """A file with only the keys that the Java connector knows, so both programs can run it."""
    archive = jvm.java_connector_archive()
    required = {"tenant": "public", "namespace": "default", "archive": str(archive)}
    return bridge.connector(topic, target, pulsar=None, **required, **changes)


def start(
    bridge: Bridge,
    files: list[Connector],
    options: list[str] = jvm.LIGHT,
    pulsar_url: str | None = None,
    authority: str | None = None,
) -> Process:
    """`authority` is the certificate that a `pulsar+ssl` address is checked against."""
    options = [*options, f"-Dauthority={authority}"] if authority else options
    java = jvm.program("RunSources", options, jvm.java_connector_classpath())
    return bridge.spawn([*java, pulsar_url or bridge.servers.pulsar, *files])
