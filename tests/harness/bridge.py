"""Writes connector files, and runs the binary on them as a user would."""

import json
import os
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from .servers import Servers
from .support import LOOPBACK, ROOT, eventually, fetch, free_port, unique

# As `configs`, gives the defaults of a file that sets nothing in place of the tests' quick ones.
USUAL_TIMING = {"sessionTimeoutMs": None, "heartbeatIntervalMs": None}


def binary() -> Path:
    path = Path(os.environ.get("KAFKA2PULSAR_BIN", ROOT / "target/debug/kafka2pulsar")).resolve()
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `cargo build`, or set KAFKA2PULSAR_BIN")
    return path


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Maps merge at every depth, and None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result


@dataclass
class Connector:
    """A connector file. Pass it wherever a path is wanted."""

    path: Path
    document: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return str(self.document["name"])

    @property
    def group(self) -> str:
        return str(self.document["configs"]["groupId"])

    def update(self, **changes: Any) -> Self:
        self.document = merged(self.document, changes)
        self.path.write_text(yaml.safe_dump(self.document, sort_keys=False))
        return self


Argument = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    def json(self) -> Any:
        return json.loads(self.stdout)


class Process:
    """A running bridge. Every wait fails at once if the bridge exits first."""

    def __init__(self, command: list[Argument], log: Path, env: dict[str, str], http: str) -> None:
        self.http = http
        self._log = log
        with log.open("w") as output:
            self._child = subprocess.Popen(
                command, cwd=log.parent, env=env, stdout=output, stderr=output
            )
        self.pid = self._child.pid

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def assert_running(self) -> None:
        if not self.running:
            raise AssertionError(f"exit {self.wait()}:\n{self.log[-3000:]}")

    def send(self, which: signal.Signals) -> None:
        self._child.send_signal(which)

    def wait(self, timeout: float = 120) -> int:
        """The exit code."""
        return self._child.wait(timeout)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.send(how)
        return self.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def until(self, probe: Any, what: str = "a condition", timeout: float = 120) -> Any:
        """Waits until `probe()` gives something true, and returns that."""

        def check() -> Any:
            was_running = self.running
            if not (found := probe()) and not was_running:
                raise AssertionError(f"exit {self.wait()} before {what}:\n{self.log[-3000:]}")
            return found

        return eventually(check, what, timeout)

    def wait_for_log(self, pattern: str) -> None:
        self.until(lambda: re.search(pattern, self.log), f"a log line like {pattern!r}")

    def get(self, path: str) -> tuple[int, str]:
        """The status and text of an HTTP endpoint. The status is 0 while nothing listens."""
        try:
            return fetch(f"{self.http}{path}", timeout=30)
        except OSError:
            return 0, ""

    @property
    def ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def wait_until_ready(self) -> Self:
        self.until(lambda: self.ready, "/readyz")
        return self

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the series of that name that have those labels."""
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for have, value in series if all(one in have for one in wanted))


class Bridge:
    """Keeps files and logs in `folder`, and kills what it started on leaving a `with` block."""

    def __init__(self, servers: Servers, folder: Path) -> None:
        self.servers = servers
        self.folder = folder
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()

    def connector(self, topic: str | None, target: str, **changes: Any) -> Connector:
        """Writes a file with a new group. `changes` are merged over it, as `merged` does."""
        name = changes.get("name") or unique("connector")
        document = {
            "name": name,
            "topicName": target,
            "configs": {
                "bootstrapServers": self.servers.kafka,
                "groupId": unique("group"),
                # A killed bridge's partitions are free again after this long.
                "sessionTimeoutMs": 6000,
                "heartbeatIntervalMs": 500,
                **({"topic": topic} if topic else {}),
            },
            "pulsar": {"serviceUrl": self.servers.pulsar},
        }
        return Connector(self.folder / f"{name}.yaml", document).update(**changes)

    def run(
        self, *arguments: Argument, env: dict[str, str] | None = None, timeout: float = 180
    ) -> Result:
        """Runs any command to its end."""
        done = subprocess.run(
            [binary(), *arguments],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
        print(done.stderr[-6000:])  # pytest shows it if the test fails
        return Result(done.returncode, done.stdout, done.stderr)

    def catch_up(
        self, *arguments: Argument, code: int = 0, env: dict[str, str] | None = None
    ) -> Result:
        """`run --until-caught-up`, which must exit with `code`."""
        result = self.run("run", *arguments, "--until-caught-up", env=env)
        if result.code != code:
            raise AssertionError(f"exit {result.code}, not {code}:\n{result.stderr[-3000:]}")
        return result

    def start(
        self,
        *arguments: Argument,
        command: str = "run",
        env: dict[str, str] | None = None,
        program: Path | None = None,
    ) -> Process:
        """Starts `run` in the background, with `--http` on a free port."""
        address = f"{LOOPBACK}:{free_port()}"
        return self.spawn(
            [program or binary(), command, *arguments, "--http", address], env, f"http://{address}"
        )

    def spawn(
        self, command: list[Argument], env: dict[str, str] | None = None, http: str = ""
    ) -> Process:
        log = self.folder / f"bridge-{len(self.processes)}.log"
        process = Process(command, log, {**os.environ, **(env or {})}, http)
        self.processes.append(process)
        return process
