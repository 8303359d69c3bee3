"""One group and one Kafka client, with other settings for some topics."""

import struct

from harness.route import EFFECTIVELY_ONCE
from harness.support import unique


def test_the_first_matching_entry_lies_over_the_file(bridge, kafka, pulsar, servers):
    stem, namespace = unique("in"), pulsar.namespace()
    values = {
        "plain": [b"\xff"],
        "shop.eu": [b'{"id":1}', b"not json"],
        "shop.numbers": [struct.pack(">q", 7)],
        "private": [b"secret"],
    }
    for name, records in values.items():
        kafka.produce(kafka.topic(2, f"{stem}.{name}"), records)
    connector = bridge.connector(
        None,
        f"{namespace}/{{1}}",
        processingGuarantees=EFFECTIVELY_ONCE,
        configs={"topicPattern": rf"{stem}\.(.*)", "excludeTopics": [".*private"]},
        pulsar={"adminUrl": servers.admin},
        createTopic={"retention": "3d"},
        overrides=[
            {"topics": [f"{stem}.shop.numbers"], "configs": {"valueDeserializationClass": "long"}},
            {
                "topicPattern": r".*\.shop\.(.*)",
                "topicName": f"{namespace}/shop-{{1}}",
                "configs": {"valueDeserializationClass": "json"},
                "createTopic": {"partitions": 5},
                "errors": {"policy": "dead-letter"},
                "producerConfig": {"compressionType": "ZSTD"},
            },
        ],
    )

    bridge.catch_up(connector)

    def read(name):
        return pulsar.read(f"persistent://{namespace}/{name}", decode=True)

    assert [it.payload for it in read("plain")] == [b"\xff"]
    assert [it.value for it in read("shop.numbers")] == [7]
    assert [it.value for it in read("shop-eu")] == [{"id": 1}]
    assert [it.payload for it in read("shop-eu-dlq")] == [b"not json"]
    assert [pulsar.partitions(f"{namespace}/{it}") for it in ("plain", "shop-eu")] == [2, 5]
    retention = pulsar.topic_admin("GET", f"{namespace}/shop-eu", "/retention")
    assert retention["retentionTimeInMinutes"] == 3 * 24 * 60
    assert kafka.committed(connector.group, f"{stem}.private") == [None, None]
    assert bridge.run("verify", connector).code == 0
    shown = bridge.run("preview", connector, "--json").json()
    assert [it["messages"][0]["value"] for it in shown if it["topic"].endswith("numbers")] == [7]

    back = kafka.topic(2)
    assert bridge.run("restore", connector, "--from", "shop.numbers", "--to", back).code == 0
    assert [it.value() for it in kafka.consume(back)] == values["shop.numbers"]


def test_topics_with_different_routing_share_a_target(new_route, kafka, pulsar, guarantee):
    route = new_route(guarantee, sources=2, target=3)
    other = kafka.topic(2)
    route.connector.update(
        configs={"topic": None, "topics": [route.feed.topic, other]},
        overrides=[{"topics": [other], "configs": {"routing": "partition"}}],
    )
    route.feed.send(100)
    route.feed.send(100, topic=other)

    route.catch_up()

    messages = pulsar.read(route.target)
    assert sorted(route.numbers()) == list(range(200))
    for topic, partitions in [(route.feed.topic, {0, 1, 2}), (other, {0, 1})]:
        own = [it for it in messages if it.properties["__kafka_topic"] == topic]
        assert {it.partition for it in own} == partitions
