"""The README's first command, less its set-up."""

import os
import subprocess
import sys

from harness.support import ROOT


def test_the_demo_shows_orders_headers_and_a_tombstone_in_pulsar():
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, ROOT / "scripts/demo.py"]

    output = subprocess.check_output(command, env=environment, text=True, timeout=600)

    arrived = output.partition("What Pulsar's Java client reads")[2]
    assert 'key=2 value={"item": "mug", "quantity": 4, "note": "a gift"}' in arrived
    assert '__kafka_headers=[["via","d2Vi"],"via"]' in arrived
    assert "headers: [('via', b'web'), ('via', b'checkout')]" in arrived
    assert "key=1 value=null" in arrived
    assert "  groupId: orders-bridge" in output and "KEY_VALUE of INT64 and AVRO" in output
    assert output.endswith("docs/migration.md.\n")
