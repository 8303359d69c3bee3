"""`check --connect` and `createTopic`, against real policies."""

import json
import os

import pytest
from harness.registry import framed
from harness.support import LOOPBACK, free_port, unique

AVRO = {"valueDeserializationClass": "avro"}


@pytest.fixture
def connector(bridge, kafka, pulsar, servers):
    def write(topic=None, target=None, **changes):
        file = bridge.connector(topic or kafka.topic(), target or pulsar.topic())
        # The suite's Kafka takes larger records than its Pulsar.
        file.update(pulsar={"adminUrl": servers.admin}, producerConfig={"chunkingEnabled": True})
        return file.update(**changes)

    return write


@pytest.fixture
def problems(bridge):
    """What `check --connect` finds fault with, cures included."""

    def check(file, code=0):
        result = bridge.run("check", file, "--connect", "--json")
        assert result.code == code, result.stdout
        (checked,) = result.json()["connectors"]
        faults = [one for one in checked["servers"] if one["level"] != "ok"]
        assert all(one["cure"] for one in faults if one["level"] == "warning")
        return [f"{one['message']}: {one['cure']}" for one in faults]

    return check


def record_of(kind):
    return {"type": "record", "name": "Order", "fields": [{"name": "id", "type": kind}]}


AVRO_SCHEMA = {"type": "AVRO", "schema": json.dumps(record_of("int")), "properties": {}}


def avro_topic(kafka, registry, kind):
    topic = kafka.topic()
    schema_id = registry.register(record_of(kind), subject=f"{topic}-value")
    kafka.produce(topic, [{"key": b"\0\0\0\1", "value": framed(schema_id, b"\2")}])
    return topic


def with_registry(registry, **more):
    return AVRO | {"consumerConfigProperties": {"schema.registry.url": registry.url}} | more


