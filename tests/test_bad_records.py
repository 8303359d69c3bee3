"""Records that cannot be sent as they are: the error policies, chunks, and sizes near the limit."""

import random

import pytest
from harness.route import AT_LEAST_ONCE, EFFECTIVELY_ONCE
from harness.support import eventually

BROKER_LIMIT = 5 << 20
AS_INT = {"valueDeserializationClass": "int"}
DEAD_LETTER = {"policy": "dead-letter"}
BAD = {"key": b"k", "value": b"seven bytes", "headers": [("h", b"1"), ("h", b"2")]}


def number(value):
    return value.to_bytes(4, "big")


def noise(size):
    """Bytes that no compression shrinks."""
    return random.Random(size).randbytes(size)


def payloads(route, suffix=""):
    return [message.payload for message in route.pulsar.read(route.target + suffix)]


def offset(message):
    return int(message.properties["__kafka_offset"])


def offsets(route, suffix=""):
    return list(map(offset, route.pulsar.read(route.target + suffix)))


def test_stop_delivers_all_before_the_record_and_names_it(new_route, kafka, guarantee):
    route = new_route(guarantee, configs=AS_INT)
    kafka.produce(route.feed.topic, [*map(number, range(123)), BAD, number(0)])

    logs = [route.catch_up(code=1) for _ in range(2)]

    assert (offsets(route), route.committed()) == (list(range(123)), [123])
    for log in logs:
        assert any(route.feed.topic in line and "123" in line for line in log.splitlines())
        assert "11 bytes" in log


def test_skip_logs_counts_and_goes_on(new_route, kafka, guarantee):
    route = new_route(guarantee, configs=AS_INT, errors={"policy": "skip"})
    kafka.produce(route.feed.topic, [BAD, number(1), BAD, number(2), BAD])

    process = route.start()
    route.await_caught_up(process)

    assert payloads(route) == [number(1), number(2)]
    assert process.metric("kafka2pulsar_bad_records_total") == 3
    assert "11 bytes" in process.log


def test_a_dead_letter_is_the_whole_record_and_its_cause(new_route, kafka, pulsar, guarantee):
    route = new_route(guarantee, configs={**AS_INT, "metadata": []}, errors=DEAD_LETTER)
    kafka.produce(route.feed.topic, [number(0), BAD, number(1), BAD])

    route.catch_up()

    assert (payloads(route), route.committed()) == ([number(0), number(1)], [4])
    assert offsets(route, "-dlq") == [1, 3]
    letter = pulsar.read(f"{route.target}-dlq")[0]
    assert (letter.key_bytes, letter.payload) == (BAD["key"], BAD["value"])
    assert "11 bytes" in letter.properties.pop("__kafka_error")
    assert letter.properties == {
        "h": "2",
        "__kafka_headers": '[["h","MQ=="],"h"]',
        "__kafka_topic": route.feed.topic,
        "__kafka_partition": "0",
        "__kafka_offset": "1",
        "__kafka_error_cause": "wrong_length",
    }
    assert pulsar.schemas(f"{route.target}-dlq") == []


def test_dead_letters_are_stored_once_through_a_crash(new_route, kafka, pulsar, pulsar_proxy):
    letters = pulsar.topic(dedup=True)
    errors = {**DEAD_LETTER, "deadLetterTopic": letters}
    never = {**AS_INT, "autoCommitIntervalMs": 600_000}
    route = new_route(EFFECTIVELY_ONCE, configs=never, errors=errors).behind(pulsar=pulsar_proxy)
    process = route.start()
    kafka.produce(route.feed.topic, [number(0), BAD] * 10)
    process.until(lambda: len(pulsar.read(letters)) == 10)
    route.lose_receipts(
        process, pulsar_proxy, lambda: kafka.produce(route.feed.topic, [number(0), BAD] * 5)
    )
    process.kill()
    pulsar_proxy.cut()
    pulsar_proxy.heal()

    route.catch_up()

    assert offsets(route) == list(range(0, 30, 2))
    assert list(map(offset, pulsar.read(letters))) == list(range(1, 30, 2))


