"""`migrate-group`, judged by what Apache's Java client then receives."""

import random
from collections import Counter

import pytest
from confluent_kafka import Consumer
from harness.plant import copies, in_batches, publish
from harness.pulsar import APPLICATION
from harness.support import eventually, unique
from pulsar import Client, ConsoleLogger, LoggerLevel


class Move:
    """A Kafka topic, its copy, and a group of consumers that is to follow."""

    def __init__(self, bridge, kafka, pulsar, records, partitions=1, targets=0, **changes):
        self.bridge, self.kafka, self.pulsar = bridge, kafka, pulsar
        self.topic, self.target = kafka.topic(partitions), pulsar.topic(targets)
        kafka.produce(self.topic, records)
        self.connector = bridge.connector(self.topic, self.target, **changes)
        self.group = unique("app")

    def copied_as(self, batches):
        publish(self.pulsar.url, self.target, batches)
        self.kafka.commit(self.connector.group, self.topic, self.kafka.ends(self.topic))

    def migrate(self, offsets, *flags, subscription="app"):
        if offsets:
            self.kafka.commit(self.group, self.topic, offsets)
        names = ["--group", self.group, "--subscription", subscription]
        return self.bridge.run("migrate-group", self.connector, *names, "--json", *flags)

    def received(self, subscription="app"):
        messages = self.pulsar.read(self.target, subscription=subscription)
        return [origin(message) for message in messages]

    def subscriptions(self):
        return [it for it in self.pulsar.stats(self.target)["subscriptions"] if it != APPLICATION]


def origin(message):
    return int(message.properties["__kafka_partition"]), int(message.properties["__kafka_offset"])


def values(count, partitions=1):
    return [{"value": b"v", "partition": n % partitions} for n in range(count)]


def offsets(numbers, partition=0):
    return [(partition, offset) for offset in numbers]


@pytest.fixture
def move(bridge, kafka, pulsar):
    """Twenty records, copied in batches of five."""
    move = Move(bridge, kafka, pulsar, values(20))
    move.copied_as(in_batches(copies(kafka, move.topic), 5))
    return move


def test_only_the_batch_that_holds_the_place_is_seen_again(move):
    for stands, first in [(0, 0), (5, 5), (7, 5), (19, 15)]:
        report = move.migrate([stands], subscription=f"at-{stands}").json()
        assert (report["unread"], report["seen_again"]) == (20 - stands, stands - first)
        assert move.received(f"at-{stands}") == offsets(range(first, 20))

    assert move.migrate([20]).json()["unread"] == 0
    move.kafka.produce(move.topic, [b"later"])
    publish(move.pulsar.url, move.target, [copies(move.kafka, move.topic)[20:]])
    assert move.received() == offsets([20])


def test_read_batches_beyond_the_place_are_acknowledged_for_good(bridge, kafka, pulsar):
    move = Move(bridge, kafka, pulsar, values(20, 2), partitions=2)
    a0, a5, b0, b5 = in_batches(copies(kafka, move.topic), 5)
    move.copied_as([b0, a0, b5, a5])

    assert move.migrate([0, 10]).json()["seen_again"] == 0

    pulsar.topic_admin("PUT", move.target, "/unload")
    assert move.received() == offsets(range(10))


def test_another_producers_message_is_delivered_however_far_back(bridge, kafka, pulsar):
    move = Move(bridge, kafka, pulsar, values(3000))
    batches = in_batches(copies(kafka, move.topic), 100)
    batches.insert(1, [{"content": b"native"}])
    for ledger in (batches[:20], batches[20:26], batches[26:28]):
        publish(pulsar.url, move.target, ledger)
        pulsar.topic_admin("PUT", move.target, "/unload")
    move.copied_as(batches[28:])

    report = move.migrate([2750]).json()

    native, *bridged = pulsar.read(move.target, subscription="app")
    assert (native.payload, report["without_origin"]) == (b"native", 1)
    assert [origin(it) for it in bridged] == offsets(range(2700, 3000))


def test_seeded_places_in_a_bridged_topic_skip_nothing(bridge, kafka, pulsar):
    dice = random.Random(8)
    records = [{"key": b"k%d" % dice.randrange(50), "value": b"a\nb"} for _ in range(600)]
    move = Move(
        *(bridge, kafka, pulsar, records, 3, 2),
        configs={"valueDeserializationClass": "string", "raw.line-delimiter": "\n"},
        producerConfig={"batchingConfig": {"batchingMaxMessages": 7}},
    )
    bridge.catch_up(move.connector)
    stored = pulsar.read(move.target)

    for name in ("first", "second", "third"):
        stands = [dice.randrange(end) for end in kafka.ends(move.topic)]
        report = move.migrate(stands, subscription=name).json()

        unread = [it for it in stored if origin(it)[1] >= stands[origin(it)[0]]]
        entries = {(it.partition, it.entry) for it in unread}
        due = [origin(it) for it in stored if (it.partition, it.entry) in entries]
        assert Counter(move.received(name)) == Counter(due)
        assert report["seen_again"] == len(set(due) - set(map(origin, unread)))


def test_a_chunked_message_is_received_whole_or_not_at_all(bridge, kafka, pulsar):
    large = random.Random(3).randbytes(6 << 20)
    chunking = {"chunkingEnabled": True}
    move = Move(bridge, kafka, pulsar, [b"a", large, b"b"], producerConfig=chunking)
    bridge.catch_up(move.connector)

    for stands, due in [(1, [large, b"b"]), (2, [b"b"])]:
        assert move.migrate([stands], subscription=f"at-{stands}").code == 0
        assert [it.payload for it in pulsar.read(move.target, subscription=f"at-{stands}")] == due


