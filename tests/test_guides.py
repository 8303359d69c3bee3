"""The guides' commands work as they are written, in their order."""

from harness.bridge import Connector
from harness.guide import Guide
from harness.plant import copies, publish
from harness.support import ROOT, unique
from yaml import safe_load


# estate/test_guide.py takes the steps before it.
def test_roll_back_without_a_mirror(bridge, kafka, pulsar, servers):
    topic, guide = kafka.topic(2, unique("topic")), Guide.of_migration(servers)
    rebuilt = kafka.topic(2, f"{topic}-rebuilt")
    guide.text = guide.text.replace("orders", topic).replace("billing", group := unique("group"))
    file = Connector(bridge.folder / "cluster.yaml", safe_load(guide.yaml))
    file.update(
        configs={"topic": topic, "groupId": unique("group"), "valueDeserializationClass": "json"}
    )
    values = [b"1", b"2", b"3", b"{broken"]
    kafka.produce(topic, [{"key": b"k", "value": it, "partition": 0} for it in values])
    assert bridge.run("apply", file, env=guide.environment).code == 0
    bridge.catch_up(file, env=guide.environment)
    kafka.commit(group, topic, [4, 0])
    assert bridge.run("migrate-group", file, "--group", group, env=guide.environment).code == 0
    publish(pulsar.url, guide.target(topic), [[{"content": b"4"}]])

    *restoring, rebuilding = guide.commands(since="### Without a mirror")
    for command in *restoring, guide.commands(since="a group goes back")[0], rebuilding:
        assert bridge.run(*command, env=guide.environment).code == 0, command

    assert [it.payload for it in pulsar.read(guide.target(topic))].count(b"4") == 1
    assert sorted(it.value() for it in kafka.consume(topic)) == sorted([*values, b"4"])
    offsets = kafka.committed(group, topic)
    assert [
        it.value() for it in kafka.consume(topic) if it.offset() >= offsets[it.partition()]
    ] == [b"4"]
    assert sorted(it.value() for it in kafka.consume(rebuilt)) == [b"1", b"2", b"3", b"4"]


def test_take_over_from_a_java_connector_that_committed_too_much(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [b"%d" % n for n in range(30)])
    as_java = [{**it, "event_timestamp": None} for it in copies(kafka, topic)]
    publish(pulsar.url, target, [as_java[:20]])
    file = bridge.connector(topic, target, name="source", configs={"copyHeadersEnabled": True})
    kafka.commit(file.group, topic, [30])
    guide = Guide((ROOT / "docs/takeover.md").read_text().replace("$PULSAR_URL", pulsar.url))

    for command in guide.commands():
        if command[0] == "run":
            bridge.catch_up(*command[1:])
        elif command[0] == "verify":
            assert "partition 0 offset 20: missing" in bridge.run(*command).stdout
        else:
            # The file allows the exact way, so the other is only tried.
            trial = ["--dry-run"] if "10m ago" in command else []
            assert bridge.run(*command, *trial).code == 0, command

    assert [it.payload for it in pulsar.read(target)] == [b"%d" % n for n in range(30)]
