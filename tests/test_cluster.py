"""The harness's cluster must fail over, and lose a log's end, as a real one does."""

import pytest
from harness.cluster import private_cluster
from harness.feed import Feed
from harness.plant import publish

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers():
    with private_cluster() as cluster:
        cluster.start("kafka")
        yield cluster


def test_an_unclean_election_loses_what_was_written_meanwhile(servers, kafka):
    feed = Feed(kafka, replicas=[[1, 2]])
    feed.send(10)
    with servers.unclean_election(feed.topic):
        feed.send(20)
        assert kafka.ends(feed.topic) == [30]
    feed.send(5)

    assert servers.leader(feed.topic) == "kafka2"
    assert len(kafka.consume(feed.topic)) == 15


def test_another_broker_takes_over_from_a_frozen_coordinator(servers):
    first = servers.coordinator()
    with servers.frozen(first):
        servers.await_partition(
            "__consumer_offsets", 0, lambda it: f"kafka{it.leader}" != first, "a new leader"
        )
        assert servers.coordinator() != first


def test_a_topic_outlives_its_owner_and_a_bookie(servers, pulsar):
    servers.start("pulsar")
    topic = pulsar.topic()
    publish(pulsar.url, topic, [[{"content": b"kept"}]])
    owner = servers.owner(topic)

    servers.kill("bookie1")
    servers.kill(owner)
    servers.start(owner)

    assert [message.payload for message in pulsar.read(topic)] == [b"kept"]
