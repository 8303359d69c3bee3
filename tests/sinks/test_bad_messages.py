"""Messages that cannot be written, under each policy."""

import json
import os
import time

import pytest
from formats.encoding import record
from harness.frames import publish_entries
from harness.plant import publish, send_from_java
from harness.route import EFFECTIVELY_ONCE
from harness.sink import sink_file
from harness.support import eventually

JSON = {"valueSerializerClass": "json"}
LETTERS = {"policy": "dead-letter"}
MIXED = [{"content": it} for it in (b"1", b"{broken", b"2")]
# Fields of `MessageMetadata`, with the cause that each gives.
ENTRIES = {
    "encrypted": {13: {1: "key", 2: b"secret"}},
    "unreadable_entry": {8: 1, 9: 2_000_000_000, 11: 1},
    "schema_gone": {16: (7).to_bytes(8, "big")},
}


def letters(sink):
    return sink.pulsar.read(f"{sink.input}-{sink.file.name}-dlq")


def causes(sink):
    return [it.properties["__pulsar_error_cause"] for it in letters(sink)]


def test_stop_delivers_all_before_it_and_a_mended_file_goes_on_exactly(new_sink):
    sink = new_sink(configs=JSON, processingGuarantees=EFFECTIVELY_ONCE)
    sink.publish(MIXED)

    for _ in range(2):
        assert "its value is not JSON" in sink.catch_up(code=1)
        assert (sink.values(), sink.backlog()) == ([b"1"], 1)
    assert "is bad" in sink.run("check", "--connect", code=1).stdout
    sink.file.update(configs={"valueSerializerClass": None})
    sink.catch_up()

    assert sink.values() == [b"1", b"{broken", b"2"]


def test_skip_counts_and_max_consecutive_stops(new_sink):
    sink = new_sink(configs=JSON, errors={"policy": "skip", "maxConsecutive": 2})
    sink.publish(MIXED)
    assert "skipped the bad message" in sink.catch_up()
    assert sink.values() == [b"1", b"2"]
    sink.run("verify")
    sink.run("verify", "--strict", code=1)

    sink.publish([{"content": b"{"}] * 3)

    assert "errors.maxConsecutive" in sink.catch_up(code=1)


def test_a_restart_skips_no_more_than_max_consecutive(new_sink, bridge, kafka, pulsar):
    sink = new_sink(configs=JSON, errors={"policy": "skip", "maxConsecutive": 2})
    sink.publish(*[[{"content": b"{"}]] * 9)
    # A connector is restarted only while another is sound.
    process = bridge.start(sink.file, bridge.connector(kafka.topic(), pulsar.topic()))

    process.wait_for_log("restarting after failure 2")

    assert sink.backlog() == 7


def test_a_letter_that_pulsar_will_never_take_stops_the_sink(new_sink, pulsar):
    letters = pulsar.topic()
    pulsar.topic_admin("POST", letters, "/maxMessageSize", 1000)
    eventually(lambda: pulsar.topic_admin("GET", letters, "/maxMessageSize") == 1000)
    sink = new_sink(configs=JSON, deadLetterTopic=letters, maxMessageRetries=1)
    sink.publish([{"content": b"{" * 2000}])

    assert "Raise the limit on a message's size" in sink.catch_up(code=1)
    assert sink.backlog() == 1


def test_pause_holds_only_its_partition(new_sink):
    sink = new_sink(inputs=2, configs=JSON, errors={"policy": "pause"})
    publish(sink.pulsar.url, f"{sink.input}-partition-0", [MIXED], keep=False)
    publish(sink.pulsar.url, f"{sink.input}-partition-1", [[{"content": b"3"}]], keep=False)

    assert "paused at the bad message" in sink.catch_up(code=1)

    assert sorted(sink.values()) == [b"1", b"3"]


def test_a_paused_input_that_is_deleted_fails_the_catch_up(bridge, kafka, pulsar):
    namespace = pulsar.namespace()
    paused, slow = (f"persistent://{namespace}/t-{name}" for name in ("paused", "slow"))
    publish(pulsar.url, paused, [MIXED])
    publish(pulsar.url, slow, [[{"content": b"1"}] * 10] * 30)
    pattern = {"inputs": None, "topicsPattern": f"persistent://{namespace}/t-.*"}
    settings = {"configs": JSON, "errors": {"policy": "pause"}, "rateLimit": "20/s"}
    file = sink_file(bridge, "", kafka.topic(), **pattern, **settings)
    process = bridge.start(file, "--until-caught-up")
    process.wait_for_log("paused at the bad message")

    pulsar.topic_admin("DELETE", paused, "?force=true")

    assert process.wait() == 1
    assert f"{paused} or its subscription was deleted" in process.log


