"""Servers and topics that stop serving. Each case ends in recovery or a clear exit."""

import signal
import socket
import threading
import time

import pytest
from harness.bridge import Bridge
from harness.pulsar import Audit
from harness.route import LOSSLESS
from harness.support import LOOPBACK


@pytest.fixture(scope="module", autouse=True)
def unserved(servers, kafka, pulsar, tmp_path_factory):
    """Bridges whose server never comes. They wait out their minute while the other tests run."""
    with Bridge(servers, tmp_path_factory.mktemp("unserved")) as bridge, socket.socket() as closed:
        closed.bind((LOOPBACK, 0))  # never listens, and keeps others from the port
        address = f"{LOOPBACK}:{closed.getsockname()[1]}"
        topic = kafka.topic()
        kafka.produce(topic, [b"waiting"])
        absent = {
            "Kafka": {"configs": {"bootstrapServers": address}},
            "Pulsar": {"pulsar": {"serviceUrl": f"pulsar://{address}"}},
        }
        yield (
            address,
            {
                server: bridge.start(
                    bridge.connector(topic, pulsar.name(), **changes), "--until-caught-up"
                )
                for server, changes in absent.items()
            },
        )


@pytest.fixture
def routes(new_route):
    """One for each guarantee that loses nothing, to share a process and its waiting."""
    return [new_route(guarantee, sources=2) for guarantee in LOSSLESS]


def start(bridge, routes):
    process = bridge.start(*(route.connector for route in routes))
    deliver_more(process, routes)
    return process


def deliver_more(process, routes):
    for route in routes:
        route.feed.send(200)
    for route in routes:
        route.await_caught_up(process)
        route.assert_promise_kept()


def test_an_unloaded_topic_is_opened_again(bridge, routes, pulsar):
    process = start(bridge, routes)
    with routes[0].feed.flowing(), routes[1].feed.flowing():
        for route in routes * 2:
            before = route.committed()
            pulsar.unload(route.target)
            process.until(lambda route=route, before=before: route.committed() != before)
    deliver_more(process, routes)


def test_partitions_are_still_taken_on_after_kafka_was_away(new_route, kafka, kafka_proxy):
    """librdkafka then replaces its brokers, and its admin calls may keep waiting on an old one."""
    route = new_route().behind(kafka=kafka_proxy)
    process = route.running()

    kafka_proxy.refuse()
    process.until(lambda: not process.ready)
    kafka_proxy.heal()
    kafka.grow(route.feed.topic, 2)
    route.feed.partitions = 2

    deliver_more(process, [route])


def test_a_coordinator_that_answers_after_a_time_out_crashes_nothing(
    bridge, new_route, kafka_proxy
):
    """librdkafka frees a question twice if it has timed out before it could be sent."""
    route = new_route().behind(kafka=kafka_proxy)
    route.feed.send(5)
    kafka_proxy.freeze()
    threading.Timer(12, kafka_proxy.heal).start()

    result = bridge.run("offsets", route.connector, "--to", "latest")

    assert "cannot describe group" in result.stderr
    assert (result.code, route.committed()) == (0, [5])


def test_a_half_open_connection_is_given_up(bridge, routes, pulsar_proxy, kafka_proxy):
    for route in routes:
        route.behind(pulsar=pulsar_proxy, kafka=kafka_proxy)
        route.connector.update(configs={"consumerConfigProperties": {"socket.timeout.ms": 10_000}})
    process = start(bridge, routes)

    pulsar_proxy.abandon()
    kafka_proxy.abandon()

    deliver_more(process, routes)
    assert process.metric("kafka2pulsar_reconnects_total") > 0


def test_while_pulsar_is_down_the_bridge_keeps_its_place_in_the_group(
    bridge, routes, kafka, pulsar_proxy
):
    impatient = {"consumerConfigProperties": {"max.poll.interval.ms": 6000}}
    for route in routes:
        route.behind(pulsar=pulsar_proxy).connector.update(configs=impatient)
    process = start(bridge, routes)
    members = [kafka.members(route.group) for route in routes]

    pulsar_proxy.refuse()
    for route in routes:
        route.feed.send(200)
    process.until(lambda: not process.ready and pulsar_proxy.address in process.log)
    time.sleep(8)

    assert process.get("/healthz")[0] == 200
    assert [kafka.members(route.group) for route in routes] == members
    assert [route.committed() for route in routes] == [[100, 100]] * 2
    pulsar_proxy.heal()
    deliver_more(process, routes)
    process.wait_until_ready()


