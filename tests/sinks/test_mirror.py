"""`mirror: true`, and the guards against a loop without it."""

from contextlib import closing

import pytest
from cutover.copy import Copy
from harness.bridge import binary
from harness.plant import publish
from harness.sink import sink_file
from harness.support import unique
from pulsar import Client, ConsoleLogger, LoggerLevel


@pytest.fixture
def new_mirror(bridge, kafka, pulsar):
    return lambda **more: Copy(bridge, kafka, pulsar, **{"mirror": True, **more})


def to_pulsar(copy, *values):
    messages = [{"content": value, "partition_key": "k"} for value in values]
    publish(copy.pulsar.url, copy.target, [messages], keep=False)


def to_kafka(copy, *values):
    copy.write({"key": b"k", "value": value} for value in values)


def in_kafka(copy):
    return [it.value() for it in copy.kafka.consume(copy.topic)]


def settle(copy):
    """The second run passes what the first has mirrored."""
    return copy.catch_up().catch_up()


def test_both_sides_hold_every_record_once(new_mirror, guarantee):
    copy = new_mirror(processingGuarantees=guarantee, sources=2, targets=2)
    copy.pulsar.keep(copy.target)
    to_pulsar(copy, b"before")
    process = copy.bridge.start(copy.file).wait_until_ready()
    assert f"{copy.file.group}-mirror" in copy.pulsar.stats(copy.target)["subscriptions"]

    to_kafka(copy, b"k1", b"k2")
    to_pulsar(copy, b"p1", b"p2")
    reports = copy.run("verify", "--strict", "--json").json()

    assert [(it["name"], it["compared"]) for it in reports] == [
        (copy.file.name, 2),
        (f"{copy.file.name}-mirror", 2),
    ]
    process.until(lambda: [it["lag"] for it in copy.run("status", "--json").json()] == [0, 0])
    assert copy.json("verify")["mirrored"] == 2
    assert process.stop() == 0
    assert sorted(in_kafka(copy)) == [b"k1", b"k2", b"p1", b"p2"]
    assert sorted(copy.payloads()) == [b"before", b"k1", b"k2", b"p1", b"p2"]

    copy.run("restore", "--native", "--from", copy.target, "--to", copy.topic)
    assert sorted(in_kafka(copy)) == sorted(copy.payloads())


def test_its_subscription_is_not_taken_to_keep_the_sources_messages(new_mirror, pulsar, servers):
    copy = new_mirror()
    copy.file.update(pulsar={"adminUrl": servers.admin})
    latest = {"ledgerId": -1, "entryId": -1}
    pulsar.topic_admin("PUT", copy.target, f"/subscription/{copy.file.group}-mirror", latest)
    to_kafka(copy, b"1")

    copy.catch_up()

    assert "kafka2pulsar" in pulsar.stats(copy.target)["subscriptions"]


def test_an_override_mirrors_one_topic_whose_target_is_yet_to_be_made(bridge, kafka, pulsar):
    topics, namespace = [kafka.topic(), kafka.topic()], pulsar.namespace()
    overrides = [{"topics": topics[:1], "mirror": True}]
    target = f"persistent://{namespace}/{{topic}}"
    file = bridge.connector(None, target, configs={"topics": topics}, overrides=overrides)
    bridge.catch_up(file)
    for topic in topics:
        publish(pulsar.url, target.format(topic=topic), [[{"content": b"native"}]], keep=False)

    bridge.catch_up(file)

    assert [len(kafka.consume(topic)) for topic in topics] == [1, 0]


def test_a_message_that_does_not_fit_goes_to_the_mirrors_own_letters(new_mirror):
    copy = new_mirror(
        configs={"valueDeserializationClass": "long"}, errors={"policy": "dead-letter"}
    )
    copy.catch_up()
    to_pulsar(copy, b"short", bytes(8))

    settle(copy)

    assert in_kafka(copy) == [bytes(8)]
    assert [it.payload for it in copy.pulsar.read(f"{copy.target}-dlq-mirror")] == [b"short"]


