"""What a join does beyond its operator, which has tests of its own."""

import base64
import json
import random

from .scene import row, value


def test_a_right_join_keeps_the_right_records_headers_in_order_and_with_repeats(new_scene, kafka):
    right = kafka.topic()
    other = {"topic": right, "as": "a", "valueDeserializationClass": "string"}
    scene = new_scene(join={"type": "right", "as": "b", "with": [other]})
    headers = [("h", b"1"), ("n", None), ("h", b"2")]
    scene.send(row("k", {"y": 1, "x": 2}, headers=[("left", b"")], timestamp=10))
    kafka.produce(right, [row("k", 5, headers=headers, timestamp=10)])
    kafka.produce(right, [row("k", None, headers=[("gone", b"")], timestamp=20)])

    scene.catch_up()

    messages = scene.read()
    assert [(it.payload, it.properties["__kafka_topic"], it.event_time) for it in messages] == [
        (b'{"a":"5","b":null}', right, 10),
        (b'{"a":"5","b":{"x":2,"y":1}}', scene.topic, 10),
        (None, right, 20),
    ]
    listed = [["h", "MQ=="], ["n", None], "h"]
    found = [json.loads(it.properties["__kafka_headers"]) for it in messages]
    assert found == [listed, listed, ["gone"]]


def test_waiting_records_are_taken_in_timestamp_order(new_scene, kafka):
    right = kafka.topic(2)
    scene = new_scene(3, join={"type": "full", "as": "l", "with": [{"topic": right, "as": "r"}]})
    count = 6000
    for topic, first in [(scene.topic, 1), (right, 2)]:
        kafka.produce(topic, (row(n, n, timestamp=n) for n in range(first, count + 1, 2)))

    scene.catch_up()

    assert [it.event_time for it in scene.read()] == list(range(1, count + 1))


def test_a_topic_can_be_joined_with_itself(new_scene):
    scene = new_scene()
    boss = {"topic": scene.topic, "as": "boss", "foreignKey": "boss"}
    scene.connector.update(join={"as": "worker", "with": [boss]})
    ada, bob = {"name": "Ada"}, {"name": "Bob", "boss": "ada"}
    scene.send(row("bob", bob, timestamp=1), row("ada", ada, timestamp=2))

    scene.catch_up()

    assert [(it.key, value(it)) for it in scene.read()] == [("bob", {"worker": bob, "boss": ada})]


def test_a_record_that_is_bad_only_for_the_second_table_is_a_dead_letter(new_scene, pulsar):
    scene = new_scene(errors={"policy": "dead-letter"})
    parsed = {"topic": scene.topic, "as": "parsed", "valueDeserializationClass": "json"}
    scene.connector.update(configs={"valueDeserializationClass": "string"}, join={"with": [parsed]})
    scene.send({"key": b"k", "value": b"{"})

    scene.catch_up()

    assert [it.payload for it in pulsar.read(f"{scene.target}-dlq")] == [b"{"]


def test_a_result_too_large_to_send_stops_the_connector_under_any_policy(new_scene, kafka):
    roomy = {"max.message.bytes": str(8 << 20)}
    left, right = kafka.topic(config=roomy), kafka.topic(config=roomy)
    scene = new_scene(
        configs={"topic": left},
        join={"type": "left", "with": [{"topic": right}]},
        errors={"policy": "skip"},
    )
    half = base64.b64encode(random.Random(1).randbytes(3 << 20)).decode()
    kafka.produce(left, [row("k", half, timestamp=1)])
    kafka.produce(right, [row("k", half, timestamp=2)])

    assert "chunkingEnabled" in scene.catch_up(code=1)
    assert len(scene.read()) == 1

    scene.connector.update(producerConfig={"chunkingEnabled": True})
    scene.catch_up()
    assert value(scene.read()[1]) == {left: half, right: half}
