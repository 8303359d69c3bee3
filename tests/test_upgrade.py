"""This binary goes on from what the first release left, and works beside it in one group."""

from collections import defaultdict

import pytest
from harness.audit import Output, audit
from harness.bridge import binary, merged
from harness.release import first_release
from harness.route import EFFECTIVELY_ONCE
from harness.servers import PROXIED_LISTENER
from harness.stream import Stream

pytestmark = pytest.mark.slow

KINDS = ["copy", "little-endian copy", "changelog", "join"]


class Scene:
    """One file, which both binaries run unchanged."""

    def __init__(self, kind, bridge, kafka, pulsar, guarantee=EFFECTIVELY_ONCE):
        self.bridge, self.kafka, self.pulsar = bridge, kafka, pulsar
        self.old, self.new = first_release(), binary()
        self.kind = kind.split()[-1]
        self.stream = Stream(kafka, rate=200)
        if kind == "little-endian copy":
            self.stream.encode_key = lambda key: key.to_bytes(8, "little")
        customer = {"topic": self.stream.customers, "as": "customer", "foreignKey": "customer"}
        numbers = {"keyDeserializationClass": "long", "raw.endianness": "little-endian"}
        own = {
            "copy": {},
            "little-endian copy": {"configs": numbers},
            "changelog": {"changelog": {"tasks": 2}},
            "join": {"join": {"type": "left", "as": "order", "tasks": 2, "with": [customer]}},
        }
        base = {
            "processingGuarantees": guarantee,
            "configs": {"valueDeserializationClass": "json"},
            # The first release kept no messages by itself.
            "producerConfig": {"initialSubscriptionName": "application"},
        }
        self.target = pulsar.topic(3, dedup=True)
        self.connector = bridge.connector(
            self.stream.orders, self.target, **merged(base, own[kind])
        )

    def start(self, program, state="state"):
        folder = self.bridge.folder / state
        return self.bridge.start(self.connector, "--state-dir", folder, program=program)

    def await_work(self, *processes):
        """Until the group has committed records not yet written, and each process has sent more."""
        ends = self.stream.ends()
        written = [process.metric("pulsar_source_written_total") for process in processes]

        def is_past():
            committed = self.kafka.committed(self.connector.group, self.stream.orders)
            return all((at or 0) > end for at, end in zip(committed, ends, strict=True))

        processes[0].until(is_past, "commits in every partition")
        for it, before in zip(processes, written, strict=True):
            it.until(lambda it=it, before=before: it.metric("pulsar_source_written_total") > before)

    def assert_as_if_undisturbed(self, state="state"):
        self.bridge.catch_up(self.connector, "--state-dir", self.bridge.folder / state)
        outputs = [Output.of(message) for message in self.pulsar.read(self.target)]
        orders, customers = map(self.stream.held, [self.stream.orders, self.stream.customers])

        found = audit(self.kind, orders, customers, outputs, stopped=False)

        assert found.faults == {}
        assert len(found.sent) == len(orders) > 0
        homes = defaultdict(set)
        for output in outputs:
            homes[output.key].add(output.partition)
        assert {len(partitions) for partitions in homes.values()} == {1}


@pytest.fixture
def new_scene(bridge, kafka, pulsar):
    return lambda kind, **more: Scene(kind, bridge, kafka, pulsar, **more)


@pytest.mark.parametrize("kind", KINDS)
def test_it_goes_on_after_the_first_release_was_killed(new_scene, pulsar, pulsar_proxy, kind):
    scene = new_scene(kind)
    behind = {"serviceUrl": f"pulsar://{pulsar_proxy.address}", "listenerName": PROXIED_LISTENER}
    scene.connector.update(pulsar=behind)

    def stored():
        return pulsar.stats(scene.target)["msgInCounter"]

    with scene.stream.flowing():
        old = scene.start(scene.old)
        scene.await_work(old)
        scene.await_work(old)
        pulsar_proxy.freeze(requests=False)
        before = stored()
        old.until(lambda: stored() > before, "messages whose receipts are lost")
        old.kill()
        pulsar_proxy.cut()
        pulsar_proxy.heal()

        new = scene.start(scene.new)
        scene.await_work(new)
        new.until(lambda: new.metric("kafka2pulsar_replayed_messages_total"), "the replay")
        assert new.stop() == 0

    scene.assert_as_if_undisturbed()


@pytest.mark.parametrize("kind", ["changelog", "join"])
def test_a_table_that_names_no_guarantee_goes_on_after_a_clean_stop(new_scene, kind):
    """The first release ran it as ATLEAST_ONCE."""
    scene = new_scene(kind, guarantee=None)

    with scene.stream.flowing():
        for program in (scene.old, scene.new):
            process = scene.start(program)
            scene.await_work(process)
            assert process.stop() == 0

    scene.assert_as_if_undisturbed()


@pytest.mark.parametrize("kind", KINDS)
def test_a_rolling_upgrade_and_its_rollback_hand_the_work_over(new_scene, kind):
    """Two machines take turns, so each binary also meets the other's state directory."""
    scene = new_scene(kind)
    rolls = [(scene.new, "second"), (scene.new, "first"), (scene.old, "second")]

    with scene.stream.flowing():
        leaving = scene.start(scene.old, "first")
        scene.await_work(leaving)
        for program, state in rolls:
            coming = scene.start(program, state)
            scene.await_work(coming)
            scene.await_work(coming, leaving)
            assert leaving.stop() == 0
            scene.await_work(coming)
            leaving = coming
        assert leaving.stop() == 0

    scene.assert_as_if_undisturbed("second")
