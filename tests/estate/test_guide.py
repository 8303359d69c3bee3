"""The migration guide's own commands take the estate to Pulsar, under traffic."""

import itertools
from contextlib import ExitStack

import pytest
from confluent_kafka import TopicPartition
from cutover.copy import member
from harness.bridge import binary
from harness.feed import pouring
from harness.guide import Guide
from harness.servers import private_servers
from harness.support import eventually

from .estate import build, topics

GROUPS = {
    "billing": ["shop.orders-0", "shop.orders-1"],
    "wordcount": ["logs.app-0"],
    "search": ["users", "shop.events"],
    "audit": ["shop.orders-0", "logs.app-3"],
    "pricing": ["prices"],
    "alerts": ["logs.app-3", "007"],
}
LIVE = sorted({topic for names in GROUPS.values() for topic in names})


@pytest.fixture(scope="module", params=[False, True], ids=["whole batches", "inside batches"])
def servers(request, servers):
    """Kafka is the test's own, as it moves all of it, and so is a Pulsar that is set otherwise."""
    with private_servers() as own:
        own.settings["pulsar"] = {"acknowledgmentAtBatchIndexLevelEnabled": True}
        own.start("kafka", *["pulsar"] * request.param)
        yield Mixed(own, own if request.param else servers, servers, request.param)


class Mixed:
    def __init__(self, of_kafka, of_pulsar, of_registry, is_exact):
        self.kafka, self.registry, self.is_exact = of_kafka.kafka, of_registry.registry, is_exact
        self.pulsar, self.admin = of_pulsar.pulsar, of_pulsar.admin


def read_some(consumer, count):
    """Returns the records that it has committed."""
    consumer.resume(consumer.assignment())
    read = []
    eventually(lambda: read.extend(consumer.consume(count - len(read), 1)) or len(read) == count)
    places = [(it.topic(), it.partition(), it.offset()) for it in read]
    ends = {(it.topic, it.partition): 0 for it in consumer.assignment()}
    ends |= {(topic, partition): offset + 1 for topic, partition, offset in places}
    consumer.commit(
        offsets=[TopicPartition(*at, end) for at, end in ends.items()], asynchronous=False
    )
    return places


def origin(message):
    topic, partition, offset = (
        message.properties[f"__kafka_{it}"] for it in ("topic", "partition", "offset")
    )
    return topic, int(partition), int(offset)


def test_the_guide_moves_the_estate_with_no_gap(bridge, kafka, pulsar, registry, servers):
    estate, guide = topics(registry), Guide.of_migration(servers)
    build(kafka, estate)
    kafka.commit("billing", "shop.orders-0", [0, 0])
    kafka.commit("wordcount", "logs.app-0", [0])
    (bridge.folder / "defaults.yaml").write_text(guide.yaml)
    commands = guide.commands(until="## Roll back")
    *first, move, gate = commands
    assert len(commands) <= 10 and {it[1] for it in commands[1:]} == {"cluster.yaml"}
    turns = zip(itertools.cycle(LIVE), itertools.count())

    def next_record():
        name, number = next(turns)
        keys = list(estate[name].keys) or [b"live-%d" % number]
        return name, {"key": keys[number % len(keys)], "value": estate[name].values[0]}

    with pouring(kafka, next_record, 200):
        with ExitStack() as running:
            members = {it: running.enter_context(member(kafka, it, *GROUPS[it])) for it in GROUPS}
            read = {it: read_some(members[it], 130 + 31 * n) for n, it in enumerate(GROUPS)}
            for command in first:
                if command[0] == "run":
                    bridge.start(*command[1:], env=guide.environment).wait_until_ready()
                else:
                    result = bridge.run(*command, env=guide.environment)
                    assert result.code == 0, (command, result.stdout)
                    assert len(result.stdout.splitlines()) < 60 or command[0] == "preview"
            moving = bridge.spawn([binary(), *move], guide.environment)
            moving.wait_for_log("waiting for the members")
        assert moving.wait() == 0 and "Moved 6 of 6 groups" in moving.log
    assert bridge.run(*gate, env=guide.environment).stdout.startswith("Ready: 34 topics")

    repeats = 0
    for group, names in GROUPS.items():
        messages = [
            it for name in names for it in pulsar.read(guide.target(name), subscription=group)
        ]
        seen = read[group] + [origin(it) for it in messages]
        ends = [(name, *end) for name in names for end in enumerate(kafka.ends(name))]
        assert set(seen) == {(name, at, n) for name, at, end in ends for n in range(end)}, group
        repeats += len(seen) - len(set(seen))
    assert (repeats == 0) == servers.is_exact

    # Nothing has been acknowledged since, so the way back leads to where the group stood.
    stood = [kafka.committed("billing", name) for name in GROUPS["billing"]]
    assert (
        bridge.run(*guide.commands(since="a group goes back")[0], env=guide.environment).code == 0
    )
    now = [kafka.committed("billing", name) for name in GROUPS["billing"]]
    pairs = [pair for both in zip(now, stood, strict=True) for pair in zip(*both, strict=True)]
    assert all(new == old if servers.is_exact else new <= old for new, old in pairs)
