"""A sink's guarantees, through crashes, stalls and changes of its topics."""

import json
import signal

import pytest
from harness.plant import publish
from harness.pulsar import Audit
from harness.route import AT_LEAST_ONCE, AT_MOST_ONCE, EFFECTIVELY_ONCE
from harness.sink import sink_file
from harness.support import unique

ONCE = {"processingGuarantees": EFFECTIVELY_ONCE}


@pytest.mark.parametrize("name", [AT_LEAST_ONCE, EFFECTIVELY_ONCE, AT_MOST_ONCE, "MANUAL"])
def test_each_guarantee_copies_all_once_with_no_fault(new_sink, name):
    sink = new_sink(inputs=3, outputs=2, processingGuarantees=name, parallelism=2)
    for _ in range(2):
        sink.send(3000)
        sink.catch_up()

    assert (sink.audit(), sink.backlog()) == (Audit(), 0)


def test_a_new_subscription_starts_at_the_latest_and_later_partitions_at_the_earliest(new_sink):
    sink = new_sink(inputs=1, sourceSubscriptionPosition=None)
    sink.publish([{"content": b"old"}])
    assert "will not be copied" in sink.run("check", "--connect").stdout
    sink.catch_up()
    sink.pulsar.grow(sink.input, 3)
    sink.send(100)

    sink.catch_up()

    assert sink.audit() == Audit()


def lose_acknowledgements(sink, proxy):
    """Leaves records in Kafka whose messages are not acknowledged, and no sink running."""
    sink.behind(pulsar=proxy).send(500)
    process = sink.start()
    sink.await_caught_up(process)
    proxy.freeze(replies=False)
    sink.send(1)
    process.until(lambda: len(sink.records()) == sink.sent, "an unacknowledged record")
    process.kill()
    proxy.cut()
    proxy.heal()
    assert sink.backlog() > 0


def test_a_crash_before_the_acknowledgement(new_sink, pulsar_proxy, guarantee):
    sink = new_sink(processingGuarantees=guarantee)
    lose_acknowledgements(sink, pulsar_proxy)
    sink.send(100)

    sink.catch_up()

    assert sink.audit() == Audit(repeated=int(guarantee == AT_LEAST_ONCE))


def test_nothing_is_acknowledged_that_kafka_has_not_confirmed(new_sink, kafka_proxy, guarantee):
    sink = new_sink(inputs=2, processingGuarantees=guarantee).behind(kafka=kafka_proxy)
    sink.send(200)
    process = sink.start()
    sink.await_caught_up(process)
    kafka_proxy.freeze()
    sink.send(2000)

    process.until(lambda: not process.ready, "a wait for Kafka")
    assert "Kafka" in process.get("/readyz")[1]
    assert sink.backlog() > 0
    process.kill()
    kafka_proxy.cut()
    kafka_proxy.heal()
    sink.catch_up()

    sink.assert_promise_kept()


def test_a_stalled_owner_is_fenced_and_an_unload_repeats_nothing(new_sink):
    sink = new_sink(inputs=2, parallelism=2, **ONCE)
    sink.send(200)
    stalled = sink.start()
    sink.await_caught_up(stalled)
    stalled.send(signal.SIGSTOP)
    sink.send(2000)
    other = sink.start()
    sink.await_caught_up(other)

    stalled.send(signal.SIGCONT)
    sink.send(2000)
    sink.pulsar.unload(sink.input)
    sink.send(2000)
    sink.await_caught_up(other)

    assert (stalled.stop(), other.stop()) == (0, 0)
    assert sink.audit() == Audit()


def test_two_instances_share_the_partitions_and_hand_them_on(new_sink):
    sink = new_sink(inputs=4, outputs=2)
    first, second = sink.start().wait_until_ready(), sink.start().wait_until_ready()
    sink.send(2000)
    sink.await_caught_up(first)
    for process in (first, second):
        process.until(lambda it=process: it.metric("pulsar_sink_written_total") > 0, "its share")

    first.kill()
    sink.send(2000)
    sink.await_caught_up(second)

    sink.assert_promise_kept()


def test_a_position_of_another_topic_swallows_nothing(new_sink, kafka):
    sink = new_sink(**ONCE)
    sink.send(40)
    sink.catch_up()
    [positions] = [it for it in kafka.topics() if sink.file.name in it]
    last = kafka.consume(positions)[-1]
    sink.send(100)
    # As on another cluster, whose ledger of that number is further on.
    stored = json.loads(last.value())
    ahead = json.dumps({**stored, "entry": stored["entry"] + 3}).encode()
    kafka.produce(positions, [{"key": last.key(), "value": ahead}])

    assert "has been made anew or is on another cluster" in sink.catch_up()
    assert sink.audit() == Audit()


def test_a_pattern_picks_up_topics_and_a_missing_kafka_topic_holds_no_other(bridge, kafka, pulsar):
    namespace, (good, late) = pulsar.namespace(), (unique("t-good"), unique("t-late"))
    pattern = {"inputs": None, "topicsPattern": f"persistent://{namespace}/t-.*"}
    file = sink_file(bridge, "", "{topic}", **pattern, **ONCE, sourceSubscriptionPosition=None)
    kafka.topic(name=good)
    process = bridge.start(file)
    process.wait_for_log("no Pulsar topic matches")
    for name in (good, late, "other"):
        publish(pulsar.url, f"persistent://{namespace}/{name}", [[{"content": name.encode()}]])

    process.until(lambda: kafka.consume(good), "the good topic's record")
    process.until(lambda: f"has no topic {late}" in process.get("/readyz")[1], "the wait")
    kafka.topic(name=late)
    process.until(lambda: kafka.consume(late) and process.ready, "the late topic's record")


