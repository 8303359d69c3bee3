"""Each condition of `cutover-check` alone keeps the gate shut, and its command opens it."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.bridge import binary
from harness.feed import pouring
from harness.plant import copies, publish
from harness.support import LOOPBACK, free_port, unique

from .copy import JSON, LETTERS, member

QUICK = ["--quiet-for", "1s"]


@pytest.fixture
def copy(new_copy):
    return new_copy([b"1", b"2"], **LETTERS).catch_up()


def obstacle(copy, *flags):
    """The only one."""
    [found] = copy.json("cutover-check", *QUICK, *flags, code=1)["obstacles"]
    return found


def assert_open(copy, *flags):
    assert copy.run("cutover-check", *QUICK, *flags).stdout.startswith("Ready: 1 topic")


def follow(copy, found, kind):
    assert found["kind"] == kind
    assert copy.bridge.run(*shlex.split(found["command"])[1:]).code == 0


def test_a_write_while_it_watches(copy, bridge):
    bridge.start(copy.file).wait_until_ready()
    gate = bridge.spawn([binary(), "cutover-check", copy.file, "--quiet-for", "5s"])
    gate.wait_for_log("watching for writes")

    copy.write([b"3"])

    assert gate.wait() == 1
    assert f"1 offset of {copy.topic} written meanwhile" in gate.log and "1 obstacle" in gate.log
    assert_open(copy)


def test_producers_that_never_stop(copy, bridge, kafka):
    bridge.start(copy.file).wait_until_ready()
    with pouring(kafka, lambda: (copy.topic, {"value": b"3"}), 100):
        assert obstacle(copy)["kind"] == "writes"


def test_a_record_that_is_not_copied(copy):
    copy.write([b"3"])
    follow(copy, obstacle(copy), "uncopied")
    assert_open(copy)


def test_a_missing_record(copy):
    copy.lose([b"3"])
    follow(copy, obstacle(copy), "missing")
    assert_open(copy)


def test_a_repeated_record(copy, kafka, pulsar):
    publish(pulsar.url, copy.target, [copies(kafka, copy.topic)[1:]])
    assert obstacle(copy)["kind"] == "differences"
    assert_open(copy, "--since", "0s ago")


def test_a_skipped_record(new_copy):
    copy = new_copy([b"1", b"{"], configs=JSON, errors={"policy": "skip"}).catch_up()
    assert obstacle(copy)["kind"] == "skipped"


def test_an_open_dead_letter(copy):
    copy.write([b"{"])
    follow(copy.catch_up(), obstacle(copy), "dead_letters")
    for since in ("0s ago", "1h ago"):
        assert obstacle(copy, "--since", since)["message"].startswith("1 dead letter")
    copy.run("dead-letters drop")
    assert_open(copy)


def test_records_that_kafka_removed_unread(copy, kafka):
    copy.write([b"3"])
    kafka.delete_before(copy.topic, 3)
    assert obstacle(copy)["kind"] == "offsets"


def test_a_group_without_its_subscription(copy, kafka):
    kafka.commit(group := unique("-it's a group"), copy.topic, [1])
    assert_open(copy, f"--ignore-group={group}")
    assert f"--topic {copy.topic}" in obstacle(copy, "--topic", copy.topic)["command"]
    assert obstacle(copy, f"--subscription={group}=kafka2pulsar")["kind"] == "no_subscription"
    follow(copy, obstacle(copy), "no_subscription")
    assert_open(copy)
    follow(copy, obstacle(copy, f"--subscription={group}=other"), "no_subscription")
    assert_open(copy, f"--subscription={group}=other")


def test_a_group_that_runs_though_it_has_its_subscription(copy, kafka):
    kafka.commit(group := unique("group"), copy.topic, [1])
    copy.run("migrate-group", "--group", group)
    with member(kafka, group, copy.topic):
        assert obstacle(copy)["kind"] == "group_running"
    assert_open(copy)


def test_a_group_that_has_never_committed(copy, kafka):
    with member(kafka, group := unique("group"), copy.topic):
        assert obstacle(copy)["group"] == group


def test_a_table_with_lag(new_copy):
    copy = new_copy([{"key": b"k", "value": b"{}"}], configs=JSON, changelog={})
    follow(copy, obstacle(copy), "uncopied")
    assert_open(copy)


def test_a_server_that_cannot_be_asked(new_copy, registry, servers):
    nobody = f"{LOOPBACK}:{free_port()}"
    without_kafka = new_copy(configs={"bootstrapServers": nobody})
    # An empty topic gives no reason to ask Pulsar.
    without_pulsar = new_copy()
    without_pulsar.file.update(pulsar={"serviceUrl": f"pulsar://{nobody}"})
    url = {"schema.registry.url": servers.registry}
    configs = {"valueDeserializationClass": "avro", "consumerConfigProperties": url}
    record = b"\0" + registry.register('"long"').to_bytes(4, "big") + b"\2"
    without_registry = new_copy([record], configs=configs).catch_up()
    url["schema.registry.url"] = f"http://{nobody}"
    without_registry.file.update(configs=configs)

    with ThreadPoolExecutor() as pool:
        for found in pool.map(obstacle, [without_kafka, without_pulsar, without_registry]):
            assert (found["kind"], nobody in found["message"]) == ("unknown", True)