@pytest.mark.parametrize("chunking", [False, True], ids=["dead letters", "chunks"])
def test_java_reads_every_record_near_the_size_limit(new_route, kafka, chunking):
    """The broker acknowledges a message a little over its limit, which Java then skips."""
    sizes = [BROKER_LIMIT + excess for excess in (-2000, -200, 0, 5000, 11_000)]
    values = [value for size in sizes for value in (noise(size), b"between")]
    producer = {"chunkingEnabled": chunking}
    route = new_route(EFFECTIVELY_ONCE, errors=DEAD_LETTER, producerConfig=producer)
    kafka.produce(route.feed.topic, values)

    route.catch_up()

    sent, dead = (route.pulsar.read(route.target + suffix) for suffix in ("", "-dlq"))
    assert sorted(map(offset, sent + dead)) == list(range(len(values)))
    assert list(map(offset, dead)) in ([[]] if chunking else [[2, 4, 6, 8], [4, 6, 8]])
    assert [offset(m) for m in sent + dead if m.payload != values[offset(m)]] == []


def test_a_message_interrupted_between_its_chunks_arrives_once(
    new_route, kafka, pulsar, pulsar_proxy
):
    """An unload rebuilds the broker's marks from what it stored, which includes the first chunk."""
    route = new_route(EFFECTIVELY_ONCE, producerConfig={"chunkingEnabled": True})
    process = route.behind(pulsar=pulsar_proxy).running(1)
    route.feed.send(1)
    route.await_caught_up(process)
    large = noise(2 * BROKER_LIMIT + 1000)

    pulsar_proxy.freeze(requests=False)
    kafka.produce(route.feed.topic, [large, b"after"])
    process.until(lambda: pulsar.stats(route.target)["bytesInCounter"] > BROKER_LIMIT // 2)
    assert pulsar.stats(route.target)["bytesInCounter"] < len(large)
    pulsar.unload(route.target)
    pulsar_proxy.cut()
    pulsar_proxy.heal()
    route.await_caught_up(process)

    intact = payloads(route)[2:] == [large, b"after"]
    assert intact


def test_headers_count_towards_the_size_limit(new_route, kafka):
    route = new_route(producerConfig={"compressionType": "NONE"})
    heavy = {"value": bytes(BROKER_LIMIT - 3000), "headers": [("h", b"x" * 6000)]}
    kafka.produce(route.feed.topic, [b"before", heavy])

    log = route.catch_up(code=1)

    assert "chunkingEnabled" in log
    assert (payloads(route), route.committed()) == ([b"before"], [1])


def test_a_record_larger_than_the_memory_limit_passes_in_chunks(bridge, new_route, kafka):
    route = new_route(AT_LEAST_ONCE, producerConfig={"chunkingEnabled": True})
    values = [b"before", noise(12 << 20), b"after"]
    kafka.produce(route.feed.topic, values)

    bridge.catch_up(route.connector, "--memory-limit", "2MiB")

    intact = payloads(route) == values
    assert intact


def test_a_topics_own_size_limit_loses_no_neighbour(new_route, kafka, pulsar, guarantee):
    """The broker does not announce this limit, and stores frames that follow one it refused."""
    route = new_route(guarantee, errors=DEAD_LETTER)
    pulsar.topic_admin("POST", route.target, "/maxMessageSize", 4000)
    eventually(lambda: pulsar.topic_admin("GET", route.target, "/maxMessageSize") == 4000)
    kafka.produce(route.feed.topic, [noise(9000 if at == 50 else 500 + at) for at in range(100)])

    route.catch_up()

    assert offsets(route, "-dlq") == [50]
    assert list(dict.fromkeys(offsets(route))) == [at for at in range(100) if at != 50]
