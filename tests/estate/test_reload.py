"""Files change under a running process, and only their own connectors notice."""

import json
import os
import signal

import pytest
import yaml
from harness.bridge import USUAL_TIMING, merged
from harness.route import EFFECTIVELY_ONCE
from harness.support import eventually


class Mount:
    """A folder that changes as Kubernetes changes a ConfigMap's: by a swap of one link."""

    def __init__(self, folder):
        self.folder, self.version = folder, 0
        folder.mkdir()

    def publish(self, *documents):
        self.version += 1
        data = self.folder / f"..{self.version}"
        data.mkdir()
        for document in documents:
            (data / f"{document['name']}.yaml").write_text(yaml.safe_dump(document))
        (self.folder / "..new").symlink_to(data.name)
        os.replace(self.folder / "..new", self.folder / "..data")
        for link in self.folder.glob("[!.]*"):
            if not link.exists():
                link.unlink()
        for file in data.iterdir():
            if not (link := self.folder / file.name).exists():
                link.symlink_to(f"..data/{file.name}")


def status(process):
    return json.loads(process.get("/status")[1] or "{}")


def states(process):
    return {it["name"]: it["state"] for it in status(process).get("connectors", [])}


def starts(process, route):
    return process.log.count(f"starting connector={route.connector.name}")


def hang_up(process):
    before = status(process)["reloads"]
    process.send(signal.SIGHUP)
    process.until(lambda: status(process)["reloads"] > before, "the reload")


@pytest.mark.parametrize("by", ["signal", "link"])
def test_changing_an_override_under_traffic_loses_and_repeats_nothing(bridge, new_route, by):
    changed = new_route(EFFECTIVELY_ONCE, sources=3, target=3)
    bystander, mount = new_route(EFFECTIVELY_ONCE), Mount(bridge.folder / "mount")
    documents = [changed.connector.document, bystander.connector.document]
    mount.publish(*documents)
    process = bridge.start(mount.folder, *["--watch"] * (by == "link")).wait_until_ready()
    changes = [
        {"routing": "partition"},
        {"keyHash": "java", "valueDeserializationClass": "json", "jsonSchemaType": "BYTES"},
        {"keyValueEncoding": "NONE"},
    ]

    def written():
        return process.metric("pulsar_source_written_total", name=changed.connector.name)

    with changed.feed.flowing(2000), bystander.feed.flowing(200):
        for number, configs in enumerate(changes, 2):
            before = written()
            process.until(lambda before=before: written() > before + 500, "traffic")
            entry = {"topics": [changed.feed.topic], "configs": configs}
            mount.publish(merged(documents[0], {"overrides": [entry]}), documents[1])
            if by == "signal":
                hang_up(process)
            process.until(lambda number=number: starts(process, changed) == number, "the restart")
    for route in (changed, bystander):
        route.await_caught_up(process)

    assert sorted(changed.numbers()) == list(range(changed.feed.sent))
    bystander.assert_promise_kept()
    assert starts(process, bystander) == 1
    assert process.stop() == 0


def test_a_reload_in_the_middle_of_a_rebalance_repeats_nothing(bridge, new_route, kafka):
    """The member that is yet to get partitions must leave, or the other cannot commit."""
    route = new_route(EFFECTIVELY_ONCE, sources=4, target=3, configs=USUAL_TIMING)
    with route.feed.flowing(200):
        process = bridge.start(route.connector).wait_until_ready()
        standby = bridge.start(route.connector)
        process.wait_for_log("giving up")
        assert standby.stop() == 0
        route.connector.update(configs={"routing": "partition"})
        hang_up(process)
        process.until(lambda: starts(process, route) == 2, "the restart")
    route.await_caught_up(process)

    assert "ERROR" not in process.log
    assert sorted(route.numbers()) == list(range(route.feed.sent))


def test_a_member_without_partitions_leaves_its_group(bridge, new_route, kafka):
    route = new_route(configs={"sessionTimeoutMs": 300_000}, parallelism=2)
    process = bridge.start(route.connector)
    process.until(lambda: sorted(kafka.members(route.connector.group).values()) == [0, 1])
    process.wait_until_ready()

    assert process.stop() == 0

    eventually(lambda: not kafka.members(route.connector.group), "an empty group", timeout=60)


def test_connectors_come_and_go_and_a_mistake_changes_nothing(bridge, new_route):
    first, second, mount = new_route(), new_route(), Mount(bridge.folder / "mount")
    one, two = first.connector.document, second.connector.document
    mount.publish(one)
    process = bridge.start(mount.folder, "--watch").wait_until_ready()

    mount.publish(merged(one, {"rateLimit": "fast"}), two)
    [mistake] = process.until(lambda: status(process)["reloadErrors"], "the mistake")
    assert "rateLimit" in mistake and mistake in process.log
    assert process.metric("kafka2pulsar_reload_failed") == 1
    assert (states(process), process.ready) == ({one["name"]: "running"}, True)

    mount.publish(two)
    process.until(lambda: states(process) == {two["name"]: "running"}, "the swap")
    assert process.metric("kafka2pulsar_reload_failed") == 0
    assert first.kafka.members(first.group) == {}
    second.feed.send(10)
    second.await_caught_up(process)
    assert process.stop() == 0


def test_a_file_that_is_only_respelt_disturbs_nothing(new_route):
    route = new_route()
    process = route.start().wait_until_ready()

    route.connector.path.write_text(json.dumps(route.connector.document, sort_keys=True))
    hang_up(process)

    assert "0 new, 0 changed, 0 removed" in process.log


def test_a_paused_file_holds_its_topics(new_route):
    route = new_route(EFFECTIVELY_ONCE)
    process = route.running(10)

    route.connector.update(paused=True)
    hang_up(process)
    process.wait_for_log("stopped connector=")
    route.feed.send(10)

    assert (list(states(process).values()), process.ready) == (["paused"], True)
    assert process.metric("kafka2pulsar_connector_paused") == 1
    assert route.committed() == [10]
    assert "paused: true" in route.catch_up(code=1)

    route.connector.update(paused=False)
    hang_up(process)
    route.await_caught_up(process)
    route.assert_promise_kept()
