"""What a changelog does beyond its operator, which has tests of its own."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from formats.encoding import avro, record
from harness.registry import framed

from .scene import changes, row


def test_avro_rows_are_retracted_across_schema_versions(new_scene, registry):
    scene = new_scene(
        configs={
            "valueDeserializationClass": "avro",
            "consumerConfigProperties": {"schema.registry.url": registry.url},
        },
        changelog={
            "changelog-producer.preserve-sequence-on-retract": "at",
            "tombstone-on-delete": True,
        },
    )
    old = record("Row", at="long", name="string")
    new = {**old, "fields": [*old["fields"], {"name": "age", "type": "int", "default": 0}]}

    def upsert(schema, **fields):
        return {"key": b"k", "value": framed(registry.register(schema), avro(schema, fields))}

    scene.send(upsert(old, at=1, name="a"))
    scene.catch_up()
    scene.send(upsert(new, at=2, name="b", age=30), row("k", None))
    scene.catch_up()

    seen = [(it.properties.get("__rowkind"), it.value) for it in scene.read(decode=True)]
    assert seen == [
        ("+I", {"at": 1, "name": "a"}),
        ("-U", {"at": 2, "name": "a"}),
        ("+U", {"at": 2, "name": "b", "age": 30}),
        ("-D", {"at": 2, "name": "b", "age": 30}),
        (None, None),
    ]


def test_bad_rows_follow_the_policy_and_leave_the_state_as_it_was(new_scene, pulsar):
    scene = new_scene(changelog={"primary-key": "id", "rowkind.field": "op"})
    first, last = {"id": 1, "op": "+I"}, {"id": 1, "op": "+U"}
    bad = [row(1, {"op": "+U"}), row(1, {"id": 1, "op": "?"}), {"key": b"1", "value": b"{"}]
    scene.send(row(1, first), *bad, row(1, last))

    log = scene.catch_up(code=1)
    assert f"topic {scene.topic} partition 0 offset 1" in log
    assert changes(scene.read()) == [("1", "+I", first)]
    assert scene.kafka.committed(scene.group, scene.topic) == [1]

    scene.connector.update(errors={"policy": "dead-letter"})
    scene.catch_up()
    assert changes(scene.read())[1:] == [("1", "-U", first), ("1", "+U", last)]
    letters = pulsar.read(f"{scene.target}-dlq")
    assert [it.payload for it in letters] == [it["value"] for it in bad]
    assert [it.properties["__kafka_offset"] for it in letters] == ["1", "2", "3"]
    assert all(it.properties["__kafka_error"] for it in letters)


def test_a_running_changelog_counts_follows_new_partitions_and_trims_its_outbox(new_scene, kafka):
    scene = new_scene(changelog={"sequence.field": "seq"}, errors={"policy": "skip"})
    process = scene.start().wait_until_ready()
    scene.send(row("k", {"seq": 2}), row("k", {"seq": 1}), row(None, {"seq": 3}))
    process.until(lambda: process.metric("kafka2pulsar_stale_rows_total") == 1)
    process.until(lambda: process.metric("kafka2pulsar_bad_records_total", cause="missing_key"))

    kafka.grow(scene.topic, 2)
    scene.send(row("k", {"seq": 4}, partition=1))

    kinds = [it.properties["__rowkind"] for it in scene.pulsar.wait_for(scene.target, 3)]
    assert kinds == ["+I", "-U", "+U"]
    process.until(lambda: process.metric("pulsar_source_written_total") == 3)
    assert process.metric("pulsar_source_received_total") == 4
    process.until(lambda: not kafka.consume(scene.outbox_topic), "an empty outbox")
    assert process.stop() == 0


def test_a_change_that_the_state_cannot_follow_stops_until_it_starts_afresh(new_scene, bridge):
    scene = new_scene(changelog={})
    scene.send(row("k", {"id": 1}), row("k", {"id": 2}))
    scene.catch_up()

    for change in ({"tasks": 2}, {"tasks": 1, "primary-key": "id"}):
        scene.connector.update(changelog=change)
        assert "--to earliest" in scene.catch_up(code=1)
    assert bridge.run("offsets", scene.connector, "--to", "earliest").code == 0
    scene.catch_up()
    assert changes(scene.read())[3:] == [("1", "+I", {"id": 1}), ("2", "+I", {"id": 2})]

    scene.kafka.commit(scene.group, scene.topic, [0])
    assert "was reset" in scene.catch_up(code=1)
    assert len(scene.read()) == 5


def test_it_goes_on_after_losing_kafka(new_scene, kafka_proxy):
    # The session outlasts the outage, so the task goes on with the clients that it had.
    configs = {"bootstrapServers": kafka_proxy.address, "sessionTimeoutMs": 60_000}
    scene = new_scene(changelog={}, configs=configs)
    scene.send(row("k", 1))
    process = scene.start()
    process.until(scene.read, "the first row")

    kafka_proxy.refuse()
    scene.send(row("k", 2))
    process.until(lambda: not process.ready, "the outage to show")
    kafka_proxy.heal()

    process.until(lambda: len(scene.read()) >= 3, "the update")
    assert changes(scene.read()) == [("k", "+I", 1), ("k", "-U", 1), ("k", "+U", 2)]
    process.wait_until_ready()
    assert process.metric("pulsar_source_system_exceptions_total") == 0


def test_the_input_producer_passes_kinds_on_and_leaves_aborted_records_out(new_scene, kafka):
    scene = new_scene(changelog={"changelog-producer": "input", "rowkind.field": "op"})
    producer = kafka.producer({"transactional.id": scene.topic})
    producer.init_transactions()
    for op, end in [("+I", producer.abort_transaction), ("-U", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(scene.topic, **row("k", {"op": op}))
        producer.produce(scene.topic, **row("k", None))
        producer.flush()
        end()
    kafka.produce(scene.topic, [row("k", {"op": "+U"})])
    scene.bridge.start(scene.connector).until(lambda: len(scene.read()) >= 3)

    expected = [("k", "-U", {"op": "-U"}), ("k", None, None), ("k", "+U", {"op": "+U"})]
    assert changes(scene.read()) == expected


def test_latest_applies_only_to_a_group_with_no_offsets_at_all(new_scene, kafka):
    file = {"configs": {"autoOffsetReset": "latest"}, "changelog": {"tasks": 2}}
    new, known = new_scene(2, **file), new_scene(2, **file)
    for scene in new, known:
        scene.send(row("a", 1, partition=0), row("b", 2, partition=1))
    position = TopicPartition(known.topic, 0, 0)
    request = ConsumerGroupTopicPartitions(known.group, [position])
    kafka.admin.alter_consumer_group_offsets([request])[known.group].result(60)

    new.bridge.catch_up(new.connector, known.connector)

    assert (new.read(), kafka.committed(new.group, new.topic)) == ([], [1, 1])
    assert sorted(it.key for it in known.read()) == ["a", "b"]


def test_a_table_shares_its_group_with_no_other_connector(new_scene, bridge):
    first = new_scene(changelog={})
    second = new_scene(configs={"groupId": first.group})
    result = bridge.run("check", first.connector, second.connector)
    assert (result.code, "its own group" in result.stderr) == (2, True)
