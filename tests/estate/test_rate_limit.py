"""A copy is no faster than its limit. The benchmark shows that it is no slower."""

import pytest

SECONDS = 4


def seconds_taken(messages):
    times = [it.publish_time for it in messages]
    return (max(times) - min(times)) / 1000


@pytest.mark.parametrize("limit", ["250/s", "250KB/s"])
def test_the_members_of_a_connector_share_its_limit(new_route, pulsar, limit):
    route = new_route(sources=4, parallelism=2, rateLimit=limit)
    route.feed.send(250 * SECONDS, padding=1000)

    route.catch_up()

    route.assert_promise_kept()
    assert seconds_taken(pulsar.read(route.target)) > SECONDS * 0.8


def test_a_table_reads_its_inputs_at_the_limit(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic(dedup=True)
    kafka.produce(topic, [{"key": b"%d" % n, "value": b"{}"} for n in range(250 * SECONDS)])
    formats = {"valueDeserializationClass": "json"}
    connector = bridge.connector(topic, target, configs=formats, changelog={}, rateLimit="250/s")

    process = bridge.start(connector)
    process.until(lambda: process.metric("pulsar_source_received_total"))
    assert process.metric("pulsar_source_received_total") < 250 * SECONDS

    assert len(pulsar.wait_for(target, 250 * SECONDS)) == 250 * SECONDS


def test_a_long_wait_for_the_limit_is_ready_and_stops_cleanly(new_route, pulsar):
    route = new_route(rateLimit="1KB/s")
    route.feed.send(3, padding=500_000)

    process = route.start()
    pulsar.wait_for(route.target, 1)
    process.wait_until_ready()

    assert process.stop() == 0
    assert (route.numbers(), route.committed()) == ([0], [1])
