"""Measures what the bridge takes when idle, and when Pulsar is down with gigabytes waiting.

    KAFKA2PULSAR_BIN=target/release/kafka2pulsar PYTHONPATH=tests python3 benches/footprint.py

It starts servers of its own, reads /proc, and needs twice `--gibibytes` of disk.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from harness.bridge import USUAL_TIMING, Bridge, Connector, Process
from harness.kafka import Kafka
from harness.pulsar import Pulsar
from harness.servers import private_servers
from timing import resident_peak_mib

RECORD_BYTES = 4096
# By name: partitions, connectors, and the settings of the producer that made the backlog.
OUTAGES: dict[str, tuple[int, int, dict[str, object]]] = {
    "1000-partitions": (1000, 1, {}),
    "1000-partitions-zstd": (1000, 1, {"compression.type": "zstd"}),
    "50-connectors": (4, 50, {"batch.size": 16 << 10, "max.in.flight": 32}),
    "50-connectors-large-batches": (4, 50, {"batch.size": 1_000_000}),
}


def cpu_seconds(process: Process) -> float:
    """From the scheduler's nanoseconds, because clock ticks are too coarse for an idle process."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


class Measurements:
    def __init__(self, bridge: Bridge, seconds: float) -> None:
        self.bridge, self.servers, self.seconds = bridge, bridge.servers, seconds
        self.kafka = Kafka(self.servers.kafka)
        self.pulsar = Pulsar(self.servers.pulsar, self.servers.admin)

    def connector(self, topic: str) -> Connector:
        return self.bridge.connector(topic, self.pulsar.topic(), configs=USUAL_TIMING)

    def start_and_idle(self) -> None:
        topic = self.kafka.topic(4)
        self.kafka.produce(topic, [b"first"])
        # The brokers' first group and first producer cost them seconds of class loading.
        assert self.bridge.start(self.connector(topic), "--until-caught-up").wait() == 0
        delays = []
        for _ in range(5):
            connector = self.connector(topic)
            target = connector.document["topicName"]
            start = time.time()
            process = self.bridge.start(connector)
            while self.pulsar.stats(target)["msgInCounter"] == 0:
                time.sleep(0.01)
            delays.append(time.time() - start)
            process.stop()
        median, worst = statistics.median(delays), max(delays)
        print(f"first record: {median:.2f} s after the start (median of 5; worst {worst:.2f} s)")

        process = self.bridge.start(self.connector(topic)).wait_until_ready()
        time.sleep(3)
        before = cpu_seconds(process)
        time.sleep(self.seconds)
        share = (cpu_seconds(process) - before) / self.seconds
        print(f"idle: {share:.2%} of a core, {resident_peak_mib(process):.0f} MiB")
        process.stop()

    def backlog(self, partitions: int, size: int, settings: dict[str, object]) -> str:
        """With compression, records shrink about tenfold."""
        topic = self.kafka.topic(partitions)
        noise = RECORD_BYTES // 10 if "compression.type" in settings else RECORD_BYTES
        records = (
            {"value": os.urandom(noise).ljust(RECORD_BYTES), "partition": index // 64 % partitions}
            for index in range(size // RECORD_BYTES)
        )
        self.kafka.produce(topic, records, settings | {"queue.buffering.max.kbytes": 65536})
        return topic

    def outage(self, label: str, topic: str, count: int) -> None:
        """Pulsar stops answering in the middle of the copying, which leaves every buffer full."""
        connectors = [self.connector(topic) for _ in range(count)]
        process = self.bridge.start(*connectors)
        for connector in connectors:
            process.until(
                lambda name=connector.name: process.metric("pulsar_source_written_total", name=name)
            )
        with self.servers.frozen("pulsar"):
            time.sleep(self.seconds)
            threads = psutil.Process(process.pid).num_threads()
            print(
                f"{label}, Pulsar frozen: {resident_peak_mib(process):.0f} MiB, {threads} threads"
            )
            process.kill()

        with self.servers.frozen("pulsar"):
            fresh = [one.update(configs={"groupId": f"{one.group}-2"}) for one in connectors]
            process = self.bridge.start(*fresh)
            time.sleep(self.seconds)
            print(f"{label}, Pulsar absent from the start: {resident_peak_mib(process):.0f} MiB")
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibibytes", type=float, default=2, help="of each backlog")
    parser.add_argument("--seconds", type=float, default=20, help="that each state is held")
    parser.add_argument("--only", action="append", choices=["idle", *OUTAGES])
    options = parser.parse_args()
    size = int(options.gibibytes * 2**30)
    with (
        private_servers() as servers,
        tempfile.TemporaryDirectory() as folder,
        Bridge(servers, Path(folder)) as bridge,
    ):
        servers.start("kafka", "pulsar")
        measure = Measurements(bridge, options.seconds)
        for name in options.only or ["idle", *OUTAGES]:
            if name == "idle":
                measure.start_and_idle()
                continue
            partitions, connectors, settings = OUTAGES[name]
            topic = measure.backlog(partitions, size, settings)
            measure.outage(name, topic, connectors)
            measure.kafka.delete(topic)


if __name__ == "__main__":
    main()
