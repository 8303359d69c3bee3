"""What takes a Kafka of its own: a cut log, strict limits, and the consumer group protocol."""

import os
import time

import pytest
from confluent_kafka import Consumer
from harness.pulsar import Audit
from harness.servers import Servers, private_servers
from harness.support import eventually

NEW_PROTOCOL = {"group.protocol": "consumer"}


@pytest.fixture(scope="module")
def servers():
    with private_servers() as private:
        private.settings["kafka"] = {
            "offsets.retention.minutes": 1,
            "offsets.retention.check.interval.ms": 1000,
            "group.consumer.migration.policy": "disabled",
            "group.consumer.min.session.timeout.ms": 8000,
            "group.consumer.session.timeout.ms": 8000,
            "group.consumer.min.heartbeat.interval.ms": 500,
            "group.consumer.heartbeat.interval.ms": 500,
        }
        private.start("kafka")
        shared = Servers()
        private.pulsar, private.admin = shared.pulsar, shared.admin
        yield private


def test_records_that_were_fetched_ahead_of_a_truncation_are_not_skipped(
    servers, new_route, kafka, pulsar
):
    """librdkafka then seeks to where the logs diverge, and drops all that it has queued."""
    namespace = pulsar.namespace()
    route = new_route(
        target=pulsar.topic(namespace=namespace), producerConfig={"maxPendingMessages": 1}
    )
    route.feed.send(3000)
    (segment,) = (servers.folder / "kafka/data" / f"{route.feed.topic}-0").glob("*.log")
    kept = segment.stat().st_size
    kafka.produce(route.feed.topic, [b'[-1,0,""]'] * 100)
    rate = {"publishThrottlingRateInMsg": 20, "publishThrottlingRateInByte": -1}
    pulsar.admin("POST", f"namespaces/{namespace}/publishRate", rate)
    process = route.start()
    process.until(lambda: route.committed() > [20], "a slow start")

    servers.kill("kafka")
    os.truncate(segment, kept)
    servers.start("kafka")
    route.feed.send(10)
    time.sleep(5)  # nothing shows when librdkafka has noticed
    assert route.committed() < [3000]
    pulsar.admin("DELETE", f"namespaces/{namespace}/publishRate")

    process.until(lambda: route.committed() == [3010], "the end of the new log")
    assert route.audit().lost == 0


def test_a_commit_that_is_too_large_for_one_batch_is_split(new_route, kafka):
    route = new_route(sources=120)
    kafka.commit(route.group, route.feed.topic, [0] * 120)  # so that the offsets' topic exists
    route.feed.send(240)
    kafka.configure("__consumer_offsets", {"max.message.bytes": "15000"})
    try:
        route.catch_up()
    finally:
        kafka.configure("__consumer_offsets", {"max.message.bytes": str(32 << 20)})

    assert route.audit() == Audit()


def test_a_group_that_refuses_the_protocol_stops_the_connector(new_route, kafka):
    route = new_route(configs={"consumerConfigProperties": NEW_PROTOCOL})
    settings = {"group.id": route.group, "client.id": "kafka2pulsar"}
    classic = Consumer({**kafka.settings, **settings})
    classic.subscribe([route.feed.topic])
    eventually(lambda: classic.poll(0.1) or classic.assignment())

    process = route.start()

    assert process.wait(30) == 1
    assert "group" in process.log.lower()
    classic.close()


def test_a_static_member_waits_for_the_session_of_its_killed_self(new_route):
    properties = {**NEW_PROTOCOL, "group.instance.id": "pod-0"}
    route = new_route(configs={"consumerConfigProperties": properties})
    route.running().kill()
    route.feed.send(10)

    assert "until its session ends" in route.catch_up()

    assert route.audit() == Audit()


@pytest.mark.slow
def test_the_offsets_of_an_idle_member_do_not_expire(new_route):
    route = new_route(configs={"consumerConfigProperties": NEW_PROTOCOL})
    process = route.running()
    time.sleep(65)  # longer than the broker keeps an offset
    assert process.stop() == 0
    time.sleep(3)

    route.catch_up()

    assert route.audit() == Audit()
