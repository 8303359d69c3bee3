"""What each guarantee promises through crashes, resets and changes to the topics."""

from harness.feed import numbers
from harness.pulsar import Audit
from harness.route import AT_LEAST_ONCE, AT_MOST_ONCE, EFFECTIVELY_ONCE


def test_a_crash_before_the_commit_repeats_records_only_at_least_once(
    new_route, pulsar_proxy, guarantee
):
    route = new_route(guarantee, sources=2, target=3).behind(pulsar=pulsar_proxy)
    route.crash_before_commit(pulsar_proxy)
    assert route.committed() == [100, 100]
    route.feed.send(100)

    route.catch_up()

    route.assert_promise_kept()
    assert (route.audit().repeated > 0) == (guarantee == AT_LEAST_ONCE)


def test_at_most_once_commits_first_and_sends_nothing_twice(new_route, pulsar_proxy):
    route = new_route(AT_MOST_ONCE).behind(pulsar=pulsar_proxy)
    process = route.running()
    assert route.pulsar.wait_for(route.target, 200)

    route.lose_receipts(process, pulsar_proxy, lambda: route.feed.send(200))
    assert route.committed()[0] > max(route.numbers())
    pulsar_proxy.cut()
    pulsar_proxy.heal()
    process.until(lambda: process.metric("kafka2pulsar_dropped_messages_total"))
    (after_the_cut,) = route.feed.send(1)
    process.until(lambda: after_the_cut in route.numbers(), "a recovery")

    route.lose_receipts(process, pulsar_proxy, lambda: route.feed.send(200))
    process.kill()
    pulsar_proxy.cut()
    pulsar_proxy.heal()
    last = route.feed.send(10)
    route.catch_up()

    assert route.numbers()[-10:] == last
    route.assert_promise_kept()


def test_effectively_once_stops_without_deduplication(new_route, pulsar):
    route = new_route(EFFECTIVELY_ONCE, target=pulsar.topic(dedup=False))
    route.feed.send(10)

    log = route.catch_up(code=1)

    assert "pulsar-admin" in log and "set-deduplication" in log
    assert route.target.rpartition("/")[0].removeprefix("persistent://") in log


def test_deduplication_turned_off_under_the_bridge_loses_nothing(new_route, pulsar):
    namespace = pulsar.namespace(deduplicationEnabled=True)
    route = new_route(EFFECTIVELY_ONCE, target=pulsar.topic(namespace=namespace))
    process = route.running()

    pulsar.admin("POST", f"namespaces/{namespace}/deduplication", False)
    pulsar.unload(route.target)
    route.feed.send(200)
    process.until(lambda: not process.running or route.committed() == [400])
    process.kill()
    pulsar.admin("POST", f"namespaces/{namespace}/deduplication", True)
    pulsar.unload(route.target)
    route.catch_up()

    assert route.audit().lost == 0


def test_a_change_of_routing_after_a_crash_loses_nothing(new_route, pulsar_proxy):
    """The marks of the old lanes then stand over records that those lanes never carried."""
    route = new_route(EFFECTIVELY_ONCE, target=3).behind(pulsar=pulsar_proxy)
    route.crash_before_commit(pulsar_proxy)
    route.connector.update(configs={"routing": "partition"})

    route.catch_up()

    assert set(numbers(route.pulsar.read(f"{route.target}-partition-0"))) >= set(range(200, 400))


def test_pulsar_partitions_added_between_a_crash_and_the_replay(new_route, pulsar, pulsar_proxy):
    route = new_route(EFFECTIVELY_ONCE, sources=2, target=2).behind(pulsar=pulsar_proxy)
    route.crash_before_commit(pulsar_proxy)
    pulsar.grow(route.target, 5)
    route.feed.send(200)
    route.catch_up()
    route.feed.send(200)

    route.catch_up()

    assert route.audit() == Audit()
    assert {message.partition for message in pulsar.read(route.target)} == set(range(5))


def test_pulsar_partitions_added_under_a_stream_come_into_use(bridge, new_route, pulsar):
    routes = [new_route(one, sources=2, target=2) for one in (AT_LEAST_ONCE, EFFECTIVELY_ONCE)]
    with routes[0].feed.flowing(200), routes[1].feed.flowing(200):
        process = bridge.start(*(route.connector for route in routes))
        for route in routes:
            process.until(lambda route=route: all(route.committed()))
            pulsar.grow(route.target, 3)
        for route in routes:
            process.until(lambda route=route: pulsar.read(f"{route.target}-partition-2"))

    for route in routes:
        route.await_caught_up(process)
        assert route.audit() == Audit()


def test_many_topics_and_two_connectors_into_one_target_suppress_nothing(bridge, new_route, kafka):
    route = new_route(EFFECTIVELY_ONCE, sources=2, target=2)
    topics = [route.feed.topic, kafka.topic(2), kafka.topic(2)]
    route.connector.update(configs={"topic": None, "topics": topics})
    for count, topic in zip((300, 20, 100), topics, strict=True):
        route.feed.send(count, topic=topic)
    route.catch_up()
    assert route.audit() == Audit()

    bridge.catch_up(
        bridge.connector(topics[1], route.target, processingGuarantees=EFFECTIVELY_ONCE)
    )

    assert route.audit() == Audit(repeated=20)


def test_a_reset_or_deleted_group_copies_again(new_route, kafka, guarantee):
    route = new_route(guarantee)
    sent = route.feed.send(50)
    route.catch_up()

    kafka.commit(route.group, route.feed.topic, [30])
    route.catch_up()
    kafka.delete_group(route.group)
    route.catch_up()

    assert route.numbers() == sent + sent[30:] + sent


def test_a_recreated_kafka_topic_is_copied_from_its_start(bridge, new_route, kafka, guarantee):
    """With the bridge running or stopped, and the new topic shorter or longer than the old."""
    running, stopped = ({count: new_route(guarantee) for count in (20, 300)} for _ in range(2))
    routes = [*running.items(), *stopped.items()]
    for _, route in routes:
        route.feed.send(100)
    bridge.catch_up(*(route.connector for route in stopped.values()))
    process = bridge.start(*(route.connector for route in running.values()))
    for route in running.values():
        route.await_caught_up(process)

    for count, route in routes:
        kafka.delete(route.feed.topic)
        kafka.topic(name=route.feed.topic)
        route.feed.send(count)
    bridge.catch_up(*(route.connector for route in stopped.values()))

    for _, route in routes:
        process.until(lambda route=route: route.audit().lost == 0, "every record of the new topic")
        assert route.audit().foreign == 0


def test_records_lost_to_retention_are_logged_and_counted(new_route, kafka, guarantee):
    route = new_route(guarantee, configs={"autoOffsetReset": "latest"})
    route.catch_up()
    sent = route.feed.send(100)
    kafka.delete_before(route.feed.topic, 37)

    process = route.start()
    route.await_caught_up(process)

    assert route.numbers() == sent[37:]
    process.until(lambda: process.metric("kafka2pulsar_expired_records_total") == 37)
    assert any("retention" in line and "37" in line for line in process.log.splitlines())