def test_a_silent_broker_fills_no_more_than_the_memory_limit_and_fails_the_shutdown(
    new_route, pulsar_proxy
):
    route = new_route(producerConfig={"compressionType": "NONE"}).behind(pulsar=pulsar_proxy)
    process = route.running(200, "--memory-limit", "4MiB")

    route.lose_receipts(process, pulsar_proxy, lambda: route.feed.send(1))
    route.feed.send(4000, padding=10_000)
    assert 0 < process.metric("kafka2pulsar_in_flight_bytes") <= 4 << 20
    assert process.metric("pulsar_source_received_total") < 1000

    assert process.stop(signal.SIGTERM) == 1
    assert route.committed() == [200]


@pytest.mark.parametrize("policy", ["producer_exception", "producer_request_hold"])
def test_a_backlog_quota_is_waited_out_and_makes_no_record_bad(bridge, new_route, pulsar, policy):
    namespace = pulsar.namespace(deduplicationEnabled=True)
    quota = f"namespaces/{namespace}/backlogQuota"
    keys = {"errors": {"policy": "skip"}, "producerConfig": {"initialSubscriptionName": "idle"}}
    routes = [new_route(one, target=pulsar.topic(namespace=namespace), **keys) for one in LOSSLESS]
    process = start(bridge, routes)

    pulsar.admin("POST", quota, {"limitSize": 100, "limitTime": -1, "policy": policy})
    for route in routes:
        process.until(lambda route=route: not pulsar.stats(route.target)["publishers"])
        route.feed.send(200)
    process.wait_for_log("(?i)quota")
    assert [route.committed() for route in routes] == [[200]] * 2
    pulsar.admin("DELETE", quota)

    deliver_more(process, routes)


def test_a_terminated_topic_is_a_clear_exit(new_route, pulsar, guarantee):
    route = new_route(guarantee, errors={"policy": "skip"})
    process = route.running()

    pulsar.topic_admin("POST", route.target, "/terminate")
    route.feed.send(10)

    assert process.wait() == 1
    assert "terminated" in process.log.lower() and route.target in process.log
    assert route.committed() == [200]


def test_a_deleted_topic_comes_back_where_pulsar_creates_topics(new_route, pulsar, guarantee):
    route = new_route(guarantee)
    process = route.running()

    pulsar.topic_admin("DELETE", route.target, "?force=true")
    later = route.feed.send(10)

    route.await_caught_up(process)
    assert route.numbers() == later


def test_a_failed_connector_is_restarted_while_the_others_run(bridge, new_route, pulsar):
    """Its topic is deleted where Pulsar creates none, and later made again."""
    namespace = pulsar.namespace(autoTopicCreationOverride={"allowAutoTopicCreation": False})
    failing, other = new_route(target=pulsar.topic(namespace=namespace)), new_route()
    process = start(bridge, [failing, other])

    pulsar.topic_admin("DELETE", failing.target, "?force=true")
    later = failing.feed.send(10)
    name = failing.connector.name
    process.until(lambda: process.metric("pulsar_source_system_exceptions_total", name=name) >= 2)
    deliver_more(process, [other])
    assert failing.target in process.log
    assert failing.committed() == [200]

    pulsar.topic_admin("PUT", failing.target)
    failing.await_caught_up(process)
    assert failing.numbers() == later
    process.wait_until_ready()


def test_until_caught_up_finishes_the_others_and_then_fails(bridge, new_route, kafka):
    failing, other = new_route(configs={"valueDeserializationClass": "int"}), new_route()
    kafka.produce(failing.feed.topic, [b"no number"])
    other.feed.send(5000)

    bridge.catch_up(failing.connector, other.connector, code=1)

    assert other.audit() == Audit()


@pytest.mark.parametrize("server", ["Kafka", "Pulsar"])
def test_until_caught_up_gives_up_on_a_server_that_never_comes(unserved, server):
    address, processes = unserved

    assert processes[server].wait() == 1
    assert any(server in line and address in line for line in processes[server].log.splitlines())
