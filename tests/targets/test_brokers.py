"""Brokers that are slow, sick, or refuse producers for good."""

import os
import time

import pytest
from harness.pulsar import Audit
from harness.route import EFFECTIVELY_ONCE

from . import relays
from .relays import BrokerRelay, refusal


@pytest.mark.slow
def test_a_publish_rate_limit_is_no_outage(bridge, kafka, pulsar):
    namespace = pulsar.namespace()
    rate = {"publishThrottlingRateInMsg": -1, "publishThrottlingRateInByte": 50_000}
    pulsar.admin("POST", f"namespaces/{namespace}/publishRate", rate)
    topic, target = kafka.topic(), pulsar.keep(pulsar.topic(namespace=namespace))
    # Each takes the broker over half a minute, in which it reads nothing.
    values = [os.urandom(1_800_000) for _ in range(3)]
    kafka.produce(topic, values)

    file = bridge.connector(topic, target)
    process = bridge.start(file)
    process.until(lambda: kafka.caught_up(file.group, topic), "every commit", timeout=240)
    assert process.metric("kafka2pulsar_reconnects_total") == 0
    assert "cannot be reached" not in process.log
    assert [message.payload for message in pulsar.read(target)] == values


def test_a_sick_host_of_the_service_url_is_passed_over(new_route, servers):
    def not_ready(kind, asked):
        return refusal(kind, asked, relays.SERVICE_NOT_READY, "pulsar service is not ready")

    with BrokerRelay(servers.ports.pulsar, not_ready) as sick:
        url = f"{sick.url},{servers.pulsar.removeprefix('pulsar://')}"
        route = new_route(pulsar={"serviceUrl": url})
        route.feed.send(10)
        route.catch_up()
    assert route.audit() == Audit()


def test_a_broker_that_fails_to_look_up_rights_is_waited_for(new_route, servers):
    times = []

    def failing(kind, asked):
        times.append(time.monotonic())
        message = "Exception occurred while trying to authorize lookup"
        is_failing = times[-1] < times[0] + 3
        return refusal(kind, asked, relays.AUTHORIZATION_ERROR, message) if is_failing else None

    with BrokerRelay(servers.ports.pulsar, failing) as relay:
        route = new_route(pulsar={"serviceUrl": relay.url})
        route.feed.send(10)
        assert "grant-permission" not in route.catch_up()
    assert route.audit() == Audit()


def test_an_absurd_partition_count_is_refused(new_route, servers):
    def boundless(kind, asked):
        if kind == relays.COUNT:
            return relays.COUNT_RESPONSE, {1: 10_001, 2: asked[2]}
        # A bridge that believed the count would make that many topics on the real broker.
        if kind == relays.LOOKUP and b"-partition-" in asked[1]:
            return refusal(kind, asked, relays.AUTHORIZATION_ERROR, "Client is not authorized")
        return None

    with BrokerRelay(servers.ports.pulsar, boundless) as relay:
        log = new_route(pulsar={"serviceUrl": relay.url}).catch_up(code=1)
    assert "10001 partitions, and the limit is 10000" in log


def test_a_topic_that_has_migrated_stops_the_run(new_route, servers):
    versions = []

    def migrated(kind, asked):
        if kind == relays.CONNECT:
            versions.append(asked[4])
        if kind == relays.LOOKUP:
            return relays.LOOKUP_RESPONSE, {1: relay.url.encode(), 3: 1, 4: asked[2]}
        if kind != relays.PRODUCER:
            return None
        if versions[-1] < 20:
            return relays.CLOSE_PRODUCER, {1: asked[2], 2: 0}
        return relays.TOPIC_MIGRATED, {1: asked[2], 2: 0, 3: b"pulsar://green:6650"}

    with BrokerRelay(servers.ports.pulsar, migrated) as relay:
        route = new_route(pulsar={"serviceUrl": relay.url})
        route.feed.send(1)
        log = route.catch_up(code=1)
    assert "migrated to another cluster" in log and "gave up" not in log


def test_a_limit_on_producers_is_named_by_check_and_by_the_wait(bridge, new_route, pulsar, servers):
    namespace = pulsar.namespace(deduplicationEnabled=True, max_producers_per_topic=4)
    route = new_route(EFFECTIVELY_ONCE, 8, target=pulsar.keep(pulsar.topic(namespace=namespace)))
    route.feed.send(80)
    for flags in [], ["--pulsar-admin-url", servers.admin]:
        checked = bridge.run("check", route.connector, "--connect", *flags)
        assert checked.code == 1 and "room for 4 producers, and a run needs 8" in checked.stdout

    process = route.start()
    process.until(lambda: "set-max-producers" in process.get("/readyz")[1], "the cure")
    pulsar.admin("DELETE", f"namespaces/{namespace}/maxProducersPerTopic")
    route.await_caught_up(process)
    assert route.audit() == Audit()


def test_a_namespace_that_requires_encryption_stops_the_run(new_route, pulsar):
    route = new_route(target=pulsar.topic(namespace=pulsar.namespace(encryption_required=True)))
    route.feed.send(1)
    log = route.catch_up(code=1)
    assert "set-encryption-required --disable" in log and "gave up" not in log


def test_a_suggested_command_names_the_topic_as_one_word(bridge, new_route, pulsar):
    off = {"autoTopicCreationOverride": {"allowAutoTopicCreation": False}}
    target = f"{pulsar.name(namespace=pulsar.namespace(**off))} $(old)"
    route = new_route(target=target)
    route.feed.send(1)
    assert f"topics create '{target}'" in route.catch_up(code=1)
