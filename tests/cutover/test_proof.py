"""`verify` for an auditor, since a time, and with `--repair`."""

import time
from datetime import UTC, datetime

from confluent_kafka import TopicCollection
from harness.plant import copies, publish

from .copy import JSON, LETTERS, keyed


def now():
    return datetime.now(UTC).isoformat()


def numbered(numbers):
    return [{"key": b"k%d" % n, "value": b"%d" % n} for n in numbers]


def test_the_proof_says_what_was_checked_when_and_by_what(new_copy, bridge, kafka, servers):
    copy, before = new_copy(numbered(range(5))).catch_up(), time.time()

    report = copy.json("verify", "--strict")

    assert before <= datetime.fromisoformat(report["time"]).timestamp() <= time.time()
    assert report["version"] == bridge.run("--version").stdout.split()[1]
    assert report["kafka_cluster_id"] == kafka.admin.list_topics(copy.topic, 60).cluster_id
    assert (report["pulsar_service_url"], report["strict"]) == (servers.pulsar, True)
    described = kafka.admin.describe_topics(TopicCollection([copy.topic]))[copy.topic].result(60)
    topic_id = str(described.topic_id).translate(str.maketrans("+/", "-_"))
    [partition] = report["partitions"]
    assert [partition[it] for it in ("topic_id", "from", "to", "compared")] == [topic_id, 0, 5, 5]


def test_many_partitions_give_a_total_and_only_those_that_differ(new_copy):
    copy = new_copy(numbered(range(500)), sources=50)
    copy.lose([{"value": b"lost", "partition": 7}])

    lines = copy.run("verify", code=1).stdout.splitlines()

    assert len(lines) < 10 and lines[1].split()[:2] == [copy.topic, "7"]
    assert lines[-1].startswith("Total: 501 records compared in 50 partitions of 1 topic")


def test_since_reads_only_the_new_records(new_copy):
    copy = new_copy(numbered(range(20_000)), sources=2, targets=2).catch_up()
    time.sleep(3.5)  # past the margin for clocks, and the broker's whole seconds
    since = now()
    assert copy.json("verify", "--since", since)["messages_read"] == 0
    copy.write(numbered(range(30)))

    report = copy.catch_up().json("verify", "--since", since)

    assert (report["compared"], report["messages_read"]) == (30, 30)
    copy.lose(numbered([7]))
    assert copy.json("verify", "--since", since, code=1)["missing"] == 1
    assert copy.json("verify", "--since", now())["compared"] == 0


def test_since_finds_a_record_whose_clock_ran_ahead(new_copy):
    ahead = time.time() + 50
    copy = new_copy([b"old", {"value": b"ahead", "timestamp": int(ahead * 1000)}]).catch_up()
    time.sleep(2.5)

    report = copy.json("verify", "--since", datetime.fromtimestamp(ahead - 1, UTC).isoformat())

    assert report["compared"] == 1
    assert "in the future" in copy.run("verify", "--since", "2099-01-01", code=2).stderr


def test_repair_copies_what_is_missing_and_nothing_else(new_copy, pulsar):
    copy = new_copy(numbered(range(500)), sources=2, targets=3, configs=JSON)
    copy.lose(numbered(range(500, 529)))
    copy.write(numbered(range(529, 1000)))
    copy.catch_up()

    rehearsal = copy.json("verify", "--repair", "--dry-run", code=1)
    assert (rehearsal["missing"], rehearsal["repair"]["copied"]) == (29, 29)
    report = copy.json("verify", "--repair")

    assert (report["compared"], report["repair"]["copied"]) == (1000, 29)
    messages = pulsar.read(copy.target, decode=True)
    assert sorted(int(it.payload) for it in messages) == list(range(1000))
    late = [it for it in messages if it.properties.get("__kafka_late") == "repair"]
    assert sorted(int(it.payload) for it in late) == list(range(500, 529))
    assert {it.schema_version for it in messages} == {0}
    assert copy.json("verify", "--repair")["repair"]["copied"] == 0


def test_repair_holds_back_a_record_whose_key_has_a_later_one(new_copy):
    copy = new_copy([b"first"])
    copy.lose(keyed((b"deleted", b"old"), (b"alone", b"only")))
    copy.write(keyed((b"deleted", None)))
    copy.catch_up()

    text = copy.run("verify", "--repair", code=1).stdout

    assert "offset 1: held back" in text and "--allow-stale" in text
    assert copy.payloads() == [b"first", None, b"only"]
    copy.run("verify", "--repair", "--allow-stale")


def test_repair_completes_a_record_of_several_lines(new_copy, kafka, pulsar):
    lines = {"valueDeserializationClass": "string", "raw.line-delimiter": "\n"}
    copy = new_copy([b"a\nb\nc"], configs=lines)
    [planted] = copies(kafka, copy.topic)
    planted["properties"]["__kafka_line"] = "0"
    publish(pulsar.url, copy.target, [[{**planted, "content": b"a"}]])
    copy.run("offsets", "--to", "latest")

    copy.run("verify", "--repair")

    assert copy.payloads() == [b"a", b"b", b"c"]


def test_a_missing_record_that_is_bad_becomes_a_dead_letter(new_copy):
    copy = new_copy([b"1"], **LETTERS)
    copy.lose([b"{broken"])

    assert copy.json("verify", "--repair")["repair"]["dead_letters"] == 1

    copy.run("dead-letters drop", "--offset", "0:1")
    copy.run("verify", "--strict")


def test_a_late_copy_in_the_java_form_is_restored_without_its_mark(new_copy, kafka):
    copy = new_copy([b"first"], configs={"copyHeadersEnabled": True})
    copy.lose([{"value": b"late", "headers": [("h", b"1")]}])
    copy.run("verify", "--repair")

    copy.run("restore", "--from", copy.target, "--to", back := kafka.topic())

    assert [it.headers() for it in kafka.consume(back)] == [None, [("h", b"1")]]


def test_a_repair_that_is_killed_half_way_copies_each_record_once(new_copy, pulsar, pulsar_proxy):
    count = 6000
    copy = new_copy(numbered([0]), sources=2, targets=2)
    copy.lose(numbered(range(1, count)))

    def sent():
        return pulsar.stats(copy.target)["msgInCounter"]

    copy.kill_half_way(pulsar_proxy, "verify --repair", lambda: sent() > 1)
    assert 1 < len(copy.payloads()) < count
    copy.run("verify", "--repair")

    assert sorted(map(int, copy.payloads())) == list(range(count))
