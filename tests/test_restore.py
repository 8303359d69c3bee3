"""`restore` gives back the records that the bridge was given."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

from harness.kafka import FOREVER
from harness.plant import copies, expire, in_batches, publish
from harness.registry import framed
from harness.samples import Sample, canonical, makers, text
from harness.support import eventually, unique

CODECS = ["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"]


def contents(kafka, topic):
    return [
        (it.partition(), it.key(), it.value(), it.headers() or [], it.timestamp())
        for it in kafka.consume(topic)
    ]


def restore(bridge, connector, source, topic, *flags):
    return bridge.run("restore", connector, "--from", source, "--to", topic, *flags)


def random_record(dice, make_key, make_value):
    def header():
        name = dice.choice(["h", "h", "trace", "é", "", "__kafka_offset", "__kafka_error"])
        return name, dice.choice([None, b"", text(dice).encode(), dice.randbytes(5)])

    return {
        "key": make_key(dice).data if dice.random() < 0.85 else None,
        "value": make_value(dice).data if dice.random() < 0.85 else None,
        "headers": [header() for _ in range(dice.randrange(5))],
        "timestamp": dice.randrange(1, 1_700_000_000_000),
        "partition": dice.randrange(2),
    }


def round_trips(registry):
    """Settings of `configs`, and makers of keys and values. Each format is on each side."""
    make = makers(registry)

    def formats(key, value, **more):
        names = {"keyDeserializationClass": key, "valueDeserializationClass": value}
        return {**names, **more}, make[key], make[value]

    def lines(line, charset):
        def joined(dice):
            return "\r\n".join(line(dice) for _ in range(dice.randrange(1, 4)))

        return lambda dice: Sample(joined(dice).encode(charset), None)

    names = list(make)
    encodings = itertools.cycle(["AUTO", "INLINE", "SEPARATED"])
    for key, value in zip(names[5:] + names[:5], names, strict=True):
        yield formats(key, value, keyValueEncoding=next(encodings))
    yield formats("avro", "avro", keyValueEncoding="NONE")
    yield formats("int", "double", **{"raw.endianness": "little-endian"})
    yield {}, make["bytes"], make["string"]
    for value, charset, line in [
        ("variant", "UTF-16LE", lambda dice: canonical([text(dice)]).decode()),
        ("string", "ISO-8859-1", lambda dice: "x" + text(dice, "aé ÿ")),
    ]:
        raw = {"raw.charset": charset, "raw.line-delimiter": "\r\n"}
        yield {"valueDeserializationClass": value, **raw}, make["uuid"], lines(line, charset)


def test_seeded_records_of_every_format_come_back_the_same(bridge, kafka, pulsar, registry):
    def prepare(seed, case):
        configs, make_key, make_value = case
        dice, topic, target = random.Random(seed), kafka.topic(2), pulsar.topic(seed % 2 * 3)
        kafka.produce(topic, [random_record(dice, make_key, make_value) for _ in range(150)])
        configs["consumerConfigProperties"] = {"schema.registry.url": registry.url}
        sending = {"compressionType": CODECS[seed % 5], "batchingConfig": {"enabled": seed % 3 > 0}}
        return bridge.connector(topic, target, configs=configs, producerConfig=sending)

    def come_back(connector):
        configs, back = connector.document["configs"], kafka.topic(2, config=FOREVER)
        assert restore(bridge, connector, connector.document["topicName"], back).code == 0, configs
        assert contents(kafka, back) == contents(kafka, configs["topic"]), configs

    with ThreadPoolExecutor(4) as pool:
        connectors = list(pool.map(prepare, itertools.count(), round_trips(registry)))
        bridge.catch_up(*connectors)
        list(pool.map(come_back, connectors))
    reports = bridge.run("verify", *connectors, "--strict", "--json").json()
    assert {(it["ok"], it["compared"]) for it in reports} == {(True, 150)}


def test_chunks_and_dead_letters_come_back_whole(bridge, kafka, pulsar):
    topic, chunked, plain = kafka.topic(), pulsar.topic(), pulsar.topic()
    headers = [("h", b"1"), ("h", None)]
    values = [b"1", random.Random(4).randbytes(11 << 20), b"{broken", b"2"]
    kafka.produce(topic, [{"key": b"\xff", "value": it, "headers": headers} for it in values])
    whole = bridge.connector(topic, chunked, producerConfig={"chunkingEnabled": True})
    json = {"valueDeserializationClass": "json", "metadata": ["headers"]}
    strict = bridge.connector(topic, plain, configs=json, errors={"policy": "dead-letter"})
    bridge.catch_up(whole, strict)
    originals, back = contents(kafka, topic), kafka.topic()

    assert restore(bridge, whole, chunked, back).code == 0
    assert restore(bridge, strict, f"{plain}-dlq", topic).code == 0

    assert contents(kafka, back) == originals
    assert contents(kafka, topic) == originals + originals[1:3]


def test_a_nul_in_the_name_of_a_header_survives_both_ways(bridge, kafka, pulsar):
    # Python's Kafka client cuts such a name, so `restore` is what writes it.
    topic, origin, target = kafka.topic(), pulsar.topic(), pulsar.topic()
    properties = {"__kafka_headers": r'[["a\u0000b","MQ=="],["a",null]]'}
    publish(pulsar.url, origin, [[{"content": b"v", "properties": properties}]])
    connector = bridge.connector(topic, target, configs={"metadata": ["header-list"]})

    assert restore(bridge, connector, origin, topic).code == 0
    bridge.catch_up(connector)

    carried = {"a\0b": "1", "__kafka_headers": r'["a\u0000b",["a",null]]'}
    assert [it.properties for it in pulsar.read(target)] == [carried]


def test_what_compaction_kept_is_restored_before_the_rest(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    keys = [b"a", b"b", b"a", b"b", b"c"]
    kafka.produce(topic, [{"key": key, "value": b"%d" % n} for n, key in enumerate(keys)])
    planted, connector = copies(kafka, topic), bridge.connector(topic, target)

    def restored():
        assert restore(bridge, connector, target, back := kafka.topic()).code == 0
        return [it.value() for it in kafka.consume(back)]

    publish(pulsar.url, target, [planted[:3]])
    pulsar.compact(target)
    assert restored() == [b"0", b"1", b"2"]
    expire(pulsar, target)
    assert restored() == [b"1", b"2"]
    publish(pulsar.url, target, [planted[3:]])
    assert restored() == [b"1", b"2", b"3", b"4"]


def test_a_rollback_takes_only_what_was_published_directly(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [b"bridged"])
    native = {"content": b"native", "partition_key": "k", "properties": {"trace": "t"}}
    publish(pulsar.url, target, [[native]])
    publish(pulsar.url, target, [copies(kafka, topic)])
    first, second = (it.publish_time for it in pulsar.read(target))
    for_consumers = {"group.protocol": "consumer", "fetch.max.bytes": 100_000}
    connector = bridge.connector(topic, target, configs={"consumerConfigProperties": for_consumers})

    def would_write(*flags):
        trial = restore(
            bridge, connector, target, topic, "--allow-loop", "--dry-run", "--json", *flags
        )
        return trial.json()["records"]

    refused = restore(bridge, connector, target, topic)
    assert (refused.code, "--allow-loop" in refused.stderr) == (2, True)
    assert would_write() == 2
    assert would_write("--origin", topic) == 1
    assert would_write("--since", datetime.fromtimestamp(second / 1000, UTC).isoformat()) == 1
    assert restore(bridge, connector, target, topic, "--native", "--allow-loop").code == 0

    [(*record, (*headers, (mark, _)), timestamp)] = contents(kafka, topic)[1:]
    assert (record, headers, timestamp) == ([0, b"k", b"native"], [("trace", b"t")], (1, first))
    assert mark == "__pulsar_restored_from"


def test_a_rollback_is_not_copied_back_and_moves_no_offsets(bridge, kafka, pulsar):
    prefix, namespace, group = unique("shop"), pulsar.namespace(), unique("app")
    orders, other = (kafka.topic(name=f"{prefix}-{name}") for name in ("orders", "other"))
    pattern = {"topicPattern": f"{prefix}-.*"}
    connector = bridge.connector(None, f"persistent://{namespace}/{{topic}}", configs=pattern)
    target = f"persistent://{namespace}/{orders}"
    kafka.produce(orders, [b"before"])
    bridge.catch_up(connector)
    publish(pulsar.url, target, [[{"content": b"native"}]])
    kafka.produce(other, [b"waiting"] * 29)

    assert restore(bridge, connector, orders, orders, "--native").code == 0
    kafka.produce(orders, [b"after"])
    bridge.catch_up(connector, elsewhere := bridge.connector(orders, pulsar.topic()))

    for topic in (target, elsewhere.document["topicName"]):
        assert [it.payload for it in pulsar.read(topic)] == [b"before", b"native", b"after"]
    assert len(pulsar.read(f"persistent://{namespace}/{other}")) == 29
    reports = bridge.run("verify", connector, elsewhere, "--strict", "--json").json()
    assert [(it["ok"], it["restored"]) for it in reports] == [(True, 1), (True, 0)]
    shown = bridge.run("preview", connector, "-n", "50", "--json").json()
    assert [(it["offset"], it["messages"]) for it in shown if it["restored"]] == [(1, [])]
    kafka.commit(group, orders, [1])
    moved = bridge.run("migrate-group", connector, "--group", group, "--subscription", "app")
    assert moved.code == 0
    assert [it.payload for it in pulsar.read(target, subscription="app")] == [b"native", b"after"]


def test_a_rolled_back_record_is_missing_once_pulsar_has_lost_its_original(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    connector = bridge.connector(topic, target)
    publish(pulsar.url, target, [[{"content": b"native"}]])
    assert restore(bridge, connector, target, topic, "--native").code == 0
    expire(pulsar, target)
    kafka.produce(topic, [b"after"])
    bridge.catch_up(connector)

    [report] = bridge.run("verify", connector, "--json").json()

    assert (report["ok"], report["missing"]) == (False, 1)


def test_several_origins_are_not_mixed(bridge, kafka, pulsar):
    topics, target, back = [kafka.topic(), kafka.topic()], pulsar.topic(), kafka.topic()
    for topic in topics:
        kafka.produce(topic, [topic.encode()])
        publish(pulsar.url, target, [copies(kafka, topic)])
    connector = bridge.connector(topics[0], target)

    refused = restore(bridge, connector, target, back)

    assert (refused.code, "--origin" in refused.stderr, kafka.ends(back)) == (1, True, [0])
    assert restore(bridge, connector, target, back, "--origin", topics[1]).code == 0
    assert [it.value() for it in kafka.consume(back)] == [topics[1].encode()]


def test_records_that_kafka_would_delete_at_once_are_refused(bridge, kafka, pulsar):
    target, week = pulsar.topic(), {"retention.ms": str(7 * 24 * 3600 * 1000)}
    old = {"content": b"old", "event_timestamp": int(time.time() - 8 * 24 * 3600) * 1000}
    publish(pulsar.url, target, [[{"content": b"new"}, {**old, "partition_key": "k"}]])
    connector, back = bridge.connector("in", target), kafka.topic(config=week)

    refused = restore(bridge, connector, target, back)

    assert (refused.code, "retention.ms=-1" in refused.stderr, kafka.ends(back)) == (1, True, [0])
    assert restore(bridge, connector, target, back, "--allow-expired").code == 0
    assert kafka.ends(back) == [2]
    for keeps in ({"cleanup.policy": "compact"}, {"message.timestamp.type": "LogAppendTime"}):
        back = kafka.topic(config=week | keeps)
        assert restore(bridge, connector, target, back, "--dry-run").code == 0


def test_keys_decide_where_the_partition_count_is_another(bridge, kafka, pulsar):
    topic, target = kafka.topic(2), pulsar.topic()
    records = [{"key": b"k%d" % n, "value": b"v"} for n in range(40)]
    kafka.produce(topic, records)
    bridge.catch_up(connector := bridge.connector(topic, target))
    kafka.produce(as_java := kafka.topic(5), records)

    def places(topic):
        return {it.key(): it.partition() for it in kafka.consume(topic)}

    assert restore(bridge, connector, target, back := kafka.topic(5)).code == 0
    assert places(back) == places(as_java)
    kafka.delete(topic)
    assert restore(bridge, connector, target, kafka.topic(5, topic), "--allow-loop").code == 0
    assert places(topic) == places(as_java)


def test_a_record_whose_first_lines_are_gone_is_never_written(bridge, kafka, pulsar):
    target, back = pulsar.topic(), kafka.topic()
    places = [(7, 1), (7, 2), (8, 0), (8, 1)]
    names = ("__kafka_partition", "__kafka_offset", "__kafka_line")
    lines = [
        {"content": b"%d.%d" % it, "properties": dict(zip(names, map(str, (0, *it)), strict=True))}
        for it in places
    ]
    publish(pulsar.url, target, [lines])
    split = {"valueDeserializationClass": "string", "raw.line-delimiter": "\n"}
    connector = bridge.connector("in", target, configs=split)

    assert (restore(bridge, connector, target, back).code, kafka.ends(back)) == (1, [0])
    report = restore(bridge, connector, target, back, "--allow-expired", "--json").json()

    assert (report["partial"], report["first_offsets"]) == (1, [{"partition": 0, "offset": 8}])
    assert [it.value() for it in kafka.consume(back)] == [b"8.0\n8.1"]


def test_records_are_compressed_only_to_fit(bridge, kafka, pulsar, servers):
    def codec_of_first_batch(size):
        target, back = pulsar.topic(), kafka.topic(config={"max.message.bytes": "50000"})
        publish(pulsar.url, target, [[{"content": bytes(size)}]])
        assert restore(bridge, bridge.connector("in", target), target, back).code == 0
        [segment] = (servers.folder / "kafka/data" / f"{back}-0").glob("*.log")
        return segment.read_bytes()[22] & 7

    assert (codec_of_first_batch(10_000), codec_of_first_batch(100_000)) == (0, 1)


def slow_topic(pulsar, count, **policies):
    """Its readers get 2,000 messages a second."""
    namespace = pulsar.namespace(**policies)
    rate = {"dispatchThrottlingRateInMsg": 2000, "ratePeriodInSecond": 1}
    pulsar.admin("POST", f"namespaces/{namespace}/dispatchRate", rate)
    target, values = pulsar.topic(namespace=namespace), [b"%d" % n for n in range(count)]
    publish(pulsar.url, target, in_batches([{"content": it} for it in values], 10))
    return namespace, target, values


def test_a_message_ttl_hides_nothing_that_pulsar_holds(bridge, kafka, pulsar):
    keeps = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
    namespace, target, values = slow_topic(pulsar, 10_000, retention_policies=keeps)
    back = kafka.topic()

    with ThreadPoolExecutor() as pool:
        job = pool.submit(restore, bridge, bridge.connector("in", target), target, back)
        eventually(lambda: job.done() or is_being_read(pulsar, target))
        publish(pulsar.url, target, [[{"content": b"later"}]])
        # A broker applies the TTL whenever the policy changes, and otherwise every five minutes.
        for seconds in itertools.cycle([1, 2]):
            pulsar.admin("POST", f"namespaces/{namespace}/messageTTL", seconds)
            if wait([job], 1).done:
                break
            publish(pulsar.url, target, [[{"content": b"later"}]])

    assert [it.value() for it in kafka.consume(back) if it.value() != b"later"] == values
    assert (job.result().code, "message TTL" in job.result().stderr) == (0, True)


def test_messages_that_pulsar_deletes_under_the_reader_fail_the_command(bridge, kafka, pulsar):
    _, target, _ = slow_topic(pulsar, 30_000)
    pulsar.unload(target)
    publish(pulsar.url, target, [[{"content": b"in the next ledger"}]])

    with ThreadPoolExecutor() as pool:
        job = pool.submit(restore, bridge, bridge.connector("in", target), target, kafka.topic())
        eventually(lambda: job.done() or is_being_read(pulsar, target))
        pulsar.topic_admin("DELETE", target, "/truncate")

    assert (job.result().code, "Pulsar deleted" in job.result().stderr) == (1, True)


def test_reading_goes_on_where_it_was_when_the_connection_breaks(
    bridge, kafka, pulsar, pulsar_proxy
):
    target, back = pulsar.topic(), kafka.topic()
    values = [b"%d" % n for n in range(60_000)]
    publish(pulsar.url, target, in_batches([{"content": it} for it in values], 100))
    pulsar_proxy.round_trip = 0.1
    behind_proxy = {"serviceUrl": f"pulsar://{pulsar_proxy.address}", "listenerName": "proxied"}
    connector = bridge.connector("in", target, pulsar=behind_proxy)

    with ThreadPoolExecutor() as pool:
        job = pool.submit(restore, bridge, connector, target, back)
        eventually(lambda: job.done() or is_being_read(pulsar, target))
        pulsar_proxy.round_trip = 0
        pulsar_proxy.cut()

    assert (job.result().code, "trying again" in job.result().stderr) == (0, True)
    assert [it.value() for it in kafka.consume(back)] == values


def is_being_read(pulsar, topic):
    return any(
        it["msgOutCounter"] > 1000 and it["consumers"]
        for it in pulsar.stats(topic)["subscriptions"].values()
    )


def test_a_record_that_kafka_refuses_fails_the_command(bridge, kafka, pulsar):
    target, small = pulsar.topic(), kafka.topic(config={"max.message.bytes": "1000"})
    publish(pulsar.url, target, [[{"content": random.Random(5).randbytes(2000)}]])
    result = restore(bridge, bridge.connector("in", target), target, small)
    assert (result.code, "max.message.bytes" in result.stderr) == (1, True)


def test_a_protobuf_key_of_unknown_type_is_not_guessed(bridge, kafka, pulsar, registry):
    topic, target, back = kafka.topic(), pulsar.topic(), kafka.topic()
    file = 'syntax = "proto3"; message V { string a = 1; } message K { int32 id = 1; }'
    key = framed(registry.register(file, "PROTOBUF"), b"\2\2\x08\7")
    kafka.produce(topic, [{"key": key, "value": None}])
    configs = {
        "keyDeserializationClass": "protobuf",
        "valueDeserializationClass": "protobuf",
        "consumerConfigProperties": {"schema.registry.url": registry.url},
    }
    bridge.catch_up(connector := bridge.connector(topic, target, configs=configs))

    result = restore(bridge, connector, target, back)

    assert (result.code, "which of the messages" in result.stderr) == (1, True)
    assert kafka.ends(back) == [0]
