"""`variant`, `json` and text in lines and charsets."""

import json

import pytest

from .copying import DEAD_LETTERS

LINES = {"raw.line-delimiter": "\n"}


def test_variant_is_canonical_and_loses_no_digit(copy):
    number = b"0.10000000000000000000000001e+5"
    spellings = {
        b'\xef\xbb\xbf { "b" : [ 1.0 , %b ] ,\r\n "a" : { } }' % number: (
            b'{"a":{},"b":[1.0,%b]}' % number
        ),
        rb'"\u0041\/\u00e9\uD83D\uDE00\u000A\u001F\uD800"': r'"A/é😀\n\u001f\ud800"'.encode(),
        b" null ": b"null",
        None: None,
    }
    copied = copy([{"value": value} for value in spellings], "variant")
    assert copied.payloads == list(spellings.values())


def test_each_bad_document_is_a_dead_letter_with_its_position(copy):
    bad = {
        rb'{"a":1,"\u0061":2}': "repeated key at byte 7",
        b"": "no document at byte 0",
        b"[1,]": "expected a value at byte 3",
        b'"\xff"': "invalid UTF-8 at byte 1",
        b"[" * 500_000: "nesting deeper than 1,000 at byte 1000",
    }
    deepest = b"[" * 1000 + b"]" * 1000
    copied = copy([b"1", *bad, deepest], "variant", errors=DEAD_LETTERS)
    assert copied.payloads == [b"1", deepest]
    assert copied.causes == [f"the value is not valid JSON: {cause}" for cause in bad.values()]


def test_json_is_checked_and_left_as_it_is(copy):
    kept = b'{ "b": 1, "a": 2, "a": 3 }\n'
    copied = copy([kept, b"{'a': 1}"], "json", errors=DEAD_LETTERS)
    assert copied.payloads == [kept]
    [cause] = copied.causes
    assert cause.endswith("expected a key in double quotes at byte 1")


def test_json_schema_type_decides_what_consumers_get(copy):
    topic = copy.topic([b'{"a": 1}'])
    text, binary = (
        copy.prepare(topic, "variant", configs={"jsonSchemaType": kind})
        for kind in ("STRING", "BYTES")
    )
    copy.run(text, binary)
    assert (text.values, [schema["type"] for schema in text.schemas]) == (['{"a":1}'], ["STRING"])
    assert (binary.payloads, binary.schemas) == ([b'{"a":1}'], [])


def test_text_in_a_charset_arrives_as_utf8(copy):
    text = '"größe"'
    marked_or_not = [text.encode("utf-16"), text.encode("utf-16-be"), b'\0"\xd8\0\0"']
    wide = copy.prepare(
        marked_or_not, "variant", configs={"raw.charset": "UTF-16"}, errors=DEAD_LETTERS
    )
    latin = copy.prepare([text.encode("latin-1")], "string", configs={"raw.charset": "ISO-8859-1"})
    copy.run(wide, latin)
    assert wide.values == ["größe", "größe"]
    assert wide.causes == ["the value is not valid UTF-16 at byte 2"]
    assert latin.values == [text]


def test_each_line_is_a_message_and_one_bad_line_spoils_its_record(copy):
    values = [b'{"b":1, "a":2}\r\n\n \n[ ]\n', b"1\n\nx", b"\n\n", None]
    topic = copy.topic({"key": b"k", "value": value, "headers": [("h", b"v")]} for value in values)
    variant = copy.prepare(topic, "variant", configs=LINES, errors=DEAD_LETTERS)
    string = copy.prepare(topic, "string", configs=LINES)
    copy.run(variant, string)

    assert variant.payloads == [b'{"a":2,"b":1}', b"[]", None]
    places = [
        (one.key, *map(one.properties.get, ("h", "__kafka_offset", "__kafka_line")))
        for one in variant.messages
    ]
    assert places == [("k", "v", "0", "0"), ("k", "v", "0", "1"), ("k", "v", "3", None)]
    assert variant.causes == ["line 3 of the value is not valid JSON: expected a value at byte 0"]
    assert string.values == ['{"b":1, "a":2}\r', " ", "[ ]", "1", "x", None]


def test_a_record_with_no_lines_is_committed(copy):
    copied = copy([b"a", b"\n", b""], "string", configs=LINES)
    assert (copied.values, copy.committed(copied)) == (["a"], 3)


def test_lines_are_stored_once_when_receipts_are_lost(copy, pulsar_proxy):
    def send(numbers):
        values = (f"{n}\n{n + 1}\n{n + 2}".encode() for n in numbers[::3])
        copy.kafka.produce(copied.topic, values)

    copied = copy.prepare(
        [],
        "variant",
        target=copy.pulsar.topic(dedup=True),
        processingGuarantees="EFFECTIVELY_ONCE",
        configs=LINES,
        producerConfig={"batchingConfig": {"batchingMaxMessages": 2}},
        pulsar={"serviceUrl": f"pulsar://{pulsar_proxy.address}", "listenerName": "proxied"},
    )
    process = copy.bridge.start(copied)
    send(range(30))
    process.until(lambda: copy.committed(copied) == 10, "the first commit")
    pulsar_proxy.freeze(requests=False)
    send(range(30, 300))
    process.until(lambda: len(copied.payloads) > 30, "unconfirmed lines")
    process.kill()
    pulsar_proxy.cut()
    pulsar_proxy.heal()
    copy.run(copied)
    assert copied.values == list(range(300))


@pytest.mark.parametrize("shape", ["wide", "deep"])
def test_a_large_document_keeps_its_value(shape, copy):
    members = [f'"{n * 7919 % 50_000}":{n}' for n in range(50_000)]
    document = f"{{{','.join(members)}}}"
    if shape == "deep":
        document = '{"b":' * 200 + document + ',"a":0}' * 200
    expected = json.dumps(json.loads(document), sort_keys=True, separators=(",", ":"))
    assert copy([document.encode()], "variant").payloads == [expected.encode()]
