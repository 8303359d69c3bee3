"""Rows and keys as Kafka Connect and Debezium spell them. The operators have unit tests too."""

import json
import struct

import pytest
from formats.encoding import avro, record, registered_avro
from harness.release import first_release

from .scene import changes, row, value

PLACEHOLDER = "__debezium_unavailable_value"
DEAD_LETTERS = {"policy": "dead-letter"}
ID = {"type": "int32", "optional": False, "field": "id"}
SUM = {
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "2"},
    "field": "sum",
}


def wrapped(payload, *fields):
    """As Connect's JsonConverter writes by default."""
    return {"schema": {"type": "struct", "fields": fields, "optional": False}, "payload": payload}


def event(key, op, after=None, before=None, **source):
    envelope = {"before": before, "after": after, "op": op, "source": {"ts_ms": 5, **source}}
    return row(json.dumps({"id": key}), envelope)


def causes(scene):
    return [it.properties["__kafka_error"] for it in scene.pulsar.read(f"{scene.target}-dlq")]


def latest(scene):
    """What compaction would leave."""
    last = {it.key: value(it) for it in scene.read()}
    return {key: result for key, result in last.items() if result is not None}


def test_a_sequence_is_compared_by_what_it_means(new_scene):
    scene = new_scene(changelog={"envelope": "debezium", "sequence.field": ["at", "source.lsn"]})
    whole, later = {"at": "2026-03-01T09:00:00Z"}, {"at": "2026-03-01T09:00:00.250000Z"}
    scene.send(
        event(1, "c", whole, lsn=1),
        event(1, "u", later, lsn=3),
        event(1, "u", {**later, "late": True}, lsn=2),
    )

    log = scene.catch_up()

    assert [it[1:] for it in changes(scene.read())] == [("+I", whole), ("-U", whole), ("+U", later)]
    assert f"late row at topic {scene.topic} partition 0 offset 2" in log


def test_every_spelling_of_a_key_meets_and_wrapped_rows_are_read(new_scene, kafka):
    customers = kafka.topic()
    other = {"topic": customers, "as": "customer", "foreignKey": "customer_id"}
    scene = new_scene(join={"type": "left", "as": "order", "with": [other]})
    keys = ['{"id":1}', json.dumps(wrapped({"id": 2}, ID)), "Struct{id=3}", '"4"']
    kafka.produce(customers, [row(key, wrapped({"id": n}, ID)) for n, key in enumerate(keys, 1)])
    scene.send(*(row(n, wrapped({"customer_id": n})) for n in range(1, 5)))

    log = scene.catch_up()

    assert latest(scene) == {
        str(n): {"order": {"customer_id": n}, "customer": {"id": n}} for n in range(1, 5)
    }
    assert "has met" not in log


def test_a_join_that_never_meets_says_so_and_so_does_its_preview(new_scene, kafka, bridge):
    customers = kafka.topic()
    tables = [
        {"topic": customers, "as": "a", "foreignKey": "customer_id"},
        {"topic": customers, "as": "b", "foreignKey": "customerId"},
    ]
    scene = new_scene(join={"type": "left", "with": tables})
    kafka.produce(customers, [row("customer-7", {})])
    scene.send(row(1, {"customer_id": 7}))

    for log in bridge.run("preview", scene.connector).stderr, scene.catch_up():
        assert "like `9`, and the key of the second like `xxxxxxxx-9`" in log
        assert 'so far has the field "customerId"' in log


def test_a_binary_key_or_text_under_string_is_bad_and_names_the_setting(new_scene, kafka, registry):
    [avro_key] = registered_avro(registry, record("Key", id="int"), {"id": 7})
    rows = [{"key": key, "value": b"{}"} for key in (avro_key, struct.pack(">q", 7))]
    names = kafka.topic()
    other = {"topic": names, "valueDeserializationClass": "string"}
    join = new_scene(join={"type": "full", "with": [other]}, errors=DEAD_LETTERS)
    changelog = new_scene(changelog={}, errors=DEAD_LETTERS)
    join.send(*rows)
    changelog.send(*rows)
    kafka.produce(names, [{"key": b"7", "value": b"caf\xe9"}])

    join.bridge.catch_up(join.connector, changelog.connector)

    assert join.read() == changelog.read() == []
    for scene in join, changelog:
        assert sum("keyDeserializationClass" in cause for cause in causes(scene)) == 2
    assert any("not valid UTF-8 at byte 3" in cause for cause in causes(join))


def test_an_unchanged_large_value_is_taken_from_the_stored_row(new_scene, kafka):
    changelog = new_scene(changelog={"envelope": "debezium"}, errors=DEAD_LETTERS)
    join = new_scene(
        join={
            "type": "left",
            "as": "l",
            "envelope": "debezium",
            "with": [{"topic": kafka.topic()}],
        },
        errors=DEAD_LETTERS,
    )
    for scene in changelog, join:
        scene.send(
            {**event(1, "r", {"n": 1, "bio": "long"}, ts_ms=0), "timestamp": 99},
            event(1, "u", {"n": 2, "bio": PLACEHOLDER}),
            event(2, "u", {"n": 3, "bio": PLACEHOLDER}),
        )

    join.bridge.catch_up(join.connector, changelog.connector)

    assert changes(changelog.read())[-1][1:] == ("+U", {"n": 2, "bio": "long"})
    assert [it["l"] for it in latest(join).values()] == [{"n": 2, "bio": "long"}]
    for scene in changelog, join:
        assert scene.read()[0].event_time == 99
        [cause] = causes(scene)
        assert '"bio"' in cause and "REPLICA IDENTITY FULL" in cause


