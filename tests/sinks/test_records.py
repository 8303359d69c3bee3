"""What a message becomes in Kafka."""

import base64
import json
import re
import time

import pytest
import yaml
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from formats.encoding import compiled, record, registered_avro
from formats.samples import FORMATS, samples
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from harness.bridge import Bridge, Connector
from harness.frames import publish_entries
from harness.plant import publish, send_from_java
from harness.registry import framed
from harness.sink import headers, sink_file
from harness.support import ROOT, unique

ENCODINGS = ["NONE", "SEPARATED", "INLINE"]
HEADERS = [("h", b"1"), ("null", None), ("h", b"2"), ("binary", b"\xff"), ("__kafka_topic", b"x")]
ORDER = record("shop.Order", id="int")
NOTED = {**ORDER, "fields": [*ORDER["fields"], {"name": "note", "type": "string", "default": ""}]}
AVRO_CLASS = "io.confluent.kafka.serializers.KafkaAvroSerializer"


def whole(found, origin=0):
    """All of a record, less its last `origin` headers."""
    kept = headers(found)[: len(headers(found)) - origin]
    return found.partition(), found.key(), found.value(), kept, found.timestamp()


def with_registry(servers, properties=None, **configs):
    properties = {"schema.registry.url": servers.registry, **(properties or {})}
    return {**configs, "producerConfigProperties": properties}


@pytest.fixture(scope="module")
def round_trips(servers, kafka, pulsar, registry, tmp_path_factory):
    """The first and the last Kafka topic of each format under each encoding."""
    of, trips, sources, sinks = samples(registry), {}, [], []
    reading = {"consumerConfigProperties": {"schema.registry.url": servers.registry}}
    with Bridge(servers, tmp_path_factory.mktemp("trips")) as bridge:
        for name in FORMATS:
            written = of[name].written
            if name == "variant":  # a source puts its members in order
                written = [b'{"a":{"b":[1.5,null]}}', b"7"]
            if name == "protobuf":  # as Confluent's serializers spell the first message's index
                written = [it[:5] + b"\0" + it[7:] for it in written]
            pairs = [*((it, it) for it in written), (None, written[0]), (written[0], None)]
            topic = kafka.topic()
            kafka.produce(topic, [{"key": k, "value": v, "headers": HEADERS} for k, v in pairs])
            for encoding in ENCODINGS:
                target, back = pulsar.name(), kafka.topic()
                formats = {"keyDeserializationClass": name, "valueDeserializationClass": name}
                configs = {**formats, **reading, "keyValueEncoding": encoding}
                sources.append(bridge.connector(topic, target, configs=configs))
                configs = with_registry(servers, keySerializerClass=name, valueSerializerClass=name)
                sinks.append(sink_file(bridge, target, back, configs=configs))
                trips[name, encoding] = topic, back
        bridge.catch_up(*sources)
        assert "does not fit" not in bridge.catch_up(*sinks).stderr
    return trips


@pytest.mark.parametrize("name", FORMATS)
def test_kafka_to_pulsar_to_kafka_gives_the_same_records(name, round_trips, kafka):
    first = [whole(it) for it in kafka.consume(round_trips[name, "NONE"][0])]
    for encoding in ENCODINGS:
        assert [whole(it, 2) for it in kafka.consume(round_trips[name, encoding][1])] == first


@pytest.mark.parametrize(
    ("source", "sink", "value"),
    [
        ({"raw.charset": "UTF-16LE"}, "string", "größe".encode("utf-16-le")),
        ({"raw.charset": "ISO-8859-1"}, "variant", '{"a":"é"}'.encode("latin-1")),
        ({"raw.endianness": "little-endian"}, "int", b"\x01\x02\x03\x04"),
    ],
)
def test_charsets_and_byte_orders_are_undone(bridge, kafka, pulsar, source, sink, value):
    topic, target, back = kafka.topic(), pulsar.name(), kafka.topic()
    kafka.produce(topic, [{"key": b"", "value": value, "headers": [("a", b"\xff"), ("b", None)]}])
    reading = {**source, "valueDeserializationClass": sink, "metadata": ["headers"]}
    bridge.catch_up(bridge.connector(topic, target, configs=reading))

    writing = {**source, "valueSerializerClass": sink, "metadata": ["headers"]}
    bridge.catch_up(sink_file(bridge, target, back, configs=writing))

    assert [whole(it) for it in kafka.consume(back)] == [whole(it) for it in kafka.consume(topic)]


