"""Dead letters are listed, retried and dropped, and a late copy undoes no newer one."""

import json
import time

import pytest
from estate.estate import COMPACTED, ORDER
from formats.encoding import avro
from harness.plant import expire, publish
from harness.registry import framed

from .copy import AS_LATIN, LATIN, LETTERS, TEXT_LETTERS, keyed


def fates(report):
    return {it["offset"]: it["fate"] for it in report["letters"]}


def open_offsets(copy, *flags):
    return [it["offset"] for it in copy.json("dead-letters list", *flags)["letters"]]


def test_a_retry_converts_under_the_file_as_it_is_now(new_copy, kafka, pulsar):
    headers = [("h", b"1"), ("h", None)]
    records = [
        {"key": b"k%d" % n, "value": it, "headers": headers}
        for n, it in enumerate([b"a", LATIN, b"b"])
    ]
    copy = new_copy(records, targets=3, **TEXT_LETTERS).catch_up()
    [letter] = copy.json("dead-letters list")["letters"]
    assert (letter["topic"], letter["offset"], letter["cause"]) == (copy.topic, 1, "invalid_text")
    assert fates(copy.json("dead-letters retry", code=1)) == {1: "bad"}
    copy.run("verify", "--strict", code=1)

    copy.file.update(configs=AS_LATIN)
    assert fates(copy.json("dead-letters retry", "--dry-run")) == {1: "sent"}
    assert len(copy.payloads()) == 2
    assert "Sent 1 letter" in copy.run("dead-letters retry").stdout

    [late] = [it for it in pulsar.read(copy.target, decode=True) if it.key == "k1"]
    assert (late.value, late.properties["__kafka_late"]) == ("é", "retry")
    assert (open_offsets(copy), kafka.ends(copy.topic)) == ([], [3])
    assert copy.json("verify", "--strict")["compared"] == 3
    assert copy.json("dead-letters retry")["letters"] == []
    copy.write(keyed((b"k1", b"c")))
    copy.catch_up()
    assert {it.partition for it in pulsar.read(copy.target) if it.key == "k1"} == {late.partition}


def test_a_retry_brings_its_schema_and_may_be_chunked(new_copy, pulsar, registry, servers):
    noted = {
        **ORDER,
        "fields": [*ORDER["fields"], {"name": "more", "type": "string", "default": ""}],
    }
    orders = [{"id": 1, "note": "x"}, {"id": 2, "note": "x", "more": "x" * (6 << 20)}]
    records = [
        framed(registry.register(schema), avro(schema, order))
        for schema, order in zip([ORDER, noted], orders, strict=True)
    ]
    url = {"schema.registry.url": servers.registry}
    configs = {"valueDeserializationClass": "avro", "consumerConfigProperties": url}
    plain = {"compressionType": "NONE"}
    copy = new_copy(records, **{**LETTERS, "configs": configs}, producerConfig=plain).catch_up()

    [letter] = copy.json("dead-letters retry", code=1)["letters"]
    assert (letter["fate"], letter["cause"]) == ("bad", "too_large")
    copy.file.update(producerConfig={"chunkingEnabled": True})
    copy.run("dead-letters retry")

    assert [it.value for it in pulsar.read(copy.target, decode=True)] == orders
    copy.run("verify", "--strict")


def test_a_decision_outlasts_its_letter(new_copy, pulsar):
    copy = new_copy([b"1", b"{a", b"{b", b"2"], **LETTERS).catch_up()
    letters = f"{copy.target}-dlq"

    assert fates(copy.json("dead-letters drop", "--offset", "0:1", "--dry-run")) == {1: "dropped"}
    assert open_offsets(copy) == [1, 2]
    copy.run("dead-letters drop", "--offset", "0:1")
    copy.run("dead-letters drop", "--offset", "0:1")
    assert open_offsets(copy) == [2]
    report = copy.json("verify", "--strict", code=1)
    assert (report["dropped"], report["dead_letters"]) == (1, 1)
    assert b"{b" in [it.payload for it in pulsar.read(letters, subscription="kafka2pulsar")]

    copy.run("dead-letters drop")
    assert pulsar.stats(letters)["subscriptions"]["kafka2pulsar"]["msgBacklog"] == 0
    expire(pulsar, letters)

    assert copy.json("verify", "--strict")["dropped"] == 2
    decisions = [json.loads(it.payload) for it in pulsar.read(f"{letters}__closed")]
    assert [(it["version"], it["offset"]) for it in decisions] == [(1, 1), (1, 2)]
    assert "kafka2pulsar" in pulsar.stats(f"{letters}__closed")["subscriptions"]


def test_letters_are_chosen_by_topic_cause_and_offset(new_copy, kafka):
    copy, other = new_copy([b"{a", b"\xff", b"{b"], **LETTERS), kafka.topic()
    kafka.produce(other, [b"{c"])
    copy.file.update(configs={"topic": None, "topics": [copy.topic, other]})
    copy.catch_up()
    own = ["--topic", copy.topic]

    assert open_offsets(copy, "--topic", other) == [0]
    assert open_offsets(copy, *own, "--cause", "invalid_json", "--offset", "0:2") == [2]
    assert open_offsets(copy, "--cause", "too_large") == []
    assert "Add --topic" in copy.run("dead-letters drop", "--offset", "0:0", code=2).stderr
    assert (
        "offset 9"
        in copy.run("dead-letters drop", "--offset", "0:1", "--offset", "0:9", code=1).stderr
    )
    assert copy.json("dead-letters drop", "--cause", "e")["letters"] == []
    assert len(open_offsets(copy)) == 4
    assert fates(copy.json("dead-letters drop", *own, "--offset", "0:0")) == {0: "dropped"}
    assert open_offsets(copy, "--topic", other) == [0]


