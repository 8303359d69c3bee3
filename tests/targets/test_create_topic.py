"""What `createTopic` sets is in force whenever the bridge writes."""

import threading
import time

import pytest
from harness.pulsar import Audit
from harness.route import EFFECTIVELY_ONCE
from harness.support import LOOPBACK, eventually, free_port

from .relays import AdminRelay
from .topics import hasty_namespace, subscriptions, sweep, user_topics

TWO_HOURS = {"retentionTimeInMinutes": 120, "retentionSizeInMB": -1}


@pytest.fixture
def creating(new_route, pulsar, servers):
    def make(namespace=None, admin_url=servers.admin, sources=1, **wanted):
        target = pulsar.name(namespace=namespace)
        keys = {"createTopic": {"partitions": 0, **wanted}, "pulsar": {"adminUrl": admin_url}}
        return new_route(EFFECTIVELY_ONCE, sources, target=target, **keys)

    return make


def assert_in_force(route, retention=TWO_HOURS):
    assert route.pulsar.topic_admin("GET", route.target, "/retention") == retention
    assert route.pulsar.topic_admin("GET", route.target, "/deduplicationEnabled") is True


@pytest.mark.parametrize(
    ("config", "minutes", "megabytes"),
    [
        ({"retention.ms": "7200000", "retention.bytes": str(5 << 20)}, 120, 5),
        ({"cleanup.policy": "compact", "retention.ms": "7200000"}, -1, -1),
    ],
)
def test_without_a_retention_it_takes_kafkas(config, minutes, megabytes, creating, kafka, pulsar):
    route = creating(sources=2, partitions="kafka")
    kafka.configure(route.feed.topic, config)
    route.feed.send(20)
    route.catch_up()

    sweep(pulsar, route.target)
    assert route.audit() == Audit()
    assert_in_force(route, {"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes})
    assert subscriptions(pulsar, route.target) == [[], []]


def test_kafkas_size_gives_way_to_a_larger_backlog_quota(creating, kafka, pulsar):
    namespace = pulsar.namespace()
    quota = {"limitSize": 1 << 30, "limitTime": -1, "policy": "producer_exception"}
    pulsar.admin("POST", f"namespaces/{namespace}/backlogQuota", quota)
    route = creating(namespace)
    kafka.configure(route.feed.topic, {"retention.ms": "7200000", "retention.bytes": str(5 << 20)})
    route.catch_up()
    assert_in_force(route)


def test_an_idle_topic_keeps_its_policies(creating, pulsar, registry):
    namespace = hasty_namespace(pulsar)
    stopped, waiting = (creating(namespace, retention="2h") for _ in range(2))
    # No producer opens before a record has shown its schema.
    properties = {"schema.registry.url": registry.url}
    configs = {"valueDeserializationClass": "avro", "consumerConfigProperties": properties}
    waiting.connector.update(configs=configs)
    stopped.catch_up()
    process = waiting.start().wait_until_ready()

    for _ in range(2):
        unused = pulsar.topic(namespace=namespace)
        eventually(lambda it=unused: it not in user_topics(pulsar, namespace), "a deletion")
    waiting.kafka.produce(waiting.feed.topic, [{"key": b"k", "value": None}])
    waiting.await_caught_up(process)
    assert_in_force(waiting)
    assert_in_force(stopped)


@pytest.mark.parametrize("partitions", [0, 2])
def test_a_topic_that_is_deleted_comes_back_with_its_policies(partitions, creating, pulsar):
    route = creating(partitions=partitions, retention="2h")
    process = route.running()

    pulsar.topic_admin("DELETE", route.target, f"{'/partitions' if partitions else ''}?force=true")
    later = route.feed.send(20)

    route.await_caught_up(process)
    assert_in_force(route)
    assert pulsar.partitions(route.target) == partitions and sorted(route.numbers()) == later


def test_nothing_is_written_before_the_brokers_deduplicate(creating, pulsar, servers):
    def late(method, path, body):
        """The broker that answers has the policy 4 s before the one that has the topic."""
        if "/deduplicationEnabled" not in path:
            return None
        if method == "POST":
            threading.Timer(4, pulsar.admin, (method, path.split("/v2/")[1], body)).start()
        return 200, True

    with AdminRelay(servers.admin, late) as relay:
        route = creating(admin_url=relay.url, retention="2h")
        route.feed.send(20)
        route.catch_up()
    assert route.audit() == Audit()


def test_a_broker_that_shows_no_properties_gets_the_policies_too(creating, servers):
    def as_in_2_10(_, path, __):
        return (404, None) if "/properties" in path else None

    with AdminRelay(servers.admin, as_in_2_10) as relay:
        route = creating(admin_url=relay.url, retention="2h")
        route.feed.send(20)
        route.catch_up()
    assert_in_force(route)


def test_a_topic_that_has_no_owner_for_a_moment_is_waited_for(creating, servers):
    asked = []

    def unloading(*_):
        asked.append(time.monotonic())
        reason = {"reason": f"Can't find owner for topic {route.target}"}
        return (412, reason) if asked[-1] < asked[0] + 2 else None

    with AdminRelay(servers.admin, unloading) as relay:
        route = creating(admin_url=relay.url, retention="2h")
        route.catch_up()
    assert_in_force(route)


def test_an_absent_admin_api_holds_up_only_a_creation(creating, new_route, pulsar):
    created, plain = creating(retention="2h"), new_route()
    created.feed.send(10)
    created.catch_up()
    for route in created, plain:
        route.connector.update(pulsar={"adminUrl": f"http://{LOOPBACK}:{free_port()}"})
        route.feed.send(10)

    result = plain.bridge.catch_up(created.connector, plain.connector)
    assert "without knowing the policies" in result.stderr
    for route in created, plain:
        sweep(pulsar, route.target)
        assert route.audit() == Audit()
