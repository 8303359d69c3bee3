"""`run` on a good day: what is read, where it goes, and how the process ends."""

import signal
from collections import Counter
from itertools import groupby

import pytest
from harness.feed import Feed, numbers
from harness.pulsar import Audit
from harness.support import unique


def batches(messages):
    return [list(batch) for _, batch in groupby(messages, lambda m: (m.partition, m.entry))]


def test_a_record_arrives_with_its_key_time_headers_and_origin(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    records = [
        {"key": b"k", "value": b"v", "headers": [("trace", b"abc")], "timestamp": 1234},
        {"key": b"k", "value": None},
        {"key": None, "value": b""},
        {"key": b"\xff\x00", "value": b"binary key"},
    ]
    kafka.produce(topic, records)
    connector = bridge.connector(topic, target)

    assert bridge.catch_up(connector).stdout.startswith("Caught up after")

    messages = pulsar.read(target)
    assert [(m.key_bytes, m.payload) for m in messages] == [(r["key"], r["value"]) for r in records]
    assert messages[0].event_time == 1234
    assert messages[0].properties == {
        "trace": "abc",
        "__kafka_headers": '["trace"]',
        "__kafka_topic": topic,
        "__kafka_partition": "0",
        "__kafka_offset": "0",
    }
    assert kafka.committed(connector.group, topic) == [4]


def test_a_directory_runs_each_file_and_a_second_run_copies_only_what_is_new(
    bridge, new_route, guarantee
):
    routes = [new_route(guarantee, sources, target=sources - 1) for sources in (1, 3, 4)]
    for count in (0, 300, 1):
        for route in routes:
            route.feed.send(count)
        bridge.catch_up(bridge.folder)

    assert [route.audit() for route in routes] == [Audit()] * 3


def test_localrun_runs_a_file_that_has_only_the_keys_of_configs(bridge, kafka, pulsar):
    feed, target, file = Feed(kafka), pulsar.topic(), bridge.folder / "bare.yaml"
    file.write_text(
        f"bootstrapServers: {kafka.address}\ngroupId: {unique('g')}\ntopic: {feed.topic}"
    )
    flags = ["--source-config-file", file, "-o", target, "--broker-service-url", pulsar.url]
    process = bridge.start(*flags, command="localrun")
    feed.send(50)

    process.until(lambda: pulsar.audit(target, 50) == Audit())
    assert process.stop() == 0


def test_aborted_transactions_are_left_out_and_do_not_hold_up_the_end(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    producer = kafka.producer({"transactional.id": unique("writer")})
    producer.init_transactions(60)
    for value in (b"aborted", b"kept", b"aborted"):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(60)
        producer.commit_transaction(60) if value == b"kept" else producer.abort_transaction(60)

    bridge.catch_up(bridge.connector(topic, target))

    assert [message.payload for message in pulsar.read(target)] == [b"kept"]


def test_a_pattern_follows_later_topics_into_targets_named_after_them(bridge, kafka, pulsar):
    prefix, namespace = unique("shop"), pulsar.namespace()
    early, longer = Feed(kafka, topic=f"{prefix}.early"), Feed(kafka, topic=f"{prefix}.early.old")
    early.send(10)
    longer.send(10)
    configs = {"topicPattern": rf"{prefix}\.([a-z]+)"}
    template = f"persistent://{namespace}/{{1}}-of-{{topic}}"
    process = bridge.start(bridge.connector(None, template, configs=configs)).wait_until_ready()
    late = Feed(kafka, 2, f"{prefix}.late")
    late.send(10)

    targets = [f"persistent://{namespace}/{part}-of-{prefix}.{part}" for part in ("early", "late")]
    process.until(lambda: process.metric("pulsar_source_written_total") >= 20)
    assert process.stop() == 0
    assert [pulsar.audit(target, 10) for target in targets] == [Audit(), Audit()]
    existing = pulsar.admin("GET", f"persistent/{namespace}")
    assert sorted(topic for topic in existing if "__change_events" not in topic) == targets


def test_routing(bridge, kafka, pulsar):
    # Where Java's client sends these keys, by the Murmur3 hashes in Pulsar's own tests.
    java = {"k1": 2110152746 % 5, "key1": 462881061 % 5}
    topic = kafka.topic(7)
    keys = [key.encode() for key in java] + [None]
    kafka.produce(
        topic, [{"key": k, "value": b"%d" % p, "partition": p} for p in range(7) for k in keys]
    )
    by_key, by_partition = pulsar.topic(5), pulsar.topic(5)

    bridge.catch_up(
        bridge.connector(topic, by_key),
        bridge.connector(topic, by_partition, configs={"routing": "partition"}),
    )

    def places(target):
        return sorted((int(m.payload), m.key or "", m.partition) for m in pulsar.read(target))

    every = [(source, key) for source in range(7) for key in ("", *java)]
    assert places(by_key) == [(source, key, java.get(key, source % 5)) for source, key in every]
    assert places(by_partition) == [(source, key, source % 5) for source, key in every]


def test_java_reads_every_compression_type(bridge, kafka, pulsar):
    feed = Feed(kafka)
    feed.send(2000, padding=200)
    feed.send(1, padding=1 << 20)
    targets = {kind: pulsar.topic() for kind in ("NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY")}
    bridge.catch_up(
        *(
            bridge.connector(feed.topic, target, producerConfig={"compressionType": kind})
            for kind, target in targets.items()
        )
    )

    for kind, target in targets.items():
        messages = pulsar.read(target)
        assert numbers(messages) == list(range(feed.sent)), kind
        assert max(batches(messages), key=len)[0].compression == messages[-1].compression == kind


def test_every_kafka_compression_type_is_read(new_route, kafka):
    route = new_route()
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        kafka.produce(route.feed.topic, [codec.encode() * 500], {"compression.type": codec})

    route.catch_up()

    payloads = [message.payload for message in route.pulsar.read(route.target)]
    assert payloads == [codec.encode() * 500 for codec in codecs]


def test_batching_settings(bridge, kafka, pulsar):
    topic = kafka.topic()
    keys = [b"%d" % (number // 7 % 3) for number in range(700)]
    kafka.produce(topic, [{"key": key, "value": b"[%d]" % n} for n, key in enumerate(keys)])
    settings = {
        "by key": {"batchBuilder": "KEY_BASED"},
        "off": {"batchingConfig": {"enabled": False}},
        "ten": {"batchingConfig": {"batchingMaxMessages": 10}},
        "bytes": {"batchingConfig": {"batchingMaxBytes": 2000}},
    }
    targets = {name: pulsar.topic() for name in settings}

    bridge.catch_up(
        *(
            bridge.connector(topic, targets[name], producerConfig=settings[name])
            for name in settings
        )
    )

    read = {name: pulsar.read(target) for name, target in targets.items()}
    assert all(numbers(messages) == list(range(700)) for messages in read.values())
    largest = {name: max(map(len, batches(messages))) for name, messages in read.items()}
    assert 1 < largest.pop("bytes") < 50
    assert largest == {"by key": 7, "off": 1, "ten": 10}
    assert all(len({m.key for m in batch}) == 1 for batch in batches(read["by key"]))


def test_an_initial_subscription_holds_messages_until_a_consumer_comes(new_route, pulsar):
    route = new_route(target=2, producerConfig={"initialSubscriptionName": "billing"})
    sent = route.feed.send(20)

    route.catch_up()

    assert list(pulsar.stats(route.target)["subscriptions"]) == ["billing"]
    assert sorted(numbers(pulsar.read(route.target, subscription="billing"))) == sent


def test_latest_applies_once_and_only_to_a_group_without_offsets(new_route, kafka):
    route = new_route(sources=2, configs={"autoOffsetReset": "latest"})
    route.feed.send(10)
    route.catch_up()
    assert (route.numbers(), route.committed()) == ([], [5, 5])

    kafka.grow(route.feed.topic, 3)
    route.feed.partitions = 3
    later = route.feed.send(9)
    route.catch_up()

    assert sorted(route.numbers()) == later


def test_kafka_partitions_added_while_running_are_read(new_route, kafka):
    route = new_route()
    process = route.running()
    kafka.grow(route.feed.topic, 3)
    route.feed.partitions = 3
    route.feed.send(30)

    route.await_caught_up(process)

    assert route.audit() == Audit()


def test_members_come_and_go_under_a_stream_with_no_repeats(new_route, kafka, guarantee):
    route = new_route(guarantee, sources=6, target=2, parallelism=2)

    def shares():
        return sorted(kafka.members(route.group).values())

    with route.feed.flowing():
        first = route.start()
        first.until(lambda: shares() == [3, 3], "two members")
        second = route.start()
        second.until(lambda: shares() == [1, 1, 2, 2], "four members")
        second.until(lambda: second.metric("pulsar_source_written_total"))
        assert first.stop() == 0
        second.until(lambda: shares() == [3, 3], "the partitions to pass on")
    route.await_caught_up(second)

    assert route.audit() == Audit()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_a_signal_commits_exactly_what_was_sent_and_leaves_the_group(new_route, kafka, how):
    route = new_route(sources=2, configs={"autoCommitIntervalMs": 600_000})
    with route.feed.flowing(5000):
        process = route.start()
        process.until(lambda: process.metric("pulsar_source_written_total") > 1000)
        assert process.stop(how) == 0

    assert kafka.members(route.group) == {}
    delivered = Counter(number % 2 for number in route.numbers())
    assert route.committed() == [delivered[0], delivered[1]]
