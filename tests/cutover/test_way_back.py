"""Producers and groups that have moved to Pulsar go back to Kafka."""

import base64
import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from formats.encoding import compiled, record, registered_avro
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from harness import plant
from harness.plant import publish
from harness.support import call, unique
from pulsar import Client, ConsoleLogger, ConsumerType, LoggerLevel

from .copy import member

ORDER = record("shop.Order", id="int")
NOTED = {**ORDER, "fields": [*ORDER["fields"], {"name": "note", "type": "string", "default": ""}]}
NATIVE = ["--native", "--from"]


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        yield client


@pytest.fixture
def registered_copy(new_copy, servers):
    def make(name, records=(), **properties):
        properties = {"schema.registry.url": servers.registry, **properties}
        return new_copy(
            records,
            configs={"valueDeserializationClass": name, "consumerConfigProperties": properties},
        )

    return make


def send_from_java(copy, *messages):
    copy.pulsar.keep(copy.target)
    plant.send_from_java(copy.pulsar.url, *((copy.target, *it) for it in messages))


def go_back(copy, *flags, code=0):
    return copy.run("restore", *NATIVE, copy.target, "--to", copy.topic, *flags, code=code)


def decoded(copy, deserializer):
    context = SerializationContext(copy.topic, MessageField.VALUE)
    return [deserializer(it.value(), context) for it in copy.kafka.consume(copy.topic)]


def test_two_versions_of_an_avro_schema_from_javas_producer(registered_copy, client, registry):
    copy = registered_copy("avro")
    subject, values = f"{copy.topic}-value", [{"id": 1}, {"id": 2, "note": "n"}, {"id": 3}]
    as_java = {"type": "record", "name": "Order", "namespace": "shop", "fields": ORDER["fields"]}
    known = registry.register(json.dumps(as_java, separators=(",", ":")), subject=subject)
    send_from_java(
        copy,
        *(
            ("AVRO", json.dumps(it), value)
            for it, value in zip([ORDER, NOTED, ORDER], values, strict=True)
        ),
    )

    assert go_back(copy, "--dry-run", "--json").json()["new_versions"] == [subject]
    assert client.get_versions(subject) == [1]
    go_back(copy)

    assert decoded(copy, AvroDeserializer(client)) == values
    assert int.from_bytes(copy.kafka.consume(copy.topic)[0].value()[1:5], "big") == known


def test_protobuf_with_an_import_from_javas_producer(registered_copy, client):
    tag = f"{unique('tag')}.proto"
    order = compiled(
        {
            tag: 'syntax = "proto3"; package common; message Tag { string name = 1; }',
            "order.proto": f"""syntax = "proto3"; package shop; import "{tag}";
                message Other {{}} message Order {{ common.Tag tag = 1; }}""",
        }
    )("shop.Order")
    files, copy = FileDescriptorSet(), registered_copy("protobuf")
    for file in (*order.DESCRIPTOR.file.dependencies, order.DESCRIPTOR.file):
        file.CopyToProto(files.file.add())
    descriptors = base64.b64encode(files.SerializeToString()).decode()
    send_from_java(copy, ("Order", descriptors, {"tag": {"name": "a"}}))

    assert go_back(copy, "--dry-run", "--json").json()["new_versions"] == [
        tag,
        f"{copy.topic}-value",
    ]
    go_back(copy)

    assert decoded(copy, ProtobufDeserializer(order, schema_registry_client=client)) == [
        order(tag={"name": "a"})
    ]
    assert client.get_versions(tag) == [1]


def test_json_takes_the_subjects_latest_schema(registered_copy, client, pulsar, registry):
    copy = registered_copy("json-schema")
    publish(pulsar.url, copy.target, [[{"content": b'{"n":1}'}]])
    assert "Would register" in go_back(copy, "--dry-run").stdout
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    registry.register(schema, "JSON", f"{copy.topic}-value")

    go_back(copy)

    assert decoded(copy, JSONDeserializer(None, schema_registry_client=client)) == [{"n": 1}]
    publish(pulsar.url, copy.target, [[{"content": b"\2"}]])
    assert "is not JSON" in go_back(copy, "--dry-run", code=1).stderr


def test_what_the_registry_lacks_or_refuses_stops_it_before_any_record(
    registered_copy, client, registry
):
    copy = registered_copy("avro", **{"auto.register.schemas": "false"})
    subject = f"{copy.topic}-value"
    registry.register(record("shop.Order", id="string"), subject=subject)
    call("PUT", f"{registry.url}/config/{subject}", {"compatibility": "FULL"})
    send_from_java(copy, ("AVRO", json.dumps(ORDER), {"id": 1}))

    assert "auto.register.schemas is false" in go_back(copy, code=1).stderr
    copy.file.update(configs={"consumerConfigProperties": {"auto.register.schemas": None}})
    assert "409" in go_back(copy, code=1).stderr
    assert copy.kafka.ends(copy.topic) == [0]

    strategy = "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy"
    copy.file.update(
        configs={"consumerConfigProperties": {"value.subject.name.strategy": strategy}}
    )
    assert go_back(copy, "--json").json()["new_versions"] == [f"{copy.topic}-shop.Order"]
    assert decoded(copy, AvroDeserializer(client)) == [{"id": 1}]


