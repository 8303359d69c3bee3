"""What scripts/demo shows, once it has built the binary."""

import io
import json
import os
import subprocess
from typing import Any

import fastavro
from harness.bridge import binary
from harness.kafka import Kafka
from harness.pulsar import Pulsar
from harness.registry import Registry, framed
from harness.servers import private_servers
from harness.support import ROOT

SCHEMA = json.loads((ROOT / "schemas/demo-order.avsc").read_text())
ORDERS: list[tuple[int, dict[str, Any] | None, list[tuple[str, bytes | None]]]] = [
    (1, {"item": "kettle", "quantity": 1}, [("via", b"web"), ("via", b"checkout")]),
    (2, {"item": "mug", "quantity": 4, "note": "a gift"}, [("via", b"app"), ("coupon", None)]),
    (1, None, [("reason", b"cancelled")]),
]


def write_orders(kafka: Kafka, registry: Registry) -> None:
    schema_id = registry.register(SCHEMA, subject="orders-value")
    records = []
    for number, order, headers in ORDERS:
        print(f"  key={number} value={json.dumps(order)} headers={headers}")
        value = None
        if order is not None:
            encoded = io.BytesIO()
            fastavro.schemaless_writer(encoded, SCHEMA, order)
            value = framed(schema_id, encoded.getvalue())
        records.append({"key": number.to_bytes(8, "big"), "value": value, "headers": headers})
    kafka.produce(kafka.topic(name="orders"), records)


def main() -> None:
    with private_servers() as servers:
        print("Starting Kafka, Pulsar and a schema registry", flush=True)
        servers.start()

        print("\nWriting to the Kafka topic `orders`")
        write_orders(Kafka(servers.kafka), Registry(servers.registry))

        arguments = ["run", "connectors/demo.yaml", "--until-caught-up"]
        print("\n$ kafka2pulsar", *arguments, flush=True)
        environment = {**os.environ, **servers.environment}
        subprocess.run([binary(), *arguments], cwd=ROOT, env=environment, check=True)

        print("\nWhat Pulsar's Java client reads")
        pulsar = Pulsar(servers.pulsar, servers.admin)
        for message in pulsar.read("persistent://public/default/orders", decode=True):
            print(f"  key={message.value['key']} value={json.dumps(message.value['value'])}")
            for name, value in sorted(message.properties.items()):
                print(f"      {name}={value}")


if __name__ == "__main__":
    main()
