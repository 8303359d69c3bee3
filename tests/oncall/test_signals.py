"""Readiness, restarts, ages and log lines, as they are before any alert rule."""

import json
import re
import shlex
import time

import pytest
from formats.encoding import avro, record
from harness.registry import framed
from harness.route import EFFECTIVELY_ONCE
from harness.support import LOOPBACK, free_port, unique

JSON = {"valueDeserializationClass": "json"}
ORDER = record("Order", id="int")


def status(process):
    return json.loads(process.get("/status")[1] or '{"connectors": [{}]}')["connectors"][0]


def as_avro(url):
    properties = {"schema.registry.url": url}
    return {"valueDeserializationClass": "avro", "consumerConfigProperties": properties}


def payloads(pulsar, file):
    return [it.payload for it in pulsar.read(file.document["topicName"])]


def test_a_lone_connector_is_kept_running_and_takes_its_mended_file(bridge, kafka, pulsar):
    kafka.produce(topic := kafka.topic(), [b"1", b"{", b"3"])
    file = bridge.connector(topic, pulsar.topic(), configs=JSON)
    process = bridge.start(file, "--keep-running")

    failed = process.until(lambda: (now := status(process)).get("failures", 0) >= 2 and now)
    assert "offset 1" in failed["lastError"] and failed["badRecords"] == {"invalid_json": 1}
    file.update(errors={"policy": "skip"})

    process.until(lambda: kafka.caught_up(file.group, topic))
    assert status(process)["settings"] != failed["settings"]
    assert (payloads(pulsar, file), process.stop()) == ([b"1", b"3"], 0)


def test_the_error_of_a_bad_record_has_fields_and_the_command_that_passes_it(bridge, kafka, pulsar):
    topic = kafka.topic(2, unique("-topic"))
    kafka.produce(topic, [{"value": it, "partition": 1} for it in (b"1", b"{", b"3")])
    file = bridge.connector(topic, pulsar.topic(), name="it's mine", configs=JSON)

    log = bridge.catch_up(file, "--log-format", "json", code=1).stderr

    first, *_, cause, last = map(json.loads, log.splitlines())
    assert (first["group"], first["target"]) == (file.group, file.document["topicName"])
    assert first["version"] == bridge.run("--version").stdout.split()[1]
    assert [cause[it] for it in ("topic", "partition", "offset", "cause")] == [
        topic,
        1,
        1,
        "invalid_json",
    ]
    assert (last["level"], last["message"]) == ("ERROR", "connector it's mine failed")
    assert (
        bridge.run(*shlex.split(re.findall("`kafka2pulsar (.*)`", cause["message"])[0])).code == 0
    )
    bridge.catch_up(file)
    assert payloads(pulsar, file) == [b"1", b"3"]


def test_an_unknown_schema_is_never_to_be_skipped(bridge, kafka, pulsar, servers):
    kafka.produce(topic := kafka.topic(), [framed(2**31 - 1, b"\2")])
    file = bridge.connector(topic, pulsar.topic(), configs=as_avro(servers.registry))

    log = bridge.catch_up(file, code=1).stderr

    assert "does not know" in log and "skip" not in log and "offsets" not in log


@pytest.mark.parametrize("policy", ["skip", "dead-letter"])
def test_too_many_bad_records_in_a_row_stop_it_through_any_restart(bridge, kafka, pulsar, policy):
    kafka.produce(topic := kafka.topic(), [b"{"] * 3 + [b"1"] + [b"{"] * 10 + [b"2"])
    errors = {"policy": policy, "maxConsecutive": 3}
    file = bridge.connector(topic, pulsar.topic(), configs=JSON, errors=errors)

    for _ in range(2):
        assert "errors.maxConsecutive" in bridge.catch_up(file, code=1).stderr
        assert kafka.committed(file.group, topic) == [7]

    bridge.catch_up(file.update(errors={"maxConsecutive": 10}))
    assert payloads(pulsar, file) == [b"1", b"2"]


def test_too_many_bad_rows_in_a_row_stop_a_table_through_any_restart(bridge, kafka, pulsar):
    values = [b"{", b"{}", b"{", b"{", b"{}"]
    kafka.produce(topic := kafka.topic(), [{"key": b"k", "value": it} for it in values])
    errors = {"policy": "skip", "maxConsecutive": 1}
    file = bridge.connector(
        topic, pulsar.topic(dedup=True), configs=JSON, errors=errors, changelog={}
    )

    for _ in range(2):
        log = bridge.catch_up(file, code=1).stderr
        assert re.search("ERROR.* offset 3: .*errors.maxConsecutive", log)

    bridge.catch_up(file.update(errors={"maxConsecutive": 2}))


def test_the_log_totals_a_flood_while_it_runs(bridge, kafka, pulsar):
    kafka.produce(topic := kafka.topic(), [b"{"] * 1000)
    process = bridge.start(
        bridge.connector(topic, pulsar.topic(), configs=JSON, errors={"policy": "skip"})
    )

    process.wait_for_log("1000 bad records since the start: 1000 invalid_json")

    assert process.metric("kafka2pulsar_skipped_records_total") == 1000


