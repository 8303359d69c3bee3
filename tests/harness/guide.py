"""A page of the manual, as commands to run."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any, Self

from .support import ROOT, unique


@dataclass
class Guide:
    text: str
    environment: dict[str, str] = field(default_factory=dict)
    tenant: str = ""

    @classmethod
    def of_migration(cls, servers: Any) -> Self:
        """With a tenant of its own."""
        tenant = unique("tenant")
        environment = {
            "KAFKA_BOOTSTRAP_SERVERS": servers.kafka,
            "SCHEMA_REGISTRY_URL": servers.registry,
            "PULSAR_URL": servers.pulsar,
            "PULSAR_ADMIN_URL": servers.admin,
        }
        text = (ROOT / "docs/migration.md").read_text().replace("acme", tenant)
        return cls(text, environment, tenant)

    def blocks(self, language: str) -> list[str]:
        return re.findall(rf"```{language}\n(.*?)```", self.text, re.DOTALL)

    @property
    def yaml(self) -> str:
        return self.blocks("yaml")[0]

    def python(self) -> dict[str, Any]:
        """What its Python code defines."""
        names: dict[str, Any] = {}
        exec("\n".join(self.blocks("python")), names)
        return names

    def commands(self, since: str = "", until: str = "\0") -> list[list[str]]:
        """The arguments of each command between two pieces of text."""
        part = self.text[self.text.index(since) :].split(until)[0]
        blocks = re.findall(r"```sh\n(.*?)```", part, re.DOTALL)
        return [shlex.split(line)[1:] for block in blocks for line in block.splitlines()]

    def target(self, topic: str) -> str:
        return f"persistent://{self.tenant}/kafka/{topic}"
