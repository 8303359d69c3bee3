"""The commands read Pulsar with the `consume` right, whatever rule there is for names."""

import pytest
from harness.servers import private_servers
from harness.support import eventually, unique
from secured.brokers import PULSAR_PLUGINS, Brokers
from secured.issuer import token

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with private_servers() as private:
        brokers = Brokers(private, tmp_path_factory.mktemp("certificates"))
        private.start("pulsar")
        yield brokers.pulsar


def test_a_readers_name_begins_with_the_role_where_it_must(bridge, kafka, secured):
    eventually(lambda: "public" in secured.admin("GET", "tenants"), "Pulsar's first tenant")
    keeps = {"retentionTimeInMinutes": 60, "retentionSizeInMB": -1}
    namespace = secured.namespace(subscription_auth_mode="Prefix", retention_policies=keeps)
    secured.admin("POST", f"namespaces/{namespace}/permissions/alice", ["produce", "consume"])
    topic, target = kafka.topic(), secured.topic(namespace=namespace)
    kafka.produce(topic, [b"read", b"unread"])
    login = {"authPlugin": f"{PULSAR_PLUGINS}.AuthenticationToken", "authParams": token("alice")}
    connector = bridge.connector(topic, target, pulsar={"serviceUrl": secured.url, **login})
    bridge.catch_up(connector)
    kafka.commit(group := unique("app"), topic, [1])

    for command in (
        ["verify"],
        ["restore", "--from", target, "--to", kafka.topic()],
        ["migrate-group", "--group", group, "--subscription", "alice-app"],
    ):
        assert bridge.run(*command, connector).code == 0, command

    assert secured.read(target, subscription="alice-app")[-1].payload == b"unread"
