"""A real Prometheus on the shipped rules, with every time in them shortened."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness.support import LOOPBACK, ROOT, call, eventually, free_port, listens

MONITORING = ROOT / "deploy/monitoring"
# The seconds that a minute of the rules takes.
MINUTE = 2


class Prometheus:
    def __init__(self, url: str, target: str) -> None:
        """`target` is the address that it scrapes."""
        self.url, self.target = url, target
        self.pages: set[str] = set()

    def query(self, expression: str) -> list[Any]:
        found = call("GET", f"{self.url}/api/v1/query?{urlencode({'query': expression})}")
        return list(found["data"]["result"])

    def firing(self) -> set[str]:
        """Also adds the critical ones to `pages`."""
        alerts = [it["metric"] for it in self.query('ALERTS{alertstate="firing"}')]
        names = {it["alertname"].removeprefix("Kafka2Pulsar"): it["severity"] for it in alerts}
        self.pages |= {name for name, severity in names.items() if severity == "critical"}
        return set(names)

    def await_alert(self, name: str) -> None:
        eventually(lambda: name in self.firing(), f"{name} to fire", timeout=180)

    def await_calm(self) -> None:
        eventually(lambda: not self.firing(), "all alerts to clear", timeout=180)


@contextmanager
def prometheus(folder: Path) -> Iterator[Prometheus]:
    rules = (MONITORING / "alerts.yaml").read_text().replace("* 60", f"* {MINUTE}")
    (folder / "rules.yaml").write_text(
        re.sub(r"\b(\d+)m\b", lambda it: f"{int(it[1]) * MINUTE}s", rules)
    )
    port, target = free_port(), f"{LOOPBACK}:{free_port()}"
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "kafka2pulsar", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yaml").write_text(json.dumps(settings))
    command = [
        "prometheus",
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={LOOPBACK}:{port}",
    ]
    with (
        (folder / "prometheus.log").open("w") as log,
        subprocess.Popen(command, stderr=log) as child,
    ):
        try:
            eventually(
                lambda: listens(port) and "ready to receive" in Path(log.name).read_text(),
                "Prometheus",
            )
            yield Prometheus(f"http://{LOOPBACK}:{port}", target)
        finally:
            child.kill()