@pytest.mark.parametrize("fault", ["fixed schema", "learnt schema", "registry"])
def test_a_new_instance_with_a_wrong_file_is_never_ready(bridge, kafka, pulsar, servers, fault):
    """It stays without a partition: the topic has one, and the old instance keeps it."""
    kafka.produce(topic := kafka.topic(), [b"{}"])
    once = {"processingGuarantees": EFFECTIVELY_ONCE}
    old = bridge.connector(topic, pulsar.topic(dedup=True), configs=JSON, **once)
    bridge.start(old).wait_until_ready().until(lambda: kafka.caught_up(old.group, topic))
    configs, awaits = {
        "fixed schema": ({"valueDeserializationClass": "long"}, "schema"),
        "learnt schema": (as_avro(servers.registry), "schema"),
        "registry": (as_avro(f"http://{LOOPBACK}:{free_port()}"), "registry"),
    }[fault]
    configs["groupId"] = old.group
    new = bridge.start(bridge.connector(topic, old.document["topicName"], configs=configs, **once))

    def has_joined_and_says_why():
        assert not new.ready
        return len(kafka.members(old.group)) == 2 and new.metric(
            "kafka2pulsar_waiting", awaits=awaits
        )

    new.until(has_joined_and_says_why)
    bridge.start(old).wait_until_ready()
    assert not new.ready


@pytest.mark.parametrize("fault", ["bytes", "key", "deduplication", "letters"])
def test_a_wrong_file_is_not_ready_before_any_record(
    bridge, kafka, pulsar, registry, servers, fault
):
    value = framed(registry.register(ORDER), avro(ORDER, {"id": 1}))
    kafka.produce(topic := kafka.topic(), [{"key": bytes(8), "value": value}])
    configs = as_avro(servers.registry) | {"keyDeserializationClass": "long"}
    admin = {"adminUrl": servers.admin}
    file = bridge.connector(topic, pulsar.topic(), configs=configs, pulsar=admin)
    bridge.catch_up(file)
    as_bytes = {"keyDeserializationClass": "string", "valueDeserializationClass": "bytes"}
    letters = {"policy": "dead-letter", "deadLetterTopic": "public/missing/letters"}
    changes, cause = {
        "bytes": ({"configs": as_bytes}, "formats do not give"),
        "key": ({"configs": {"keyDeserializationClass": "double"}}, "INT64 keys"),
        "deduplication": ({"processingGuarantees": EFFECTIVELY_ONCE}, "needs deduplication"),
        "letters": ({"errors": letters}, "namespaces create public/missing"),
    }[fault]

    process = bridge.start(file.update(**changes), "--keep-running")

    process.wait_for_log(cause)
    assert not process.ready


def test_the_age_of_a_backlog_and_the_time_left_are_told_while_pulsar_is_down(bridge, kafka):
    topic, hour = kafka.topic(config={"retention.ms": str(3 * 3600_000)}), 3600
    kafka.produce(topic, [{"value": b"v", "timestamp": int((time.time() - hour) * 1000)}])
    absent = {"serviceUrl": f"pulsar://{LOOPBACK}:{free_port()}"}
    process = bridge.start(bridge.connector(topic, "out", pulsar=absent))

    left = process.until(lambda: process.metric("kafka2pulsar_retention_left_seconds", topic=topic))

    assert 2 * hour - 600 < left <= 2 * hour
    assert hour <= process.metric("kafka2pulsar_lag_seconds", topic=topic) < hour + 600
    assert process.metric("kafka2pulsar_waiting", awaits="pulsar") == 1
    assert process.metric("kafka2pulsar_waiting") == 1


def test_a_changed_group_or_routing_is_warned_of(bridge, kafka, pulsar):
    kafka.produce(topic := kafka.topic(), [{"key": b"k", "value": b"v"}])
    file = bridge.connector(topic, pulsar.topic(3, dedup=True))
    assert "WARN" not in bridge.catch_up(file).stderr
    assert "WARN" not in bridge.catch_up(file.update(processingGuarantees=EFFECTIVELY_ONCE)).stderr

    assert (
        "another partition" in bridge.catch_up(file.update(configs={"routing": "partition"})).stderr
    )
    log = bridge.catch_up(file.update(configs={"groupId": unique("group")})).stderr

    assert f"group {file.group} is new, but another has copied topic {topic}" in log


def test_the_hash_of_the_settings_leaves_out_logins(bridge):
    address = f"{LOOPBACK}:{free_port()}"

    def shown(**changes):
        nobody = {"bootstrapServers": address, "groupId": "g"}
        process = bridge.start(
            bridge.connector("in", "out", name="n", configs=nobody).update(**changes)
        )
        settings = process.until(lambda: status(process).get("settings"))
        assert process.metric(
            "kafka2pulsar_connector_info", group="g", target="out", settings=settings
        )
        return settings

    login = {"authPlugin": "token", "authParams": "token:secret"}
    changes = [
        {"configs": {"routing": "partition"}},
        {"configs": {"consumerConfigProperties": {"isolation.level": "read_uncommitted"}}},
        {"pulsar": {"serviceUrl": f"pulsar://{address}"}},
    ]
    assert shown() == shown(pulsar=login) not in [shown(**it) for it in changes]


def test_a_refused_schema_is_told_by_the_field_that_differs(
    bridge, kafka, pulsar, registry, servers
):
    wider = record("Order", id="long")
    records = [framed(registry.register(it), avro(it, {"id": 1})) for it in (ORDER, wider)]
    kafka.produce(topic := kafka.topic(), records)
    file = bridge.connector(topic, pulsar.topic(), configs=as_avro(servers.registry))

    # The second time it is the schema that a producer opens with.
    for _ in range(2):
        assert (
            "field `id` is int in the topic, and long in ours"
            in bridge.catch_up(file, code=1).stderr
        )
