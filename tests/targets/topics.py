"""Looks at Pulsar's topics as its own housekeeping would."""

import time
from typing import Any

from harness.pulsar import Pulsar

OURS = "kafka2pulsar"


def partitions_of(pulsar: Pulsar, topic: str) -> list[str]:
    return [f"{topic}-partition-{index}" for index in range(pulsar.partitions(topic))] or [topic]


def subscriptions(pulsar: Pulsar, topic: str) -> list[list[str]]:
    """The durable ones of each partition."""
    each = [pulsar.topic_admin("GET", one, "/stats") for one in partitions_of(pulsar, topic)]
    return [
        sorted(name for name, it in one["subscriptions"].items() if it["durable"]) for one in each
    ]


def backlog(pulsar: Pulsar, topic: str) -> int:
    """The entries that the bridge's subscription keeps."""
    return int(pulsar.stats(topic)["subscriptions"][OURS]["msgBacklog"])


def sweep(pulsar: Pulsar, topic: str) -> None:
    """Has Pulsar delete now the messages that nothing keeps, as it would in time."""
    pulsar.unload(topic)
    for partition in partitions_of(pulsar, topic):
        pulsar.topic_admin("GET", partition, "/stats")
        pulsar.topic_admin("POST", partition, "/trim")
    time.sleep(1)


def user_topics(pulsar: Pulsar, namespace: str) -> list[str]:
    return [name for name in pulsar.admin("GET", f"persistent/{namespace}") if "/__" not in name]


def hasty_namespace(pulsar: Pulsar, **policies: Any) -> str:
    """One that deletes an idle topic after 3 s, and not after a minute."""
    deletion = {
        "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
        "maxInactiveDurationSeconds": 3,
        "deleteWhileInactive": True,
    }
    return pulsar.namespace(inactive_topic_policies=deletion, **policies)
