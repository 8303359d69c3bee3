"""A key stays in its partition when its producer moves to Pulsar."""

import subprocess
from contextlib import closing
from random import Random

import pulsar as client
import pytest
from harness import jvm

PARTITIONS = 7
DICE = Random(1)
KEYS = [f"{n}{''.join(DICE.choices('az-09é€🙂', k=DICE.randrange(30)))}" for n in range(1000)]


def java(*scheme):
    def send(url, topic):
        command = [*jvm.program("SendKeys"), url, topic, *scheme]
        subprocess.run(command, input="\n".join(KEYS).encode(), check=True)

    return send


def python(url, topic):
    quiet = client.ConsoleLogger(client.LoggerLevel.Error)
    with closing(client.Client(url, logger=quiet)) as connection:
        producer = connection.create_producer(topic, block_if_queue_full=True)
        for key in KEYS:
            producer.send_async(b"x", None, partition_key=key)
        producer.flush()


@pytest.mark.parametrize(
    ("name", "send"), [("murmur3", java("Murmur3_32Hash")), ("java", java()), ("boost", python)]
)
def test_each_hash_agrees_with_its_client(bridge, kafka, pulsar, name, send):
    topic, ours, theirs = kafka.topic(), pulsar.topic(PARTITIONS), pulsar.topic(PARTITIONS)
    kafka.produce(topic, [{"key": key.encode(), "value": b"x"} for key in KEYS])
    connector = bridge.connector(topic, ours, configs={"keyHash": name})

    bridge.catch_up(connector)
    send(pulsar.url, pulsar.keep(theirs))

    placed = {it.key: it.partition for it in pulsar.wait_for(theirs, len(KEYS))}
    assert {it.key: it.partition for it in pulsar.read(ours)} == placed
    assert bridge.run("verify", connector).code == 0
