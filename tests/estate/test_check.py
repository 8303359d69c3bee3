"""`check --connect` finds what does not fit in the records themselves, and in the policies."""

import pytest
from formats.encoding import indexes, registered_avro
from harness.registry import framed

from .estate import COMPACTED, ORDER, PROTO


@pytest.fixture
def check(bridge, pulsar, servers):
    def check(topic, configs=None, target=None, **more):
        """The exit code, and the warnings and errors."""
        configs = {"consumerConfigProperties": {"schema.registry.url": servers.registry}} | (
            configs or {}
        )
        # The suite's Kafka takes larger records than its Pulsar.
        more.setdefault("producerConfig", {"chunkingEnabled": True})
        more = {"pulsar": {"adminUrl": servers.admin}, "createTopic": {}, **more}
        connector = bridge.connector(topic, target or pulsar.name(), configs=configs, **more)
        result = bridge.run("check", connector, "--connect", "--json")
        found = result.json()["connectors"][0]["servers"]
        return result.code, [it["message"] for it in found if it["level"] != "ok"]

    return check


def test_framed_avro_read_as_string(check, kafka, registry):
    topic, as_text = kafka.topic(), {"valueDeserializationClass": "string"}
    kafka.produce(topic, registered_avro(registry, ORDER, {"id": 1, "note": "a"}))

    _, [message] = check(topic, as_text)
    assert "are avro from the registry, and are read as string" in message
    _, [message] = check(topic, as_text | {"consumerConfigProperties": {}})
    assert "start with a schema id" in message
    assert check(topic) == (0, [])


def test_several_record_types(check, kafka, registry):
    topic, schema_id = kafka.topic(), registry.register(PROTO, "PROTOBUF")
    kinds = [b"\0"] * 200 + [indexes(1)] * 200 + [indexes(2)] * 100 + [b"\0"]
    kafka.produce(topic, [framed(schema_id, kind) for kind in kinds])
    protobuf = {"valueDeserializationClass": "protobuf"}

    code, [message] = check(topic, protobuf)
    assert (code, "several record types (Opened, Paid, Shut)" in message) == (1, True)
    lax = {"schemaCompatibility": "ALWAYS_COMPATIBLE"}
    assert check(topic, protobuf, createTopic=lax) == (0, [])


def test_a_format_that_changes_in_the_middle(check, kafka):
    topic = kafka.topic()
    kafka.produce(topic, [b"{}"] * 200 + [b"text"] * 100 + [b"{}"] * 200)

    code, [message] = check(topic, {"valueDeserializationClass": "json"})
    assert (code, "not valid JSON" in message) == (1, True)


def test_a_size_limit_above_pulsars(check, kafka):
    topic = kafka.topic(config={"max.message.bytes": "10000000"})

    _, [message] = check(topic, producerConfig={})
    assert "Kafka takes records of 10000000 bytes" in message
    assert check(topic, producerConfig={"chunkingEnabled": True}) == (0, [])


def test_a_compacted_source_whose_target_is_not(check, kafka):
    topic = kafka.topic(config=COMPACTED)

    _, [message] = check(topic)
    assert "Pulsar does not compact" in message
    for choice in ("kafka", False):
        assert check(topic, createTopic={"compaction": choice}) == (0, [])


@pytest.mark.parametrize("exists", [False, True])
def test_policies_that_hurt_a_copy(check, kafka, pulsar, exists):
    namespace = pulsar.namespace(message_ttl_in_seconds=3600)
    quota = {"limitSize": 1 << 20, "policy": "consumer_backlog_eviction"}
    pulsar.admin("POST", f"namespaces/{namespace}/backlogQuota", quota)
    pulsar.admin("POST", f"namespaces/{namespace}/publishRate", {"publishThrottlingRateInMsg": 10})
    target = pulsar.topic(namespace=namespace) if exists else pulsar.name(namespace=namespace)

    code, [ttl, backlog, rate] = check(kafka.topic(), target=target)

    assert code == 0
    assert "has not read in 1h" in ttl and "drops messages" in backlog and "10 messages" in rate
