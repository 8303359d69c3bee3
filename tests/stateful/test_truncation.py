"""Kafka loses the end of a table's input, state or outbox, as in an unclean leader election."""

import os
from contextlib import contextmanager

import pytest
from formats.encoding import avro, record
from harness.proxy import Proxy
from harness.registry import framed
from harness.servers import Servers, private_servers

from .scene import changes, row

# A task then keeps its place in the group, and its clients, while Kafka restarts.
LASTING = {"sessionTimeoutMs": 120_000}


@pytest.fixture(scope="module")
def servers():
    with private_servers() as servers:
        # Any setting makes Kafka run from its jars, with its log where a test can reach it.
        servers.settings["kafka"] = {"broker.session.timeout.ms": 4000}
        servers.start("kafka")
        shared = Servers()
        servers.pulsar, servers.admin = shared.pulsar, shared.admin
        servers.registry = shared.registry
        yield servers


@contextmanager
def losing(servers, *topics):
    """Kafka restarts after the block, without what that wrote to these topics."""
    data = servers.folder / "kafka/data"
    segments = [path for topic in topics for path in (data / f"{topic}-0").glob("*.log")]
    sizes = {segment: segment.stat().st_size for segment in segments}
    assert len(sizes) == len(topics)
    yield
    servers.kill("kafka")
    for segment, size in sizes.items():
        os.truncate(segment, size)
    servers.start("kafka")


def rows(keys):
    return [row(key, key) for key in keys]


def test_a_table_that_was_down_finds_what_kafka_lost(servers, new_scene, bridge):
    longer, as_long, state, outbox, whole = (new_scene(changelog={}) for _ in range(5))
    rowless = new_scene(changelog={"changelog-producer": "input"})
    scenes = [longer, as_long, rowless, state, outbox, whole]

    def send_and_catch_up(keys):
        for scene in scenes:
            scene.send(*rows(keys))
        bridge.catch_up(*(it.connector for it in scenes), "--state-dir", whole.state_dir)

    send_and_catch_up(range(10))
    inputs = [longer.topic, as_long.topic, rowless.topic]
    with losing(servers, *inputs, state.state_topic, outbox.outbox_topic):
        send_and_catch_up(range(10, 20))
    as_long.send(*rows(range(20, 30)))
    for scene in longer, rowless, whole:
        scene.send(*rows(range(20, 50)))

    for scene in longer, as_long:
        assert f"{scene.topic} partition 0 was re-created or cut back" in scene.catch_up(code=1)
    assert f"{state.state_topic} has lost its end" in state.catch_up(code=1)
    assert f"{outbox.outbox_topic} has lost its end" in outbox.catch_up(code=1)
    assert "discarding" not in whole.catch_up()
    rowless.catch_up()
    for scene in rowless, whole:
        assert changes(scene.read()) == [(str(key), "+I", key) for key in range(50)]


def test_a_running_table_stops_when_its_own_topics_lose_their_ends(servers, new_scene, kafka):
    state, outbox = scenes = [new_scene(changelog={}, configs=LASTING) for _ in range(2)]
    processes = [scene.start().wait_until_ready() for scene in scenes]

    with losing(servers, state.state_topic, outbox.outbox_topic):
        for scene, process in zip(scenes, processes, strict=True):
            scene.send(*rows(range(10)))
            process.until(lambda it=scene: kafka.caught_up(it.group, it.topic), "a commit")
    for scene in scenes:
        scene.send(*rows(range(10, 50)))

    lost = [state.state_topic, outbox.outbox_topic]
    for scene, process, topic in zip(scenes, processes, lost, strict=True):
        assert process.wait() == 1
        assert f"{topic} has lost its end" in process.log
        assert f"{topic} has lost its end" in scene.catch_up(code=1)


def test_rows_that_were_fetched_ahead_of_a_truncation_are_not_lost(servers, new_scene, registry):
    schema = record("Row", n="long")
    schema_id = registry.register(schema)

    def send(keys):
        values = ((key, framed(schema_id, avro(schema, {"n": key}))) for key in keys)
        scene.send(*({"key": str(key).encode(), "value": it} for key, it in values))

    with Proxy(Servers().ports.registry) as proxy:
        url = registry.url.replace(f":{Servers().ports.registry}/", f":{proxy.port}/")
        properties = {"schema.registry.url": url}
        configs = {"valueDeserializationClass": "avro", "consumerConfigProperties": properties}
        scene = new_scene(changelog={}, configs=configs | LASTING)
        process = scene.start().wait_until_ready()
        proxy.refuse()
        send([0])
        process.until(lambda: not process.ready, "the wait for the registry")
        send(range(1, 100))

        def await_lag(records):
            lag = "kafka2pulsar_lag_records"
            process.until(lambda: process.metric(lag, topic=scene.topic) == records, "a survey")

        with losing(servers, scene.topic):
            send(range(1000, 1100))
            await_lag(200)
        send(range(100, 150))
        await_lag(150)
        send(range(150, 250))
        await_lag(250)
        proxy.heal()
        process.until(lambda: "249" in [it.key for it in scene.read()], "the last row")

    assert [it.key for it in scene.read()] == [str(key) for key in range(250)]


@pytest.mark.slow
def test_offsets_that_do_not_fit_one_batch_are_mirrored(new_scene, kafka):
    scene = new_scene(700, changelog={})
    scene.send(*rows(range(50)))
    kafka.committed(scene.group, scene.topic)  # makes the topic of the offsets
    kafka.configure("__consumer_offsets", {"max.message.bytes": "40000"})

    scene.catch_up()

    assert kafka.committed(scene.group, scene.topic) == kafka.ends(scene.topic)
