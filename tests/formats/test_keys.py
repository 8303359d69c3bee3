"""Keys, KeyValue schemas, tombstones and numbers."""

import struct

import pytest

from .copying import DEAD_LETTERS
from .encoding import record, registered_avro
from .samples import AVRO_POINT, PROTOBUF_POINT, samples


def test_a_string_key_is_the_message_key_and_binary_where_it_is_not_text(copy):
    keys = ["größe".encode(), b"", None, b"\xff\xfe"]
    copied = copy([{"key": key, "value": b"v"} for key in keys], "string")
    assert [message.key_bytes for message in copied.messages] == keys
    assert [message.binary_key for message in copied.messages] == [False, False, False, True]
    assert copied.values == ["v"] * 4


@pytest.mark.parametrize(
    ("key", "encoding", "ours"),
    [("long", "SEPARATED", "INT64 keys"), ("int", "INLINE", "INLINE")],
)
def test_a_stored_key_value_of_another_shape_stops_the_connector(key, encoding, ours, copy):
    """The broker takes these for the schema it has, even under ALWAYS_COMPATIBLE."""
    namespace = copy.pulsar.namespace(schema_compatibility_strategy="ALWAYS_COMPATIBLE")
    target = copy.pulsar.name(namespace=namespace)
    first = copy([{"key": struct.pack(">i", 1), "value": b"v"}], "string", "int", target=target)

    records = [{"key": struct.pack(">q" if key == "long" else ">i", 2), "value": b"v"}]
    changes = {"configs": {"keyValueEncoding": encoding}, "errors": {"policy": "skip"}}
    second = copy(records, "string", key, target=target, code=1, **changes)
    assert "INT32 keys and STRING values, SEPARATED" in second.log
    assert ours in second.log
    assert copy.committed(second) == 0
    assert first.values == [{"key": 1, "value": "v"}]


def test_a_tombstone_deletes_its_key_in_compaction_under_every_encoding(copy, registry):
    [old, kept] = registered_avro(registry, record("Row", n="int"), {"n": 1}, {"n": 2})
    gone, stays = b"gone", b"stays"
    pairs = [(gone, old), (stays, old), (gone, None), (stays, kept)]
    topic = copy.topic({"key": key, "value": value} for key, value in pairs)
    copies = [
        copy.prepare(topic, "avro", configs={"keyValueEncoding": encoding})
        for encoding in ("AUTO", "NONE", "SEPARATED", "INLINE")
    ]
    copy.run(*copies)
    for copied in copies:
        copy.pulsar.compact(copied.target)
        left = copy.pulsar.read(copied.target, compacted=True)
        assert [(one.key_bytes, one.properties["__kafka_offset"]) for one in left] == [(stays, "3")]


@pytest.mark.parametrize("name", ["avro", "protobuf"])
def test_a_null_key_that_comes_first_does_not_bar_later_keys(name, copy, registry):
    sample, topic = samples(registry)[name], copy.kafka.topic()
    registry.register(
        {"avro": AVRO_POINT, "protobuf": PROTOBUF_POINT}[name], name.upper(), f"{topic}-key"
    )
    copy.kafka.produce(topic, [{"key": key, "value": b"v"} for key in (None, sample.written[0])])
    copied = copy(topic, "string", name)
    assert copied.values == [{"key": key, "value": "v"} for key in (None, sample.read[0])]


def test_little_endian_numbers_are_turned_and_a_wrong_length_is_bad(copy):
    key = struct.pack("<i", 258)
    values = [struct.pack("<d", 0.1), b"", b"1234", struct.pack("<d", -2)]
    records = [{"key": key, "value": value} for value in values]
    configs = {"raw.endianness": "little-endian"}
    copied = copy(records, "double", "int", configs=configs, errors=DEAD_LETTERS)
    assert copied.values == [{"key": 258, "value": 0.1}, {"key": 258, "value": -2}]
    empty, short = copied.causes
    assert "the value has 0 bytes, and the format double takes 8" in empty
    assert "the value has 4 bytes" in short
