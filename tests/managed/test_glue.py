"""Records from AWS Glue's own serializer, with moto as the registry."""

import base64
import json
import os
import subprocess
import uuid
import zlib
from contextlib import closing
from pathlib import Path

import boto3
import pytest
import yaml
from formats.encoding import compiled, record
from harness import jvm
from harness.registry import framed
from harness.sink import sink_file
from harness.support import ROOT, unique

from .aws import REGION, Aws

GLUE_VERSION = "1.1.27"
CLASS = "com.amazonaws.services.schemaregistry.deserializers.GlueSchemaRegistryKafkaDeserializer"
ORDER = record("shop.Order", id="int", note="string")
DOCUMENT = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
DECIMAL = "additionalTypes/decimal.proto"
PROTO = f"""syntax = "proto3"; package shop; import "{DECIMAL}";
message B {{ int32 id = 1; additionalTypes.Decimal price = 2; }}
message A {{ map<string, int32> counts = 1; message Z {{ string note = 1; }} }}"""
ROW = {"id": 7, "note": "größe"}
# By name: the format, the schema or message, the value, and Pulsar's type.
SAMPLES = {
    "avro": ("AVRO", json.dumps(ORDER), ROW, "AVRO"),
    "json": ("JSON", json.dumps(DOCUMENT), ROW, "JSON"),
    "last message": ("PROTOBUF", "B", {"id": 7, "price": {"scale": 2}}, "PROTOBUF_NATIVE"),
    "with a map": ("PROTOBUF", "A", {"counts": {"a": 1}}, "PROTOBUF_NATIVE"),
    "nested": ("PROTOBUF", "A.Z", {"note": "größe"}, "PROTOBUF_NATIVE"),
}


@pytest.fixture(scope="module")
def aws(keys):
    with closing(Aws(keys)) as services:
        services.env = services.environment | services.user("reader")
        login = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
        services.glue = boto3.client("glue", REGION, endpoint_url=services.url, **login)
        services.glue.create_registry(RegistryName="tests")
        yield services


@pytest.fixture(scope="module")
def written(aws):
    """Each sample, plain and compressed."""
    built_in = (ROOT / "src/convert/format/protobuf/builtin" / DECIMAL).read_text()
    message = compiled({"shop.proto": PROTO, DECIMAL: built_in})

    def line(kind, schema, value, codec):
        parts = [schema, json.dumps(value)]
        if kind == "PROTOBUF":
            one = message(f"shop.{schema}")(**value)
            file, body = (one.DESCRIPTOR.file.serialized_pb, one.SerializeToString())
            parts = [base64.b64encode(file).decode(), schema, base64.b64encode(body).decode()]
        return "\t".join([unique("schema"), kind, codec, *parts]) + "\n"

    lines = [line(*it[:3], codec) for it in SAMPLES.values() for codec in ("NONE", "ZLIB")]
    libraries = jvm.classpath("glue", GLUE_VERSION)
    classes = jvm.compiled(Path(__file__).parent / "java/WriteGlue.java", libraries)
    command = ["java", *jvm.LIGHT, "-cp", f"{classes}:{libraries}", "WriteGlue", aws.url]
    output = subprocess.check_output(
        command, input="".join(lines).encode(), env=os.environ | aws.env
    )
    values = [base64.b64decode(it) for it in output.split()]
    assert [it[1] for it in values] == [0, 5] * len(SAMPLES)
    return {name: values[2 * n : 2 * n + 2] for n, name in enumerate(SAMPLES)}


@pytest.fixture
def copy(bridge, kafka, pulsar, aws):
    """Gives the file for a topic of these values."""

    def write(values, properties=None, **changes):
        kafka.produce(topic := kafka.topic(), values)
        glue = {"region": REGION, "endpoint": aws.url, "registry.name": "tests"}
        configs = {
            "valueDeserializationClass": CLASS,
            "consumerConfigProperties": glue | (properties or {}),
        }
        return bridge.connector(topic, pulsar.name(), configs=configs, **changes)

    return write


