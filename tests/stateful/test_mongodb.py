"""Keys and documents as Debezium 3.3 writes them for MongoDB 8, less most of `source`."""

import json

import pytest

from .scene import changes, row, value

OID = '{"$oid": "65f0a1b2c3d4e5f601234567"}'
# Each type of `_id`, as a key spells it and as a document does.
IDS = [(OID, OID), ("7", "7"), ("8", '{"$numberLong": "8"}'), ('"k-9"', '"k-9"')]
KEY_SCHEMA = {
    "type": "struct",
    "fields": [{"type": "string", "optional": False, "field": "id"}],
    "optional": False,
}


def event(id_text, op, document):
    key = json.dumps({"schema": KEY_SCHEMA, "payload": {"id": id_text}})
    source = {"connector": "mongodb", "ts_ms": 1798701074000, "ord": 1}
    envelope = {"before": None, "after": document, "updateDescription": None, "source": source}
    return row(key, {**envelope, "op": op, "ts_ms": 1798701074323, "transaction": None})


def test_a_reference_meets_a_key_of_each_type(new_scene, kafka):
    customers = kafka.topic()
    other = {"topic": customers, "as": "customer", "foreignKey": "to"}
    scene = new_scene(join={"type": "left", "as": "order", "envelope": "debezium", "with": [other]})
    kafka.produce(customers, [event(key, "r", f'{{"_id": {it}}}') for key, it in IDS])
    orders = [f'{{"_id": {n},"to": {it}}}' for n, (_, it) in enumerate(IDS)]
    scene.send(*(event(str(n), "c", it) for n, it in enumerate(orders)))

    scene.catch_up()

    results = {it["order"]["_id"]: it["customer"] for it in map(value, scene.read())}
    assert results == {n: {"_id": json.loads(it)} for n, (_, it) in enumerate(IDS)}


@pytest.mark.parametrize("field", ["v", "at"])
def test_longs_and_dates_are_ordered_by_what_they_mean(new_scene, field):
    scene = new_scene(changelog={"envelope": "debezium", "sequence.field": field})
    versions = [("r", 9, 1772355600000), ("u", 10, 1772355600250), ("u", 8, 1772352000000)]
    for op, version, time in versions:
        document = f'{{"_id": 1,"v": {{"$numberLong": "{version}"}},"at": {{"$date": {time}}}}}'
        scene.send(event("1", op, document))
    scene.send(event("1", "d", None))

    scene.catch_up()

    rows = [(kind, it["v"]["$numberLong"]) for _, kind, it in changes(scene.read())]
    assert rows == [("+I", "9"), ("-U", "9"), ("+U", "10"), ("-D", "10")]