def test_a_retry_does_not_revive_or_overwrite_a_key(new_copy, kafka, pulsar):
    bad = [(key, LATIN) for key in (b"deleted", b"uncopied", b"moved", b"native", b"alone")]
    copy = new_copy(keyed(*bad, (b"deleted", None)), sources=2, **TEXT_LETTERS).catch_up()
    copy.write([*keyed((b"uncopied", b"new")), {"key": b"moved", "value": b"new", "partition": 1}])
    publish(pulsar.url, copy.target, [[{"content": b"new", "partition_key": "native"}]], keep=False)
    copy.file.update(configs=AS_LATIN)

    report = copy.json("dead-letters retry", code=1)

    assert fates(report) == {**dict.fromkeys(range(4), "held_back"), 4: "sent"}
    assert [it.key for it in pulsar.read(copy.target)] == ["deleted", "native", "alone"]
    assert "held back" in copy.run("dead-letters retry", code=1).stdout
    assert fates(copy.json("dead-letters retry", "--allow-stale", "--offset", "0:2")) == {2: "sent"}

    # The target still knows of the tombstone once Kafka has deleted it.
    kafka.delete_before(copy.topic, 6)
    assert fates(copy.json("dead-letters retry", "--offset", "0:0", code=1)) == {0: "held_back"}


def test_an_open_letter_fails_a_strict_proof_after_kafka_has_lost_its_record(new_copy, kafka):
    copy = new_copy([b"{a", b"1"], **LETTERS).catch_up()
    kafka.delete_before(copy.topic, 1)

    assert copy.json("verify", "--strict", code=1)["dead_letters"] == 1


def test_restore_holds_back_a_letter_that_would_undo_a_compacted_key(new_copy, kafka):
    records = keyed((b"deleted", b"{a"), (b"alone", b"{b"), (b"dropped", b"{c"), (b"deleted", None))
    copy = new_copy(records, topic_config=COMPACTED, **LETTERS).catch_up()
    copy.run("dead-letters drop", "--offset", "0:2")
    names = ["--from", f"{copy.target}-dlq", "--to", copy.topic]

    report = copy.json("restore", *names, code=1)

    assert (report["records"], report["held_back"], report["closed"]) == (1, 1, 1)
    assert [it.key() for it in kafka.consume(copy.topic)[4:]] == [b"alone"]
    assert copy.json("restore", *names, "--allow-stale", "--dry-run")["records"] == 2


@pytest.mark.parametrize("has_old_name", [False, True])
def test_restore_does_not_revive_a_key_in_a_rebuilt_topic(new_copy, kafka, has_old_name):
    now = {"timestamp": int(time.time() * 1000)}
    records = keyed((b"other", b"{a"), (b"k", b"{b"), (b"k", None))
    copy = new_copy([{**it, **now} for it in records], **LETTERS).catch_up()
    kafka.delete(copy.topic)
    rebuilt = ["--to", kafka.topic(1, copy.topic if has_old_name else None, COMPACTED)]
    copy.run("restore", "--from", copy.target, *rebuilt, "--allow-loop")

    copy.run("restore", "--from", f"{copy.target}-dlq", *rebuilt, code=1)

    assert [it.value() for it in kafka.consume(rebuilt[1]) if it.key() == b"k"] == [None]


def test_a_letter_that_the_connector_will_read_again_is_left_to_it(new_copy):
    copy = new_copy([LATIN], **TEXT_LETTERS).catch_up()
    copy.run("offsets", "--to", "earliest")
    copy.file.update(configs=AS_LATIN)

    assert fates(copy.json("dead-letters retry", code=1)) == {0: "uncommitted"}
    assert fates(copy.catch_up().json("dead-letters retry")) == {0: "sent"}
    assert copy.payloads() == ["é".encode()]


def test_a_retry_that_is_killed_half_way_sends_each_letter_once(new_copy, pulsar, pulsar_proxy):
    count = 6000
    records = [{"key": b"k%d" % n, "value": LATIN + b"%d" % n} for n in range(count)]
    copy = new_copy(records, targets=2, **TEXT_LETTERS).catch_up()
    copy.file.update(configs=AS_LATIN)

    def sent():
        return pulsar.stats(copy.target)["msgInCounter"]

    copy.kill_half_way(pulsar_proxy, "dead-letters retry", lambda: sent() > 0)
    assert 0 < len(copy.payloads()) < count
    copy.run("dead-letters retry")

    assert sorted(copy.payloads()) == sorted(f"é{n}".encode() for n in range(count))
    assert (open_offsets(copy), copy.json("verify", "--strict")["compared"]) == ([], count)