def test_a_missing_input_is_not_caught_up_and_is_not_created(bridge, kafka, pulsar):
    missing = pulsar.name(namespace=(namespace := pulsar.namespace()))

    log = bridge.catch_up(sink_file(bridge, missing, kafka.topic()), code=1).stderr

    assert f"Pulsar has no topic {missing}" in log
    assert missing not in pulsar.admin("GET", f"persistent/{namespace}")


def test_create_topic_takes_the_inputs_partitions_and_keeps_old_records(bridge, kafka, pulsar):
    source, topic = pulsar.topic(3), unique("made")
    publish(pulsar.url, source, [[{"content": b"old", "event_timestamp": 1000}]])

    bridge.catch_up(sink_file(bridge, source, topic, createTopic={}))

    assert (kafka.partitions(topic), kafka.config(topic)["retention.ms"].value) == (3, "-1")
    assert [it.value() for it in kafka.consume(topic)] == [b"old"]


def test_a_small_memory_limit_and_messages_that_grow(new_sink, guarantee):
    sink = new_sink(inputs=2, processingGuarantees=guarantee)
    sink.send(800, batch=1)
    sink.send(30, batch=1, padding=400_000)

    sink.bridge.catch_up(sink.file, "--memory-limit", "2MiB")

    assert sink.audit() == Audit()


def test_probes_and_metrics(new_sink):
    sink = new_sink(inputs=2)
    sink.send(300)
    process = sink.start().wait_until_ready()

    process.until(lambda: process.metric("pulsar_sink_written_total") == 300, "the count")
    assert process.metric("pulsar_sink_received_total", name=sink.file.name) == 300
    assert process.metric("kafka2pulsar_topic_written_messages_total", topic=sink.input) == 300
    status = lambda: json.loads(process.get("/status")[1])["connectors"][0]  # noqa: E731
    process.until(lambda: status()["lag"] == 0, "lag 0")
    assert (status()["group"], len(status()["partitions"])) == (sink.subscription, 2)
    assert "pulsar_source_" not in process.get("/metrics")[1]
    assert process.stop() == 0


def test_instances_that_start_together_all_start_at_the_latest(new_sink):
    sink = new_sink(inputs=8, sourceSubscriptionPosition="Latest")
    sink.send(80)
    instances = [sink.start() for _ in range(3)]
    for instance in instances:
        instance.wait_until_ready()
    sink.publish([{"content": b"new"}])

    sink.await_caught_up(instances[0])
    assert set(sink.values()) == {b"new"}


def test_a_stored_position_is_of_one_kafka_topic(new_sink, kafka, pulsar):
    sink = new_sink(processingGuarantees="EFFECTIVELY_ONCE")
    sink.send(10)
    sink.catch_up()
    forget = f"/subscription/{sink.subscription.replace('/', '%2F')}"

    pulsar.topic_admin("DELETE", sink.input, forget)
    assert "`offsets` makes a sink copy again" in sink.catch_up()
    assert sink.audit() == Audit()
    pulsar.topic_admin("DELETE", sink.input, forget)
    kafka.delete(sink.topic)
    kafka.topic(name=sink.topic)
    sink.catch_up()

    assert sink.audit() == Audit()


def begin_slow_catch_up(new_sink, messages):
    sink = new_sink(rateLimit="100/s")
    sink.send(messages)
    process = sink.start("--until-caught-up")
    process.until(lambda: sink.kafka.ends(sink.topic)[0] > 0, "a first record")
    return sink, process


def test_a_kafka_topic_that_is_made_anew_meanwhile_fails_the_catch_up(new_sink, kafka):
    sink, process = begin_slow_catch_up(new_sink, 1500)

    kafka.delete(sink.topic)
    kafka.topic(name=sink.topic)

    assert process.wait() == 1
    assert "was deleted" in process.log


def test_an_input_that_is_made_anew_meanwhile_fails_the_catch_up(new_sink, pulsar):
    sink, process = begin_slow_catch_up(new_sink, 1500)

    pulsar.topic_admin("DELETE", sink.input, "?force=true")
    pulsar.topic_admin("PUT", sink.input)

    assert process.wait() == 1
    assert "or its subscription was deleted" in process.log


def test_an_input_that_is_unloaded_meanwhile_is_no_loss(new_sink, pulsar):
    sink, process = begin_slow_catch_up(new_sink, 300)

    pulsar.unload(sink.input)

    assert process.wait() == 0
    sink.assert_promise_kept()


def test_a_kafka_topic_that_is_deleted_just_before_the_end_fails_the_catch_up(
    bridge, kafka, pulsar
):
    namespace, long, short = pulsar.namespace(), unique("t-long"), unique("t-short")
    for name, count in ((long, 100), (short, 1)):
        publish(pulsar.url, f"persistent://{namespace}/{name}", [[{"content": b"1"}]] * count)
        kafka.topic(name=name)
    pattern = {"inputs": None, "topicsPattern": f"persistent://{namespace}/t-.*"}
    file = sink_file(bridge, "", "{topic}", **pattern, rateLimit="20/s")
    process = bridge.start(file, "--until-caught-up")
    process.until(lambda: kafka.ends(short)[0] and kafka.ends(long)[0] >= 60, "most records")

    kafka.delete(short)

    assert process.wait() == 1
    assert short in process.log
