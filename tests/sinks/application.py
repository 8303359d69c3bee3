"""An Avro application whose producer and consumer group can each run on either system."""

import io
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import fastavro
import pulsar
from confluent_kafka import Consumer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from formats.encoding import record
from harness.kafka import Kafka
from harness.servers import Servers

ORDER = record("shop.Order", id="int")
KAFKA, PULSAR = "Kafka", "Pulsar"


class Application:
    def __init__(self, servers: Servers, topic: str, target: str, group: str) -> None:
        self.sent = 0
        self.received: list[int] = []
        self._kafka, self._pulsar_url = Kafka(servers.kafka), servers.pulsar
        self._topic, self._target, self._group = topic, target, group
        self._registry = SchemaRegistryClient({"url": servers.registry})
        self._context = SerializationContext(topic, MessageField.VALUE)
        self._schema = pulsar.schema.AvroSchema(None, schema_definition=ORDER)

    def _client(self) -> "closing[pulsar.Client]":
        quiet = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        return closing(pulsar.Client(self._pulsar_url, logger=quiet))

    def _next(self) -> dict[str, int]:
        self.sent += 1
        return {"id": self.sent - 1}

    @contextmanager
    def producing(self, system: str) -> Iterator[None]:
        if system == KAFKA:
            writer, serialize = (
                self._kafka.producer(),
                AvroSerializer(self._registry, json.dumps(ORDER)),
            )
            with _repeated(
                lambda: writer.produce(self._topic, serialize(self._next(), self._context), b"k"),
                0.01,
            ):
                yield
            assert writer.flush(60) == 0
        else:
            with self._client() as client:
                producer = client.create_producer(self._target, schema=self._schema)
                with _repeated(lambda: producer.send(self._next(), partition_key="k"), 0.01):
                    yield

    @contextmanager
    def consuming(self, system: str) -> Iterator[None]:
        with self._on_kafka() if system == KAFKA else self._on_pulsar() as take, _repeated(take, 0):
            yield

    @contextmanager
    def _on_kafka(self) -> Iterator[Callable[[], None]]:
        settings = {"group.id": self._group, "auto.offset.reset": "earliest"}
        decode: Any = AvroDeserializer(self._registry)
        with closing(Consumer({**self._kafka.settings, **settings})) as consumer:
            consumer.subscribe([self._topic])

            def take() -> None:
                if found := consumer.poll(0.1):
                    self.received.append(decode(found.value(), self._context)["id"])

            yield take

    @contextmanager
    def _on_pulsar(self) -> Iterator[Callable[[], None]]:
        with (
            self._client() as client,
            closing(client.subscribe(self._target, self._group)) as consumer,
        ):

            def take() -> None:
                for message in consumer.batch_receive():
                    order: Any = fastavro.schemaless_reader(io.BytesIO(message.data()), ORDER)
                    self.received.append(order["id"])
                    consumer.acknowledge(message)

            yield take


@contextmanager
def _repeated(step: Callable[[], object], pause: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(pause):
            step()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
        assert thread.is_alive()
    finally:
        done.set()
        thread.join()
