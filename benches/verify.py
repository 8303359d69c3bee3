"""Measures the time and peak memory of a large copy, and of `verify` and `restore` on it."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import stand as stands
from harness.bridge import Argument, binary
from timing import OURS

PARTITIONS = 4
VALUE_BYTES = 100
# getrusage counts bytes on macOS, and KiB elsewhere.
RSS_UNITS_A_MIB = 2**20 if sys.platform == "darwin" else 2**10


def measured(command: str, *arguments: Argument) -> str:
    """Prints a row for the command, and returns its output."""
    with tempfile.TemporaryFile() as output:
        start = time.monotonic()
        child = subprocess.Popen([binary(), command, *arguments], stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - start
        output.seek(0)
        report = output.read().decode()
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise RuntimeError(f"{command} exited with {child.returncode}:\n{report[:3000]}")
    cpu_seconds, peak_mib = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / RSS_UNITS_A_MIB
    print(f"| {command} | {seconds:.1f} | {cpu_seconds:.1f} | {peak_mib:.0f} |", flush=True)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    records = parser.parse_args().records
    with stands.started(1, [OURS]) as stand:
        topic, target = stand.fill(PARTITIONS, records, VALUE_BYTES), stand.pulsar.topic(PARTITIONS)
        connector = stand.bridge.connector(topic, target)
        print("| Command | Seconds | CPU seconds | Peak MiB |\n|---|---:|---:|---:|")
        measured("run", connector, "--until-caught-up")
        [verified] = json.loads(measured("verify", connector, "--strict", "--json"))
        back = stand.kafka.topic(PARTITIONS)
        measured("restore", connector, "--from", target, "--to", back)
        counts = (verified["compared"], sum(stand.kafka.ends(back)))
        if counts != (records, records):
            raise RuntimeError(f"of {records} records, these were compared and restored: {counts}")


if __name__ == "__main__":
    main()
