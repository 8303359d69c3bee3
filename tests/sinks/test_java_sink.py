"""The same files through Pulsar IO's Kafka sink, and through ours."""

import json

from formats.encoding import record
from harness import java_connector
from harness.plant import send_from_java
from harness.sink import Sink, headers

STRINGS = "org.apache.kafka.common.serialization.StringSerializer"
FILES = [
    {},
    {"retainOrdering": True, "configs": {"batchSize": 1, "maxRequestSize": 2_000_000}},
    {"processingGuarantees": "EFFECTIVELY_ONCE", "cleanupSubscription": False, "timeoutMs": None},
    {"retainKeyOrdering": True, "configs": {"valueSerializerClass": STRINGS}},
]


def contents(records):
    return sorted((it.partition(), it.key(), it.value()) for it in records if it.key())


def test_both_write_the_same_and_ours_takes_over_with_no_gap(bridge, kafka, pulsar, servers):
    sinks = [Sink(bridge, kafka, pulsar, 2, 3, **file) for file in FILES]
    avro = Sink(bridge, kafka, pulsar, configs={"valueSerializerClass": STRINGS})
    schema = json.dumps(record("Order", id="int"))
    send_from_java(servers.pulsar, (avro.input, "AVRO", schema, {"id": 1}))
    for sink in sinks:
        sink.send(300)
    java = java_connector.start(bridge, [java_connector.as_javas(it.file) for it in [*sinks, avro]])
    for sink in [*sinks, avro]:
        sink.await_caught_up(java)
    url = ["--pulsar-url", servers.pulsar]

    for sink in [*sinks, avro]:
        beside = kafka.topic(kafka.partitions(sink.topic))
        configs = json.dumps(
            {**sink.file.document["configs"], "topic": beside, "copyHeadersEnabled": False}
        )
        flags = ["--sink-config", configs, "--subs-name", "beside", "--retain-ordering"]
        command = ["sinks", "localrun", "--sink-config-file", sink.file, *flags, *url]
        assert bridge.run(*command, "--until-caught-up").code == 0
        ours = kafka.consume(beside)
        assert contents(ours) == contents(sink.records())
        assert sorted(it.value() for it in ours) == sorted(sink.values())
        assert not any(headers(it) for it in [*ours, *sink.records()])

    waiting = bridge.start(sinks[0].file, *url)
    waiting.wait_for_log("has a consumer of another type")
    for sink in sinks:
        sink.send(1000)
    java.kill()
    for sink in sinks:
        sink.send(100)
    sinks[0].await_caught_up(waiting)
    bridge.catch_up(*(sink.file for sink in sinks[1:]), *url)

    for sink in sinks:
        assert {int(value) for value in sink.values()} == set(range(sink.sent))


def test_localrun_needs_no_file(new_sink, bridge, servers):
    sink = new_sink()
    sink.publish([{"content": b"v", "properties": {"__kafka_offset": "7"}}])
    configs = {"bootstrapServers": servers.kafka, "topic": sink.topic, "copyHeadersEnabled": True}
    specs = {sink.input: {"isRegexPattern": True, "receiverQueueSize": 10}}

    result = bridge.run(
        *("sinks", "localrun", "-t", "kafka", "--name", sink.file.name, "--auto-ack", "true"),
        *("--input-specs", json.dumps(specs), "--sink-config", json.dumps(configs)),
        *("--subs-position", "Earliest", "--broker-service-url", servers.pulsar),
        "--until-caught-up",
    )

    assert result.code == 0
    assert [headers(it) for it in sink.records()] == [[("__kafka_offset", b"7")]]
    assert sink.backlog() == 0
