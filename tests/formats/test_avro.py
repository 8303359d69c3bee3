"""Avro schemas of every shape, and those that Pulsar refuses."""

import json
import re

from harness.registry import framed
from harness.support import unique

from .encoding import avro, record, registered_avro
from .stand_in import schema_reply

ROW = record("shop.Row", n="int")
ALWAYS_COMPATIBLE = {"schema_compatibility_strategy": "ALWAYS_COMPATIBLE"}


def with_field(schema, **field):
    return {**schema, "fields": [*schema["fields"], field]}


def test_each_message_has_the_version_it_was_written_with(copy, registry):
    wider = with_field(ROW, name="note", type="string", default="")
    old = registered_avro(registry, ROW, {"n": 1}, {"n": 3})
    [new] = registered_avro(registry, wider, {"n": 2, "note": "x"})
    copied = copy([old[0], new, {"key": b"k"}, old[1]], "avro")
    assert copied.values == [{"n": 1}, {"n": 2, "note": "x"}, None, {"n": 3}]
    assert [message.schema_version for message in copied.messages] == [0, 1, 1, 0]
    ids = [message.properties.get("__kafka_value_schema_id") for message in copied.messages]
    old_id, new_id = (str(int.from_bytes(value[1:5])) for value in (old[0], new))
    assert ids == [old_id, new_id, None, old_id]


def test_references_are_inlined_once_each(copy, registry):
    def reference(schema, *references):
        subject = unique("part/with space")
        registry.register(schema, subject=subject, references=list(references))
        return {"name": schema["name"], "subject": subject, "version": 1}

    money = record("common.Money", cents="long")
    shared = reference(money)
    sides = [reference(record(name, sum="common.Money"), shared) for name in ("a.Net", "b.Tax")]
    root = record("a.Bill", net="Net", taxes={"type": "array", "items": "b.Tax"})
    schema_id = registry.register(root, references=sides)
    body = avro("long", 5) + avro({"type": "array", "items": "long"}, [1])

    copied = copy([framed(schema_id, body)], "avro")
    assert copied.values == [{"net": {"sum": {"cents": 5}}, "taxes": [{"sum": {"cents": 1}}]}]
    assert copied.schemas[0]["data"].count("cents") == 1


def test_the_first_version_that_references_lead_to_is_used(copy, stand_in):
    """Confluent's client goes depth first, so it meets version 1 of C through A."""

    def reference(name, version):
        return {"name": name, "subject": name, "version": version}

    root = record("R", a="A", c="C")
    stand_in.replies |= {
        "/schemas/ids/1": schema_reply(root, references=[reference("A", 1), reference("C", 2)]),
        "/subjects/A/versions/1": schema_reply(record("A", c="C"), references=[reference("C", 1)]),
        "/subjects/C/versions/1": schema_reply(record("C", n="int")),
        "/subjects/C/versions/2": schema_reply(record("C", n="int", m="int")),
    }
    copied = copy([framed(1, b"\2\4")], "avro", registry=stand_in.url)
    assert copied.values == [{"a": {"c": {"n": 1}}, "c": {"n": 2}}]


def test_a_value_that_would_unfold_without_end_is_refused_by_its_cause(copy, stand_in):
    doubling = record("R0")
    for level in range(1, 22):
        doubling = record(f"R{level}", a=doubling, b=f"R{level - 1}")
    nulls = record("Nulls", all={"type": "array", "items": "null"})
    for schema_id, schema in enumerate([doubling, nulls], 1):
        stand_in.replies[f"/schemas/ids/{schema_id}"] = schema_reply(schema)
    values = [framed(1, b""), framed(2, avro("long", 2_000_000) + b"\0")]
    plain = copy.prepare(
        [{"key": b"k", "value": it} for it in values], "avro", registry=stand_in.url
    )
    table = copy.prepare(plain.topic, "avro", registry=stand_in.url, changelog={})

    refused = [it["bad"]["cause"] for it in copy.bridge.run("preview", table, "--json").json()]
    assert ["values that take no bytes" in cause for cause in refused] == [True] * 2
    shown = [
        it["messages"][0]["value"] for it in copy.bridge.run("preview", plain, "--json").json()
    ]
    assert ["values that take no bytes" in it["error"] for it in shown] == [True] * 2


def test_apicurios_long_id_is_named(copy, registry):
    copied = copy([b"\0" + (7).to_bytes(8) + b"\2"], "avro", code=1)
    assert "Apicurio's 8-byte id" in copied.log


def test_no_attribute_is_lost(copy, registry):
    micros = {"type": "long", "connect.version": 1, "connect.name": "io.debezium.time.MicroTime"}
    state = {"type": "string", "connect.parameters": {"allowed": "a,b"}, "logicalType": "odd"}
    row = {**record("Value", at=micros, state=state), "connect.name": "db.t.Value", "doc": "größe"}
    envelope = {**record("Envelope", before=["null", row], after=["null", "Value"]), "x": [1.5]}
    envelope["namespace"] = "db.t"
    value = {"before": None, "after": {"at": 1, "state": "a"}}
    copied = copy(registered_avro(registry, envelope, value), "avro")
    assert copied.values == [value]
    assert json.loads(copied.schemas[0]["data"]) == envelope