def test_the_placeholder_is_a_setting(new_scene, bridge):
    scene = new_scene()
    scene.send(row("a", {"v": PLACEHOLDER}), row("b", {"v": "?"}))
    for setting, bad in [("hex:3f", [False, True]), ("none", [False, False])]:
        scene.connector.update(changelog={"unavailable.value.placeholder": setting})
        shown = bridge.run("preview", scene.connector, "--json").json()
        assert ["bad" in record for record in shown] == bad


def test_a_row_is_retracted_when_its_primary_key_changes_or_is_not_logged(new_scene):
    scene = new_scene(changelog={"envelope": "debezium", "primary-key": "code"})
    a, b = {"id": 1, "code": "a"}, {"id": 1, "code": "b"}
    scene.send(event(1, "c", a), event(1, "u", b))
    scene.catch_up()
    scene.send(event(1, "d", before={"id": 1, "code": ""}))
    scene.catch_up()

    assert changes(scene.read()) == [("a", "+I", a), ("a", "-D", a), ("b", "+I", b), ("b", "-D", b)]


def test_decimals_are_numbers_with_the_setting_and_warned_of_without(new_scene):
    envelope = {"after": {"sum": "Atvv"}, "op": "c"}
    typed = wrapped(envelope, {"type": "struct", "fields": [SUM], "field": "after"})
    plain = new_scene(changelog={"envelope": "debezium"})
    plain.send(row("k", typed))
    assert "decimal.format: numeric" in plain.catch_up()

    plain.connector.update(changelog={"decimal.format": "numeric"})
    plain.send(row("k", typed))
    assert "decimal.format" not in plain.catch_up()
    payloads = [json.loads(it.payload, parse_float=str)["sum"] for it in plain.read()]
    assert payloads == ["Atvv", "Atvv", "1873.75"]


def test_a_schema_id_is_that_of_the_payload_or_absent(new_scene, registry):
    configs = {
        "valueDeserializationClass": "avro",
        "consumerConfigProperties": {"schema.registry.url": registry.url},
    }
    changelog, join = new_scene(configs=configs, changelog={}), new_scene(configs=configs)
    join.connector.update(join={"as": "l", "with": [{"topic": join.topic, "as": "r"}]})
    old = record("Row", t="int")
    new = {**old, "fields": [{"name": "cid", "type": "int", "default": 0}, *old["fields"]]}
    [first] = registered_avro(registry, old, {"t": 30})
    [second] = registered_avro(registry, new, {"cid": 7, "t": 30})
    changelog.send({"key": b"k", "value": first}, {"key": b"k", "value": second})
    join.send({"key": b"k", "value": first})

    join.bridge.catch_up(join.connector, changelog.connector)

    def ids(scene):
        return [it.properties.get("__kafka_value_schema_id") for it in scene.read()]

    old_id, new_id = (str(int.from_bytes(it[1:5])) for it in (first, second))
    assert ids(changelog) == [old_id, None, new_id]
    assert changelog.read()[1].payload == avro(old, {"t": 30})
    assert ids(join) == [None]


def test_mongodb_documents_are_rows_and_heartbeats_are_counted(new_scene):
    scene = new_scene(changelog={"envelope": "debezium"})
    document = {"_id": {"$oid": "5d5"}, "name": "Ada"}
    message = {"op": "m", "message": {"prefix": "p", "content": "AA=="}}
    scene.send(row(None, {"ts_ms": 1}), row(None, message), event("a", "c", json.dumps(document)))

    process = scene.start()

    process.until(lambda: process.metric("kafka2pulsar_rowless_events_total") == 2)
    assert [value(it) for it in scene.pulsar.wait_for(scene.target, 1)] == [document]


def test_no_error_quotes_a_value(new_scene):
    secret = "4111-1111"
    plain = new_scene(changelog={"rowkind.field": "op", "sequence.field": "n"}, errors=DEAD_LETTERS)
    events = new_scene(changelog={"envelope": "debezium"}, errors=DEAD_LETTERS)
    plain.send(row("k", {"op": secret}), row("k", {"op": "+I", "n": [secret]}))
    events.send(event(1, secret), event(1, "c", secret))

    log = plain.bridge.catch_up(plain.connector, events.connector).stderr

    found = causes(plain) + causes(events)
    assert len(found) == 4 and all("of type" in cause for cause in found)
    assert secret not in log + "".join(found)


@pytest.mark.slow
def test_a_join_that_the_first_release_could_not_match_is_mended(new_scene, kafka, bridge):
    customers = kafka.topic()
    other = {"topic": customers, "as": "customer", "foreignKey": "to"}
    scene = new_scene(
        join={"type": "left", "as": "order", "with": [other]},
        producerConfig={"initialSubscriptionName": "application"},
    )
    kafka.produce(customers, [row(json.dumps({"id": n}), {"n": n}) for n in (7, 8)])
    scene.send(row(1, {"to": 7}), row(2, wrapped({"to": 7})), row(3, {"to": 8}))
    flags = ["--state-dir", scene.state_dir, "--until-caught-up"]
    assert bridge.spawn([first_release(), "run", scene.connector, *flags]).wait() == 0
    assert [it["customer"] for it in latest(scene).values()] == [None] * 3

    kafka.produce(customers, [row("Struct{id=8}", {"n": 9})])
    scene.catch_up()

    met = {"order": {"to": 7}, "customer": {"n": 7}}
    assert latest(scene) == {"1": met, "2": met, "3": {"order": {"to": 8}, "customer": {"n": 9}}}
