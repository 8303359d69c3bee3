"""Records written by Confluent's own Python serializers."""

import datetime
import json
import uuid

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from .encoding import compiled, record
from .samples import AVRO_POINT, OBJECT_SCHEMA
from .stand_in import schema_reply


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        yield client


def bridged(copy, name, key, value):
    """`key` and `value` are each a serializer and what it is given."""
    topic = copy.kafka.topic()
    halves = {
        field.value: serializer(datum, SerializationContext(topic, field))
        for field, (serializer, datum) in [(MessageField.KEY, key), (MessageField.VALUE, value)]
    }
    copy.kafka.produce(topic, [halves])
    [pair] = copy(topic, name, name).values
    return pair


def test_avro(copy, client):
    day = {"type": "int", "logicalType": "date"}
    schema = record("shop.Order", note=["null", "string"], day=day, at=AVRO_POINT)
    order = {"note": "größe", "day": datetime.date(1970, 1, 3), "at": {"x": 1, "label": ""}}
    key, value = AvroSerializer(client, '"string"'), AvroSerializer(client, json.dumps(schema))
    pair = bridged(copy, "avro", (key, "k"), (value, order))
    assert pair == {"key": "k", "value": {**order, "day": 2}}


def test_avro_bytes(copy, client):
    half = (AvroSerializer(client, '"bytes"'), b"\xff\0")
    assert bridged(copy, "avro", half, half) == {"key": "/wA=", "value": "/wA="}


def test_protobuf(copy, client):
    class_of = compiled(
        {
            "tag.proto": 'syntax = "proto3"; package common; message Tag { string name = 1; }',
            "order.proto": """syntax = "proto3"; package shop;
                import "tag.proto"; import "google/type/date.proto";
                message Other {}
                message Order {
                    map<string, common.Tag> tags = 1;
                    google.type.Date day = 2;
                    message Key { int32 id = 1; }
                    message Decoy { int32 wrong = 1; }
                }""",
        }
    )
    expected = {"key": {"id": 7}, "value": {"tags": {"a": {"name": "b"}}, "day": {"month": 3}}}
    key, value = (
        (ProtobufSerializer(class_of(name), client), class_of(name)(**expected[half]))
        for half, name in [("key", "shop.Order.Key"), ("value", "shop.Order")]
    )
    assert bridged(copy, "protobuf", key, value) == expected


def test_json_schema(copy, client):
    serializer = JSONSerializer(json.dumps({**OBJECT_SCHEMA, "title": "Order"}), client)
    key, value = {"id": 7}, {"items": [{"name": "größe"}], "sum": 1.5}
    pair = bridged(copy, "json-schema", (serializer, key), (serializer, value))
    assert pair == {"key": key, "value": value}


def test_a_guid_in_a_header(copy, stand_in):
    guid, point = str(uuid.uuid4()), {"x": 1, "label": "a"}
    reply = schema_reply(AVRO_POINT, id=1, guid=guid, subject="s", version=1)
    stand_in.replies["/subjects/s/versions/latest"] = reply
    stand_in.replies[f"/schemas/guids/{guid}"] = reply
    settings = {
        "auto.register.schemas": False,
        "use.latest.version": True,
        "subject.name.strategy": lambda *_: "s",
        "schema.id.serializer": header_schema_id_serializer,
    }
    headers = []
    with SchemaRegistryClient({"url": stand_in.url}) as client:
        serializer = AvroSerializer(client, json.dumps(AVRO_POINT), conf=settings)
        value = serializer(point, SerializationContext("t", MessageField.VALUE, headers))

    [message] = copy([{"value": value, "headers": headers}], "avro", registry=stand_in.url).messages
    assert message.value == point
    assert message.properties["__kafka_value_schema_id"] == guid
    assert json.loads(message.properties["__kafka_headers"])[0][0] == "__value_schema_id"