@pytest.mark.parametrize("name", SAMPLES)
def test_pulsars_java_client_decodes_it(name, written, copy, bridge, pulsar, aws):
    file = copy([*written[name], {"key": b"gone", "value": None}])
    assert "WARN" not in bridge.catch_up(file, env=aws.env).stderr

    *_, value, kind = SAMPLES[name]
    messages = pulsar.read(target := file.document["topicName"], decode=True)
    assert [it.value for it in messages] == [value, value, None]
    assert [it["type"] for it in pulsar.schemas(target)] == [kind]
    version = str(uuid.UUID(bytes=written[name][0][2:18]))
    assert messages[0].properties["__kafka_value_schema_id"] == version
    assert bridge.run("verify", file, "--strict", env=aws.env).code == 0


def test_the_secondary_deserializer_gets_the_rest(written, copy, bridge, pulsar, aws, registry):
    confluents = framed(registry.register(ORDER), b"\x02\x00")
    secondary = {"secondaryDeserializer": "io.confluent.kafka.serializers.KafkaAvroDeserializer"}
    file = copy([confluents, *written["avro"], confluents], secondary)
    assert "schema.registry.url: missing" in bridge.run("check", file).stderr

    file.update(configs={"consumerConfigProperties": {"schema.registry.url": registry.url}})
    bridge.catch_up(file, env=aws.env)

    values = [it.value for it in pulsar.read(file.document["topicName"], decode=True)]
    assert values == [{"id": 1, "note": ""}, ROW, ROW, {"id": 1, "note": ""}]


def test_top_level_bytes_lose_their_length(copy, bridge, pulsar, aws):
    place = {"RegistryId": {"RegistryName": "tests"}, "SchemaName": unique("bytes")}
    new = aws.glue.create_schema(
        **place, DataFormat="AVRO", Compatibility="NONE", SchemaDefinition='"bytes"'
    )
    file = copy([b"\3\0" + uuid.UUID(new["SchemaVersionId"]).bytes + b"\x04hi"])
    bridge.catch_up(file, env=aws.env)

    assert [it.payload for it in pulsar.read(file.document["topicName"])] == [b"hi"]


def test_what_is_not_glues_is_a_bad_record_with_its_cause(written, copy, bridge, pulsar, aws):
    (plain, packed), proto = written["avro"], written["nested"][0]
    bad = {
        b"{}": "secondaryDeserializer",
        plain[:17]: "lacks AWS Glue's framing",
        packed[:-6]: "cannot be unpacked",
        packed[:18] + zlib.compress(bytes(65 << 20)): "over 64 MiB",
        proto[:18] + b"\x04": "none of its messages",
        b"\3\0" + bytes(16): "does not know",
    }
    file = copy([*bad, plain], errors={"policy": "dead-letter"})
    bridge.catch_up(file, env=aws.env)

    target = file.document["topicName"]
    assert [it.value for it in pulsar.read(target, decode=True)] == [ROW]
    for letter, (value, cause) in zip(pulsar.read(f"{target}-dlq"), bad.items(), strict=True):
        assert letter.payload == value and cause in letter.properties["__kafka_error"]


def test_an_outage_of_glue_skips_nothing(written, copy, bridge, pulsar, aws):
    file, aws.is_down = copy(written["avro"], errors={"policy": "skip"}), True
    try:
        process = bridge.start(file, env=aws.env)
        process.wait_for_log("Glue's schema registry answered 503")
    finally:
        aws.is_down = False

    assert len(pulsar.wait_for(file.document["topicName"], 2)) == 2


def test_discover_and_check_know_the_framing(written, copy, bridge, aws):
    file = copy(written["avro"]).update(configs={"valueDeserializationClass": "string"})
    assert (
        "are glue from the registry" in bridge.run("check", file, "--connect", env=aws.env).stdout
    )

    file.update(configs={"valueDeserializationClass": None})
    found = bridge.run("discover", "--defaults", file, env=aws.env)
    assert "glue" in json.dumps(yaml.safe_load(found.stdout))


def test_it_is_only_read(written, copy, bridge, kafka, aws):
    file = copy(written["avro"])
    bridge.catch_up(file, env=aws.env)
    names = ["--from", file.document["topicName"], "--to", (back := kafka.topic())]
    sink = sink_file(bridge, "in", "out", configs={"valueSerializerClass": "glue"})

    assert "only read" in bridge.run("restore", file, *names, env=aws.env).stderr
    assert kafka.consume(back) == []
    assert "only read" in bridge.run("check", sink).stderr
    assert "only read" in bridge.run("check", file.update(mirror=True)).stderr
