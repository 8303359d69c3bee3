"""`check`, `preview`, `status`, `offsets` and `verify` on a sink, and its file."""

import time
from datetime import UTC, datetime

import pytest
from harness.pulsar import Audit
from harness.route import EFFECTIVELY_ONCE
from harness.sink import headers, sink_file


def test_preview_and_check_change_nothing(new_sink):
    sink = new_sink(processingGuarantees=EFFECTIVELY_ONCE)
    sink.send(5)

    shown = sink.run("preview", "-n", "2", "--json").json()
    assert [(it["record"]["key"], it["record"]["value"]) for it in shown] == [
        ("k0", "0"),
        ("k1", "1"),
    ]
    assert f"-> {sink.topic}" in sink.run("preview").stdout
    assert ": ok:" in sink.run("check", "--connect").stdout

    assert (sink.backlog(), sink.records()) == (-1, [])
    assert not [it for it in sink.kafka.topics() if sink.file.name in it]


def test_status_of_a_stopped_and_of_a_running_sink(new_sink, guarantee):
    sink = new_sink(inputs=2, processingGuarantees=guarantee)
    sink.send(6, batch=1)
    status = lambda: sink.run("status", "--json").json()[0]  # noqa: E731
    assert (status()["lag"], status()["members"]) == (6, 0)

    process = sink.start()
    sink.await_caught_up(process)

    assert (status()["lag"], status()["members"]) == (0, 1)
    assert "Stop the sink first" in sink.run("offsets", "--to", "earliest", code=1).stderr
    sink.send(100)
    sink.run("verify")
    assert sink.audit() == Audit()


def test_offsets_moves_the_subscription_and_the_stored_position(new_sink, guarantee):
    sink = new_sink(processingGuarantees=guarantee)
    sink.send(10)
    time.sleep(3)
    between = datetime.fromtimestamp(time.time() - 0.5, UTC).isoformat()
    sink.send(5)
    sink.catch_up()

    sink.run("offsets", "--to", "earliest", "--dry-run")
    assert sink.backlog() == 0
    for place, repeated in [(between, 5), ("earliest", 20)]:
        sink.run("offsets", "--to", place)
        sink.catch_up()
        assert sink.audit() == Audit(repeated=repeated)
    assert sink.run("verify", "--json", code=1).json()[0]["repeated"] == 15


def test_verify_finds_what_is_missing_altered_or_not_yet_copied(new_sink):
    sink = new_sink()
    sink.send(10)
    sink.catch_up()
    assert "no difference in 10 records" in sink.run("verify").stdout
    sink.send(3)
    assert "3 records not yet copied" in sink.run("verify", code=1).stdout

    sink.run("offsets", "--to", "latest")
    first = sink.records()[0]
    forged = {"key": first.key(), "value": b"other", "headers": headers(first)}
    sink.kafka.produce(sink.topic, [{**forged, "timestamp": first.timestamp()[1]}])

    report = sink.run("verify", "--json", code=1).json()[0]
    assert (report["missing"], report["altered"], report["repeated"]) == (3, 1, 1)
    assert f"{sink.input} message " in sink.run("verify", code=1).stdout


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"configs": {"metadata": ["headers", "header-list"]}}, "lists both"),
        ({"configs": {"valueSerializerClass": "avro"}}, "schema.registry.url: missing"),
        ({"configs": {"valueSerializerClass": "avr"}}, "not a known format"),
        ({"configs": {"ack": "all"}}, "Did you mean `acks`?"),
        ({"configs": {"topic": "a b"}}, "not a Kafka topic"),
        ({"inputs": []}, "inputs: missing"),
        ({"topicsPattern": "persistent://public/.*/x"}, "must name one namespace"),
        ({"inputSpecs": {"persistent://a/b/c": {"cryptoConfig": {"a": 1}}}}, "does not decrypt"),
        ({"transformFunction": "builtin://f"}, "Java code"),
        ({"topicName": "out"}, "a key of sources"),
        ({"errors": {"policy": "dead-letter", "deadLetterTopic": "in"}}, "is an input itself"),
    ],
)
def test_a_mistake_in_the_file(bridge, changes, words):
    result = bridge.run("check", sink_file(bridge, "in", "out", **changes))

    assert result.code == 2
    assert words in result.stderr


def test_files_that_cannot_run_together_and_commands_that_do_not_apply(bridge):
    first, second = (sink_file(bridge, "in", "out", configs={"acks": 1}) for _ in range(2))
    assert "acts as `all`" in bridge.run("check", first).stderr
    assert "each message twice" in bridge.run("check", first, second).stderr

    for file in (first, second):
        file.update(sourceSubscriptionName="same", configs={"topic": file.name})

    assert "only part of it" in bridge.run("check", first, second).stderr
    assert bridge.run("cutover-check", first).code == 2


def test_one_file_of_defaults_serves_a_source_and_a_sink(bridge):
    defaults = bridge.folder / "defaults.yaml"
    defaults.write_text("topicName: t\nconfigs: {bootstrapServers: 'k:1', groupId: g, acks: all}")
    (bridge.folder / "a.yaml").write_text("configs: {topic: a}")
    (bridge.folder / "b.yaml").write_text("inputs: [b]\nconfigs: {topic: b}")

    assert bridge.run("check", "a.yaml", "b.yaml", "--defaults", defaults).code == 0


def test_strict_verify_is_not_content_with_nothing(new_sink):
    routed = {"sourceSubscriptionPosition": "Latest", "configs": {"routing": "partition"}}
    sink = new_sink(inputs=2, outputs=2, **routed)
    sink.catch_up()
    sink.send(10)
    sink.catch_up()
    assert all(ends := sink.kafka.ends(sink.topic))
    sink.kafka.delete_before(sink.topic, ends[0])

    said = sink.run("verify", "--strict", code=1).stderr
    assert "Kafka has none" in said and f"{sink.input}-partition-0." in said


def test_javas_ignored_serializer_needs_no_registry(new_sink):
    avro = "io.confluent.kafka.serializers.KafkaAvroSerializer"
    sink = new_sink(configs={"valueSerializerClass": avro})
    sink.send(1)

    assert "written as they are" in sink.catch_up()
    assert sink.values() == [b"0"]
