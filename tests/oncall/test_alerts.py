"""Each outage gives its own page, from a real Prometheus, and the page clears when it ends."""

import json
import re
import time

import pytest
from formats.encoding import record, registered_avro
from harness.bridge import binary
from harness.feed import Feed
from harness.servers import private_servers
from harness.support import eventually

from .prometheus import MINUTE, MONITORING, prometheus

pytestmark = pytest.mark.slow
JSON = {"valueDeserializationClass": "json"}
ORDER = record("Order", id="int")


@pytest.fixture(scope="module")
def servers():
    with private_servers() as own:
        own.start()
        yield own


@pytest.fixture
def watch(tmp_path):
    with prometheus(tmp_path) as running:
        yield running


@pytest.fixture
def start(bridge, watch):
    """Starts a bridge where Prometheus looks."""

    def start(*arguments):
        command = [binary(), "run", *arguments, "--http", watch.target]
        return bridge.spawn(command, http=f"http://{watch.target}")

    return start


@pytest.fixture
def as_avro(servers):
    properties = {"schema.registry.url": servers.registry}
    return {"valueDeserializationClass": "avro", "consumerConfigProperties": properties}


def assert_paged_once(watch, name):
    watch.await_calm()
    assert watch.pages == {name}


def test_records_that_are_skipped_before_the_first_scrape(
    bridge, kafka, pulsar, start, watch, as_avro
):
    """As when the registry has come back empty."""
    kafka.produce(topic := kafka.topic(), [b"\0\x7f\xff\xff\xff\2"] * 1000)
    start(bridge.connector(topic, pulsar.topic(), configs=as_avro, errors={"policy": "skip"}))

    watch.await_alert("RecordsLost")

    watch.await_calm()
    # It asks for the id again for 15 s, which are over 7 minutes here.
    assert watch.pages - {"WaitsForRegistry"} == {"RecordsLost"}


def test_a_process_that_fails_at_every_start(bridge, kafka, pulsar, start, watch):
    kafka.produce(topic := kafka.topic(), [b"{"])
    file = bridge.connector(topic, pulsar.topic(), configs=JSON, parallelism="many")
    assert start(file).wait() == 2

    watch.await_alert("ProcessDown")
    time.sleep(20 * MINUTE)  # longer than any range in its rule
    assert watch.firing() == {"ProcessDown"}

    start(file.update(parallelism=1, errors={"policy": "dead-letter"}, name="renamed"))
    assert_paged_once(watch, "ProcessDown")


def test_one_bad_record_in_a_sidecar(bridge, kafka, pulsar, start, watch):
    kafka.produce(topic := kafka.topic(), [b"{"])
    file = bridge.connector(topic, pulsar.topic(), configs=JSON)
    start(file, "--keep-running")

    watch.await_alert("Failed")

    file.update(errors={"policy": "dead-letter"})
    assert_paged_once(watch, "Failed")


def test_a_rollout_with_a_wrong_format(bridge, kafka, pulsar, start, watch, as_avro):
    kafka.produce(topic := kafka.topic(), [b"{}"])
    bridge.catch_up(file := bridge.connector(topic, pulsar.topic(), configs=JSON))
    process = start(file.update(configs=as_avro), "--watch")

    watch.await_alert("Held")

    assert not process.ready
    file.update(configs=JSON)
    assert_paged_once(watch, "Held")


def test_a_steady_lag_that_nears_the_retention(bridge, kafka, pulsar, start, watch):
    topic = kafka.topic(config={"retention.ms": str(3 * 3600_000)})
    old = {"value": b"{", "timestamp": int((time.time() - 2 * 3600) * 1000)}
    kafka.produce(topic, [old] + [{**old, "value": b"1"}] * 20_000)
    errors = {"policy": "dead-letter"}
    file = bridge.connector(topic, pulsar.topic(), rateLimit="20/s", configs=JSON, errors=errors)
    start(file, "--watch")

    watch.await_alert("RetentionNear")
    watch.await_alert("Behind")

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        found = watch.query(re.sub(r"\$__\w+", "10s", query).replace("$connector", ".*"))
        assert found and found[0]["value"][1] != "NaN", query
    file.update(rateLimit=None)
    assert_paged_once(watch, "RetentionNear")


@pytest.mark.parametrize("server", ["pulsar", "kafka"])
def test_a_server_that_stops_under_seven_connectors(
    bridge, kafka, pulsar, servers, start, watch, server
):
    feeds = [Feed(kafka) for _ in range(7)]
    start(*(bridge.connector(feed.topic, pulsar.topic()) for feed in feeds)).wait_until_ready()
    eventually(lambda: watch.query("kafka2pulsar:up == 1"), "a scrape")
    watch.await_calm()
    watch.pages.clear()

    servers.stop(server)
    try:
        for feed in feeds if server == "pulsar" else []:
            feed.send(10)
        name = f"WaitsFor{server.title()}"
        watch.await_alert(name)
        for _ in range(20):  # past the longest wait of any other rule
            time.sleep(MINUTE)
            assert watch.firing() == {name}
        assert len(watch.query('ALERTS{alertstate="firing"}')) == 1
    finally:
        servers.start(server)
    assert_paged_once(watch, name)


def test_a_registry_that_stops(bridge, kafka, pulsar, registry, servers, start, watch, as_avro):
    topic = kafka.topic()
    start(bridge.connector(topic, pulsar.topic(), configs=as_avro)).wait_until_ready()
    records = registered_avro(registry, ORDER, {"id": 1})

    with servers.frozen("registry"):
        kafka.produce(topic, records)
        watch.await_alert("WaitsForRegistry")

    assert_paged_once(watch, "WaitsForRegistry")
