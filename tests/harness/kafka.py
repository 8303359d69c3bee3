"""Writes to Kafka and looks at it, with Confluent's client."""

import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from .support import eventually, unique

TIMEOUT = 60
# The `config` of a topic that is to hold records with old timestamps.
FOREVER = {"retention.ms": "-1"}
DEFAULT_RETENTION_MS = 7 * 24 * 3600 * 1000
# What a new broker answers until its offsets topic is loaded.
COORDINATOR_PENDING = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)

# The arguments of Producer.produce: value, key, headers, partition, timestamp. Or just a value.
Record = dict[str, Any] | bytes


class Kafka:
    def __init__(self, address: str, settings: dict[str, Any] | None = None) -> None:
        self.address = address
        self.settings = {
            "bootstrap.servers": address,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
            # Otherwise an outage leaves the admin client waiting on a coordinator it has dropped.
            "metadata.recovery.strategy": "none",
            **(settings or {}),
        }
        self._observers: dict[str, Consumer] = {}

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self.settings)

    def topic(
        self,
        partitions: int = 1,
        name: str | None = None,
        config: dict[str, str] | None = None,
        replicas: list[list[int]] | None = None,
    ) -> str:
        """Creates a topic, and returns its name once every partition has a leader.

        It has a replica on every broker, unless `replicas` gives the brokers of each partition,
        leader first.
        """
        name = name or unique("in")
        if replicas:
            partitions = len(replicas)
            new = NewTopic(name, partitions, replica_assignment=replicas, config=config or {})
        else:
            new = NewTopic(name, partitions, len(self.address.split(",")), config=config or {})
        self.admin.create_topics([new])[name].result(TIMEOUT)
        self._await_partitions(name, partitions)
        return name

    def grow(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(TIMEOUT)
        self._await_partitions(topic, partitions)

    def _await_partitions(self, topic: str, partitions: int) -> None:
        def led() -> bool:
            try:
                return self.partitions(topic) == partitions and bool(self.ends(topic))
            except KafkaException:
                return False

        eventually(led, f"the leaders of {topic}")

    def config(self, topic: str) -> dict[str, ConfigEntry]:
        (answer,) = self.admin.describe_configs(
            [ConfigResource(ResourceType.TOPIC, topic)]
        ).values()
        return dict(answer.result(TIMEOUT))

    def configure(self, topic: str, config: dict[str, str]) -> None:
        """Changes these settings of the topic, and returns once a broker shows them."""
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        change = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([change])[change].result(TIMEOUT)

        def is_shown() -> bool:
            shown = self.config(topic)
            return all(shown[name].value == value for name, value in config.items())

        eventually(is_shown, f"the settings of {topic}")

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result(TIMEOUT)
        eventually(lambda: not self.partitions(topic), f"{topic} to go")

    def delete_before(self, topic: str, offset: int, partition: int = 0) -> None:
        """Does at once what retention does in time."""
        for done in self.admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            done.result(TIMEOUT)

    def topics(self) -> list[str]:
        return list(self.admin.list_topics(timeout=TIMEOUT).topics)

    def partitions(self, topic: str) -> int:
        return len(self.admin.list_topics(topic, TIMEOUT).topics[topic].partitions)

    def ends(self, topic: str) -> list[int]:
        """The end offset of each partition."""
        asked = {
            TopicPartition(topic, p): OffsetSpec.latest() for p in range(self.partitions(topic))
        }
        answers = self.admin.list_offsets(asked)
        ends = {key.partition: answer.result(TIMEOUT).offset for key, answer in answers.items()}
        return [ends[partition] for partition in sorted(ends)]

    def producer(self, settings: dict[str, Any] | None = None) -> Producer:
        """Idempotent, and partitions keys as Java's client does."""
        defaults = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.max.bytes": 32 << 20,
        }
        return Producer({**self.settings, **defaults, **(settings or {})})

    def produce(
        self, topic: str, records: Iterable[Record], settings: dict[str, Any] | None = None
    ) -> None:
        """Returns when Kafka has stored every record.

        The broker would delete records over a week old at once, so a topic that gets one is set
        to keep them `FOREVER`, unless it has a retention of its own.
        """
        errors: list[KafkaError] = []
        reports = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
            # The first request for a producer id is otherwise half a second late.
            "enable.idempotence": False,
            "max.in.flight": 1,
        }
        producer = self.producer({**reports, **(settings or {})})
        producer.list_topics(topic, TIMEOUT)
        expiry, has_old = time.time() * 1000 - DEFAULT_RETENTION_MS, False
        for record in records:
            arguments: dict[str, Any] = record if isinstance(record, dict) else {"value": record}
            if not has_old and 0 < arguments.get("timestamp", 0) < expiry:
                has_old = True
                self._keep_old_records(topic)
            while not _queued(producer, topic, arguments):
                producer.poll(0.02)
        unsent = producer.flush(5 * TIMEOUT)
        if unsent or any(errors):
            raise RuntimeError(f"{unsent} records unsent, {len(errors)} refused: {errors[:1]}")

    def _keep_old_records(self, topic: str) -> None:
        source = ConfigSource(self.config(topic)["retention.ms"].source)
        if source != ConfigSource.DYNAMIC_TOPIC_CONFIG:
            self.configure(topic, FOREVER)

    def consume(self, topic: str) -> list[Message]:
        """Every committed record that the topic holds, partition by partition."""
        settings = {
            "group.id": unique("look"),
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 20,
        }
        consumer = Consumer({**self.settings, **settings, "enable.auto.commit": False})
        unfinished = set(range(self.partitions(topic)))
        consumer.assign([TopicPartition(topic, p, -2) for p in unfinished])
        records = []
        deadline = time.monotonic() + 2 * TIMEOUT
        while unfinished:
            if time.monotonic() > deadline:
                raise TimeoutError(f"reading {topic}")
            if (record := consumer.poll(1)) is None:
                continue
            if (error := record.error()) is None:
                records.append(record)
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished -= {record.partition()}
            else:
                raise KafkaException(error)
        consumer.close()
        return sorted(records, key=lambda record: record.partition() or 0)

    def committed(self, group: str, topic: str) -> list[int | None]:
        """The group's offset in each partition."""
        partitions = [TopicPartition(topic, p) for p in range(self.partitions(topic))]
        # The admin client's call crashes the process if the group's coordinator is still loading.
        if group not in self._observers:
            settings = {**self.settings, "group.id": group, "enable.auto.commit": False}
            self._observers[group] = Consumer(settings)

        def ask() -> list[TopicPartition] | None:
            try:
                return self._observers[group].committed(partitions, TIMEOUT)
            except KafkaException as error:
                if error.args[0].code() not in COORDINATOR_PENDING:
                    raise
                return None

        found = eventually(ask, "the group's coordinator")
        if errors := [position.error for position in found if position.error]:
            raise KafkaException(errors[0])
        return [position.offset if position.offset >= 0 else None for position in found]

    def caught_up(self, group: str, topic: str) -> bool:
        """Whether the group has committed the end of every partition. False while Kafka is away."""
        try:
            return [offset or 0 for offset in self.committed(group, topic)] == self.ends(topic)
        except KafkaException:
            return False

    def commit(self, group: str, topic: str, offsets: list[int]) -> None:
        """Moves a stopped group, as `kafka-consumer-groups --reset-offsets` does."""
        positions = [TopicPartition(topic, p, offset) for p, offset in enumerate(offsets)]
        request = ConsumerGroupTopicPartitions(group, positions)

        def has_moved() -> bool:
            # A new group's coordinator, or one that has yet to hear of the topic, refuses at first.
            self.admin.alter_consumer_group_offsets([request])[group].result(TIMEOUT)
            return self.committed(group, topic) == offsets

        eventually(has_moved, f"{group} to move, which it cannot while it has members", 20)

    def delete_group(self, group: str) -> None:
        self.admin.delete_consumer_groups([group])[group].result(TIMEOUT)

    def members(self, group: str) -> dict[str, int]:
        """How many partitions each member of the group holds, by member id."""
        found = self.admin.describe_consumer_groups([group])[group].result(TIMEOUT).members
        return {member.member_id: len(member.assignment.topic_partitions) for member in found}


def _queued(producer: Producer, topic: str, arguments: dict[str, Any]) -> bool:
    try:
        producer.produce(topic, **arguments)
    except BufferError:
        return False
    return True
