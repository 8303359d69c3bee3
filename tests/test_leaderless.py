"""A Kafka partition without a leader holds up no other."""

import pytest
from harness.cluster import private_cluster
from harness.feed import Feed
from harness.pulsar import Audit
from harness.route import Route
from harness.servers import Servers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers():
    with private_cluster() as cluster:
        cluster.start("kafka")
        shared = Servers()
        cluster.pulsar, cluster.admin = shared.pulsar, shared.admin
        yield cluster


def test_the_other_partitions_start_and_the_missing_one_is_named(servers, bridge, kafka, pulsar):
    route = Route(bridge, pulsar, Feed(kafka, replicas=[[1], [2]]))
    route.feed.send(200)
    servers.stop("kafka2")
    servers.await_partition(route.feed.topic, 1, lambda it: it.leader < 0, "no leader")

    process = route.start("--until-caught-up")

    process.until(lambda: route.numbers() == list(range(0, 200, 2)), "the healthy partition", 50)
    process.until(lambda: f"{route.feed.topic} partition 1" in process.get("/readyz")[1])
    assert not process.ready
    servers.start("kafka2")
    assert process.wait() == 0
    assert route.audit() == Audit()