def test_a_sound_connector_has_no_warning_and_nothing_changes(connector, problems, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic(2, dedup=True)
    kafka.produce(topic, [b"one", b"two"])
    file = connector(topic, target, processingGuarantees="EFFECTIVELY_ONCE")
    assert problems(file) == []
    assert kafka.committed(file.group, topic) == [None] and pulsar.read(target) == []


@pytest.mark.parametrize("has_admin_url", [True, False])
def test_missing_topics_are_named_and_not_created(has_admin_url, connector, problems, pulsar):
    namespace, topic = pulsar.namespace(), unique("absent")
    target = pulsar.name(namespace=namespace)
    file = connector(topic, target, errors={"policy": "dead-letter"})
    found = "\n".join(problems(file if has_admin_url else file.update(pulsar={"adminUrl": None})))
    for name in topic, target, f"{target}-dlq":
        assert f"{name} does not exist" in found
    assert [
        name for name in pulsar.admin("GET", f"persistent/{namespace}") if "/__" not in name
    ] == []


def test_a_missing_namespace_is_an_error(connector, problems):
    (problem,) = problems(connector(target="public/absent/topic"), code=1)
    assert "namespaces create public/absent" in problem


def test_each_absent_server_is_named(connector, problems):
    kafka_at, pulsar_at, registry_at = (f"{LOOPBACK}:{free_port()}" for _ in range(3))
    properties = {"schema.registry.url": f"http://{registry_at}"}
    configs = AVRO | {"bootstrapServers": kafka_at, "consumerConfigProperties": properties}
    found = problems(connector(configs=configs, pulsar={"serviceUrl": f"pulsar://{pulsar_at}"}), 1)
    assert all(at in "\n".join(found) for at in (kafka_at, pulsar_at, registry_at))


def test_deduplication_off_is_an_error_until_cured(connector, problems, pulsar):
    target = pulsar.topic()
    file = connector(target=target, processingGuarantees="EFFECTIVELY_ONCE")
    (error,) = problems(file, code=1)
    assert "deduplication is off" in error and f"set-deduplication --enable {target}" in error
    pulsar.topic_admin("POST", target, "/deduplicationEnabled", True)
    assert problems(file) == []


def test_a_topic_that_keeps_nothing_is_an_error_only_if_the_bridge_will_not_keep_it(
    connector, problems, pulsar
):
    target = pulsar.topic(2)
    file = connector(target=target)
    assert problems(file) == []
    (error,) = problems(file.update(keepMessages=False), code=1)
    assert "neither subscription nor retention" in error and "keepMessages" in error
    pulsar.keep(target)
    assert problems(file) == []


def test_what_a_namespace_forbids_is_an_error(connector, problems, pulsar):
    for policy, expected in [
        ("Subscription", "nothing would keep the messages"),
        ("Topic", "the broker will not create it"),
    ]:
        override = {f"auto{policy}CreationOverride": {f"allowAuto{policy}Creation": False}}
        target = pulsar.name(namespace=pulsar.namespace(**override))
        assert expected in problems(connector(target=target), code=1)[-1]


def test_a_connector_that_runs_is_no_stranger_in_its_group(bridge, connector, problems, kafka):
    topic = kafka.topic()
    kafka.produce(topic, [b"one"])
    file = connector(topic)
    bridge.start(file).until(lambda: kafka.caught_up(file.group, topic), "a commit")
    assert problems(file) == []


def test_every_topic_of_a_pattern_is_sampled(connector, problems, kafka, pulsar):
    prefix = unique("many")
    topics = [kafka.topic(2, f"{prefix}-{number}") for number in range(12)]
    for topic in topics:
        kafka.produce(
            topic, [{"value": value, "partition": 1} for value in [b"1"] * 300 + [b"{"] * 2]
        )
    configs = {"topic": None, "topicPattern": f"{prefix}-.*", "valueDeserializationClass": "json"}
    found = problems(connector(topics[0], configs=configs), code=1)
    assert sorted(line.split()[1] for line in found) == sorted(topics)


@pytest.mark.parametrize("key_format", ["string", "int"])
def test_a_refused_schema_is_an_error_and_a_stricter_rule_a_warning_until_cured(
    key_format, bridge, connector, problems, kafka, pulsar, registry
):
    target, configs = pulsar.topic(), with_registry(registry, keyDeserializationClass=key_format)
    first = connector(avro_topic(kafka, registry, "int"), target, configs=configs)
    bridge.catch_up(first)
    (stricter,) = problems(first)
    assert "(FULL) is stricter than the registry's" in stricter

    widened = connector(avro_topic(kafka, registry, "long"), target, configs=configs)
    refusal, _ = problems(widened, code=1)
    assert "would refuse the schema" in refusal and f"ALWAYS_COMPATIBLE {target}" in refusal
    bridge.catch_up(widened, code=1)
    pulsar.topic_admin("PUT", target, "/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    assert problems(widened) == []
    bridge.catch_up(widened)


def test_another_type_of_schema_is_found_without_the_admin_api(connector, problems, pulsar):
    target = pulsar.topic()
    pulsar.admin("POST", f"schemas/{target.removeprefix('persistent://')}/schema", AVRO_SCHEMA)
    configs = {"valueDeserializationClass": "string"}
    unchecked, refusal = problems(
        connector(None, target, configs=configs, pulsar={"adminUrl": None}), code=1
    )
    assert "adminUrl" in unchecked and "it holds AVRO, and ours is STRING" in refusal


def test_a_bad_next_record_and_expired_ones_are_errors(connector, problems, kafka):
    topic = kafka.topic()
    kafka.produce(topic, [b"1", b"2", b"{"])
    file = connector(topic, configs={"valueDeserializationClass": "json"})
    kafka.commit(file.group, topic, [0])
    kafka.delete_before(topic, 2)
    expired, bad = problems(file, code=1)
    assert "removed 2 records" in expired and "offset 2 would stop the connector" in bad
    kafka.commit(file.group, topic, [2])
    (skipped,) = problems(file.update(errors={"policy": "skip"}))
    assert "offset 2 would be skipped" in skipped
    assert (
        problems(file.update(configs={"groupId": unique("new"), "autoOffsetReset": "latest"})) == []
    )


def test_a_table_is_checked_by_its_inputs_and_its_output(connector, problems, kafka, pulsar):
    target, absent = pulsar.topic(dedup=True), unique("absent")
    pulsar.admin("POST", f"schemas/{target.removeprefix('persistent://')}/schema", AVRO_SCHEMA)
    join = {"type": "left", "as": "order", "with": [{"topic": absent, "as": "customer"}]}
    file = connector(None, target, configs={"valueDeserializationClass": "string"}, join=join)
    missing, refusal = problems(file, code=1)
    assert f"{absent} does not exist" in missing and "it holds AVRO, and ours is JSON" in refusal
    assert [name for name in kafka.topics() if file.group in name] == []


def test_an_empty_pattern_and_a_topic_that_stores_nothing_are_warnings(connector, problems):
    configs = {"topic": None, "topicPattern": unique("absent") + ".*"}
    target = "non-persistent://public/default/gone"
    found = problems(connector(None, target, configs=configs, processingGuarantees="ATMOST_ONCE"))
    assert "no Kafka topic matches" in found[0] and "stores nothing" in found[-1]


@pytest.mark.parametrize(("asked", "partitions"), [("kafka", 3), (2, 2), (0, 0)])
def test_a_missing_target_is_created_with_its_policies(
    asked, partitions, bridge, connector, problems, kafka, pulsar
):
    topic, target = kafka.topic(3), pulsar.name()
    kafka.produce(topic, [b"one"])
    wanted = {
        "partitions": asked,
        "retention": {"time": "2h"},
        "schemaCompatibility": "ALWAYS_COMPATIBLE",
    }
    file = connector(topic, target, processingGuarantees="EFFECTIVELY_ONCE", createTopic=wanted)
    assert problems(file) == []
    bridge.catch_up(file.update(parallelism=2))
    assert pulsar.partitions(target) == partitions and len(pulsar.read(target)) == 1
    assert pulsar.topic_admin("GET", target, "/deduplicationEnabled") is True
    assert pulsar.topic_admin("GET", target, "/retention")["retentionTimeInMinutes"] == 120
    assert pulsar.topic_admin("GET", target, "/schemaCompatibilityStrategy") == "ALWAYS_COMPATIBLE"
    assert pulsar.topic_admin("GET", target, "/properties") == {}


def test_only_an_unfinished_topic_of_ours_is_altered(bridge, connector, kafka, pulsar):
    topic, theirs, unfinished = kafka.topic(), pulsar.topic(), pulsar.name()
    kafka.produce(topic, [b"one"])
    pulsar.topic_admin("PUT", unfinished, "", {"kafka2pulsar.unfinished.v1": "true"})
    for target in theirs, unfinished:
        bridge.catch_up(
            connector(topic, target, createTopic={"partitions": 4, "retention": {"time": "2h"}})
        )
    assert pulsar.partitions(theirs) == 0
    assert pulsar.topic_admin("GET", theirs, "/retention") is None
    assert pulsar.topic_admin("GET", unfinished, "/retention")["retentionTimeInMinutes"] == 120


def test_a_record_that_the_target_cannot_take_is_found(bridge, kafka, pulsar):
    large, empty = kafka.topic(config={"max.message.bytes": "10000000"}), kafka.topic()
    kafka.produce(large, [os.urandom(6 << 20)])
    kafka.produce(empty, [{"key": b"k", "value": b""}])
    compacted = pulsar.topic(namespace=pulsar.namespace(compaction_threshold=1 << 30))
    for topic, cause in (large, "takes at most"), (empty, "for a tombstone"):
        connector = bridge.connector(topic, compacted, pulsar={"adminUrl": pulsar.admin_url})
        result = bridge.run("check", connector, "--connect")
        assert (result.code, cause in " ".join(result.stdout.split())) == (1, True)
