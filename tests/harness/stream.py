"""A steady flow of orders, and of changes to their customers."""

import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException

from .audit import Record
from .kafka import Kafka
from .support import eventually, unique

PARTITIONS = 3
ORDER_KEYS, CUSTOMER_KEYS = 60, 10
BURSTS_A_SECOND = 10


class Stream:
    """Each value has a `number` that no other value of either topic has."""

    def __init__(self, kafka: Kafka, rate: int, replicas: list[list[int]] | None = None) -> None:
        """`replicas` places the orders' partitions, as in `Kafka.topic`."""
        self.kafka, self._rate = kafka, rate
        self.orders = kafka.topic(PARTITIONS, unique("orders"), replicas=replicas)
        self.customers = kafka.topic(name=unique("customers"))
        self.encode_key: Callable[[int], bytes] = lambda key: b"%d" % key
        self._numbers = itertools.count()
        self._acknowledged: dict[int, float] = {}
        # An idempotent producer would not outlive an unclean election. What Kafka holds is the
        # measure. Even with no retries, librdkafka sends a batch again when its leader moves.
        seldom_twice = {"enable.idempotence": False, "retries": 0, "message.timeout.ms": 5000}
        quick = {"socket.timeout.ms": 3000, "topic.metadata.refresh.interval.ms": 1000}
        self._producer = kafka.producer({**seldom_twice, **quick})

    @contextmanager
    def flowing(self) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._pour, args=[done], daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._producer.flush(30)

    def _pour(self, done: threading.Event) -> None:
        keys = itertools.cycle(range(ORDER_KEYS))
        for burst in itertools.count():
            for key in itertools.islice(keys, max(self._rate // BURSTS_A_SECOND, 1)):
                self._send(self.orders, key % PARTITIONS, key, customer=key % CUSTOMER_KEYS)
            if burst % BURSTS_A_SECOND == 0:
                self._send(self.customers, 0, burst // BURSTS_A_SECOND % CUSTOMER_KEYS)
            if done.wait(1 / BURSTS_A_SECOND):
                return
            self._producer.poll(0)

    def _send(self, topic: str, partition: int, key: int, **fields: int) -> None:
        number = next(self._numbers)
        value = json.dumps({"number": number, **fields})
        note = partial(self._note_delivery, number)
        with suppress(KafkaException):
            self._producer.produce(topic, value, self.encode_key(key), partition, on_delivery=note)

    def _note_delivery(self, number: int, error: KafkaError | None, _: object) -> None:
        if error is None:
            self._acknowledged[number] = time.time()

    def ends(self) -> list[int]:
        """Of the orders, once every partition has a leader."""

        def ask() -> list[int] | None:
            with suppress(KafkaException):
                return self.kafka.ends(self.orders)
            return None

        return eventually(ask, "Kafka's leaders")

    def has_committed(self, group: str, offsets: list[int]) -> bool:
        with suppress(KafkaException):
            found = self.kafka.committed(group, self.orders)
            return all((at or 0) >= due for at, due in zip(found, offsets, strict=True))
        return False

    def held(self, topic: str) -> list[Record]:
        records = []
        for it in self.kafka.consume(topic):
            number = json.loads(it.value() or b"")["number"]
            place = (it.partition() or 0, it.offset() or 0)
            records.append(Record(number, it.key() or b"", *place, self._acknowledged.get(number)))
        return records
