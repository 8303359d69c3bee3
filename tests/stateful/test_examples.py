"""The files in connectors/tables, with only their addresses and names replaced."""

import pytest
import yaml
from formats.encoding import avro, record
from harness.bridge import merged
from harness.registry import framed
from harness.support import ROOT

from .scene import changes, row


@pytest.fixture
def example(bridge, servers):
    def load(name, topic, target):
        file = bridge.connector(topic, target, pulsar={"adminUrl": servers.admin})
        document = yaml.safe_load((ROOT / "connectors/tables" / name).read_text())
        file.document = merged(document, file.document)
        if "consumerConfigProperties" in document["configs"]:
            registry = {"schema.registry.url": servers.registry}
            file.update(configs={"consumerConfigProperties": registry})
        return file.update()

    return load


def test_a_retraction_carries_the_time_of_the_change_that_caused_it(example, bridge, kafka, pulsar):
    def account(op, name, time):
        return {"id": 1, "op_type": op, "name": name, "updated_at": time}

    topic, target = kafka.topic(), pulsar.name()
    events = [
        account("+I", "one", "15:10:31"),
        account("+U", "one_new", "15:11:03"),
        account("-D", "any", "15:11:45"),
    ]
    kafka.produce(
        topic,
        (row(None, it, headers=[("n", str(n))], timestamp=1000 + n) for n, it in enumerate(events)),
    )

    bridge.catch_up(example("changelog.yaml", topic, target))

    messages = pulsar.read(target, decode=True)
    assert changes(messages) == [
        ("1", "+I", events[0]),
        ("1", "-U", account("+I", "one", "15:11:03")),
        ("1", "+U", events[1]),
        ("1", "-D", account("+U", "one_new", "15:11:45")),
    ]
    for message, cause in zip(messages, [0, 1, 1, 2], strict=True):
        assert message.properties["n"] == message.properties["__kafka_offset"] == str(cause)
        assert (message.properties["__kafka_topic"], message.event_time) == (topic, 1000 + cause)
        assert message.value["id"] == 1


class Captured:
    """A database table, as Debezium writes it in Avro."""

    def __init__(self, kafka, registry, name, /, **columns):
        self.kafka, self.topic = kafka, kafka.topic(2)
        self.key = {**record("Key", id="int"), "namespace": name}
        envelope = record(
            "Envelope",
            before=["null", record("Value", id="int", **columns)],
            after=["null", "Value"],
            source=record("io.debezium.connector.postgresql.Source", ts_ms="long"),
            op="string",
        )
        self.envelope = {**envelope, "namespace": name}
        self.key_id = registry.register(self.key, subject=f"{self.topic}-key")
        self.envelope_id = registry.register(self.envelope, subject=f"{self.topic}-value")

    def change(self, time, op, **columns):
        after = None if op == "d" else columns
        event = {"before": None, "after": after, "source": {"ts_ms": time}, "op": op}
        change = {
            "key": framed(self.key_id, avro(self.key, columns)),
            "value": framed(self.envelope_id, avro(self.envelope, event)),
            "headers": [("at", str(time))],
            "timestamp": time,
        }
        self.kafka.produce(self.topic, [change, *[{**change, "value": None}] * (op == "d")])


def test_debezium_orders_are_enriched_with_their_customers(
    example, bridge, kafka, pulsar, registry
):
    orders = Captured(kafka, registry, "shop.public.orders", customer_id="int")
    customers = Captured(kafka, registry, "shop.public.customers", name="string")
    orders.change(1, "r", id=10, customer_id=7)
    customers.change(2, "c", id=7, name="Ada")
    orders.change(3, "c", id=11, customer_id=7)
    customers.change(4, "u", id=7, name="Ada L")
    orders.change(5, "d", id=10)
    customers.change(6, "d", id=7)
    target = pulsar.name()
    file = example("debezium-join.yaml", orders.topic, target)
    file.document["join"]["with"][0]["topic"] = customers.topic

    bridge.catch_up(file.update())

    def result(order, name):
        customer = name and {"id": 7, "name": name}
        joined = {"order": {"id": order, "customer_id": 7}, "customer": customer}
        return {"key": {"id": order}, "value": joined}

    # The target has as many partitions as the orders.
    messages = pulsar.read(target, decode=True)
    messages.sort(key=lambda it: (it.event_time, it.properties["at"]))
    assert [(it.payload and it.value, it.properties["at"], it.event_time) for it in messages] == [
        (result(10, None), "1", 1),
        (result(10, "Ada"), "1", 2),
        (result(11, "Ada"), "3", 3),
        (result(10, "Ada L"), "1", 4),
        (result(11, "Ada L"), "3", 4),
        (None, "5", 5),
        (result(11, None), "3", 6),
    ]
    assert messages[5].key == messages[0].key
    assert len(pulsar.schemas(target)) == 1