def test_what_is_not_a_record_is_read_alone_and_in_a_pair(copy, registry):
    colour = {"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]}
    primitives = {"string": "é", "int": -300, "long": 2**40, "float": 1.5, "double": 0.1}
    cases = [(schema, value, value) for schema, value in [*primitives.items(), ("boolean", True)]]
    for schema, value in [(colour, "BLUE"), ({"type": "array", "items": ROW}, [{"n": 1}])]:
        cases.append((schema, value, {"value": value}))
    written = [registered_avro(registry, schema, value)[0] for schema, value, _ in cases]
    written.append(framed(registry.register('"bytes"'), b"\xff\0"))
    cases.append(("bytes", "/wA=", "/wA="))

    alone, paired = [], []
    for one in written:
        topic = copy.topic([{"key": one, "value": one}])
        alone.append(copy.prepare(topic, "avro"))
        paired.append(copy.prepare(topic, "avro", "avro"))
    copy.run(*alone, *paired)
    assert [copied.values for copied in alone] == [[value] for _, value, _ in cases]
    pairs = [[{"key": half, "value": half}] for _, _, half in cases]
    assert [copied.values for copied in paired] == pairs


def test_a_union_is_sent_as_its_branch(copy, registry):
    union = ["null", ROW, record("shop.Note", text="string"), "string"]
    values = [{"n": 1}, None, {"text": "x"}, "plain", {"n": 2}]
    target = copy.pulsar.name(namespace=copy.pulsar.namespace(**ALWAYS_COMPATIBLE))
    assert copy(registered_avro(registry, union, *values), "avro", target=target).values == values


def test_invalid_defaults_and_namespaces_do_not_bar_later_versions(copy, stand_in):
    """Confluent's registry has stored such schemas, and Apicurio refuses them."""
    first = with_field({**record("Row"), "namespace": "my-db.2024"}, name="s", type="string")
    first["fields"][0]["default"] = None
    second = with_field(first, name="n", type="int", default=0)
    for schema_id, schema in enumerate([first, second], 1):
        stand_in.replies[f"/schemas/ids/{schema_id}"] = schema_reply(schema)
    copied = copy([framed(1, b"\2a"), framed(2, b"\2b\2")], "avro", registry=stand_in.url)
    assert copied.values == [{"s": "a"}, {"s": "b", "n": 1}]
    assert json.loads(copied.schemas[0]["data"])["namespace"] == "my_db._2024"
    assert 'without the default of "Row.s"' in copied.log
    assert 'namespace "my-db.2024"' in copied.log


def test_a_tombstone_passes_before_any_schema_is_known(copy, registry):
    [row] = registered_avro(registry, ROW, {"n": 1})
    topic = copy.topic([{"key": row, "headers": [("h", b"v")]}, {"key": row, "value": row}])
    enforcing = copy.pulsar.namespace(schema_validation_enforced=True)
    alone = copy.prepare(topic, "avro", target=copy.pulsar.name(namespace=enforcing))
    paired = copy.prepare(topic, "avro", "avro")
    copy.run(alone, paired)
    assert alone.values == [None, {"n": 1}]
    assert paired.values == [None, {"key": {"n": 1}, "value": {"n": 1}}]
    tombstone, later = paired.messages
    assert (tombstone.payload, tombstone.key, tombstone.properties["h"]) == (None, later.key, "v")


def test_a_tombstone_after_a_restart_has_the_schema_last_used(copy, registry):
    [row] = registered_avro(registry, ROW, {"n": 1})
    wider = with_field(ROW, name="m", type="int", default=0)
    [new_key] = registered_avro(registry, wider, {"n": 2, "m": 3})
    topic = copy.topic([{"key": row, "value": row}])
    alone = copy.prepare(topic, "avro")
    paired = copy.prepare(topic, "avro", "avro", target=copy.pulsar.topic(2))
    copy.run(alone, paired)
    copy.kafka.produce(topic, [{"key": row}, {"key": new_key}])
    copy.run(alone, paired)

    assert [message.schema_version for message in alone.messages] == [0, 0, 0]
    _, same, changed = sorted(paired.messages, key=lambda one: one.properties["__kafka_offset"])
    assert (same.value, same.schema_version) == ({"key": {"n": 1}, "value": None}, 0)
    assert changed.value == {"key": {"n": 2, "m": 3}, "value": None}


def test_a_schema_that_pulsar_cannot_parse_is_not_blamed_on_compatibility(copy, stand_in):
    stand_in.replies["/schemas/ids/1"] = schema_reply(record("Row", **{"a-b": "int"}))
    copied = copy([framed(1, b"\2")], "avro", registry=stand_in.url, code=1)
    assert re.search("refuses value schema id 1: .*a-b.* bytes", copied.log)
    assert "ALWAYS_COMPATIBLE" not in copied.log


def test_a_refused_schema_stops_at_its_record_and_the_cure_works(copy, registry):
    before = registered_avro(registry, ROW, {"n": 1}, {"n": 2})
    [refused] = registered_avro(registry, record("shop.Row", n="long"), {"n": 2**40})
    copied = copy([*before, refused, before[0]], "avro", errors={"policy": "skip"}, code=1)
    assert (copy.committed(copied), len(copied.payloads)) == (2, 2)
    assert f"value schema id {int.from_bytes(refused[1:5])}" in copied.log
    cure = (
        rf"pulsar-admin .*set-schema-compatibility-strategy .*ALWAYS_COMPATIBLE.* {copied.target}"
    )
    assert re.search(cure, copied.log)

    path = "/schemaCompatibilityStrategy"
    copy.pulsar.topic_admin("PUT", copied.target, path, "ALWAYS_COMPATIBLE")
    copy.run(copied)
    assert copied.values == [{"n": 1}, {"n": 2}, {"n": 2**40}, {"n": 1}]
