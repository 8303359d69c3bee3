"""The subscription that keeps a target's messages where nothing else would."""

import time

import pytest
from harness import plant
from harness.pulsar import APPLICATION, Audit

from .topics import OURS, backlog, subscriptions, sweep, user_topics

AN_HOUR = {"retentionTimeInMinutes": 60, "retentionSizeInMB": -1}
NO_NEW_SUBSCRIPTIONS = {
    "autoSubscriptionCreationOverride": {"allowAutoSubscriptionCreation": False}
}


@pytest.mark.parametrize("partitions", [None, 0, 3], ids=["new", "empty", "partitioned"])
def test_the_smallest_file_loses_nothing(partitions, new_route, pulsar):
    route = new_route(sources=2, target=pulsar.name() if partitions is None else partitions)
    route.connector.update(parallelism=2)
    route.feed.send(100)
    route.catch_up()

    sweep(pulsar, route.target)
    assert route.audit() == Audit()
    assert subscriptions(pulsar, route.target) == [[OURS]] * (partitions or 1)
    assert route.bridge.run("verify", route.connector, "--strict").code == 0


def test_partitions_that_come_later_and_a_topic_made_anew_are_kept(new_route, pulsar):
    grown, deleted = new_route(target=1), new_route()
    processes = grown.running(), deleted.running()

    pulsar.grow(grown.target, 3)
    pulsar.topic_admin("DELETE", f"{grown.target}-partition-2", f"/subscription/{OURS}?force=true")
    with grown.feed.flowing(rate=20):
        processes[0].wait_for_log("over 3 Pulsar partitions")
    pulsar.topic_admin("DELETE", deleted.target, "?force=true")
    grown.feed.send(100)
    later = deleted.feed.send(100)

    for route, process in zip((grown, deleted), processes, strict=True):
        route.await_caught_up(process)
        assert process.stop() == 0
        sweep(pulsar, route.target)
    assert subscriptions(pulsar, grown.target) == [[OURS]] * 3
    assert grown.audit() == Audit() and deleted.numbers() == later


def test_there_is_none_where_something_else_keeps_the_messages(new_route, pulsar, admin):
    retained, written = pulsar.namespace(retention_policies=AN_HOUR), pulsar.topic()
    plant.publish(pulsar.url, written, [[{"content": b"theirs"}]])
    for expected, keys in [
        (["first"], {"producerConfig": {"initialSubscriptionName": "first"}}),
        ([APPLICATION], {"target": pulsar.keep(pulsar.topic()), **admin}),
        ([APPLICATION], {"target": written}),
        ([], {"target": pulsar.topic(namespace=retained), **admin}),
        ([], {"target": pulsar.name(namespace=retained), **admin}),
        ([], {"keepMessages": False}),
    ]:
        route = new_route(**keys)
        route.feed.send(1)
        route.catch_up()
        assert subscriptions(pulsar, route.target) == [expected], keys


def test_the_admin_api_shows_that_a_written_topic_has_lost_its_keeper(new_route, pulsar, admin):
    route = new_route(target=pulsar.keep(pulsar.topic()), **admin)
    process = route.running()
    pulsar.topic_admin("DELETE", route.target, f"/subscription/{APPLICATION}")
    process.until(lambda: subscriptions(pulsar, route.target) == [[OURS]], "the subscription")


def test_it_moves_on_at_the_age_of_the_longest_kafka_retention(new_route, kafka, pulsar):
    brief, shared = new_route(parallelism=2, sources=2), new_route()
    for route in brief, shared:
        kafka.configure(route.feed.topic, {"retention.ms": "15000"})
    lasting = kafka.topic(config={"retention.ms": "3600000"})
    shared.connector.update(configs={"topic": None, "topics": [shared.feed.topic, lasting]})
    brief.connector.update(errors={"policy": "dead-letter"})
    brief.connector.update(configs={"valueDeserializationClass": "json"})
    kafka.produce(brief.feed.topic, [b"{"])
    processes = shared.running(), brief.running()
    assert backlog(pulsar, brief.target) > 0

    processes[1].until(lambda: backlog(pulsar, brief.target) == 0, "the subscription to move")
    young = brief.feed.send(10)
    brief.await_caught_up(processes[1])
    assert [process.stop() for process in processes] == [0, 0]
    kept = pulsar.read(brief.target, subscription=OURS)
    assert len(kept) == len(young)
    assert len(pulsar.read(shared.target, subscription=OURS)) == shared.feed.sent

    letters = f"{brief.target}-dlq"
    sweep(pulsar, letters)
    assert [letter.payload for letter in pulsar.read(letters, subscription=OURS)] == [b"{"]


def test_a_short_run_moves_it_on_but_never_back(new_route, kafka, pulsar):
    route = new_route()
    route.feed.send(10)
    route.catch_up()
    kafka.configure(route.feed.topic, {"retention.ms": "1000"})
    time.sleep(2)
    route.catch_up()
    assert backlog(pulsar, route.target) == 0

    kafka.configure(route.feed.topic, {"retention.ms": "3600000"})
    route.catch_up()
    assert backlog(pulsar, route.target) == 0 and len(route.numbers()) == 10


def test_keep_messages_false_removes_it(new_route, pulsar):
    route = new_route(target=2, errors={"policy": "dead-letter"})
    route.feed.send(10)
    route.catch_up()
    letters = f"{route.target}-dlq"
    assert subscriptions(pulsar, letters) == [[OURS]]
    pulsar.keep(route.target)

    route.connector.update(keepMessages=False)
    route.catch_up()
    assert subscriptions(pulsar, route.target) == [[APPLICATION]] * 2
    assert subscriptions(pulsar, letters) == [[]]


def test_dead_letters_have_it_whatever_else_keeps_them(new_route, pulsar, admin):
    target = pulsar.name(namespace=pulsar.namespace(retention_policies=AN_HOUR))
    route = new_route(target=target, errors={"policy": "dead-letter"}, **admin)
    route.catch_up()
    assert subscriptions(pulsar, f"{target}-dlq") == [[OURS]]


def test_a_run_that_may_not_subscribe_stops_unless_the_topic_was_there(new_route, pulsar):
    namespace = pulsar.namespace(**NO_NEW_SUBSCRIPTIONS)
    new = new_route(target=pulsar.name(namespace=namespace))
    new.feed.send(10)
    log = new.catch_up(code=1)
    assert "nothing would keep the messages" in log and "keepMessages: false" in log
    assert new.committed() == [0]
    assert all(pulsar.stats(it)["msgInCounter"] == 0 for it in user_topics(pulsar, namespace))

    existing = new_route(target=pulsar.keep(pulsar.topic(namespace=namespace)))
    existing.feed.send(10)
    assert "cannot subscribe" in existing.catch_up()
    assert existing.audit() == Audit()


def test_a_quota_that_it_fills_is_a_wait_that_names_it(new_route, pulsar):
    namespace = pulsar.namespace()
    route = new_route(target=pulsar.topic(namespace=namespace))
    process = route.running()
    quota = {"limitSize": 100, "limitTime": -1, "policy": "producer_exception"}
    pulsar.admin("POST", f"namespaces/{namespace}/backlogQuota", quota)
    process.until(lambda: f"subscription {OURS} counts" in process.get("/readyz")[1], "the wait")
    assert "keepMessages: false" in process.get("/readyz")[1]
    process.stop()

    route.feed.send(10)
    route.connector.update(keepMessages=False)
    route.catch_up()
