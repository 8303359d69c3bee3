"""What scripts/demo shows, once it has built the binary."""

import io
import json
import os
import subprocess
import textwrap
from typing import Any

import fastavro
from harness.bridge import binary
from harness.guide import Guide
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
TARGET = "persistent://public/default/orders"
INDENTED: dict[str, Any] = {"initial_indent": "  ", "subsequent_indent": "  "}
NEXT = """
The servers are gone again. Next, copy a topic of your own: put its name and your addresses in a
copy of connectors/demo.yaml, and run

  cargo install --locked --path .
  kafka2pulsar check FILE --connect

For a whole cluster, start at docs/migration.md."""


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


def show_target(pulsar: Pulsar) -> None:
    [stored] = pulsar.schemas(TARGET)
    kinds = [stored["properties"][f"{side}.schema.type"] for side in ("key", "value")]
    print(f"\nThe schema that Pulsar now has: {stored['type']} of {' and '.join(kinds)}")
    print(textwrap.fill(json.dumps(json.loads(stored["data"])["value"]), 100, **INDENTED))

    print("\nWhat Pulsar's Java client reads, with the headers decoded as in docs/consuming.md")
    kafka_headers = Guide((ROOT / "docs/consuming.md").read_text()).python()["kafka_headers"]
    for message in pulsar.read(TARGET, decode=True):
        print(f"  key={message.value['key']} value={json.dumps(message.value['value'])}")
        print(f"      headers: {list(kafka_headers(message.properties))}")
        print("      properties:", *(f"{k}={v}" for k, v in sorted(message.properties.items())))


def main() -> None:
    with private_servers() as servers:
        print("Starting Kafka, Pulsar and a schema registry", flush=True)
        servers.start()

        print("\nWriting to the Kafka topic `orders`")
        write_orders(Kafka(servers.kafka), Registry(servers.registry))

        print("\nThe whole connector, connectors/demo.yaml")
        print(textwrap.indent((ROOT / "connectors/demo.yaml").read_text(), "  "), end="")

        arguments = ["run", "connectors/demo.yaml", "--until-caught-up"]
        print("\n$ kafka2pulsar", *arguments, flush=True)
        environment = {**os.environ, **servers.environment}
        subprocess.run([binary(), *arguments], cwd=ROOT, env=environment, check=True)

        show_target(Pulsar(servers.pulsar, servers.admin))
    print(NEXT)


if __name__ == "__main__":
    main()