def test_javas_two_keys_mean_dead_letters(new_sink, guarantee):
    sink = new_sink(configs=JSON, processingGuarantees=guarantee, maxMessageRetries=3)
    sink.file.update(deadLetterTopic=(topic := sink.pulsar.name()))
    sink.publish([{"content": b"{", "partition_key": "k", "properties": {"p": "1"}}, *MIXED[:1]])
    sink.catch_up()

    [letter] = sink.pulsar.read(topic)
    assert (letter.key, letter.payload, letter.properties["p"]) == ("k", b"{", "1")
    assert letter.properties["__pulsar_topic"] == sink.input
    assert sink.values() == [b"1"]
    assert sink.run("verify", "--json").json()[0]["dead_letters"] == 1


@pytest.mark.parametrize("cause", ENTRIES)
def test_an_entry_that_cannot_be_read_is_kept_whole(new_sink, servers, cause):
    sink, good = new_sink(), ({}, b"good")
    publish_entries(servers.pulsar, sink.input, [good, (ENTRIES[cause], b"\x01opaque"), good])

    assert "bad message" in sink.catch_up(code=1)
    assert sink.values() == [b"good"]
    sink.file.update(errors=LETTERS)
    sink.catch_up()

    assert (sink.values(), causes(sink)) == ([b"good"] * 2, [cause])
    assert letters(sink)[0].payload.endswith(b"\x01opaque")


def test_a_deleted_schema_is_not_taken_for_bytes(new_sink, servers):
    sink, schema = new_sink(), json.dumps(record("Order", id="int"))
    send_from_java(servers.pulsar, (sink.input, "AVRO", schema, {"id": 1}))
    path = f"schemas/{sink.input.removeprefix('persistent://')}/schema?force=true"
    sink.pulsar.admin("DELETE", path)

    assert "no longer stored" in sink.catch_up(code=1)


def test_a_chunk_whose_rest_never_comes(new_sink, servers):
    sink = new_sink(errors=LETTERS)
    first_of_two = {26: "uuid", 27: 2, 28: 8, 29: 0}
    publish_entries(servers.pulsar, sink.input, [(first_of_two, b"half"), ({}, b"later")])
    process = sink.start()

    process.until(lambda: sink.values() == [b"later"], "the message behind it")
    assert sink.backlog() == 2
    sink.await_caught_up(process)

    assert (causes(sink), letters(sink)[0].payload) == (["incomplete_chunks"], b"half")


@pytest.mark.parametrize(
    ("config", "message", "cause"),
    [
        ({"max.message.bytes": "5000"}, {"content": b"." * 6000}, "too_large"),
        ({"cleanup.policy": "compact"}, {"content": b"keyless"}, "no_key"),
        ({}, {"content": b"", "event_timestamp": time.time_ns() // 1000}, "invalid_timestamp"),
    ],
)
def test_what_kafka_would_refuse_is_found_first(new_sink, config, message, cause):
    sink = new_sink(topic_config=config, errors=LETTERS)
    good = [{"content": b"%d" % n, "partition_key": f"k{n}"} for n in range(600)]
    sink.publish([*good[:300], message, *good[300:]])

    assert "Looking for the record" not in sink.catch_up()

    assert (sink.values(), causes(sink)) == ([it["content"] for it in good], [cause])


def test_a_record_that_kafka_refuses_with_others_behind_it(new_sink, guarantee):
    # Only the broker can tell what fits once it is compressed.
    packed = {"producerConfigProperties": {"compression.type": "lz4"}}
    small = {"max.message.bytes": "20000"}
    sink = new_sink(topic_config=small, configs=packed, processingGuarantees=guarantee)
    sink.send(700)
    sink.publish([{"content": (noise := os.urandom(50_000))}])
    sink.send(700)

    assert "Kafka refuses its record" in sink.catch_up(code=1)
    assert {int(it) for it in sink.values()} == set(range(700))
    sink.file.update(errors=LETTERS)
    sink.catch_up()

    sink.assert_promise_kept()
    assert {it.payload for it in letters(sink)} == {noise}
