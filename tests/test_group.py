"""A group's offsets count only for the target that they were committed for, and no stranger's."""

import json
import threading
from contextlib import contextmanager

import pytest
from confluent_kafka import Consumer
from harness.pulsar import Audit
from harness.route import EFFECTIVELY_ONCE
from harness.support import eventually


@contextmanager
def application(route, client_id="billing"):
    """A consumer in the route's group, which reads and commits all that it is given."""
    settings = {
        "group.id": route.group,
        "client.id": client_id,
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": 100,
        "heartbeat.interval.ms": 500,
        "partition.assignment.strategy": "cooperative-sticky",
    }
    consumer = Consumer({**route.kafka.settings, **settings})
    consumer.subscribe([route.feed.topic])
    done = threading.Event()

    def consume():
        while not done.is_set():
            consumer.poll(0.1)
        consumer.close()

    thread = threading.Thread(target=consume)
    thread.start()
    try:
        eventually(lambda: any(client_id in it for it in route.kafka.members(route.group)))
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(("place", "first"), [("earliest", 0), ("committed", 100)])
def test_a_run_after_a_trial_to_another_target_stops(bridge, new_route, pulsar, place, first):
    route = new_route()
    route.feed.send(100)
    bridge.catch_up(route.connector, "--destination-topic-name", pulsar.topic())
    route.feed.send(10)

    log = route.catch_up(code=1)

    assert "another target" in log and "--to earliest" in log and "--to committed" in log
    assert (route.numbers(), route.committed()) == ([], [100])
    assert bridge.run("check", route.connector, "--connect").code == 1
    assert bridge.run("offsets", route.connector, "--to", place).code == 0
    route.catch_up()
    assert route.numbers() == list(range(first, 110))


@pytest.mark.parametrize("partitions", [0, 2])
def test_a_run_after_its_target_was_deleted_stops(bridge, new_route, pulsar, partitions):
    route = new_route(target=partitions)
    route.feed.send(100)
    route.catch_up()
    route.catch_up()
    pulsar.topic_admin("DELETE", route.target, f"{'/partitions' if partitions else ''}?force=true")
    route.feed.send(10)

    for _ in range(2):
        assert "has been deleted" in route.catch_up(code=1)

    assert bridge.run("offsets", route.connector, "--to", "earliest").code == 0
    route.catch_up()
    assert route.audit() == Audit()


def test_a_cluster_at_another_address_must_be_confirmed(bridge, new_route, servers, pulsar_proxy):
    route = new_route(EFFECTIVELY_ONCE).behind(pulsar=pulsar_proxy)
    route.crash_before_commit(pulsar_proxy)
    route.connector.update(pulsar={"serviceUrl": servers.pulsar, "listenerName": None})
    eventually(lambda: not route.kafka.members(route.group), "the killed member to go")

    assert "a Pulsar cluster at another address" in route.catch_up(code=1)

    assert bridge.run("offsets", route.connector, "--to", "committed").code == 0
    route.catch_up()
    assert route.audit() == Audit()


def test_another_name_for_the_same_broker_is_the_same_cluster(new_route, servers):
    route = new_route()
    route.feed.send(10)
    route.catch_up()
    route.connector.update(pulsar={"serviceUrl": f"pulsar://localhost:{servers.ports.pulsar}"})
    route.feed.send(10)

    route.catch_up()

    assert route.audit() == Audit()


def test_a_table_goes_on_to_a_new_target_only_when_told_to(bridge, new_route, pulsar):
    route = new_route(configs={"valueDeserializationClass": "json"}, changelog={})
    route.feed.send(10)
    bridge.catch_up(route.connector, "--destination-topic-name", pulsar.topic())
    route.feed.send(5)

    assert "another target" in route.catch_up(code=1)

    assert bridge.run("offsets", route.connector, "--to", "committed").code == 0
    route.catch_up()
    assert route.numbers() == list(range(10, 15))


def test_a_table_starts_at_another_programs_offsets_only_when_told_to(
    bridge, new_route, pulsar, kafka, servers
):
    creates = {"target": pulsar.name(), "createTopic": {}}
    route = new_route(configs={"valueDeserializationClass": "json"}, changelog={}, **creates)
    route.connector.update(pulsar={"adminUrl": servers.admin})
    route.feed.send(10)
    kafka.commit(route.group, route.feed.topic, [7])

    assert "`--to committed`" in route.catch_up(code=1)

    assert bridge.run("offsets", route.connector, "--to", "committed").code == 0
    route.catch_up()
    assert route.numbers() == [7, 8, 9]


@pytest.mark.parametrize("client_id", [None, "billing"], ids=["own client id", "same client id"])
def test_the_bridge_stays_out_of_an_applications_group(bridge, new_route, client_id):
    properties = {"client.id": client_id} if client_id else {}
    route = new_route(sources=2, configs={"consumerConfigProperties": properties})
    route.feed.send(400)
    with application(route):
        eventually(lambda: route.kafka.caught_up(route.group, route.feed.topic))

        assert "not kafka2pulsar: billing-" in route.catch_up(code=1)

        assert bridge.run("check", route.connector, "--connect").code == 1
        process = route.start()
        process.until(lambda: "billing-" in process.get("/readyz")[1], "the member's name")
        assert not process.ready
        assert len(route.kafka.members(route.group)) == 1