def test_mirrored_records_are_no_writes_to_the_gate(new_mirror):
    copy = new_mirror()
    to_kafka(copy, b"1")
    copy.bridge.start(copy.file).wait_until_ready()
    gate = copy.bridge.spawn([binary(), "cutover-check", copy.file, "--quiet-for", "4s"])
    while gate.running:
        to_pulsar(copy, b"native")

    assert gate.wait() == 0, gate.log
    assert b"native" in in_kafka(copy)


def test_a_group_moves_there_and_back_over_records_of_both_sides(new_mirror, kafka, pulsar):
    copy, group = new_mirror().catch_up(), unique("group")
    for step in (1, 2):
        to_kafka(copy, b"k%d" % step)
        settle(copy)
        to_pulsar(copy, b"p%d" % step)
        settle(copy)
    records = {it.value(): it.offset() for it in kafka.consume(copy.topic)}
    kafka.commit(group, copy.topic, [records[b"k2"]])

    copy.run("migrate-group", "--group", group)
    assert [it.payload for it in pulsar.read(copy.target, subscription=group)] == [b"k2", b"p2"]

    with closing(Client(pulsar.url, logger=ConsoleLogger(LoggerLevel.Error))) as client:
        consumer = client.subscribe(copy.target, group)
        consumer.acknowledge(consumer.receive(30_000))
        consumer.close()
    to_pulsar(copy, b"p3")
    assert copy.json("migrate-group", "--group", group, "--reverse")["unrestored"] == 0
    assert kafka.committed(group, copy.topic) == [records[b"p2"]]


def test_a_source_and_a_sink_stop_at_each_others_records(new_mirror, bridge):
    copy = new_mirror(mirror=None)
    sink = sink_file(bridge, copy.target, copy.topic)
    copy.catch_up()
    to_pulsar(copy, b"native")
    bridge.catch_up(sink)

    assert "go round for ever" in copy.run("check", "--connect", code=1).stdout
    log = bridge.catch_up(copy.file, code=1).stderr
    assert "`mirror: true`" in log and "`allowLoop: true`" in log
    copy.file.update(allowLoop=True)
    copy.catch_up()

    log = bridge.catch_up(sink, code=1).stderr
    assert "`mirror: true`" in log and "`allowLoop: true`" in log
    bridge.catch_up(sink.update(allowLoop=True))
    assert in_kafka(copy) == [b"native"] * 2


@pytest.mark.parametrize(
    "changes",
    [
        {"changelog": {}, "configs": {"valueDeserializationClass": "json"}},
        {"configs": {"valueDeserializationClass": "string", "raw.line-delimiter": ";"}},
        {"configs": {"metadata": ["offset"]}},
        {"configs": {"topic": None, "topics": ["a", "b"]}},
        {"configs": {"topic": None, "topicPattern": "a.*"}},
    ],
)
def test_what_a_mirror_is_refused_with(bridge, changes):
    result = bridge.run("check", bridge.connector("a", "out", mirror=True, **changes))

    assert result.code == 2
    assert "mirror: " in result.stderr


def test_what_a_former_mirror_wrote_is_neither_missing_nor_restored(new_mirror, pulsar):
    copy = new_mirror().catch_up()
    to_kafka(copy, b"k")
    to_pulsar(copy, b"p1")
    settle(copy).file.update(mirror=None)
    to_pulsar(copy, b"p2")
    restore = ["restore", "--native", "--from", copy.target, "--to", copy.topic]

    copy.run("verify")
    assert "delete that subscription" in copy.run(*restore, code=1).stderr
    pulsar.topic_admin("DELETE", copy.target, f"/subscription/{copy.file.group}-mirror")
    copy.run(*restore)

    assert in_kafka(copy) == [b"k", b"p1", b"p2"]
