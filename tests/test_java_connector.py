"""The same files and records, through Pulsar IO's Kafka source and through ours."""

import json
import struct
from dataclasses import dataclass

import pytest
from harness import java_connector
from harness.bridge import USUAL_TIMING, Bridge, Connector
from harness.registry import framed
from harness.support import unique

BLOBS = [b"plain", b"", b"\xff\x00\xfe", bytes(range(256))]
SAMPLES = {
    "String": [text.encode() for text in ["plain", "", "żółć 🚀", " padded\n"]],
    "ByteArray": BLOBS,
    "ByteBuffer": BLOBS,
    "Bytes": BLOBS,
    "Short": [struct.pack(">h", n) for n in (0, -1, 10, 2**15 - 1)],
    "Integer": [struct.pack(">i", n) for n in (0, -1, 10, 2**31 - 1)],
    "Long": [struct.pack(">q", n) for n in (0, -1, 10, 2**63 - 1)],
    "Float": [struct.pack(">f", n) for n in (0, -1.5, 1e30, 0.1)],
    "Double": [struct.pack(">d", n) for n in (0, -1.5, 1e300, 0.1)],
}
CLASSES = [*SAMPLES, "Avro"]

FIELDS = [{"name": "id", "type": "long", "doc": "Never reused"}]
NOTE = {"name": "note", "type": ["null", "string"], "default": None}


@dataclass(frozen=True)
class Case:
    key: str
    value: str
    copy_headers: bool = True
    string_source: bool = False
    guarantee: str = "ATLEAST_ONCE"

    def __str__(self):
        marks = [
            "" if self.copy_headers else "-no-headers",
            "-KafkaStringSource" * self.string_source,
            "" if self.guarantee == "ATLEAST_ONCE" else f"-{self.guarantee}",
        ]
        return f"{self.key}-{self.value}{''.join(marks)}"


# A string key gives a plain schema and any other gives KeyValue, so each class is a value in both.
CASES = [
    *(Case("String", value) for value in CLASSES),
    *(Case(key, value) for key, value in zip(CLASSES[1:], CLASSES, strict=False)),
    Case("Avro", "Avro"),
    Case("String", "ByteArray", copy_headers=False),
    Case("String", "ByteArray", string_source=True),
    Case("Long", "Avro", guarantee="EFFECTIVELY_ONCE"),
]


def class_name(kind):
    if kind == "Avro":
        return "io.confluent.kafka.serializers.KafkaAvroDeserializer"
    return f"org.apache.kafka.common.serialization.{kind}Deserializer"


def records_for(case, avro):
    """Only what the Java connector survives: no null header, and few nulls elsewhere."""
    samples = {**SAMPLES, "Avro": avro}
    keys = samples[case.key]
    values = samples["String" if case.string_source else case.value]
    headers = [("trace", b"abc"), ("h", b"1"), ("h", b"2"), ("empty", b""), ("raw", b"\xff\x00")]
    records = [
        {"key": key, "value": value, "headers": headers[:count]}
        for key in keys
        for count, value in enumerate(values, start=2)
    ]
    records.append({"key": keys[0], "value": values[0]})
    if case.key != "Avro":
        records.append({"key": None, "value": values[-1]})
    if case.key != "String" and case.value != "Avro":
        records.append({"key": keys[-1], "value": None})
    return records


@dataclass
class Copies:
    source: str
    count: int
    java: Connector
    ours: Connector


@pytest.fixture(scope="module")
def copies(servers, kafka, pulsar, registry, tmp_path_factory):
    order = {"type": "record", "name": "Order", "namespace": "shop", "fields": FIELDS}
    old, new = registry.register(order), registry.register({**order, "fields": [*FIELDS, NOTE]})
    avro = [framed(old, b"\x02"), framed(old, b"\x54"), framed(new, b"\x06\x00")]
    avro.append(framed(new, b"\x08\x02\x04hi"))

    bridge = Bridge(servers, tmp_path_factory.mktemp("java"))
    copies = {}
    for case in CASES:
        topic, records = kafka.topic(), records_for(case, avro)
        kafka.produce(topic, records)
        keys = {
            "processingGuarantees": case.guarantee,
            "configs": {
                **USUAL_TIMING,
                "keyDeserializationClass": class_name(case.key),
                "valueDeserializationClass": class_name(case.value),
                "copyHeadersEnabled": case.copy_headers,
                "autoCommitEnabled": False,
                "consumerConfigProperties": {"schema.registry.url": registry.url},
            },
        }
        if case.string_source:
            keys["className"] = "org.apache.pulsar.io.kafka.KafkaStringSource"
        dedup = case.guarantee == "EFFECTIVELY_ONCE"
        java, ours = (
            java_connector.source_file(bridge, topic, pulsar.topic(3, dedup), **keys)
            for _ in range(2)
        )
        pulsar.keep(java.document["topicName"])
        copies[case] = Copies(topic, len(records), java, ours)

    with bridge:
        process = java_connector.start(bridge, [copy.java for copy in copies.values()])
        process.until(
            lambda: all(kafka.caught_up(c.java.group, c.source) for c in reversed(copies.values())),
            "the Java connector's commits",
            timeout=400,
        )
        process.stop()
    bridge.catch_up(*(copy.ours for copy in copies.values()), "--pulsar-url", servers.pulsar)
    return copies


def parsed(schema):
    """Schemas are equal if their JSON is, however it is spaced."""
    return {**schema, "data": json.loads(schema["data"] or "null"), "timestamp": 0, "version": 0}


def view(pulsar, connector):
    """All that a consumer can see, but for times and where keyless records go."""
    target = connector.document["topicName"]
    schemas = {schema["version"]: parsed(schema) for schema in pulsar.schemas(target)}
    messages = [
        {
            "partition": None if message.key is None else message.partition,
            "key": (message.key, message.binary_key),
            "payload": message.payload,
            "properties": message.properties,
            "schema": schemas.get(message.schema_version),
            "decoded": (message.value, message.decode_error),
        }
        for message in pulsar.read(target, decode=True)
    ]
    return sorted(messages, key=lambda message: message["partition"] is None)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_consumers_cannot_tell_the_two_apart(copies, pulsar, case):
    java, ours = view(pulsar, copies[case].java), view(pulsar, copies[case].ours)

    assert len(java) == copies[case].count
    assert [message["decoded"][1] for message in ours] == [None] * len(java)
    assert ours == java


def test_takes_over_the_java_connectors_file_group_and_topic(copies, bridge, kafka, pulsar):
    """On a topic whose schema and deduplication marks the Java connector has left."""
    copy = copies[CASES[-1]]
    target = copy.java.document["topicName"]
    first = kafka.consume(copy.source)[0]
    marker = unique("after")
    later = {"key": first.key(), "value": first.value(), "headers": [(marker, b"")]}
    kafka.produce(copy.source, [later])
    schemas = pulsar.schemas(target)

    bridge.catch_up(copy.java, "--pulsar-url", pulsar.url)

    messages = pulsar.read(target)
    assert len(messages) == copy.count + 1
    assert sum(marker in message.properties for message in messages) == 1
    assert pulsar.schemas(target) == schemas
