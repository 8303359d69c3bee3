"""What is stored, committed and counted when a run ends while it still has something to mend."""

import random

import pytest
from harness.route import EFFECTIVELY_ONCE
from harness.support import eventually, unique

AS_INT = {"valueDeserializationClass": "int"}


@pytest.fixture
def strict_route(new_route, pulsar):
    """Its topic refuses the first batch, so that everything must be read again."""

    def make(guarantee, **changes):
        route = new_route(guarantee, **changes)
        pulsar.topic_admin("POST", route.target, "/maxMessageSize", 20_000)
        eventually(lambda: pulsar.topic_admin("GET", route.target, "/maxMessageSize") == 20_000)
        return route

    return make


def bulky(number, value=b"four"):
    return {"key": random.Random(number).randbytes(500).hex(), "value": value}


def offsets(route):
    return [int(it.properties["__kafka_offset"]) for it in route.pulsar.read(route.target)]


def test_a_stop_waits_until_all_before_the_record_is_delivered(strict_route, kafka, guarantee):
    route = strict_route(guarantee, configs=AS_INT)
    kafka.produce(route.feed.topic, [*map(bulky, range(100)), bulky(100, b"bad"), bulky(101)])

    assert "offset 100" in route.catch_up(code=1)

    assert (offsets(route), route.committed()) == (list(range(100)), [100])


def test_at_most_once_gives_up_nothing_that_it_never_sent(strict_route, kafka):
    route = strict_route("ATMOST_ONCE")
    kafka.produce(route.feed.topic, list(map(bulky, range(100))))
    route.catch_up()
    assert offsets(route) == list(range(100))

    too_large = random.Random(0).randbytes(50_000).hex().encode()
    kafka.produce(route.feed.topic, [bulky(100), bulky(101, too_large), bulky(102)])
    route.catch_up(code=1)
    assert (offsets(route), route.committed()) == (list(range(101)), [101])


def test_turning_deduplication_on_after_the_error_repeats_nothing(new_route, pulsar):
    route = new_route(EFFECTIVELY_ONCE, target=pulsar.topic(4, dedup=False))
    sent = route.feed.send(5000)
    route.catch_up(code=1)

    pulsar.topic_admin("POST", route.target, "/deduplicationEnabled", True)
    eventually(lambda: pulsar.topic_admin("GET", route.target, "/deduplicationEnabled"))
    route.catch_up()

    assert sorted(route.numbers()) == sent


def test_a_record_that_is_read_again_is_counted_once(strict_route, kafka, guarantee):
    route = strict_route(guarantee, configs=AS_INT, errors={"policy": "skip"})
    records = [bulky(at, b"four" if at % 10 else b"bad") for at in range(100)]
    kafka.produce(route.feed.topic, records)

    process = route.start()
    route.await_caught_up(process)

    assert process.metric("kafka2pulsar_bad_records_total") == 10
    assert process.metric("pulsar_source_received_total") == 100


def test_a_group_that_is_past_an_open_transaction_is_caught_up(new_route, kafka):
    route = new_route("ATLEAST_ONCE")
    producer = kafka.producer({"transactional.id": unique("open")})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(route.feed.topic, b"undecided")
    producer.flush()
    kafka.commit(route.group, route.feed.topic, [1])

    route.catch_up()

    producer.abort_transaction()
    assert (offsets(route), route.committed()) == ([], [1])
