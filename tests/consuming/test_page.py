"""Both languages read the same from four targets."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
from formats.encoding import avro, record
from harness import jvm
from harness.bridge import Bridge
from harness.guide import Guide
from harness.registry import framed
from harness.support import ROOT
from pulsar import Client, ConsoleLogger, InitialPosition, LoggerLevel
from pulsar.schema import AvroSchema

PAGE = Guide((ROOT / "docs/consuming.md").read_text())
ORDER, CUSTOMER = record("Order", id="int"), record("Customer", fame="int")
NOTED = {**ORDER, "fields": [{"name": "note", "type": "string", "default": ""}, *ORDER["fields"]]}
HEADERS = [("h", b"1"), ("h", b"2"), ("n", None), ("b", b"\xff")]
KEYS, LONG_KEYS = [b"\xff", b"/w=="], [7, -7, 7]
VALUES = [{"id": 1}, {"note": "n", "id": 2}, None]
JOINED = {
    "a": {"order": {"id": 1}, "customer": {"fame": 9}},
    "b": {"order": {"id": 2}, "customer": None},
}


@pytest.fixture(scope="module")
def targets(servers, kafka, pulsar, registry, tmp_path_factory):
    """Plain, KeyValue, changelog, join, and Avro with `keyValueEncoding: NONE`."""

    def topic(*pairs, **more):
        kafka.produce(name := kafka.topic(), [{"key": k, "value": v, **more} for k, v in pairs])
        return name

    def encoded(schema, value):
        return None if value is None else framed(registry.register(schema), avro(schema, value))

    url = {"schema.registry.url": servers.registry}
    as_avro = {"valueDeserializationClass": "avro", "consumerConfigProperties": url}
    longs = [key.to_bytes(8, "big", signed=True) for key in LONG_KEYS]
    pairs = topic(*zip(longs, map(encoded, [ORDER, NOTED, ORDER], VALUES), strict=True))
    amounts = topic(
        (b"a", b'{"amount":5}'), (b"b", b'{"amount":7}'), (b"a", b'{"amount":1}'), (b"b", None)
    )
    customers = topic((b"a", encoded(CUSTOMER, {"fame": 9})))
    orders = topic(
        *((k, encoded(ORDER, {"id": n})) for n, k in enumerate([b"c", b"a", b"b"])), (b"c", None)
    )
    join = {"type": "left", "as": "order", "with": [{"topic": customers, "as": "customer"}]}
    files = [
        (topic(*((key, b"v") for key in KEYS), headers=HEADERS), {}),
        (pairs, {"configs": as_avro | {"keyDeserializationClass": "long"}}),
        (
            amounts,
            {
                "configs": {"valueDeserializationClass": "json"},
                "changelog": {"tombstone-on-delete": True},
            },
        ),
        (orders, {"configs": as_avro, "join": join}),
        (pairs, {"configs": as_avro | {"keyValueEncoding": "NONE"}}),
    ]
    with Bridge(servers, tmp_path_factory.mktemp("files")) as bridge:
        connectors = [
            bridge.connector(name, pulsar.topic(dedup=True), **more) for name, more in files
        ]
        bridge.catch_up(*connectors)
    names = [it.document["topicName"].removeprefix("persistent://") for it in connectors]
    return {name: len(pulsar.read(name)) for name in names}


def test_in_python(targets, servers):
    page, client = PAGE.python(), Client(servers.pulsar, logger=ConsoleLogger(LoggerLevel.Error))

    def read(topic, name="python", **more):
        consumer = client.subscribe(topic, name, initial_position=InitialPosition.Earliest, **more)
        return [consumer.receive(60_000) for _ in range(targets[topic])]

    names = list(targets)
    plain, pairs, changes, results, bare = map(read, names)

    assert list(page["kafka_headers"](plain[0].properties())) == HEADERS
    assert [page["key_of"](it) for it in plain] == KEYS
    for name, messages in [(names[1], pairs), (names[4], bare)]:
        assert [page["long_key_of"](it) for it in messages] == LONG_KEYS
        assert [page["avro_value_of"](servers.admin, name, it) for it in messages] == VALUES
    assert sum(page["change_in"]("amount", it) for it in changes) == 1
    joined = {}
    for message in results:
        page["apply_result"](joined, servers.admin, names[3], message)
    assert joined == {key.encode(): result for key, result in JOINED.items()}

    first, _, tombstone = read(names[4], "typed", schema=AvroSchema(None, ORDER))
    assert (first.value(), page["is_tombstone"](tombstone)) == (VALUES[0], True)
    with pytest.raises(EOFError):
        tombstone.value()
    client.close()


def test_in_java(targets, servers, tmp_path):
    imports, *members = PAGE.blocks("java")
    source = (
        Path(__file__).with_name("Main.java.in").read_text().replace("// PAGE", "\n".join(members))
    )
    (tmp_path / "Main.java").write_text(imports + source)
    arguments = [str(word) for pair in list(targets.items())[:4] for word in pair]

    command = [*jvm.program(str(tmp_path / "Main.java")), servers.pulsar, *arguments]
    found = json.loads(subprocess.check_output(command, timeout=180).splitlines()[-1])

    def raw(text):
        return None if text is None else base64.b64decode(text)

    assert [(it["name"], raw(it["value"])) for it in found["headers"]] == HEADERS
    assert ([*map(raw, found["keys"])], found["long keys"]) == (KEYS, LONG_KEYS)
    assert [*map(json.loads, found["values"])] == VALUES
    assert json.loads(found["schema"])["fields"] == NOTED["fields"]
    assert found["sum"] == 1
    assert {key: json.loads(result) for key, result in found["joined"].items()} == JOINED
