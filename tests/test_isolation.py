"""Trouble stays where it is: a partition that waits holds up no other, nor does a target."""

import json
import re
import time

import pytest
from harness.proxy import Proxy
from harness.receipts import droppable_receipts
from harness.registry import framed
from harness.route import EFFECTIVELY_ONCE
from harness.servers import PROXIED_LISTENER
from harness.support import unique

ROW = {"type": "record", "name": "Row", "fields": [{"name": "note", "type": "string"}]}
OTHER = {"type": "record", "name": "Other", "fields": [{"name": "number", "type": "double"}]}
RECORDS = 600


def rows(schema_id, count=RECORDS):
    """Together they are many times the budget of a small memory limit."""
    return [framed(schema_id, b"\xd0\x0f" + b"%1000d" % number) for number in range(count)]


def numbers(pulsar, target):
    return [int(it.payload[2:]) for it in pulsar.read(target)]


def test_sixteen_topics_are_copied_while_four_are_stuck(
    bridge, kafka, pulsar, registry, servers, pulsar_proxy, guarantee
):
    prefix, namespace = unique("many"), pulsar.namespace(deduplicationEnabled=True)
    topics = [kafka.topic(name=f"{prefix}-{number}") for number in range(20)]
    targets = {it: f"persistent://{namespace}/{it}" for it in topics}
    unfetched, over_quota, bad, unconfirmed, *healthy = topics
    known = registry.register(ROW)
    slow, hidden = (registry.register({**ROW, "doc": unique("doc")}) for _ in range(2))
    is_stuck = True

    def to_registry(_, chunk):
        """It never answers for one id, and lacks another."""
        if is_stuck and re.search(rb"/ids/%d\b" % slow, chunk):
            return b""
        return re.sub(rb"/ids/%d\b" % hidden, b"/ids/999999", chunk) if is_stuck else chunk

    def is_copied(topic):
        return kafka.caught_up(connector.group, topic)

    with Proxy(servers.ports.registry) as link, droppable_receipts(pulsar_proxy) as dropped:
        link.new_filter = lambda: to_registry
        url = registry.url.replace(str(servers.ports.registry), link.address.split(":")[1])
        configs = {
            "topicPattern": f"{prefix}-.*",
            "valueDeserializationClass": "avro",
            "consumerConfigProperties": {"schema.registry.url": url},
        }
        connector = bridge.connector(
            None,
            f"persistent://{namespace}/{{topic}}",
            processingGuarantees=guarantee,
            configs=configs,
            pulsar={
                "serviceUrl": f"pulsar://{pulsar_proxy.address}",
                "listenerName": PROXIED_LISTENER,
            },
            errors={"policy": "pause"},
            producerConfig={"compressionType": "NONE"},
        )
        for topic in topics:
            kafka.produce(topic, rows(known, 1))
        process = bridge.start(connector, "--memory-limit", "1MiB")
        process.until(lambda: all(map(is_copied, topics)), "a first record of each topic")

        quota = {"limitSize": 100, "limitTime": -1, "policy": "producer_request_hold"}
        pulsar.topic_admin("POST", targets[over_quota], "/backlogQuota", quota)
        process.until(lambda: not pulsar.stats(targets[over_quota])["publishers"], "the quota")
        kafka.produce(bad, rows(hidden, 1))
        process.wait_for_log("paused at the bad record")
        dropped.add(targets[unconfirmed])
        for topic in topics:
            kafka.produce(topic, rows(slow if topic == unfetched else known))
        process.until(lambda: all(map(is_copied, healthy)), "the sixteen")
        assert [kafka.committed(connector.group, it) for it in topics[:4]] == [[1]] * 4
        assert not process.ready

        dropped.clear()
        is_stuck = False
        link.cut()
        pulsar.topic_admin("DELETE", targets[over_quota], "/backlogQuota")
        process.until(lambda: all(map(is_copied, topics)), "the four")
        process.wait_until_ready()

    for topic, target in targets.items():
        found, expected = numbers(pulsar, target), [0] * (1 + (topic == bad)) + list(range(RECORDS))
        assert set(found) == set(expected)
        assert found == expected or guarantee != EFFECTIVELY_ONCE


def test_pause_holds_one_partition_and_fails_the_catch_up_once_the_rest_is_done(
    bridge, kafka, pulsar
):
    topic, target = kafka.topic(2), pulsar.topic()
    values = {0: [b"1", b"{bad", b"3"], 1: [b"4", b"5"]}
    kafka.produce(topic, [{"partition": p, "value": it} for p in values for it in values[p]])
    as_json = {"valueDeserializationClass": "json"}
    connector = bridge.connector(topic, target, configs=as_json, errors={"policy": "pause"})

    log = bridge.catch_up(connector, code=1).stderr

    assert "paused at the bad record" in log and "gave up" not in log
    assert sorted(json.loads(it.payload) for it in pulsar.read(target)) == [1, 4, 5]
    assert kafka.committed(connector.group, topic) == [1, 2]


@pytest.mark.parametrize("is_first", [True, False], ids=["first record", "later record"])
def test_pause_waits_at_a_refused_schema_until_it_is_let_in(
    bridge, kafka, pulsar, registry, is_first
):
    topic, target = kafka.topic(), pulsar.topic(namespace=pulsar.namespace())
    configs = {
        "valueDeserializationClass": "avro",
        "consumerConfigProperties": {"schema.registry.url": registry.url},
    }
    connector = bridge.connector(topic, target, configs=configs, errors={"policy": "pause"})
    kafka.produce(topic, rows(registry.register(ROW), 1))
    if is_first:
        bridge.catch_up(connector)
    kafka.produce(topic, rows(registry.register(OTHER), 2))
    process = bridge.start(connector)
    process.wait_for_log("paused at .* refuses")
    assert not process.ready

    pulsar.topic_admin("PUT", target, "/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")

    process.until(lambda: kafka.caught_up(connector.group, topic))
    process.wait_until_ready()
    assert numbers(pulsar, target) == [0, 0, 1]


def test_pause_holds_a_table_at_a_bad_record_and_counts_it_once(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic(dedup=True)
    kafka.produce(topic, [{"key": b"k", "value": it} for it in (b"1", b"{bad", b"3")])
    as_json = {"valueDeserializationClass": "json"}
    file = {"configs": as_json, "errors": {"policy": "pause"}, "changelog": {}}
    process = bridge.start(bridge.connector(topic, target, **file))

    process.wait_for_log("paused at a bad record")
    time.sleep(2)  # for several more tries

    assert [it.payload for it in pulsar.wait_for(target, 1)] == [b"1"]
    assert (process.ready, process.metric("kafka2pulsar_bad_records_total")) == (False, 1)
    assert process.stop() == 0


def test_a_refused_first_schema_pauses_no_other_partition(bridge, kafka, pulsar, registry):
    topic, target = kafka.topic(2), pulsar.topic(3, namespace=pulsar.namespace())
    configs = {
        "valueDeserializationClass": "avro",
        "consumerConfigProperties": {"schema.registry.url": registry.url},
    }
    connector = bridge.connector(topic, target, configs=configs, errors={"policy": "pause"})
    good, refused = (rows(registry.register(it), 50) for it in (ROW, OTHER))
    kafka.produce(topic, [{"partition": 1, "value": good[0]}])
    bridge.catch_up(connector)
    for partition, values in enumerate((refused, good)):
        kafka.produce(topic, [{"partition": partition, "value": it} for it in values])

    assert "refuses" in bridge.catch_up(connector, code=1).stderr
    assert kafka.committed(connector.group, topic) == [0, 51]
