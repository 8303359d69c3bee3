"""With nothing set, a table loses no row and no output, or stops and says why."""

import pytest
from confluent_kafka import Consumer, TopicCollection
from harness.support import LOOPBACK, eventually, free_port

from .scene import changes, row, value


def reset(scene, *flags):
    return scene.bridge.run("offsets", scene.connector, "--to", "earliest", *flags)


def left_join(new_scene, right, partitions=1, **join):
    other = {"topic": right, "as": "r"}
    return new_scene(partitions, join={"type": "left", "as": "l", "with": [other], **join})


def test_an_outbox_that_could_lose_output_stops_the_table(new_scene, kafka):
    scene = new_scene(changelog={})
    kafka.topic(name=scene.outbox_topic, config={"retention.ms": "604800000"})
    cure = f"--topic {scene.outbox_topic} --add-config retention.ms=-1"
    assert cure in scene.catch_up(code=1)
    assert cure in scene.refusal()

    kafka.configure(scene.outbox_topic, {"retention.ms": "-1"})
    process = scene.start().wait_until_ready()
    kafka.configure(scene.outbox_topic, {"retention.bytes": "1000000"})
    assert process.wait() == 1
    assert "retention.bytes=1000000, and so can lose data" in process.log


@pytest.mark.parametrize("producer", ["lookup", "input"])
def test_a_table_whose_offsets_have_expired_goes_on_from_its_state(new_scene, kafka, producer):
    scene = new_scene(changelog={"changelog-producer": producer})
    scene.send(row("k", 1))
    scene.catch_up()
    for group in scene.group, f"{scene.group}-outbox":
        kafka.delete_group(group)
    scene.send(row("k", 2))

    scene.connector.update(configs={"autoOffsetReset": "latest"})
    scene.catch_up()

    update = [("-U", 1), ("+U", 2)] if producer == "lookup" else [("+I", 2)]
    assert [it[1:] for it in changes(scene.read())] == [("+I", 1), *update]
    assert kafka.committed(scene.group, scene.topic) == [2]


def test_offsets_keeps_output_that_has_not_reached_pulsar(new_scene, kafka, servers):
    scene = new_scene(changelog={})
    scene.connector.update(pulsar={"serviceUrl": f"pulsar://{LOOPBACK}:{free_port()}"})
    scene.send(row("k", 1))
    process = scene.start()
    process.until(lambda: kafka.caught_up(scene.group, scene.topic), "the task's commit")
    process.stop()

    refused = reset(scene)
    assert refused.code == 1 and "has not reached Pulsar" in refused.stderr

    scene.connector.update(pulsar={"serviceUrl": servers.pulsar})
    scene.catch_up()
    assert changes(scene.read()) == [("k", "+I", 1)]
    assert reset(scene).code == 0


def test_offsets_keeps_state_that_the_inputs_cannot_rebuild(new_scene, kafka):
    scene = new_scene(changelog={})
    scene.send(row("a", 1), row("b", 2))
    scene.catch_up()

    kafka.delete_before(scene.topic, 1)
    refused = reset(scene)
    assert refused.code == 1 and "cannot rebuild" in refused.stderr
    kafka.delete(scene.topic)
    kafka.topic(name=scene.topic)
    assert "was deleted" in reset(scene).stderr
    assert scene.state_topic in kafka.topics()

    assert reset(scene, "--discard-state").code == 0
    assert scene.state_topic not in kafka.topics()


def test_a_join_of_several_tasks_needs_partition_counts_that_agree(new_scene, kafka):
    scene = left_join(new_scene, kafka.topic(3), partitions=2, tasks=2)
    assert "equal keys lie in different partitions" in scene.catch_up(code=1)
    assert "has 2 partitions" in scene.refusal()

    scene.connector.update(join={"tasks": 1})
    scene.catch_up()


def test_one_key_in_the_partitions_of_two_tasks_stops_a_join(new_scene, kafka):
    right = kafka.topic(4)
    scene = left_join(new_scene, right, partitions=4, tasks=4)
    for topic in right, scene.topic:
        kafka.produce(topic, [row(key, key, partition=key % 4) for key in range(1000)])
    scene.catch_up()

    kafka.produce(right, [row("secret", 1, partition=0)])
    scene.send(row("secret", 2, partition=2))

    log = scene.catch_up(code=1)
    assert "equal keys lie in different partitions" in log and "secret" not in log
    assert f"task 0 from topic {right}" in scene.refusal()


def test_a_primary_key_in_the_partitions_of_two_tasks_stops_a_changelog(new_scene):
    scene = new_scene(2, changelog={"primary-key": "id", "tasks": 2})
    process = scene.start().wait_until_ready()
    scene.send(row("a", {"id": 1}, partition=0), row("b", {"id": 1}, partition=1))

    assert process.wait() == 1
    assert "partition the input by `primary-key`" in process.log