def test_a_message_without_a_schema_is_not_framed_by_a_guess(registered_copy, pulsar):
    copy = registered_copy("avro")
    publish(pulsar.url, copy.target, [[{"content": b"\2"}]])

    assert "no schema that says what it holds" in go_back(copy, code=1).stderr


def test_avro_that_was_copied_in_the_java_form_is_restored(
    registered_copy, client, kafka, registry
):
    copy = registered_copy("avro", registered_avro(registry, ORDER, {"id": 1}))
    copy.file.update(configs={"copyHeadersEnabled": True})

    copy.catch_up().run("restore", "--from", copy.target, "--to", back := kafka.topic())

    copy.topic = back
    assert decoded(copy, AvroDeserializer(client)) == [{"id": 1}]


def acknowledge(copy, subscription, count, is_done):
    client = Client(copy.pulsar.url, logger=ConsoleLogger(LoggerLevel.Error))
    consumer = client.subscribe(copy.target, subscription, ConsumerType.Shared)
    for message in [consumer.receive(60_000) for _ in range(count)]:
        if is_done(message.data()):
            consumer.acknowledge(message)
    client.close()


@pytest.fixture
def moved(new_copy, kafka):
    """Ten records in each of two partitions, and a group of the topic's name that has moved."""
    records = [{"value": b"%d" % n, "partition": n % 2} for n in range(20)]
    alone = {"batchingConfig": {"enabled": False}}
    copy = new_copy(records, sources=2, targets=2, producerConfig=alone).catch_up()
    kafka.commit(copy.topic, copy.topic, [1, 1])
    copy.run("migrate-group", "--group", copy.topic)
    return copy


def reverse(copy, *flags, code=0):
    return copy.run("migrate-group", "--group", copy.topic, "--reverse", *flags, code=code)


def test_a_group_goes_back_to_the_first_record_that_is_not_acknowledged(moved, kafka):
    acknowledge(moved, moved.topic, 18, lambda value: value not in (b"8", b"12"))
    moved.write([{"value": b"not copied", "partition": 1}])

    # No delivery follows the last three of that partition, so they are in doubt.
    assert reverse(moved, "--dry-run", "--json").json()["unacknowledged"] == 5
    assert kafka.committed(moved.topic, moved.topic) == [1, 1]
    reverse(moved)

    assert kafka.committed(moved.topic, moved.topic) == [4, 10]
    assert [it.payload for it in moved.pulsar.read(moved.target, subscription=moved.topic)] == [
        b"8",
        b"12",
    ]


def test_a_group_gets_the_restored_messages_that_are_not_acknowledged(new_copy, kafka, pulsar):
    copy = new_copy([b"copied"]).catch_up()
    kafka.commit(copy.topic, copy.topic, [0])
    copy.run("migrate-group", "--group", copy.topic)
    for value in (b"read", b"unread"):
        publish(pulsar.url, copy.target, [[{"content": value}]])
    acknowledge(copy, copy.topic, 3, lambda value: value != b"unread")
    assert "restore --native" in reverse(copy, code=1).stderr
    go_back(copy)

    assert reverse(copy.catch_up(), "--json").json()["native"] == 1

    assert kafka.committed(copy.topic, copy.topic) == [2]


def test_going_back_is_refused_while_anyone_consumes_or_records_are_gone(moved, kafka):
    with member(kafka, moved.topic, moved.topic):
        assert "is active" in reverse(moved, code=1).stderr
    client = Client(moved.pulsar.url, logger=ConsoleLogger(LoggerLevel.Error))
    client.subscribe(moved.target, moved.topic)
    assert "has consumers" in reverse(moved, code=1).stderr
    client.close()
    assert "--subscription" in reverse(moved, "--subscription", "other", code=1).stderr
    kafka.delete_before(moved.topic, 3)

    assert "--allow-missing" in reverse(moved, code=1).stderr
    assert reverse(moved, "--allow-missing", "--json").json()["missing"] == 2
    assert kafka.committed(moved.topic, moved.topic) == [3, 1]


def test_a_topic_that_does_not_go_back_is_named(moved, kafka):
    kafka.produce(other := kafka.topic(), [b"v"])
    kafka.commit(moved.topic, other, [1])

    assert other in reverse(moved, code=1).stderr
    reverse(moved, "--ignore-topic", other)


def test_no_offset_moves_forward_where_a_partition_lacks_the_subscription(moved, kafka, servers):
    acknowledge(moved, moved.topic, 18, lambda _: True)
    path = f"{moved.target.replace('://', '/')}-partition-0/subscription/{moved.topic}"
    call("DELETE", f"{servers.admin}/admin/v2/{path}")

    reverse(moved)

    assert kafka.committed(moved.topic, moved.topic)[1] == 1


def test_what_was_restored_and_acknowledged_stands_for_no_later_message(new_copy, kafka, pulsar):
    copy = new_copy([b"copied"]).catch_up()
    kafka.commit(copy.topic, copy.topic, [0])
    copy.run("migrate-group", "--group", copy.topic)
    for value in (b"unread", b"read", b"read"):
        publish(pulsar.url, copy.target, [[{"content": value}]])
    go_back(copy)
    publish(pulsar.url, copy.target, [[{"content": b"later"}]])
    acknowledge(copy, copy.topic, 5, lambda value: value in (b"copied", b"read"))

    assert "Kafka lacks 1 messages" in reverse(copy.catch_up(), code=1).stderr
