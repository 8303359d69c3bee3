"""Protobuf files as Java's serializer registers them: as text."""

import base64

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from harness.registry import framed
from harness.support import unique

from .copying import DEAD_LETTERS
from .encoding import compiled, indexes
from .stand_in import schema_reply

SYNTAX = 'syntax = "proto3";'


def test_indexes_pick_the_message_with_or_without_a_package(copy, registry):
    messages = """
        message First { string a = 1; }
        message Second {
            map<string, int32> counts = 1;
            message Inner { optional int32 b = 1; message Deep { bool c = 1; } }
        }"""
    values = [
        ("First", b"\0", {"a": "short form"}),
        ("Second", indexes(1), {"counts": {"x": 1}}),
        ("Second.Inner", indexes(1, 0), {"b": 0}),
        ("Second.Inner.Deep", indexes(1, 0, 0), {"c": True}),
    ]
    class_of = compiled({"a.proto": SYNTAX + messages})
    bodies = [path + class_of(name)(**value).SerializeToString() for name, path, value in values]
    namespace = copy.pulsar.namespace(schema_compatibility_strategy="ALWAYS_COMPATIBLE")
    copies = []
    for package in ("package shop.v1;", ""):
        schema_id = registry.register(SYNTAX + package + messages, "PROTOBUF")
        records = [framed(schema_id, body) for body in [*bodies, indexes(2)]]
        target = copy.pulsar.name(namespace=namespace)
        copies.append(copy.prepare(records, "protobuf", target=target, errors=DEAD_LETTERS))
    copy.run(*copies)
    for copied in copies:
        assert copied.values == [value for _, _, value in values]
        [cause] = copied.causes
        assert cause.endswith("no message has the indexes [2]")


def test_references_and_built_in_imports_reach_the_consumer(copy, registry):
    files = {
        "common/id.proto": f"{SYNTAX} package common; message Id {{ string text = 1; }}",
        "common/party.proto": f"""{SYNTAX} package common; import "common/id.proto";
            message Party {{ Id id = 1; }}""",
        "bill.proto": f"""{SYNTAX} package shop;
            import "common/id.proto"; import "common/party.proto";
            import "google/protobuf/timestamp.proto"; import "google/type/date.proto";
            import "confluent/type/decimal.proto";
            message Bill {{
                common.Id id = 1; common.Party payer = 2; google.protobuf.Timestamp at = 3;
                google.type.Date due = 4; confluent.type.Decimal sum = 5;
            }}""",
    }
    references = []
    for path, text in files.items():
        subject = unique(path)
        schema_id = registry.register(text, "PROTOBUF", subject, references)
        references.append({"name": path, "subject": subject, "version": 1})
    plain = {"id": {"text": "b"}, "payer": {"id": {"text": "p"}}, "due": {"year": 2026}}
    bill = compiled(files)("shop.Bill")(**plain, at={"seconds": 60}, sum={"scale": 2})
    topic = copy.topic([framed(schema_id, b"\0" + bill.SerializeToString())])

    first = copy(topic, "protobuf")
    copy(topic, "protobuf", target=first.target)
    assert first.values == [{**plain, "at": "1970-01-01T00:01:00Z", "sum": {"scale": 2}}] * 2
    assert len(first.schemas) == 1, "another process must make the same bytes of the schema"


def test_what_only_protoc_refuses_reaches_the_consumer(copy, stand_in):
    """Confluent's registry stores all this. The option is from its converter for Kafka Connect."""
    text = f"""{SYNTAX} package my-db.2024; import "gone.proto";
        message Value {{
            int32 qty = 1 [(confluent.field_meta) = {{
                params: [{{key: "connect.type", value: "int16"}}]
            }}];
            string a_b = 2; string aB = 3; Size size = 4; map<string, Colour> colours = 5;
        }}
        enum Size {{ UNKNOWN = 0; LARGE = 1; }}
        enum Colour {{ UNKNOWN = 0; RED = 1; }}"""
    stand_in.replies["/schemas/ids/1"] = schema_reply(text, schemaType="PROTOBUF")
    body = b"\x08\x07" + b"\x12\x01x" + b"\x20\x01" + b"\x2a\x05\x0a\x01k\x10\x01"
    copied = copy([framed(1, b"\0" + body)], "protobuf", registry=stand_in.url)
    assert copied.values == [{"qty": 7, "a_b": "x", "size": "LARGE", "colours": {"k": "RED"}}]


def test_an_editions_descriptor_is_refused_by_name(copy, stand_in):
    file = FileDescriptorProto(name="a.proto", syntax="editions", message_type=[{"name": "M"}])
    text = base64.b64encode(file.SerializeToString()).decode()
    stand_in.replies["/schemas/ids/1"] = schema_reply(text, schemaType="PROTOBUF")
    copied = copy([framed(1, b"\0")], "protobuf", registry=stand_in.url, code=1)
    assert "Protobuf editions" in copied.log
