"""`check --connect` while one of Kafka's brokers is down."""

import pytest
from harness.cluster import private_cluster
from harness.servers import Servers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers():
    with private_cluster() as cluster:
        cluster.start("kafka")
        shared = Servers()
        cluster.pulsar, cluster.admin = shared.pulsar, shared.admin
        yield cluster


def test_a_partition_without_a_leader_hides_no_other(bridge, kafka, pulsar, servers):
    topic = kafka.topic(replicas=[[1], [2]])
    kafka.produce(topic, [{"value": b"{", "partition": 0}])
    file = bridge.connector(topic, pulsar.topic(), configs={"valueDeserializationClass": "json"})
    kafka.commit(file.group, topic, [0, 0])
    servers.stop("kafka2")
    servers.await_partition(topic, 1, lambda partition: partition.leader == -1, "no leader")

    checked = bridge.run("check", file, "--connect")
    assert checked.code == 1 and f"topic {topic} partition 1" in checked.stdout
    assert "partition 0 offset 0 would stop the connector" in checked.stdout
