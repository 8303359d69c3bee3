"""`verify` finds each kind of difference, and raises no false alarm."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, TopicPartition
from harness.bridge import binary
from harness.plant import copies, expire, in_batches, publish
from harness.support import eventually, unique
from pulsar import CompressionType

FAULTS = ("missing", "repeated", "reordered", "altered")


def numbered(count, partition=0):
    return [
        {
            "key": b"k%d" % n,
            "value": b"value %d " % n * 20,
            "headers": [("trace", b"t%d" % n)],
            "partition": partition,
        }
        for n in range(count)
    ]


def committed_connector(bridge, kafka, topic, target, **changes):
    """A connector whose group stands at the end, as if it had copied the topic."""
    connector = bridge.connector(topic, target, **changes)
    kafka.commit(connector.group, topic, kafka.ends(topic))
    return connector


def verified(bridge, *arguments, code=0):
    result = bridge.run("verify", *arguments, "--json")
    assert result.code == code, result.stdout
    return result.json()


def counts(report, *names):
    return tuple(report[name] for name in names)


def test_each_planted_difference_is_found(bridge, kafka, pulsar):
    topic, target = kafka.topic(2), pulsar.topic()
    kafka.produce(topic, numbered(20) + numbered(5, partition=1))
    planted = copies(kafka, topic)
    planted[10]["partition_key"] = "other"
    planted[11]["content"] += b"!"
    planted[12]["properties"]["trace"] = "other"
    planted[13]["event_timestamp"] += 1
    del planted[14]["properties"]["trace"]
    order = [0, 1, 2, 4, 5, 6, 5, 8, 7, *range(9, 19), *range(20, 25)]
    publish(pulsar.url, target, in_batches([planted[n] for n in order], 4))
    connector = committed_connector(bridge, kafka, topic, target)

    [report] = verified(bridge, connector, code=1)

    assert counts(report, "compared", *FAULTS) == (25, 2, 1, 1, 5)
    damaged, sound = report["partitions"]
    assert [(it["offset"], it["kind"], *it.get("parts", [])) for it in damaged["examples"]] == [
        (3, "missing"),
        (5, "repeated"),
        (7, "reordered"),
        (10, "altered", "key"),
        (11, "altered", "value"),
        (12, "altered", "headers"),
        (13, "altered", "event time"),
        (14, "altered", "headers"),
        (19, "missing"),
    ]
    assert counts(sound, "from", "to", "examples") == (0, 5, [])
    text = bridge.run("verify", connector).stdout
    assert text.splitlines()[1].split() == [topic, "0", "0-19", "20", "2", "1", "1", "5"]
    assert f"{topic} partition 0 offset 11: altered: value" in text


def test_messages_of_apaches_client_are_read_in_every_packing(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    large = {"key": b"large", "value": random.Random(1).randbytes(6 << 20)}
    kafka.produce(topic, [*numbered(50), large])
    planted = copies(kafka, topic)
    for index, name in enumerate(["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"]):
        codec = {"compression_type": getattr(CompressionType, name)}
        batched, single = in_batches(planted[10 * index : 10 * index + 10], 5)
        publish(pulsar.url, target, [batched], **codec)
        publish(pulsar.url, target, [single], batching_enabled=False, **codec)
    publish(pulsar.url, target, [planted[50:]], batching_enabled=False, chunking_enabled=True)

    [report] = verified(bridge, committed_connector(bridge, kafka, topic, target))

    assert counts(report, "ok", "compared") == (True, 51)


def test_what_the_bridge_does_on_purpose_is_no_difference(bridge, kafka, pulsar):
    lines, large, aborted = kafka.topic(2), kafka.topic(), kafka.topic()
    values = [b'{"b":1, "a":2}\n[1]\n\n3', b"{broken", None, b" \n", b"4"]
    kafka.produce(lines, [{"key": b"k%d" % n, "value": values[n % 5]} for n in range(50)])
    kafka.produce(large, [b"small", random.Random(2).randbytes(6 << 20), b"small"])
    producer = kafka.producer({"transactional.id": unique("writer")})
    producer.init_transactions(60)
    for end in (producer.commit_transaction, producer.abort_transaction) * 2:
        producer.begin_transaction()
        producer.produce(aborted, b"record")
        producer.flush(60)
        end(60)
    split = {"valueDeserializationClass": "variant", "raw.line-delimiter": "\n"}
    dead_letters = {"policy": "dead-letter"}
    cases = {
        "letters": (lines, {"configs": split, "errors": dead_letters}, (40, 10, 0)),
        "skips": (lines, {"configs": split, "errors": {"policy": "skip"}}, (30, 0, 10)),
        "chunks": (large, {"producerConfig": {"chunkingEnabled": True}}, (3, 0, 0)),
        "oversize": (large, {"errors": dead_letters}, (3, 1, 0)),
        "aborted": (aborted, {}, (2, 0, 0)),
        "java": (aborted, {"configs": {"copyHeadersEnabled": True}}, (2, 0, 0)),
    }
    for name, (topic, changes, _) in cases.items():
        bridge.connector(topic, pulsar.topic(3), name=name, **changes)
    bridge.catch_up(bridge.folder)

    reports = verified(bridge, bridge.folder)

    found = {it["name"]: counts(it, "compared", "dead_letters", "skipped") for it in reports}
    assert found == {name: expected for name, (*_, expected) in cases.items()}
    strictly = verified(bridge, bridge.folder, "--strict", code=1)
    assert {it["name"] for it in strictly if not it["ok"]} == {"letters", "skips", "oversize"}


def test_the_oldest_records_are_missing_unless_they_are_excused(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, numbered(30))
    planted = copies(kafka, topic)
    publish(pulsar.url, target, [planted[:10]])
    pulsar.compact(target)
    expire(pulsar, target)
    publish(pulsar.url, target, [planted[10:]])
    earliest = committed_connector(bridge, kafka, topic, target)
    latest = committed_connector(
        bridge, kafka, topic, target, configs={"autoOffsetReset": "latest"}
    )

    def range_and_counts(*arguments, code=0):
        [report] = verified(bridge, *arguments, code=code)
        return counts(report["partitions"][0], "from", "to", "before_pulsar", "missing")

    assert range_and_counts(earliest, code=1) == (0, 30, 0, 10)
    assert "--allow-expired" in bridge.run("verify", earliest).stderr
    assert range_and_counts(earliest, "--allow-expired") == (10, 30, 10, 0)
    assert range_and_counts(earliest, "--allow-expired", "--strict") == (10, 30, 10, 0)
    assert range_and_counts(latest) == (10, 30, 10, 0)
    assert range_and_counts(latest, "--strict", code=1) == (0, 30, 0, 10)
    kafka.delete_before(topic, 15)
    assert range_and_counts(earliest, "--strict") == (15, 30, 0, 0)


def test_strict_does_not_pass_a_start_at_latest_that_is_yet_to_come(bridge, kafka, pulsar):
    kafka.produce(topic := kafka.topic(), numbered(10))
    latest = bridge.connector(topic, pulsar.topic(), configs={"autoOffsetReset": "latest"})

    [report] = verified(bridge, latest, "--strict", code=1)

    assert counts(report, "compared", "uncopied") == (0, 10)


def test_records_that_are_not_yet_copied_fail_with_their_number(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, numbered(10))
    bridge.catch_up(connector := bridge.connector(topic, target))
    kafka.produce(topic, numbered(1500))

    result = bridge.run("verify", connector, "--strict")

    assert (result.code, "no difference" in result.stdout) == (1, False)
    assert "1500 records not yet copied" in result.stdout
    [report] = verified(bridge, connector, code=1)
    assert counts(report, "compared", "uncopied") == (10, 1500)


def test_a_connector_that_is_gaining_is_waited_for(bridge, kafka, pulsar, pulsar_proxy):
    topic, target = kafka.topic(), pulsar.topic()
    connector = bridge.connector(topic, target, pulsar={"listenerName": "proxied"})
    connector.update(pulsar={"serviceUrl": f"pulsar://{pulsar_proxy.address}"})
    kafka.produce(topic, numbered(10))
    process = bridge.start(connector)
    process.until(lambda: kafka.caught_up(connector.group, topic))
    pulsar_proxy.freeze()
    kafka.produce(topic, numbered(100))
    direct = bridge.connector(topic, target, configs={"groupId": connector.group})

    with ThreadPoolExecutor() as pool:
        job = pool.submit(verified, bridge, direct)
        with pytest.raises(TimeoutError):
            job.result(5)
        pulsar_proxy.heal()

    assert counts(job.result()[0], "compared", "uncopied") == (110, 0)


def test_records_behind_an_open_transaction_are_not_caught_up(bridge, kafka, pulsar):
    topic, target, group = kafka.topic(), pulsar.topic(), unique("app")
    kafka.produce(topic, numbered(3))
    bridge.catch_up(connector := bridge.connector(topic, target))
    producer = kafka.producer({"transactional.id": unique("writer")})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"undecided")
    producer.flush(60)
    kafka.produce(topic, numbered(5))

    def migrate(stands):
        kafka.commit(group, topic, [stands])
        names = ["--group", group, "--subscription", group]
        return bridge.run("migrate-group", connector, *names, "--dry-run", "--json")

    [status] = bridge.run("status", connector, "--json").json()
    [report] = verified(bridge, connector, code=1)
    behind, ahead = migrate(2), migrate(8)
    shown = bridge.run("preview", connector, "--json").json()
    producer.abort_transaction(60)

    assert status["lag"] == 6
    assert counts(report, "compared", "uncopied", "held_back") == (3, 6, 6)
    assert behind.json()["unread"] == 7
    assert (ahead.code, "ahead of the bridge" in ahead.stderr) == (1, True)
    assert len(shown) == 3


def assert_not_caught_up(bridge, connector, cause):
    status, verify = (bridge.run(command, connector, "--json") for command in ("status", "verify"))
    assert (status.code, verify.code) == (1, 1)
    assert status.json()[0]["lag"] != 0
    assert cause in status.stderr and cause in verify.stderr


def test_records_that_kafka_removed_unread_are_named(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, numbered(5))
    bridge.catch_up(connector := bridge.connector(topic, target))
    kafka.produce(topic, numbered(5))
    kafka.delete_before(topic, 10)

    assert_not_caught_up(bridge, connector, "Kafka removed offsets 5 to 9")


def test_an_offset_of_a_topic_that_was_made_anew_counts_for_nothing(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [{"value": b"same", "timestamp": 1}] * 5)
    bridge.catch_up(connector := bridge.connector(topic, target))
    member = Consumer({**kafka.settings, "group.id": connector.group})
    [old] = member.committed([TopicPartition(topic, 0)], 60)
    kafka.delete(topic)
    kafka.produce(kafka.topic(name=topic), [{"value": b"same", "timestamp": 1}] * 5)
    # As a connector does that has yet to notice.
    member.commit(offsets=[TopicPartition(topic, 0, 5, old.metadata)], asynchronous=False)
    member.close()

    assert_not_caught_up(bridge, connector, "was made anew")


@pytest.mark.parametrize("refilled", [5, 40])
def test_a_topic_that_is_made_anew_meanwhile_fails_the_command(bridge, kafka, pulsar, refilled):
    topic, namespace = kafka.topic(), pulsar.namespace()
    rate = {"dispatchThrottlingRateInMsg": 5, "ratePeriodInSecond": 1}
    pulsar.admin("POST", f"namespaces/{namespace}/dispatchRate", rate)
    target, record = pulsar.topic(namespace=namespace), {"value": b"v", "timestamp": 1}
    kafka.produce(topic, [record] * 40)
    publish(pulsar.url, target, in_batches(copies(kafka, topic), 1))

    with ThreadPoolExecutor() as pool:
        job = pool.submit(bridge.run, "verify", committed_connector(bridge, kafka, topic, target))
        eventually(lambda: len(pulsar.stats(target)["subscriptions"]) > 1, "the reader")
        kafka.delete(topic)
        kafka.produce(kafka.topic(name=topic), [record] * refilled)

    assert (job.result().code, "made anew" in job.result().stderr) == (1, True)


def test_offsets_of_a_trial_run_to_another_target_count_for_nothing(bridge, kafka, pulsar):
    kafka.produce(topic := kafka.topic(), numbered(5))
    bridge.catch_up(connector := bridge.connector(topic, pulsar.topic()))

    assert_not_caught_up(bridge, connector.update(topicName=pulsar.topic()), "another target")


def test_a_pattern_that_matches_nothing_is_not_caught_up(bridge):
    connector = bridge.connector(None, "{topic}", configs={"topicPattern": unique("none") + ".*"})
    assert_not_caught_up(bridge, connector, "no Kafka topic matches")


def test_each_topic_of_a_pattern_is_held_against_its_own_target(bridge, kafka, pulsar):
    prefix, namespace = unique("many"), pulsar.namespace()
    topics = [kafka.topic(2, f"{prefix}-{n}") for n in range(6)]
    for count, topic in enumerate(topics, 1):
        kafka.produce(topic, [*[b"1"] * count, b"{broken"])
    connector = bridge.connector(
        None,
        f"persistent://{namespace}/{{topic}}",
        configs={"topicPattern": f"{prefix}-.*", "valueDeserializationClass": "json"},
        errors={"policy": "dead-letter", "deadLetterTopic": f"persistent://{namespace}/letters"},
    )
    bridge.catch_up(connector)
    kafka.produce(topics[3], [b"1"])
    kafka.commit(connector.group, topics[3], kafka.ends(topics[3]))

    [report] = verified(bridge, connector, code=1)

    assert counts(report, "compared", "dead_letters", "missing") == (28, 6, 1)
    assert [it["topic"] for it in report["partitions"] if it["missing"]] == [topics[3]]


def test_records_that_kafka_compacted_away_are_no_difference(bridge, kafka, pulsar):
    eager = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1000"}
    topic, target = kafka.topic(config=eager), pulsar.topic()
    kafka.produce(
        topic, [{"key": b"k%d" % (n % 2), "value": b"v", "timestamp": 1} for n in range(10)]
    )
    publish(pulsar.url, target, [copies(kafka, topic)])
    kafka.produce(topic, [{"key": b"starts a new segment", "value": b"v"}])
    publish(pulsar.url, target, [copies(kafka, topic)[-1:]])
    connector = committed_connector(bridge, kafka, topic, target)
    eventually(lambda: len(kafka.consume(topic)) == 3, "Kafka's cleaner")

    [report] = verified(bridge, connector, "--strict")

    assert counts(report, "compared", "gone_from_kafka") == (3, 8)


def test_messages_without_their_origin_are_named_as_the_cause(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [b"one"])
    publish(pulsar.url, target, [[{"content": b"one"}]])
    result = bridge.run("verify", committed_connector(bridge, kafka, topic, target))
    assert (result.code, "__kafka_offset" in result.stderr) == (1, True)


def test_a_missing_target_is_reported_and_not_created(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.name()
    kafka.produce(topic, [b"one"])
    for name in (target, "persistent://public/nowhere/t"):
        result = bridge.run("verify", committed_connector(bridge, kafka, topic, name))
        assert (result.code, f"Pulsar has no topic {name}" in result.stderr) == (1, True)
    assert target not in pulsar.admin("GET", "persistent/public/default")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"configs": {"metadata": []}}, "needs the origin properties"),
        ({"configs": {"valueDeserializationClass": "json"}, "changelog": {}}, "changelog or join"),
        (
            {"topicName": "non-persistent://a/b/c", "processingGuarantees": "ATMOST_ONCE"},
            "keeps no messages",
        ),
    ],
)
def test_a_file_whose_messages_cannot_be_traced_is_refused(bridge, changes, cause):
    connector = bridge.connector("in", "out", **changes)
    for command in (["verify"], ["migrate-group", "--group", "g", "--subscription", "s"]):
        result = bridge.run(*command, connector)
        assert (result.code, cause in result.stderr) == (2, True)


def test_progress_is_drawn_on_a_terminal_only(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, numbered(3))
    publish(pulsar.url, target, [copies(kafka, topic)])
    connector = committed_connector(bridge, kafka, topic, target)
    screen, terminal = os.openpty()

    command, env = [binary(), "verify", connector], {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stdout=terminal, stderr=terminal, env=env, timeout=120, check=True)

    assert b"verifying" in os.read(screen, 1 << 16)
    assert "verifying" not in bridge.run("verify", connector).stderr
    os.close(screen)
    os.close(terminal)


def test_records_that_are_bad_now_do_not_pass(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [b"not JSON"] * 10)
    planted = copies(kafka, topic)
    publish(pulsar.url, target, [planted[:4] + planted[7:]])

    for policy, expected in [("stop", (7, 3, 0)), ("skip", (7, 0, 3))]:
        changes = {"configs": {"valueDeserializationClass": "json"}, "errors": {"policy": policy}}
        connector = committed_connector(bridge, kafka, topic, target, **changes)
        [report] = verified(bridge, connector, code=1)
        assert counts(report, "uncompared", "missing", "skipped") == expected


def test_a_dead_letter_of_a_record_that_is_good_now_is_compared(bridge, kafka, pulsar):
    topic, target, errors = kafka.topic(), pulsar.topic(), {"policy": "dead-letter"}
    kafka.produce(topic, [b"not JSON"])
    json = {"valueDeserializationClass": "json"}
    bridge.catch_up(bridge.connector(topic, target, configs=json, errors=errors))

    [report] = verified(bridge, committed_connector(bridge, kafka, topic, target, errors=errors))

    assert counts(report, "compared", "dead_letters") == (1, 1)


def test_an_empty_target_passes_only_while_kafka_is_empty_too(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    verified(bridge, bridge.connector(topic, target))
    kafka.produce(topic, numbered(10))
    connector = committed_connector(bridge, kafka, topic, target)

    [report] = verified(bridge, connector, "--allow-expired", code=1)

    assert counts(report, "ok", "compared", "before_pulsar") == (False, 0, 10)


def test_a_limit_on_subscriptions_is_not_taken_for_a_missing_topic(bridge, kafka, pulsar):
    topic, namespace = kafka.topic(), pulsar.namespace(max_subscriptions_per_topic=1)
    target = pulsar.topic(namespace=namespace)
    kafka.produce(topic, numbered(3))
    publish(pulsar.url, target, [copies(kafka, topic)])
    connector = committed_connector(bridge, kafka, topic, target)
    kafka.commit(group := unique("app"), topic, [1])

    for command in (["verify"], ["migrate-group", "--group", group, "--subscription", "new"]):
        result = bridge.run(*command, connector)
        assert (result.code, "set-max-subscriptions-per-topic" in result.stderr) == (1, True)

    pulsar.admin("POST", f"namespaces/{namespace}/maxSubscriptionsPerTopic", 2)
    eventually(lambda: bridge.run("verify", connector).code == 0, "the new limit")
    assert bridge.run("restore", connector, "--from", target, "--to", kafka.topic()).code == 0
