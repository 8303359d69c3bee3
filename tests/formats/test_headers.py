"""Headers and origin as properties, in each form."""

import base64

import pytest
from harness.guide import Guide
from harness.support import ROOT

TIME = 1_700_000_000_123
HEADERS = [
    *(("h", b"1"), ("trace", b"abc"), ("h", b"2"), ("n", None), ("b", b"\xff\0")),
    *(("empty", b""), ("", b"nameless"), ('é"', "😀".encode()), ("__kafka_offset", b"forged")),
]
FORMS = {
    "default": {},
    "map": {"metadata": ["headers", "offset", "timestamp-type"]},
    "java": {"copyHeadersEnabled": True},
    "java without": {"copyHeadersEnabled": False},
    "nothing": {"metadata": []},
}
TEXT = {"trace": "abc", "h": "2", "empty": "", "": "nameless", 'é"': "😀"}


@pytest.fixture(scope="module")
def copies(copy):
    """A record with the headers, a tombstone with them, and a record with none."""
    records = [{"key": b"k", "value": value, "headers": HEADERS} for value in (b"v", None)]
    topic = copy.topic({**record, "timestamp": TIME} for record in [*records, {"value": b"v"}])
    copies = {form: copy.prepare(topic, configs=configs) for form, configs in FORMS.items()}
    copy.run(*copies.values())
    return copies


def properties(copied):
    return [message.properties for message in copied.messages]


def origin(copied, offset):
    return {"__kafka_topic": copied.topic, "__kafka_partition": "0", "__kafka_offset": str(offset)}


def test_the_list_is_the_default_and_loses_nothing(copies):
    copied = copies["default"]
    listed = (
        '[["h","MQ=="],"trace","h",["n",null],["b","/wA="],"empty","","é\\"",'
        '["__kafka_offset","Zm9yZ2Vk"]]'
    )
    carried = [{**origin(copied, offset), **TEXT, "__kafka_headers": listed} for offset in (0, 1)]
    assert properties(copied) == [*carried, origin(copied, 2)]


def test_the_map_keeps_last_values_and_marks_nulls_and_binary(copies):
    added = [{"__kafka_offset": offset, "__kafka_timestamp_type": "CreateTime"} for offset in "012"]
    carried = {
        **TEXT,
        "n": "",
        "b": "/wA=",
        "__kafka_header.__kafka_offset": "forged",
        "__kafka_null_headers": '["n"]',
        "__kafka_base64_headers": '["b"]',
    }
    assert properties(copies["map"]) == [added[0] | carried, added[1] | carried, added[2]]


def test_the_java_form_is_base64(copies):
    copied = copies["java"]
    carried = {name: base64.b64encode(value or b"").decode() for name, value in HEADERS}
    carried = {**origin(copied, 0), **carried, "__kafka_null_headers": '["n"]'}
    assert properties(copied) == [carried, carried, origin(copied, 2)]


@pytest.mark.parametrize("form", ["java without", "nothing"])
def test_no_properties_and_still_the_event_time(form, copies):
    assert [(one.properties, one.event_time) for one in copies[form].messages] == [({}, TIME)] * 3


def test_the_brokers_own_timestamp_is_named(copy):
    topic = copy.kafka.topic(config={"message.timestamp.type": "LogAppendTime"})
    copy.kafka.produce(topic, [{"value": b"v", "timestamp": TIME}])
    [message] = copy(topic, configs={"metadata": ["timestamp-type"]}).messages
    assert message.properties == {"__kafka_timestamp_type": "LogAppendTime"}
    assert message.event_time == copy.kafka.consume(topic)[0].timestamp()[1] != TIME


def test_the_manuals_reader_gets_thousands_of_headers_back_in_order(copy):
    names = Guide((ROOT / "docs/consuming.md").read_text()).python()
    headers = HEADERS + [(f"h{n % 1000}", b"%d" % n) for n in range(3000)]
    [message] = copy([{"value": b"v", "headers": headers}]).messages
    assert list(names["kafka_headers"](message.properties)) == headers


def test_both_forms_at_once_are_refused(copy):
    both = copy.prepare("unread", configs={"metadata": ["headers", "header-list"]})
    result = copy.bridge.run("run", both)
    assert result.code == 2
    assert "lists both `headers` and `header-list`" in result.stderr
