"""`preview` shows what a run would send, and changes nothing."""

import random
import socket

from harness.samples import makers
from harness.support import LOOPBACK, unique


def test_every_format_is_shown_decoded(bridge, kafka, registry):
    dice, topic = random.Random(8), kafka.topic()
    samples = {name: (make(dice), make(dice)) for name, make in makers(registry).items()}
    kafka.produce(
        topic, [{"key": key.data, "value": value.data} for key, value in samples.values()]
    )

    for offset, (name, (key, value)) in enumerate(samples.items()):
        configs = {
            "keyDeserializationClass": name,
            "valueDeserializationClass": name,
            "consumerConfigProperties": {"schema.registry.url": registry.url},
        }
        connector = bridge.connector(topic, unique("out"), configs=configs)
        [record] = bridge.run("preview", connector, "--from", str(offset), "-n1", "--json").json()
        [message] = record["messages"]
        assert (message["key"], message["value"]) == (key.shown, value.shown), name


def test_a_run_sends_what_the_preview_showed(bridge, kafka, pulsar):
    topic, target = kafka.topic(2), pulsar.topic(5)
    keys = [None, *(b"k%d" % n for n in range(11))]
    kafka.produce(topic, [{"key": key, "value": b"a\nb", "headers": [("h", None)]} for key in keys])
    configs = {"valueDeserializationClass": "string", "raw.line-delimiter": "\n"}
    connector = bridge.connector(topic, target, configs=configs)

    records = bridge.run("preview", connector, "-n", "100", "--json").json()

    assert kafka.committed(connector.group, topic) == [None, None]
    assert (pulsar.read(target), pulsar.schemas(target)) == ([], [])
    bridge.catch_up(connector)
    shown = [
        (it["target_partition"], it["key"], it["value"], it["properties"])
        for record in records
        for it in record["messages"]
    ]
    sent = [
        (it.partition, it.key, it.value, it.properties) for it in pulsar.read(target, decode=True)
    ]
    assert len(shown) == len(sent) == 24
    assert all(message in sent for message in shown)


def test_bad_records_show_their_cause_and_control_characters_are_escaped(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.name()
    escape = "\x1b[2J\x9b\u202e"
    hostile = {"key": escape, "value": '"\x9b\u202e"', "headers": [(escape, escape)]}
    kafka.produce(topic, [hostile, b"{broken", {"key": b"gone", "value": None}])
    json = {"valueDeserializationClass": "json"}
    connector = bridge.connector(topic, target, configs=json, errors={"policy": "dead-letter"})

    text = bridge.run("preview", connector).stdout
    report = bridge.run("preview", connector, "--json")

    assert f"offset 1 is a bad record, and goes to {target}-dlq" in text
    assert not set("\x1b\x9b\u202e") & set(text + report.stdout)
    first, bad, tombstone = report.json()
    assert first["messages"][0]["key"] == escape
    assert "JSON" in bad["bad"]["cause"]
    assert tombstone["messages"][0]["value"] is None
    assert not any(
        name.startswith(target) for name in pulsar.admin("GET", "persistent/public/default")
    )


def test_a_preview_needs_no_pulsar(bridge, kafka):
    topic = kafka.topic()
    kafka.produce(topic, [b"one", b"two"])
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        url = f"pulsar://{LOOPBACK}:{deaf.getsockname()[1]}"
        connector = bridge.connector(topic, "out", pulsar={"serviceUrl": url})
        [record] = bridge.run("preview", connector, "-n", "1", "--json").json()
    assert record["messages"][0]["value"] == "one"


def shown(bridge, connector):
    records = bridge.run("preview", connector, "--json").json()
    return [record.get("bad") or record["messages"] for record in records]


def test_a_changelog_shows_its_retractions(bridge, kafka):
    topic = kafka.topic()
    kafka.produce(
        topic, [{"key": b"k", "value": it} for it in (b'{"v":1}', b"{", b'{"v":2}', None)]
    )
    json = {"valueDeserializationClass": "json"}
    connector = bridge.connector(topic, unique("out"), configs=json, changelog={})

    insert, bad, update, delete = shown(bridge, connector)

    rows = [(it["properties"]["__rowkind"], it["value"]["v"]) for it in insert + update + delete]
    assert rows == [("+I", 1), ("-U", 1), ("+U", 2), ("-D", 2)]
    assert bad["fate"] == "stops the connector"
    assert not any(connector.group in name for name in kafka.topics())


def test_a_join_takes_its_tables_by_time_and_the_left_last(bridge, kafka):
    orders, customers = kafka.topic(name=unique("a")), kafka.topic(name=unique("b"))
    kafka.produce(orders, [{"key": b"1", "value": b'{"by":7}', "timestamp": 5}])
    names = [(b'"Ann"', 5), (b'"Anne"', 6)]
    kafka.produce(customers, [{"key": b"7", "value": it, "timestamp": at} for it, at in names])
    join = {
        "type": "left",
        "as": "o",
        "with": [{"topic": customers, "as": "c", "foreignKey": "by"}],
    }
    json = {"valueDeserializationClass": "json"}

    records = shown(bridge, bridge.connector(orders, "{topic}", configs=json, join=join))

    results = [[it["value"] for it in messages] for messages in records]
    assert results == [[], [{"o": {"by": 7}, "c": "Ann"}], [{"o": {"by": 7}, "c": "Anne"}]]
    assert records[2][0]["target"] == f"persistent://public/default/{orders}"
