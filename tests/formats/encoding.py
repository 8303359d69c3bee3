"""Keys and values as Kafka's producers write them."""

import io
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from google.type import date_pb2
from harness.registry import Registry, framed

# Those that the tests' files import.
BUILT_IN_FILES = [timestamp_pb2.DESCRIPTOR, date_pb2.DESCRIPTOR, decimal_pb2.DESCRIPTOR]


def record(name: str, /, **fields: Any) -> dict[str, Any]:
    """An Avro record's schema."""
    listed = [{"name": field, "type": of} for field, of in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro(schema: Any, value: Any) -> bytes:
    output = io.BytesIO()
    fastavro.schemaless_writer(output, schema, value)
    return output.getvalue()


def registered_avro(registry: Registry, schema: Any, *values: Any) -> list[bytes]:
    schema_id = registry.register(json.dumps(schema))
    return [framed(schema_id, avro(schema, value)) for value in values]


def indexes(*path: int) -> bytes:
    """What stands between a schema id and a Protobuf message."""
    return b"".join(avro("int", number) for number in (len(path), *path))


def compiled(files: dict[str, str]) -> Any:
    """Compiles texts by their paths, and gives a function from a message's name to its class."""
    built_in = descriptor_pb2.FileDescriptorSet()
    for file in BUILT_IN_FILES:
        file.CopyToProto(built_in.file.add())
    with tempfile.TemporaryDirectory() as folder:
        for path, text in files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_text(text)
        Path(folder, "in").write_bytes(built_in.SerializeToString())
        flags = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", "--include_imports"]
        subprocess.run(["protoc", *flags, *files], cwd=folder, check=True)
        output = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "out").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in output.file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