def test_a_native_message_keeps_its_key_time_properties_and_place(new_sink, kafka, pulsar):
    sink, when = new_sink(inputs=2, outputs=3), int(time.time() * 1000) - 5000
    keyed = [{"content": b"v", "partition_key": f"k{n}"} for n in range(20)]
    sink.publish(keyed)
    keyless = {"content": b"", "properties": {"p": "é"}, "event_timestamp": when}
    publish(
        pulsar.url, f"{sink.input}-partition-1", [[keyless]], keep=False, batching_enabled=False
    )
    sink.catch_up()

    as_java = kafka.topic(3)
    kafka.produce(as_java, [{"key": it["partition_key"], "value": b""} for it in keyed])
    places = {it.key(): it.partition() for it in sink.records()}
    assert places == {None: 1, **{it.key(): it.partition() for it in kafka.consume(as_java)}}
    [found] = [it for it in sink.records() if it.key() is None]
    [message] = [it for it in pulsar.read(sink.input) if it.key is None]
    origin = [("__pulsar_topic", sink.input), ("__pulsar_message_id", f"{message.entry}:1")]
    assert headers(found) == [(name, text.encode()) for name, text in [("p", "é"), *origin]]
    assert (found.value(), found.timestamp()[1]) == (b"", when)
    times = {it.key_bytes: it.publish_time for it in pulsar.read(sink.input)}
    assert all(it.timestamp()[1] == times[it.key()] for it in sink.records() if it.key())


def test_routing_by_partition_and_no_metadata(new_sink):
    sink = new_sink(inputs=3, outputs=2, configs={"routing": "partition", "metadata": []})
    sink.send(60)
    sink.catch_up()

    due = {it.payload: it.partition % 2 for it in sink.pulsar.read(sink.input)}
    assert {it.value(): it.partition() for it in sink.records()} == due
    assert not any(headers(it) for it in sink.records())


def test_a_message_in_chunks_is_one_record(new_sink):
    sink, value = new_sink(topic_config={"max.message.bytes": "20000000"}), b"ab" * 6_000_000
    sink.publish([{"content": value}], batching_enabled=False, chunking_enabled=True)
    sink.catch_up()

    assert sink.values() == [value]
    assert sink.backlog() == 0


def test_chunks_of_one_producers_threads_may_interleave(new_sink, servers):
    sink = new_sink()
    parts = [(uuid, index) for index in (0, 1) for uuid in (0, 1)]
    chunks = [({26: f"by-hand-{u}", 27: 2, 28: 4, 29: i}, b"%d%d" % (u, i)) for u, i in parts]
    publish_entries(servers.pulsar, sink.input, chunks)

    sink.catch_up()

    assert sink.values() == [b"0001", b"1011"]


def test_chunks_that_a_producer_sends_again_hold_nothing_back(new_sink, servers, pulsar):
    sink = new_sink()
    process = sink.start()
    message = {3: int(time.time() * 1000), 26: "by-hand-0", 27: 2, 28: 2}
    chunks = [({**message, 29: i}, b"%d" % i) for i in (0, 1, 0)]
    publish_entries(servers.pulsar, sink.input, chunks)
    process.until(lambda: sink.values() and sink.backlog() == 0, "the message")

    pulsar.unload(sink.input)
    pulsar.stats(sink.input)  # loads it again
    publish_entries(servers.pulsar, sink.input, chunks[:1])

    process.until(lambda: sink.backlog() == 0, "the chunk's acknowledgement")
    assert sink.values() == [b"01"]


def decoded(sink, deserializer):
    context = SerializationContext(sink.topic, MessageField.VALUE)
    return [deserializer(value, context) for value in sink.values()]


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        yield client


