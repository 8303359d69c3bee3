"""The two ways to run a server: its maker's jars, or its maker's container image."""

import os
import signal
import string
import subprocess
from functools import cache
from pathlib import Path

from . import jvm
from .support import LOOPBACK, eventually

CLUSTER_ID = "azJwLXRlc3QtY2x1c3Rlcg"
SETTINGS_FILE = "settings.properties"
_PULSAR_CLUSTER_MAINS = {
    "zookeeper": ["org.apache.zookeeper.server.ZooKeeperServerMain"],
    "bookie": ["org.apache.bookkeeper.server.Main", "--conf"],
    "pulsar": ["org.apache.pulsar.PulsarBrokerStarter", "--broker-conf"],
}


@cache
def docker_answers() -> bool:
    try:
        return all(
            subprocess.run(command, capture_output=True, timeout=20, check=False).returncode == 0
            for command in (["docker", "info"], ["docker", "compose", "version"])
        )
    except (OSError, subprocess.TimeoutExpired):
        return False


class Jars:
    """Each server is a JVM that works in `<folder>/<name>`, and outlives whoever started it."""

    bind = LOOPBACK

    def __init__(self, folder: Path, pulsar_version: str, options: list[str]) -> None:
        # Folders of classes that Kafka's settings name.
        self.kafka_plugins: list[Path] = []
        self._folder = folder
        self._pulsar_version = pulsar_version
        self._options = options

    def launch(self, name: str) -> None:
        home = self._folder / name
        command = self._command(name, home / SETTINGS_FILE)
        with (home / "log").open("a") as log:
            # The shell exits at once, so that no dead server lingers as our zombie.
            subprocess.run(
                ["sh", "-c", '"$@" & echo $! > pid', "sh", *command],
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                check=True,
            )
        eventually(lambda: self.runs(name), f"{name}'s JVM", timeout=20)

    def _command(self, name: str, settings: Path) -> list[str]:
        java = ["java", self._marker(name), *self._options]
        if name.startswith(("kafka", "controller")):
            java += ["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
            paths = [jvm.classpath("kafka", jvm.KAFKA_VERSION), *map(str, self.kafka_plugins)]
            java += ["-cp", ":".join(paths)]
            if not (settings.parent / "data").exists():
                arguments = ["format", "--cluster-id", CLUSTER_ID, "--config", str(settings)]
                subprocess.run(
                    [*java, "kafka.tools.StorageTool", *arguments],
                    cwd=settings.parent,
                    stdout=subprocess.DEVNULL,
                    check=True,
                )
            return [*java, "kafka.Kafka", str(settings)]
        if name == "registry":
            properties = [f"-D{line}" for line in settings.read_text().splitlines()]
            return [*java, "-Xmx512m", *properties, "-jar", str(jvm.registry_jar())]
        if name == "pulsar":
            arguments = ["--config", str(settings), "--no-functions-worker", "--no-stream-storage"]
            main = ["org.apache.pulsar.PulsarStandaloneStarter", *arguments]
        else:
            main = [*_PULSAR_CLUSTER_MAINS[name.rstrip(string.digits)], str(settings)]
        return [*java, *self.pulsar_options(), *main]

    def pulsar_options(self) -> list[str]:
        """What a JVM needs to run any of Pulsar's programs."""
        memory = ["-Xmx2g", "-XX:MaxDirectMemorySize=2g"]
        return [*memory, *jvm.PULSAR_OPTIONS, "-cp", jvm.classpath("pulsar", self._pulsar_version)]

    def _marker(self, name: str) -> str:
        return f"-Dkafka2pulsar.server={self._folder / name}"

    def pid(self, name: str) -> int | None:
        """None unless the recorded id still is that server's: ids are reused."""
        try:
            pid = (self._folder / name / "pid").read_text().strip()
        except FileNotFoundError:
            return None
        listing = subprocess.run(
            ["ps", "-ww", "-o", "command=", "-p", pid], capture_output=True, text=True, check=False
        )
        return int(pid) if self._marker(name) in listing.stdout else None

    def runs(self, name: str) -> bool:
        return self.pid(name) is not None

    def send(self, name: str, which: signal.Signals) -> None:
        if pid := self.pid(name):
            os.kill(pid, which)

    def log(self, name: str) -> str:
        return (self._folder / name / "log").read_text(errors="replace")

    def remove(self) -> None:
        """The servers keep nothing outside the slot's folder."""


class Containers:
    """Each server is a service of `compose.yaml`, given the same settings file as its jars."""

    bind = "0.0.0.0"

    def __init__(self, folder: Path, pulsar_version: str, ports: dict[str, str]) -> None:
        self._project = folder.name
        self._environment = {
            **os.environ,
            **{f"{name.upper()}_PORTS": span for name, span in ports.items()},
            "SLOT_FOLDER": str(folder),
            "CLUSTER_ID": CLUSTER_ID,
            "KAFKA_VERSION": jvm.KAFKA_VERSION,
            "PULSAR_VERSION": pulsar_version,
            "REGISTRY_VERSION": jvm.REGISTRY_VERSION,
        }

    def _compose(self, *arguments: str) -> str:
        file = Path(__file__).with_name("compose.yaml")
        command = ["docker", "compose", "--file", str(file), "--project-name", self._project]
        return subprocess.check_output([*command, *arguments], env=self._environment, text=True)

    def launch(self, name: str) -> None:
        self._compose("up", "--detach", "--no-recreate", name)

    def runs(self, name: str) -> bool:
        return bool(self._compose("ps", "--quiet", "--status", "running", name).strip())

    def send(self, name: str, which: signal.Signals) -> None:
        if self.runs(name):
            self._compose("kill", "--signal", which.name, name)

    def log(self, name: str) -> str:
        return self._compose("logs", "--no-color", name)

    def remove(self) -> None:
        self._compose("down", "--volumes")
