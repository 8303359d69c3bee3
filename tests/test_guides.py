"""The guides' commands work as they are written, in their order."""

import re
import shlex

from harness.plant import copies, publish
from harness.support import ROOT, unique


def commands(guide):
    blocks = re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
    return [shlex.split(line)[1:] for block in blocks for line in block.splitlines()]


def test_move_from_kafka_to_pulsar(bridge, kafka, pulsar, servers):
    topic = kafka.topic(2, unique("topic"))
    rebuilt = kafka.topic(2, f"{topic}-rebuilt")
    guide = (ROOT / "docs/migration.md").read_text().replace("orders", topic)
    guide = guide.replace("billing", group := unique("group"))
    (bridge.folder / f"{topic}.yaml").write_text(re.search(r"```yaml\n(.*?)```", guide, re.S)[1])
    values = [b"1", b"2", b"3", b"{broken"]
    kafka.produce(topic, [{"key": b"k", "value": it, "partition": 0} for it in values])
    kafka.commit(group, topic, [1, 0])

    for command in commands(guide):
        if {"--native", "--dry-run"} <= set(command):
            publish(pulsar.url, topic, [[{"content": b"4"}]])
        assert bridge.run(*command, env=servers.environment).code == 0, command

    assert group in pulsar.stats(f"public/default/{topic}")["subscriptions"]
    assert [it.payload for it in pulsar.read(f"public/default/{topic}")].count(b"4") == 1
    assert sorted(it.value() for it in kafka.consume(topic)) == sorted([*values, b"{broken", b"4"])
    assert sorted(it.value() for it in kafka.consume(rebuilt)) == [b"1", b"2", b"3", b"4"]


def test_take_over_from_a_java_connector_that_committed_too_much(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [b"%d" % n for n in range(30)])
    as_java = [{**it, "event_timestamp": None} for it in copies(kafka, topic)]
    publish(pulsar.url, target, [as_java[:20]])
    file = bridge.connector(topic, target, name="source", configs={"copyHeadersEnabled": True})
    kafka.commit(file.group, topic, [30])
    guide = (ROOT / "docs/takeover.md").read_text().replace("$PULSAR_URL", pulsar.url)

    for command in commands(guide):
        if command[0] == "run":
            bridge.catch_up(*command[1:])
        elif command[0] == "verify":
            assert "partition 0 offset 20: missing" in bridge.run(*command).stdout
        else:
            # The file allows the exact way, so the other is only tried.
            trial = ["--dry-run"] if "10m ago" in command else []
            assert bridge.run(*command, *trial).code == 0, command

    assert [it.payload for it in pulsar.read(target)] == [b"%d" % n for n in range(30)]