def test_a_subscription_moves_only_when_told_to_and_idle(move):
    assert move.migrate([15], "--dry-run").code == 0
    assert move.subscriptions() == []
    move.migrate([15])

    refused = move.migrate([5])
    assert (refused.code, "--move-existing" in refused.stderr) == (1, True)
    client = Client(move.pulsar.url, logger=ConsoleLogger(LoggerLevel.Error))
    client.subscribe(move.target, "app")
    busy = move.migrate([5], "--move-existing")
    client.close()
    assert (busy.code, "Stop its consumers" in busy.stderr) == (1, True)
    assert move.received() == offsets(range(15, 20))

    assert move.migrate([5], "--move-existing").code == 0
    assert move.received() == offsets(range(5, 20))


def test_a_group_that_is_unknown_ahead_or_active_is_refused(move):
    def refusal(stands):
        result = move.migrate(stands)
        assert (result.code, move.subscriptions()) == (1, [])
        return result.stderr

    assert "has no offsets" in refusal(None)
    move.kafka.produce(move.topic, [b"not copied yet"])
    assert "ahead of the bridge" in refusal([21])
    for protocol in ("classic", "consumer"):
        settings = {"group.id": move.group, "group.protocol": protocol}
        member = Consumer({**move.kafka.settings, **settings})
        member.subscribe([move.topic])
        eventually(lambda member=member: member.poll(0.1) or member.assignment())
        assert "is active" in refusal(None)
        member.close()


def test_unread_records_that_pulsar_lacks_stop_the_move(bridge, kafka, pulsar):
    move = Move(bridge, kafka, pulsar, values(15))
    first, _, last = in_batches(copies(kafka, move.topic), 5)
    move.copied_as([first, last])

    refused = move.migrate([7])

    assert (refused.code, move.subscriptions()) == (1, [])
    assert "does not hold 3 of the records" in refused.stderr
    assert move.migrate([7], "--allow-missing").json()["missing"] == 3
    assert move.received() == offsets(range(10, 15))


def test_messages_without_origin_are_delivered_even_before_the_bridged_ones(bridge, kafka, pulsar):
    move = Move(bridge, kafka, pulsar, values(15))
    first, second, third = in_batches(copies(kafka, move.topic), 5)
    move.copied_as([[{"content": b"early"}], first, [{"content": b"native"}], second, third])

    assert move.migrate([10]).code == 0

    received = pulsar.read(move.target, subscription="app")
    assert [it.payload for it in received] == [b"early", b"native"] + [b"v"] * 5


def test_a_transaction_marker_does_not_put_a_group_ahead(bridge, kafka, pulsar):
    move = Move(bridge, kafka, pulsar, [])
    producer = kafka.producer({"transactional.id": unique("writer")})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(move.topic, b"read")
    producer.commit_transaction(60)
    eventually(lambda: kafka.ends(move.topic) == [2], "the marker")
    kafka.produce(move.topic, [b"unread"])
    publish(pulsar.url, move.target, in_batches(copies(kafka, move.topic), 1))
    kafka.commit(move.connector.group, move.topic, [1])

    assert move.migrate([2]).json()["unread"] == 1

    assert move.received() == offsets([2])


def test_two_files_with_one_target_are_judged_by_the_groups_offsets_in_both(bridge, kafka, pulsar):
    move, other = Move(bridge, kafka, pulsar, [b"a%d" % n for n in range(12)]), kafka.topic()
    kafka.produce(other, [b"b0", b"b1", b"b2"])
    move.copied_as(in_batches(copies(kafka, other) + copies(kafka, move.topic), 1))
    second = bridge.connector(other, move.target)
    kafka.commit(second.group, other, [3])
    kafka.commit(move.group, other, [1])

    for name, connector in [("first", move.connector), ("second", second)]:
        move.connector = connector
        result = move.migrate([10], subscription=name)
        assert (result.code, result.json()["seen_again"]) == (0, 0)
        received = pulsar.read(move.target, subscription=name)
        assert [it.payload for it in received] == [b"b1", b"b2", b"a10", b"a11"]


def test_unread_records_that_are_bad_only_now_are_delivered(bridge, kafka, pulsar):
    records = [{"value": b"text", "partition": 0}] * 3 + [{"value": b"1", "partition": 1}] * 12
    move = Move(bridge, kafka, pulsar, records, 2, configs={"valueDeserializationClass": "json"})
    move.copied_as(in_batches(copies(kafka, move.topic), 1))

    report = move.migrate([0, 10]).json()

    assert (report["unread"], report["bad"]) == (5, 0)
    assert move.received() == offsets(range(3)) + offsets([10, 11], partition=1)


def test_a_topic_of_the_group_that_the_file_does_not_copy_fails_the_move(move):
    move.kafka.commit(move.group, other := move.kafka.topic(), [0])

    result = move.migrate([15])

    assert (result.code, other in result.stderr) == (1, True)
    assert move.received() == offsets(range(15, 20))
    assert move.migrate([15], "--ignore-topic", other, subscription="rest").code == 0


def test_the_connectors_own_subscription_is_refused(move):
    assert move.migrate([15], "--move-existing", subscription="kafka2pulsar").code == 2


def test_a_dead_letter_for_its_size_is_not_missing(bridge, kafka, pulsar):
    records = [b"a", random.Random(3).randbytes(6 << 20), b"b"]
    move = Move(bridge, kafka, pulsar, records, errors={"policy": "dead-letter"})
    bridge.catch_up(move.connector)

    report = move.migrate([1]).json()

    assert (report["unread"], report["bad"], report["missing"]) == (1, 1, 0)
