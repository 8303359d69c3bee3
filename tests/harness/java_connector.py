"""Runs Pulsar IO's Kafka source and sink, which this project replaces."""

from typing import Any

from . import jvm
from .bridge import Bridge, Connector, Process


def source_file(bridge: Bridge, topic: str, target: str, **changes: Any) -> Connector:
    """A file with only the keys that the Java connector knows, so both programs can run it."""
    archive = jvm.java_connector_archive()
    required = {"tenant": "public", "namespace": "default", "archive": str(archive)}
    return bridge.connector(topic, target, pulsar=None, **required, **changes)


def as_javas(sink: Connector) -> Connector:
    """Leaves a sink's file only the keys that the Java sink knows, and adds those that it needs."""
    required = {"tenant": "public", "namespace": "default", "configs": {"acks": "all"}}
    return sink.update(pulsar=None, archive=str(jvm.java_connector_archive()), **required)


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
