"""Pulsar stores the frames behind one that it refuses. No order of faults may hide that hole."""

import random

import pytest
from harness.pulsar import Audit
from harness.route import EFFECTIVELY_ONCE
from harness.support import eventually

PLAIN = {"compressionType": "NONE"}
SMALL_FRAMES = {
    "unbatched": {**PLAIN, "batchingConfig": {"enabled": False}},
    "by key": {**PLAIN, "batchBuilder": "KEY_BASED"},
}


def limit_size(pulsar, topic, size):
    pulsar.topic_admin("POST", topic, "/maxMessageSize", size)
    eventually(lambda: pulsar.topic_admin("GET", topic, "/maxMessageSize") == size)


def refuse_a_frame_unheard(route, proxy):
    """A limit falls below a size that has passed, and no answer reaches the running bridge."""
    process = route.running(500)
    route.feed.send(1, padding=50_000)
    route.await_caught_up(process)
    limit_size(route.pulsar, route.target, 20_000)
    proxy.freeze(requests=False)
    carried = proxy.carried
    route.feed.send(1, padding=30_000)
    process.until(lambda: proxy.carried > carried + 30_000, "the large frame")
    route.feed.send(50)
    process.until(lambda: process.metric("pulsar_source_received_total") == route.feed.sent)
    return process


@pytest.mark.parametrize("fault", ["crash", "cut"])
def test_a_refusal_that_is_never_heard_loses_and_reorders_nothing(
    new_route, pulsar, pulsar_proxy, fault
):
    route = new_route(EFFECTIVELY_ONCE, producerConfig=PLAIN).behind(pulsar=pulsar_proxy)
    process = refuse_a_frame_unheard(route, pulsar_proxy)
    limit_size(pulsar, route.target, 1 << 20)

    if fault == "crash":
        process.kill()
    pulsar_proxy.cut()
    pulsar_proxy.heal()
    route.catch_up() if fault == "crash" else route.await_caught_up(process)

    assert route.audit() == Audit()


@pytest.mark.parametrize("frames", SMALL_FRAMES)
def test_a_hole_among_many_frames_in_flight_is_found_and_filled(
    new_route, pulsar, pulsar_proxy, frames
):
    route = new_route(EFFECTIVELY_ONCE, producerConfig=SMALL_FRAMES[frames])
    route.behind(pulsar=pulsar_proxy)
    process = refuse_a_frame_unheard(route, pulsar_proxy)
    process.until(lambda: route.audit().lost == 1, "the frames behind the refused one")
    process.kill()
    limit_size(pulsar, route.target, 1 << 20)
    pulsar_proxy.cut()
    pulsar_proxy.heal()

    assert "offset 501, which was not found there" in route.catch_up()

    assert route.audit() == Audit(reordered=1)


def test_a_crash_with_many_frames_in_flight_repeats_nothing(new_route, pulsar_proxy):
    route = new_route(EFFECTIVELY_ONCE, 2, target=3, producerConfig=SMALL_FRAMES["by key"])
    route.behind(pulsar=pulsar_proxy)
    process = route.running(500)
    pulsar_proxy.freeze(requests=False)
    route.feed.send(500)
    process.until(lambda: len(route.numbers()) > 600, "many frames without a receipt")
    process.kill()
    pulsar_proxy.cut()
    pulsar_proxy.heal()

    route.catch_up()

    assert route.audit() == Audit()


def test_chunks_say_nothing_of_a_topics_size_limit(new_route, kafka, pulsar, guarantee):
    """The limit does not apply to chunks, so a smaller frame may be refused after them."""
    route = new_route(guarantee, producerConfig={**PLAIN, "chunkingEnabled": True})
    limit_size(pulsar, route.target, 1 << 20)
    sizes = [10, 12 << 20, 2 << 20, *[10] * 50]
    values = [random.Random(at).randbytes(size) for at, size in enumerate(sizes)]
    kafka.produce(route.feed.topic, values)

    route.catch_up()

    assert [message.payload for message in pulsar.read(route.target)] == values


def test_a_new_byte_order_after_a_crash_loses_nothing(new_route, kafka, pulsar, pulsar_proxy):
    """It routes number keys elsewhere, to lanes whose last sequence ids would cover them."""
    route = new_route(EFFECTIVELY_ONCE, target=3, configs={"keyDeserializationClass": "long"})
    route.behind(pulsar=pulsar_proxy)

    def send(numbers):
        records = [{"key": n.to_bytes(8, "big"), "value": b"%d" % n} for n in numbers]
        kafka.produce(route.feed.topic, records)

    send(range(100))
    process = route.start()
    route.await_caught_up(process)
    route.lose_receipts(process, pulsar_proxy, lambda: send(range(100, 300)))
    process.kill()
    pulsar_proxy.cut()
    pulsar_proxy.heal()
    route.connector.update(configs={"raw.endianness": "little-endian"})

    route.catch_up()

    copies = {(it.key_bytes, int(it.payload)) for it in pulsar.read(route.target)}
    assert copies >= {(n.to_bytes(8, "little"), n) for n in range(100, 300)}