def test_confluent_reads_two_avro_versions_and_protobuf_from_javas_producer(
    new_sink, servers, client
):
    avro = new_sink(configs=with_registry(servers, valueSerializerClass=AVRO_CLASS))
    strategy = {"value.subject.name.strategy": "io.confluent.TopicRecordNameStrategy"}
    proto = new_sink(configs=with_registry(servers, strategy, valueSerializerClass="protobuf"))
    values = [{"id": 1}, {"id": 2, "note": "n"}, {"id": 3}]
    text = 'syntax = "proto3"; package shop; message Other {} message Order { int32 id = 1; }'
    order, files = compiled({"order.proto": text})("shop.Order"), FileDescriptorSet()
    order.DESCRIPTOR.file.CopyToProto(files.file.add())
    send_from_java(
        servers.pulsar,
        *(
            (avro.input, "AVRO", json.dumps(schema), value)
            for schema, value in zip([ORDER, NOTED, ORDER], values, strict=True)
        ),
        (proto.input, "Order", base64.b64encode(files.SerializeToString()).decode(), {"id": 7}),
    )

    for sink in (avro, proto):
        sink.catch_up()
        sink.run("verify")

    assert decoded(avro, AvroDeserializer(client)) == values
    assert client.get_versions(f"{avro.topic}-value") == [1, 2]
    assert decoded(proto, ProtobufDeserializer(order, {"use.deprecated.format": False})) == [
        order(id=7)
    ]
    assert client.get_versions(f"{proto.topic}-shop.Order") == [1]


def test_json_gets_a_schema_that_confluent_reads(new_sink, servers, client):
    sink = new_sink(configs=with_registry(servers, valueSerializerClass="json-schema"))
    sink.publish([{"content": b'{"a": 1}'}])
    sink.catch_up()

    assert decoded(sink, JSONDeserializer(None, schema_registry_client=client)) == [{"a": 1}]


def test_a_recorded_id_that_means_another_schema_is_not_kept(new_sink, servers, registry, client):
    sink = new_sink(configs=with_registry(servers, valueSerializerClass="avro"))
    other = registry.register(record(unique("Other").replace("-", ""), text="string"))
    topic, reading = sink.kafka.topic(), {"schema.registry.url": servers.registry}
    [value] = registered_avro(registry, ORDER, {"id": 5})
    sink.kafka.produce(topic, [{"value": value, "headers": []}])
    configs = {"valueDeserializationClass": "avro", "consumerConfigProperties": reading}
    sink.bridge.catch_up(sink.bridge.connector(topic, sink.input, configs=configs))
    [message] = sink.pulsar.read(sink.input)
    assert framed(int(message.properties["__kafka_value_schema_id"]), message.payload) == value
    entry = {4: {1: "__kafka_value_schema_id", 2: str(other)}, 16: bytes(8)}
    publish_entries(servers.pulsar, sink.input, [(entry, message.payload)])

    sink.catch_up()

    assert sink.values()[0] == value
    assert decoded(sink, AvroDeserializer(client)) == [{"id": 5}, {"id": 5}]


def test_a_schema_that_may_not_be_registered_stops_the_sink(new_sink, servers):
    only_looks = {"auto.register.schemas": False}
    configs = with_registry(servers, only_looks, valueSerializerClass="avro")
    sink = new_sink(configs=configs, errors={"policy": "skip"})
    send_from_java(servers.pulsar, (sink.input, "AVRO", json.dumps(ORDER), {"id": 1}))

    assert "auto.register.schemas is false" in sink.catch_up(code=1)
    assert (sink.values(), sink.backlog()) == ([], 1)


@pytest.mark.parametrize(
    "name", [AVRO_CLASS, "org.apache.kafka.common.serialization.LongSerializer"]
)
def test_a_class_that_does_not_fit_gives_a_warning_and_the_bytes(new_sink, servers, name):
    sink = new_sink(configs=with_registry(servers, valueSerializerClass=name))
    sink.publish([{"content": b"plain"}])

    assert "does not fit the schema BYTES" in sink.catch_up()
    assert sink.values() == [b"plain"]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "connectors/sinks").glob("*.yaml")), ids=lambda it: it.name
)
def test_the_examples_run(path, bridge, kafka, pulsar, servers):
    namespace, name = pulsar.namespace(), unique("orders")
    text = re.sub(r"public/\w+", namespace, path.read_text()).replace("orders", name)
    file = Connector(bridge.folder / path.name, yaml.safe_load(text)).update()
    topic = f"persistent://{namespace}/{name}"
    pulsar.topic_admin("PUT", topic)
    send_from_java(servers.pulsar, (topic, "AVRO", json.dumps(ORDER), {"id": 1}))
    if "createTopic" not in text:
        kafka.topic(name=name)

    bridge.catch_up(file, env=servers.environment)

    assert [it.value()[-1:] for it in kafka.consume(name)] == [b"\x02"]
