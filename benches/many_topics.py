"""A whole cluster in one file: how long each step takes, and what the run costs."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from confluent_kafka.cimpl import NewTopic
from footprint import cpu_seconds
from harness.bridge import Bridge, binary
from harness.kafka import Kafka
from harness.servers import private_servers
from timing import resident_peak_mib

PARTITIONS, RECORDS_A_PARTITION, IDLE_SECONDS = 4, 100, 30


@contextmanager
def timed(label: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    print(f"  {label}: {time.monotonic() - started:.1f} s", flush=True)


def fill(kafka: Kafka, names: list[str]) -> None:
    """A third each of JSON, text and binary values."""
    new = [NewTopic(name, PARTITIONS, 1) for name in names]
    for created in kafka.admin.create_topics(new, request_timeout=300).values():
        created.result()
    producer = kafka.producer({"queue.buffering.max.messages": 0})
    for index, name in enumerate(names):
        shape = [b'{"id":%d}', b"line %d", b"\xff%d"][index % 3]
        for number in range(PARTITIONS * RECORDS_A_PARTITION):
            producer.produce(name, shape % number, b"%d" % number, partition=number % PARTITIONS)
    if producer.flush(300):
        raise TimeoutError("Kafka did not take all records")


def measure(bridge: Bridge, kafka: Kafka, topics: int, guarantee: str) -> None:
    servers, stem = bridge.servers, f"estate{topics}"
    print(f"{topics} topics, {topics * PARTITIONS} partitions, {guarantee}", flush=True)
    fill(kafka, [f"{stem}.{index}" for index in range(topics)])
    defaults, file = bridge.folder / "defaults.yaml", bridge.folder / f"{stem}.yaml"
    document = {
        "topicName": f"persistent://{stem}/kafka/{{topic}}",
        "processingGuarantees": guarantee,
        "configs": {
            "bootstrapServers": servers.kafka,
            "groupId": stem,
            "topicPattern": rf"{stem}\..*",
        },
        "pulsar": {"serviceUrl": servers.pulsar, "adminUrl": servers.admin},
    }
    defaults.write_text(yaml.safe_dump(document))

    def succeed(*arguments: str | Path) -> None:
        with timed(str(arguments[0])):
            if bridge.spawn([binary(), *arguments]).wait(900):
                raise RuntimeError(bridge.processes[-1].log[-3000:])

    succeed("discover", "--defaults", defaults, "--out", file)
    succeed("apply", file)
    process, records = bridge.start(file), topics * PARTITIONS * RECORDS_A_PARTITION
    with timed("run, until all is copied"):
        while process.metric("pulsar_source_written_total") < records:
            process.assert_running()
            time.sleep(1)
    print(f"  its CPU so far: {cpu_seconds(process):.1f} s")
    time.sleep(5)
    before = cpu_seconds(process)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(process) - before) / IDLE_SECONDS
    print(f"  idle: {share:.1%} of a core. Peak: {resident_peak_mib(process):.0f} MiB", flush=True)
    process.stop()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench many-topics", description=__doc__)
    parser.add_argument("topics", type=int, nargs="*", default=[125, 500])
    parser.add_argument("--guarantee", default="ATLEAST_ONCE")
    options = parser.parse_args()
    with (
        private_servers() as servers,
        tempfile.TemporaryDirectory() as folder,
        Bridge(servers, Path(folder)) as bridge,
    ):
        servers.start("kafka", "pulsar")
        for topics in options.topics:
            measure(bridge, Kafka(servers.kafka), topics, options.guarantee)


if __name__ == "__main__":
    main()
