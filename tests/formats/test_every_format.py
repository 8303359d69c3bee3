"""Each format as key and as value, under each `keyValueEncoding`, and in the examples."""

import pytest
import yaml
from harness.bridge import Connector
from harness.support import ROOT, unique

from .copying import Copy
from .samples import FORMATS, samples

EXAMPLES = sorted((ROOT / "connectors/formats").glob("*.yaml"))
ENCODINGS = ["NONE", "SEPARATED", "INLINE"]


@pytest.fixture(scope="module")
def of(registry):
    return samples(registry)


@pytest.fixture(scope="module")
def copies(copy, of):
    """Each sample as both key and value, then a null key, then a tombstone."""
    copies = {}
    for name in FORMATS:
        first = of[name].written[0]
        pairs = [*((one, one) for one in of[name].written), (None, first), (first, None)]
        topic = copy.topic({"key": key, "value": value} for key, value in pairs)
        for encoding in ENCODINGS:
            configs = {"keyValueEncoding": encoding}
            copies[name, encoding] = copy.prepare(topic, name, name, configs=configs)
    copy.run(*copies.values())
    return copies


@pytest.mark.parametrize("name", FORMATS)
def test_a_value_is_read_as_it_was_written(name, copies, of):
    copied, sample = copies[name, "NONE"], of[name]
    assert copied.values == [*sample.read, sample.read[0], None]
    keys = [message.key_bytes for message in copied.messages]
    assert keys == [*sample.written, None, sample.written[0]]
    types = [schema["type"] for schema in copied.schemas]
    assert types == ([] if name == "bytes" else [sample.schema_type])


@pytest.mark.parametrize("encoding", ENCODINGS[1:])
@pytest.mark.parametrize("name", FORMATS)
def test_a_key_and_value_are_read_as_a_pair(name, encoding, copies, of):
    copied, sample = copies[name, encoding], of[name]
    *pairs, keyless, tombstone = copied.messages
    assert [pair.value for pair in pairs] == [{"key": one, "value": one} for one in sample.read]
    assert keyless.value == {"key": None, "value": sample.read[0]}
    assert tombstone.payload is None
    assert tombstone.key == pairs[0].key is not None
    if encoding == "SEPARATED":
        assert tombstone.value == {"key": sample.read[0], "value": None}
    [schema] = copied.schemas
    names = ["key.schema.type", "value.schema.type", "kv.encoding.type"]
    shape = [schema["properties"][name] for name in names]
    assert shape == [sample.schema_type, sample.schema_type, encoding]


def test_the_examples_run_and_show_every_format(copy, of, servers):
    examples = []
    for path in EXAMPLES:
        document = yaml.safe_load(path.read_text())
        configs = document["configs"]
        key, value = configs["keyDeserializationClass"], configs["valueDeserializationClass"]
        topic = copy.topic([{"key": of[key].written[0], "value": of[value].written[0]}])
        target, own = copy.pulsar.name(), {"topic": topic, "groupId": unique("group")}
        connector = Connector(copy.bridge.folder / path.name, document)
        connector.update(topicName=target, configs=own)
        examples.append((Copy(copy.pulsar, connector, topic, target), key, value))
    copy.bridge.catch_up(*(example for example, _, _ in examples), env=servers.environment)

    for example, key, value in examples:
        pair = {"key": of[key].read[0], "value": of[value].read[0]}
        is_pair = (
            key != "string" and "keyValueEncoding" not in example.connector.document["configs"]
        )
        assert example.values == [pair if is_pair else pair["value"]]
    assert {name for _, *names in examples for name in names} == set(FORMATS)
