"""On servers of their own: random faults under a steady stream, and a log that loses its end."""

import os
import random
import time

import pytest
from harness.chaos import RECOVERY_SECONDS, Chaos
from harness.feed import Feed
from harness.pulsar import Audit
from harness.route import LOSSLESS, Route
from harness.servers import private_servers

LONG_RUN = {
    Chaos.kill_bridge: 24,
    Chaos.stall_bridge: 12,
    Chaos.restart_bridge: 10,
    Chaos.cut_pulsar_connections: 22,
    Chaos.cut_kafka_connections: 12,
    Chaos.unload_topic: 16,
    Chaos.add_pulsar_partition: 2,
    Chaos.kill_kafka: 3,
    Chaos.kill_pulsar: 3,
}
SHORT_RUN = {**dict.fromkeys(LONG_RUN, 1), Chaos.kill_bridge: 2, Chaos.cut_pulsar_connections: 2}


@pytest.fixture(scope="module")
def servers():
    with private_servers() as servers:
        # Any setting makes Kafka run from its jars, with its log where a test can reach it.
        servers.settings["kafka"] = {"broker.session.timeout.ms": 4000}
        servers.start("kafka", "pulsar")
        yield servers


def test_chaos(servers, bridge, kafka, pulsar, kafka_proxy, pulsar_proxy, pytestconfig):
    long = pytestconfig.getoption("long_chaos")
    faults, records, rate = (LONG_RUN, 5_000_000, 6000) if long else (SHORT_RUN, 20_000, 2000)
    seed = pytestconfig.getoption("chaos_seed") or random.randrange(1, 10**9)
    print(f"Pulsar {servers.pulsar_version}, --chaos-seed {seed}")
    feed = Feed(kafka, partitions=6)
    quick = {
        "sessionTimeoutMs": 3000,
        "heartbeatIntervalMs": 300,
        # A Kafka that was killed can wait this long for members that are gone.
        "consumerConfigProperties": {"max.poll.interval.ms": 20_000},
    }
    routes = [Route(bridge, pulsar, feed, one, target=3, configs=quick) for one in LOSSLESS]
    chaos = Chaos(servers, routes, kafka_proxy, pulsar_proxy, seed)

    start = time.monotonic()
    with feed.flowing(rate):
        chaos.inflict(faults)
        while feed.sent < records:
            chaos.inflict(SHORT_RUN)
    for fleet in chaos.fleets:
        fleet.route.await_caught_up(fleet.instances[0], RECOVERY_SECONDS)
        fleet.inspect()
        assert [instance.stop() for instance in fleet.instances] == [0] * len(fleet.instances)

    print(
        f"{feed.sent} records, {chaos.inflicted.total()} faults, {time.monotonic() - start:.0f} s"
    )
    print(dict(chaos.inflicted))
    at_least_once, effectively_once = (route.audit() for route in routes)
    skipped = chaos.fleets[1].skipped
    print(f"ATLEAST_ONCE: {at_least_once}")
    print(f"EFFECTIVELY_ONCE: {effectively_once}, {skipped} replayed records left out")
    assert effectively_once == Audit(), effectively_once.where
    assert at_least_once == Audit(repeated=at_least_once.repeated), at_least_once.where
    assert at_least_once.repeated and skipped, "the faults caused no replay"


def test_records_that_reuse_the_offsets_of_a_truncated_log_are_copied(servers, new_route):
    """Each guarantee, with the bridge running or stopped, and the log left shorter or longer."""
    scenes = [
        (new_route(guarantee), runs, refill)
        for guarantee in LOSSLESS
        for runs in (True, False)
        for refill in (20, 200)
    ]
    kept = {}
    for route, _, _ in scenes:
        route.feed.send(100)
        (segment,) = (servers.folder / "kafka/data" / f"{route.feed.topic}-0").glob("*.log")
        kept[segment] = segment.stat().st_size
        route.feed.send(100)
    bridge = scenes[0][0].bridge
    bridge.catch_up(*(route.connector for route, _, _ in scenes))
    process = bridge.start(*(route.connector for route, runs, _ in scenes if runs))
    process.wait_until_ready()

    servers.kill("kafka")
    for segment, size in kept.items():
        os.truncate(segment, size)
    servers.start("kafka")
    for route, _, refill in scenes:
        route.feed.send(refill)
        assert route.kafka.ends(route.feed.topic) == [100 + refill]

    bridge.catch_up(*(route.connector for route, runs, _ in scenes if not runs))
    for route, runs, refill in scenes:
        scene = f"{route.guarantee}, running: {runs}, {refill} new records"
        process.until(lambda route=route: route.audit().lost == 0, f"every record ({scene})")
