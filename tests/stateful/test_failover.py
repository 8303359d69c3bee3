"""Tables on three Kafka brokers."""

import pytest
from harness.cluster import private_cluster
from harness.servers import Servers

from .scene import row

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers():
    with private_cluster() as cluster:
        cluster.start("kafka")
        shared = Servers()
        cluster.pulsar, cluster.admin = shared.pulsar, shared.admin
        yield cluster


def test_state_and_outbox_get_the_replicas_of_the_inputs(new_scene, kafka):
    right = kafka.topic(replicas=[[1, 2, 3]])
    scene = new_scene(topic=kafka.topic(replicas=[[1]]), join={"with": [{"topic": right}]})
    scene.catch_up()

    topics = kafka.admin.list_topics(timeout=60).topics
    for name in scene.state_topic, scene.outbox_topic:
        assert len(topics[name].partitions[0].replicas) == 3


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_partition_without_a_leader_holds_no_other(servers, new_scene, kafka, tasks):
    scene = new_scene(topic=kafka.topic(replicas=[[1], [2]]), changelog={"tasks": tasks})
    for name, config in [
        (scene.state_topic, {"cleanup.policy": "compact"}),
        (scene.outbox_topic, {"retention.ms": "-1"}),
    ]:
        kafka.topic(name=name, config=config, replicas=[[1]] * tasks)
    scene.send(row("led", 1, partition=0), row("leaderless", 2, partition=1))

    servers.stop("kafka2")
    try:
        process = scene.start()
        process.until(scene.read, "the row of the partition that has a leader")
        cause = f"topic {scene.topic} partition 1"
        process.until(lambda: cause in process.get("/readyz")[1], "the cause")
        assert not process.ready
    finally:
        servers.start("kafka2")

    process.until(lambda: len(scene.read()) == 2, "the other row")
    process.wait_until_ready()
    assert [it.key for it in scene.read()] == ["led", "leaderless"]


def test_an_unclean_election_that_a_table_did_not_see_stops_it(servers, new_scene, kafka):
    scene = new_scene(topic=kafka.topic(replicas=[[1, 2]]), changelog={})
    scene.send(row("kept", 0))
    scene.catch_up()
    with servers.unclean_election(scene.topic):
        scene.send(*(row(key, 1) for key in range(10)))
        scene.catch_up()
    scene.send(*(row(key, 2) for key in range(20)))

    assert "cut back from offset 11" in scene.catch_up(code=1)
