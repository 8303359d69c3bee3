"""Exit 0 and `ready` mean that all was copied."""

import os
import time

from harness.pulsar import Audit
from harness.support import unique


def test_records_behind_an_open_transaction_are_waited_for(new_route, kafka):
    route = new_route()
    route.feed.send(10)
    producer = kafka.producer(
        {"transactional.id": unique("open"), "transaction.timeout.ms": 300_000}
    )
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(route.feed.topic, b"undecided")
    producer.flush()
    route.feed.send(20)

    process = route.start("--until-caught-up")

    process.until(lambda: process.metric("kafka2pulsar_lag_records") == 21, "the lag behind it")
    process.until(lambda: "an open transaction holds back" in process.get("/readyz")[1])
    producer.abort_transaction()
    assert process.wait() == 0
    assert route.audit() == Audit()


def test_a_signal_before_the_end_is_a_failure(new_route, pulsar_proxy):
    route = new_route().behind(pulsar=pulsar_proxy)
    route.feed.send(10)
    pulsar_proxy.refuse()
    process = route.start("--until-caught-up")
    process.wait_for_log("assigned")

    assert process.stop() == 1

    assert "before it had caught up" in process.log


def test_a_pattern_that_matches_nothing_is_a_failure(bridge):
    file = bridge.connector(None, "{topic}", configs={"topicPattern": unique("typo") + ".*"})

    assert "no Kafka topic matches" in bridge.catch_up(file, code=1).stderr


def test_records_that_kafka_removed_are_a_failure_once_the_rest_is_copied(new_route, kafka):
    route = new_route()
    route.feed.send(10)
    route.catch_up()
    route.feed.send(20)
    kafka.delete_before(route.feed.topic, 15)

    assert "removed offsets 10 to 14" in route.catch_up(code=1)

    assert route.numbers() == [*range(10), *range(15, 30)]


def test_a_stop_while_a_connector_is_down_is_a_failure(bridge, new_route):
    sound, failing = new_route(), new_route(configs={"valueDeserializationClass": "int"})
    failing.feed.send(1)
    process = bridge.start(sound.connector, failing.connector)
    process.wait_for_log("restarting after failure 2(.|\n)*bad record")

    assert process.stop() == 1


def test_a_long_fetch_wait_is_no_outage(new_route):
    route = new_route(configs={"consumerConfigProperties": {"fetch.max.wait.ms": "10000"}})
    process = route.running()

    time.sleep(12)  # one whole fetch that finds nothing

    assert process.ready
    assert "cannot" not in process.log


def test_a_topic_that_is_deleted_in_mid_run_is_not_caught_up(bridge, kafka, pulsar):
    namespace, topic = pulsar.namespace(), kafka.topic()
    rate = {"publishThrottlingRateInMsg": -1, "publishThrottlingRateInByte": 300_000}
    pulsar.admin("POST", f"namespaces/{namespace}/publishRate", rate)
    kafka.produce(topic, (os.urandom(1000) for _ in range(20_000)))
    connector = bridge.connector(topic, pulsar.topic(namespace=namespace))
    process = bridge.start(connector, "--until-caught-up", "--memory-limit", "1MiB")
    process.until(lambda: kafka.committed(connector.group, topic)[0], "a first commit")

    kafka.delete(topic)

    assert (process.wait(110), "before it was copied" in process.log) == (1, True)


def test_a_shared_target_keeps_messages_for_the_longest_retention(bridge, kafka, pulsar):
    target, lasting = pulsar.topic(), kafka.topic()
    kafka.produce(lasting, [b"kept"])
    first = bridge.connector(lasting, target)
    second = bridge.connector(kafka.topic(config={"retention.ms": "1000"}), target)
    bridge.catch_up(first)
    time.sleep(2)

    bridge.catch_up(first, second)

    assert pulsar.stats(target)["subscriptions"]["kafka2pulsar"]["msgBacklog"] == 1


def test_a_pattern_does_not_copy_into_another_files_dead_letters(bridge, kafka):
    topic = kafka.topic()
    kafka.topic(name=f"{topic}-dlq")
    named = bridge.connector(topic, topic, errors={"policy": "dead-letter"})
    pattern = bridge.connector(None, "{topic}", configs={"topicPattern": f"{topic}-.*"})

    assert "would share it" in bridge.catch_up(named, pattern, code=1).stderr


def test_a_target_that_is_deleted_during_the_copy_is_a_failure(new_route, kafka, pulsar):
    route = new_route()
    route.feed.send(10)
    producer = kafka.producer({"transactional.id": unique("open")})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(route.feed.topic, b"undecided")
    producer.flush()
    later = route.feed.send(20)
    process = route.start("--until-caught-up")
    process.until(lambda: route.committed() == [10], "the first records")

    pulsar.topic_admin("DELETE", route.target, "?force=true")
    producer.abort_transaction()

    assert process.wait() == 1
    assert "was deleted during the copy" in process.log and route.numbers() == later
