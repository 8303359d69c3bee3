"""Defaults that follow the target: compaction, and `Key_Shared` subscriptions."""

from collections import defaultdict
from contextlib import closing

import pulsar as client
import pytest
from stateful.scene import Scene, changes, row

THRESHOLD = 1 << 30


@pytest.fixture(scope="module")
def compacting(pulsar):
    return pulsar.namespace(compaction_threshold=THRESHOLD, deduplicationEnabled=True)


def codecs(route):
    route.feed.send(300, padding=200)
    route.catch_up()
    return {message.compression for message in route.pulsar.read(route.target)}


def test_what_may_be_compacted_is_not_compressed_for_a_broker_that_fails_at_that(
    new_route, kafka, pulsar, servers, admin, compacting
):
    is_mended = [int(part) for part in servers.pulsar_version.split(".")[:2]] >= [4, 2]
    expected = {"LZ4"} if is_mended else {"NONE"}
    from_compacted = new_route()
    kafka.configure(from_compacted.feed.topic, {"cleanup.policy": "compact"})
    assert codecs(from_compacted) == expected
    assert codecs(new_route(target=pulsar.name(namespace=compacting), **admin)) == expected

    chosen = {"producerConfig": {"compressionType": "ZSTD"}}
    assert codecs(new_route(target=pulsar.topic(namespace=compacting), **admin, **chosen)) == {
        "ZSTD"
    }
    assert codecs(new_route(**admin)) == {"LZ4"}


def test_a_compacted_target_can_be_compacted(bridge, kafka, pulsar, admin, compacting):
    topic, target = kafka.topic(), pulsar.topic(namespace=compacting)
    records = [{"key": b"k%d" % (n % 700), "value": b"%d" % n + b"." * 200} for n in range(1000)]
    kafka.produce(topic, records)
    bridge.catch_up(bridge.connector(topic, target, **admin))

    pulsar.compact(target)
    assert len(pulsar.read(target, compacted=True)) == 700


def test_an_empty_value_is_bad_only_where_it_would_delete_its_key(bridge, kafka, pulsar, admin):
    topic, plain, compacted = kafka.topic(), pulsar.topic(), pulsar.topic()
    pulsar.topic_admin("POST", compacted, "/compactionThreshold", THRESHOLD)
    kafka.produce(topic, [{"key": b"k", "value": value} for value in (b"one", None, b"")])

    bridge.catch_up(bridge.connector(topic, plain, **admin))
    assert [message.payload for message in pulsar.read(plain)] == [b"one", None, b""]
    log = bridge.catch_up(bridge.connector(topic, compacted, **admin), code=1).stderr
    assert "offset 2" in log and "empty" in log
    assert [message.payload for message in pulsar.read(compacted)] == [b"one", None]


@pytest.mark.parametrize(
    ("is_compacted", "keys", "has_tombstone"),
    [(True, {}, True), (True, {"tombstone-on-delete": False}, False), (False, {}, False)],
)
def test_a_changelogs_delete_gets_a_tombstone_on_a_compacted_target(
    is_compacted, keys, has_tombstone, bridge, kafka, pulsar, admin
):
    scene = Scene(bridge, kafka, pulsar, changelog=keys)
    scene.connector.update(**admin)
    if is_compacted:
        pulsar.topic_admin("POST", scene.target, "/compactionThreshold", THRESHOLD)
    scene.send(row("k", {"n": 1}), row("k", None))
    scene.catch_up()

    rows = [("k", "+I", {"n": 1}), ("k", "-D", {"n": 1})]
    assert changes(scene.read()) == rows + [("k", None, None)] * has_tombstone


def mixes_keys(messages):
    keys = defaultdict(set)
    for message in messages:
        keys[message.partition, message.entry].add(message.key)
    return any(len(of_batch) > 1 for of_batch in keys.values())


@pytest.fixture
def share_by_key(pulsar):
    with closing(client.Client(pulsar.url)) as connection:
        yield lambda topic: connection.subscribe(topic, "by-key", client.ConsumerType.KeyShared)


@pytest.mark.parametrize(("builder", "is_mixed"), [(None, False), ("DEFAULT", True)])
def test_batches_are_by_key_for_a_key_shared_subscription(
    builder, is_mixed, new_route, pulsar, admin, share_by_key
):
    route = new_route(target=2, batchBuilder=builder, **admin)
    share_by_key(route.target)
    route.feed.send(200)
    route.catch_up()
    assert mixes_keys(pulsar.read(route.target)) == is_mixed


def test_a_key_shared_subscription_that_comes_later_is_noticed(
    new_route, pulsar, admin, share_by_key
):
    route = new_route(**admin)
    process = route.running()
    assert mixes_keys(pulsar.read(route.target))
    share_by_key(route.target)

    def is_by_key():
        route.feed.send(50)
        route.await_caught_up(process)
        return not mixes_keys(pulsar.read(route.target)[-50:])

    process.until(is_by_key, "batches by key")
