"""Faults under a steady flow of changes, which must leave no trace in the output."""

import itertools
import random
import shutil
import signal
from functools import partial

from confluent_kafka import Consumer, TopicPartition
from harness.bridge import binary
from harness.feed import pouring

from .scene import changes, row, value


def damage(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]
    assert files
    for path in files:
        content = path.read_bytes()[: 1 << 20]
        path.write_bytes(content[:20] + b"\xff" * 50 + content[70:])


class Changelog:
    def __init__(self, new_scene):
        self.scene = new_scene(4, changelog={"tasks": 2})
        self.dice, self.numbers = random.Random(1), itertools.count()
        self.rows, self.expected = {}, []

    def next_record(self):
        key = str(self.dice.randrange(200))
        old = self.rows.pop(key, None)
        new = {"n": next(self.numbers)} if self.dice.random() < 0.8 else None
        if old:
            self.expected.append((key, "-U" if new else "-D", old))
        if new:
            self.rows[key] = new
            self.expected.append((key, "+U" if old else "+I", new))
        return self.scene.topic, row(key, new)

    def assert_exactly_as_if_undisturbed(self):
        by_key = partial(sorted, key=lambda change: change[0])
        assert by_key(changes(self.scene.read())) == by_key(self.expected)


class Join:
    def __init__(self, new_scene, kafka):
        topics = {"customer": kafka.topic(3), "payment": kafka.topic(4)}
        others = [
            {"topic": topics["customer"], "as": "customer", "foreignKey": "customer"},
            {"topic": topics["payment"], "as": "payment"},
        ]
        self.scene = new_scene(4, join={"as": "order", "tasks": 2, "with": others})
        self.topics = {**topics, "order": self.scene.topic}
        self.dice, self.numbers = random.Random(2), itertools.count()
        self.tables = {name: {} for name in self.topics}

    def next_record(self):
        (name,) = self.dice.choices(["order", "payment", "customer"], [10, 10, 1])
        key = self.dice.randrange(20 if name == "customer" else 300)
        new = {"n": next(self.numbers), "customer": self.dice.randrange(22)}
        self.tables[name][key] = new if self.dice.random() < 0.8 else None
        return self.topics[name], row(key, self.tables[name][key])

    def assert_compacts_to_the_join_of_the_final_tables(self):
        expected = {}
        for key, order in self.tables["order"].items():
            customer = order and self.tables["customer"].get(order["customer"])
            if customer and (payment := self.tables["payment"].get(key)):
                expected[str(key)] = {"order": order, "customer": customer, "payment": payment}
        self.scene.pulsar.compact(self.scene.target)
        compacted = [(it.key, value(it)) for it in self.scene.read(compacted=True) if it.payload]
        assert sorted(compacted) == sorted(expected.items())
        assert len(expected) > 50


def test_crashes_lost_directories_and_moving_tasks_leave_no_trace(new_scene, bridge, kafka):
    changelog, join = Changelog(new_scene), Join(new_scene, kafka)
    scenes = [changelog.scene, join.scene]
    files, state_dir = [scene.connector for scene in scenes], bridge.folder / "state"

    def start(folder=state_dir):
        return bridge.start(*files, "--state-dir", folder)

    def working(process):
        """Returns when every task has committed records that Kafka does not hold yet."""
        ends = [end for scene in scenes for end in kafka.ends(scene.topic)]

        def is_past():
            offsets = [it for scene in scenes for it in kafka.committed(scene.group, scene.topic)]
            return all((offset or 0) > end for offset, end in zip(offsets, ends, strict=True))

        process.until(is_past, "progress in every partition")
        return process

    tables = itertools.cycle([changelog, join])
    with pouring(kafka, lambda: next(tables).next_record(), rate=800):
        assert working(start()).stop() == 0
        # This one starts from the directory, and leaves it behind the state topic.
        working(start()).kill()
        assert working(start()).stop() == 0

        shutil.rmtree(state_dir)
        assert working(start()).stop() == 0

        damage(state_dir)
        first = working(start())
        assert "discarding the local state" in first.log

        second = start(bridge.folder / "other-state")
        second.wait_for_log(r"task \d is running")
        # The stalled instance wakes to find its tasks taken over, and then gets them back.
        working(first).send(signal.SIGSTOP)
        working(second)
        first.send(signal.SIGCONT)
        assert working(second).stop() == 0
        assert working(first).stop() == 0
    bridge.catch_up(*files, "--state-dir", state_dir)

    changelog.assert_exactly_as_if_undisturbed()
    join.assert_compacts_to_the_join_of_the_final_tables()


def test_one_wrong_bit_in_the_state_directory_is_found(new_scene):
    scene = new_scene(changelog={})
    for first in (0, 10, 20):
        scene.send(*(row(key, "old") for key in range(first, first + 10)))
        assert "discarding" not in scene.catch_up()
    (keyspace,) = scene.state_dir.glob("*/0/store/keyspaces/1")
    manifest = max(keyspace.glob("v*"), key=lambda path: int(path.name[1:]))
    content = bytearray(manifest.read_bytes())
    content[91] ^= 1
    manifest.write_bytes(content)

    scene.send(*(row(key, None) for key in range(30)))
    log = scene.catch_up()

    assert changes(scene.read())[30:] == [(str(key), "-D", "old") for key in range(30)]
    assert "discarding the local state" in log


def test_too_few_file_descriptors_are_named_as_the_cause(new_scene, bridge):
    scene = new_scene(changelog={"tasks": 128})
    limited = ["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", binary(), "run", scene.connector]
    process = bridge.spawn([*limited, "--state-dir", scene.state_dir, "--until-caught-up"])

    assert process.wait() == 1
    assert "Too many open files" in process.log
    assert "writable directory" not in process.log


def test_a_killed_owners_transaction_is_ended_and_not_waited_for(new_scene, kafka):
    scene = new_scene(changelog={})
    scene.send(row("k", 1))
    scene.catch_up()
    task = f"__kafka2pulsar-{scene.group}-task-0"
    owner = kafka.producer({"transactional.id": task, "transaction.timeout.ms": 600_000})
    owner.init_transactions()
    owner.begin_transaction()
    group = Consumer({**kafka.settings, "group.id": scene.group}).consumer_group_metadata()
    owner.send_offsets_to_transaction([TopicPartition(scene.topic, 0, 2)], group)
    scene.send(row("k", 2))

    scene.catch_up()

    assert [it[1:] for it in changes(scene.read())] == [("+I", 1), ("-U", 1), ("+U", 2)]