def test_a_join_stops_at_an_input_that_has_lost_its_start(new_scene, kafka):
    right = kafka.topic()
    allowed, compacted = left_join(new_scene, right), left_join(new_scene, right)
    kafka.produce(right, [row("gone", 1), row("k", 2)])
    kafka.delete_before(right, 1)
    for scene in allowed, compacted:
        scene.send(row("k", 3))

    assert "join.allowIncomplete" in allowed.catch_up(code=1)
    assert f"topic {right} partition 0 has lost its start" in allowed.refusal()
    assert allowed.read() == []

    allowed.connector.update(join={"allowIncomplete": True})
    allowed.catch_up()
    kafka.configure(right, {"cleanup.policy": "compact"})
    compacted.catch_up()
    for scene in allowed, compacted:
        assert value(scene.read()[-1]) == {"l": 3, "r": 2}


def test_a_join_stops_at_rows_that_were_removed_before_it_read_them(new_scene, kafka):
    right = kafka.topic()
    scene = left_join(new_scene, right)
    kafka.produce(right, [row("read", 1)])
    scene.catch_up()
    kafka.delete_before(right, 1)
    scene.send(row("read", 2))
    scene.catch_up()

    kafka.produce(right, [row("gone", 3), row("kept", 4)])
    kafka.delete_before(right, 2)
    scene.send(row("gone", 5))

    assert "join.allowIncomplete" in scene.catch_up(code=1)
    assert "removed 1 offsets" in scene.refusal()
    assert [value(it) for it in scene.read()] == [{"l": 2, "r": 1}]


def test_catching_up_past_removed_records_sends_the_rest_and_fails(new_scene, kafka):
    scene = new_scene(changelog={})
    scene.send(row("a", 1))
    scene.catch_up()
    scene.send(row("b", 2), row("c", 3))
    kafka.delete_before(scene.topic, 2)

    assert "removed 1 offsets" in scene.catch_up(code=1)

    assert [it.key for it in scene.read()] == ["a", "c"]
    scene.catch_up()


def test_records_behind_an_open_transaction_are_lag_and_are_waited_for(new_scene, kafka):
    scene = new_scene(changelog={})
    producer = kafka.producer({"transactional.id": scene.topic, "transaction.timeout.ms": 300_000})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(scene.topic, **row("open", 1))
    producer.flush()
    scene.send(row("behind", 2))

    process = scene.bridge.start(scene.connector, "--until-caught-up")
    process.until(
        lambda: "an open transaction at offset 0" in process.get("/readyz")[1], "the cause"
    )
    assert not process.ready
    assert process.metric("kafka2pulsar_lag_records", topic=scene.topic) == 2

    producer.abort_transaction()
    assert process.wait() == 0
    assert changes(scene.read()) == [("behind", "+I", 2)]


def test_state_from_a_kafka_without_topic_ids_is_followed(new_scene, kafka):
    """The checkpoint is given the zeros that Kafka before 2.8 has for ids."""
    scene = new_scene(changelog={})
    scene.send(row("k", 1))
    scene.catch_up()
    checkpoint = [it for it in kafka.consume(scene.state_topic) if it.key() == b"zc"][-1].value()
    described = kafka.admin.describe_topics(TopicCollection([scene.topic, scene.outbox_topic]))
    for answer in described.values():
        found = answer.result(60).topic_id
        halves = found.get_most_significant_bits(), found.get_least_significant_bits()
        topic_id = b"".join(half.to_bytes(8, signed=True) for half in halves)
        assert topic_id in checkpoint
        checkpoint = checkpoint.replace(topic_id, bytes(16))
    kafka.produce(scene.state_topic, [{"key": b"zc", "value": checkpoint}])

    scene.send(row("k", 2))
    scene.catch_up()

    assert changes(scene.read()) == [("k", "+I", 1), ("k", "-U", 1), ("k", "+U", 2)]


def test_a_static_member_has_its_tasks_back_at_once_after_a_crash(new_scene):
    # The dead member's session outlasts the test.
    properties = {"group.instance.id": "one"}
    configs = {"sessionTimeoutMs": 280_000, "consumerConfigProperties": properties}
    scene = new_scene(changelog={}, configs=configs)
    scene.start().wait_until_ready().kill()
    scene.send(row("k", 1))

    scene.start().until(scene.read, "the row")


def test_a_table_stays_out_of_a_group_that_an_application_is_in(new_scene, kafka):
    scene = new_scene(changelog={})
    scene.send(row("k", 1))
    settings = {"group.id": scene.group, "client.id": "billing", "enable.auto.commit": False}
    application = Consumer(kafka.settings | settings)
    application.subscribe([scene.topic])
    eventually(lambda: application.poll(0.1) or application.assignment(), "the application to join")

    process = scene.start()
    process.until(lambda: "client.id billing" in process.get("/readyz")[1], "the member's name")
    assert not process.ready and len(kafka.members(scene.group)) == 1

    application.close()
    process.until(scene.read, "the row")