def test_what_an_application_reads_in_the_group_is_still_copied(new_route, guarantee):
    route = new_route(guarantee, sources=2)
    process = route.running()
    with application(route):
        process.until(lambda: len(route.kafka.members(route.group)) == 1, "the bridge to leave")
        route.feed.send(400)
        route.await_caught_up(process)
        assert not process.ready

    process.until(lambda: route.audit().lost == 0, "the records that the application read")
    route.assert_promise_kept()


def test_a_second_bridge_with_another_target_stays_out(bridge, new_route, pulsar):
    route = new_route(sources=2)
    first = route.running()
    other = pulsar.topic()

    log = bridge.catch_up(route.connector, "--destination-topic-name", other, code=1).stderr

    assert "has a member that copies" in log and "kafka2pulsar-" in log
    route.feed.send(100)
    route.await_caught_up(first)
    assert (route.audit(), pulsar.read(other)) == (Audit(), [])


def test_instances_with_a_client_id_each_share_the_group(bridge, new_route):
    properties = {"client.id": "${POD}"}
    route = new_route(sources=2, configs={"consumerConfigProperties": properties})
    pods = [bridge.start(route.connector, env={"POD": pod}) for pod in ("a", "b")]

    eventually(lambda: list(route.kafka.members(route.group).values()) == [1, 1])
    route.feed.send(100)

    route.await_caught_up(pods[0])
    for pod in pods:
        pod.wait_until_ready()
    route.assert_promise_kept()


def test_another_programs_offsets_are_taken_over_with_a_warning(new_route, kafka):
    route = new_route()
    route.feed.send(50)
    kafka.commit(route.group, route.feed.topic, [30])

    log = route.catch_up()

    assert "another program committed" in log and "--to earliest" in log
    assert route.numbers() == list(range(30, 50))


@pytest.mark.parametrize("table", [{}, {"changelog": {}}], ids=["copy", "table"])
def test_an_applications_offsets_do_not_start_a_new_target(bridge, kafka, pulsar, table):
    topic, target = kafka.topic(), pulsar.name(dedup=True)
    kafka.produce(topic, [{"value": b"{}", "key": b"%d" % number} for number in range(40)])
    configs = {"valueDeserializationClass": "json"}
    connector = bridge.connector(topic, target, configs=configs, **table)
    kafka.commit(connector.group, topic, [40])

    assert bridge.run("check", connector, "--connect").code == 1
    assert "another program has used group" in bridge.catch_up(connector, code=1).stderr

    assert bridge.run("offsets", connector, "--to", "earliest").code == 0
    bridge.catch_up(connector)
    assert len(pulsar.read(target)) == 40


@pytest.mark.parametrize("reset", ["earliest", "latest"])
def test_expired_offsets_do_not_hide_a_loss(bridge, new_route, kafka, reset):
    route = new_route(configs={"autoOffsetReset": reset})
    route.catch_up()
    route.feed.send(10)
    route.catch_up()
    route.feed.send(20)
    kafka.delete_group(route.group)
    if reset == "earliest":
        kafka.delete_before(route.feed.topic, 15)

    assert "offsets have expired" in route.catch_up(code=1)

    assert bridge.run("offsets", route.connector, "--to", "15").code == 0
    route.catch_up()
    assert route.numbers() == [*range(10), *range(15, 30)]


def test_lag_shows_while_pulsar_is_down_from_the_start(new_route, pulsar_proxy):
    route = new_route(sources=2).behind(pulsar=pulsar_proxy)
    route.feed.send(70)
    pulsar_proxy.refuse()

    process = route.start()

    process.until(lambda: process.metric("kafka2pulsar_lag_records") == 70, "the lag")
    assert json.loads(process.get("/status")[1])["connectors"][0]["lag"] == 70
    assert not process.ready


@pytest.mark.parametrize("is_trial_a_table", [False, True])
def test_a_trial_run_is_noticed_between_a_copy_and_a_table(
    bridge, new_route, pulsar, is_trial_a_table
):
    route = new_route(configs={"valueDeserializationClass": "json"})
    same = {"configs": {"valueDeserializationClass": "json", "groupId": route.group}}
    trial, real = (
        bridge.connector(route.feed.topic, pulsar.topic(dedup=True), **same, **table)
        for table in ([{"changelog": {}}, {}] if is_trial_a_table else [{}, {"changelog": {}}])
    )
    route.feed.send(10)
    bridge.catch_up(trial)

    assert "another target" in " ".join(bridge.run("check", real, "--connect").stdout.split())
    assert "another target" in bridge.catch_up(real, code=1).stderr
    assert bridge.run("offsets", real, "--to", "committed").code == 0
    assert "another program" not in bridge.catch_up(real).stderr


@pytest.mark.parametrize("table", [{}, {"changelog": {}}], ids=["copy", "table"])
def test_check_and_run_both_warn_of_another_programs_offsets(bridge, new_route, kafka, table):
    route = new_route(configs={"valueDeserializationClass": "json"}, **table)
    route.feed.send(50)
    kafka.commit(route.group, route.feed.topic, [30])

    check = bridge.run("check", route.connector, "--connect")

    assert (check.code, "another program" in " ".join(check.stdout.split())) == (0, True)
    assert "another program committed" in route.catch_up()
