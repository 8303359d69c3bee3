"""Protobuf files as Java's serializer registers them: as text."""

from harness.registry import framed
from harness.support import unique

from .copying import DEAD_LETTERS
from .encoding import compiled, indexes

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
