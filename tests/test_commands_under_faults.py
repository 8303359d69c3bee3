"""`status`, `verify` and `migrate-group` name what a cluster keeps them from seeing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.cluster import private_cluster
from harness.feed import Feed
from harness.servers import Servers
from harness.support import unique

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers():
    with private_cluster() as cluster:
        cluster.start("kafka")
        shared = Servers()
        cluster.pulsar, cluster.admin = shared.pulsar, shared.admin
        yield cluster


def test_an_offset_from_before_an_unclean_election_is_not_caught_up(servers, bridge, kafka, pulsar):
    cut, whole = Feed(kafka, replicas=[[1, 2]]), Feed(kafka, replicas=[[1, 2]])
    stale, sound = (bridge.connector(feed.topic, pulsar.topic()) for feed in (cut, whole))
    cut.send(10)
    whole.send(10)
    with servers.unclean_election(cut.topic, whole.topic):
        cut.send(20)
        bridge.catch_up(stale, sound)
    cut.send(20)
    kafka.commit(group := unique("app"), cut.topic, [30])

    status = bridge.run("status", stale, sound, "--json")

    assert [it["lag"] for it in status.json()] == [20, 0]
    assert bridge.run("status", sound).code == 0
    move = ["migrate-group", "--group", group, "--subscription", "app"]
    for command in (["status"], ["verify"], move):
        result = bridge.run(*command, stale)
        assert (result.code, "from offset 10 on" in result.stderr) == (1, True), command


def test_a_leaderless_partition_is_named_and_hides_no_other(servers, bridge, kafka, pulsar):
    feed = Feed(kafka, 2, replicas=[[1], [3]])
    feed.send(10)
    bridge.catch_up(connector := bridge.connector(feed.topic, pulsar.topic()))
    feed.send(4)

    servers.kill("kafka3")
    try:
        with ThreadPoolExecutor() as pool:
            run = [pool.submit(bridge.run, it, connector, "--json") for it in ("status", "verify")]
        status, verify = (job.result() for job in run)
    finally:
        servers.start("kafka3")
        servers.await_in_sync()

    assert [it["lag"] for it in status.json()[0]["partitions"]] == [2, None]
    assert verify.json()[0]["compared"] == 5
    for result in (status, verify):
        assert (result.code, f"{feed.topic} partition 1" in result.stderr) == (1, True)
