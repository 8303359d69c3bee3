"""A PostgreSQL server, and Debezium capturing it in a Kafka Connect worker."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from . import jvm
from .support import eventually, free_port


def _postgres_program(name: str) -> Path:
    """Debian keeps the server's programs off the PATH."""
    folders = [str(it) for it in Path("/usr/lib/postgresql").glob("*/bin")]
    found = shutil.which("initdb", path=os.pathsep.join([*folders, os.environ["PATH"]]))
    if found is None:
        raise RuntimeError("PostgreSQL is missing. `scripts/test --slow` installs it")
    return Path(found).resolve().with_name(name)


class Postgres:
    def __init__(self, port: int) -> None:
        self.port = port

    def _psql(self, sql: str) -> subprocess.CompletedProcess[str]:
        server = ["--host", "127.0.0.1", "--port", str(self.port), "--username", "postgres"]
        options = ["--no-psqlrc", "--tuples-only", "--no-align", "--set", "ON_ERROR_STOP=1"]
        command = [str(_postgres_program("psql")), *server, *options]
        return subprocess.run(command, input=sql, capture_output=True, text=True, check=False)

    def is_up(self) -> bool:
        return self._psql("SELECT 1").returncode == 0

    def run(self, sql: str) -> str:
        """Each statement is a transaction of its own."""
        done = self._psql(sql)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout

    def rows(self, query: str) -> list[dict[str, Any]]:
        lines = self.run(f"SELECT to_json(result) FROM ({query}) result").splitlines()
        return [json.loads(line, parse_float=Decimal) for line in lines]


@contextmanager
def postgres() -> Iterator[Postgres]:
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        server = Postgres(free_port())
        initdb = [str(_postgres_program("initdb")), "-D", "data", "-U", "postgres", "-E", "UTF8"]
        subprocess.run(initdb, cwd=folder, user=user, check=True, capture_output=True)
        command = [str(_postgres_program("postgres")), "-D", "data", "-p", str(server.port)]
        command += ["-h", "127.0.0.1", "-k", folder, "-c", "wal_level=logical"]
        with subprocess.Popen(command, cwd=folder, user=user) as process:
            try:
                eventually(server.is_up, "PostgreSQL to start")
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)


@contextmanager
def capturing(
    database: Postgres, kafka: str, folder: Path, connectors: dict[str, dict[str, str]]
) -> Iterator[None]:
    """Runs a connector for each topic prefix, with those settings over Debezium's defaults."""
    converter = "org.apache.kafka.connect.json.JsonConverter"
    files = {
        "worker": {
            "bootstrap.servers": kafka,
            "key.converter": converter,
            "value.converter": converter,
            "offset.storage.file.filename": "offsets",
            "listeners": f"http://127.0.0.1:{free_port()}",
            "plugin.discovery": "service_load",
        }
    }
    for prefix, settings in connectors.items():
        name = prefix.replace("-", "_")
        files[prefix] = {
            "name": prefix,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": str(database.port),
            "database.user": "postgres",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "slot.name": name,
            "publication.name": name,
            "topic.prefix": prefix,
            "topic.creation.default.partitions": "3",
            "topic.creation.default.replication.factor": "1",
            **settings,
        }
    for name, properties in files.items():
        (folder / name).write_text("".join(f"{key}={it}\n" for key, it in properties.items()))
    command = ["java", *jvm.LIGHT, "-Xmx512m", "-cp", jvm.classpath("connect", jvm.KAFKA_VERSION)]
    command += ["org.apache.kafka.connect.cli.ConnectStandalone", *files]
    log = folder / "connect.log"

    def is_streaming() -> bool:
        if worker.poll() is not None:
            raise RuntimeError(f"Kafka Connect ended:\n{log.read_text()[-4000:]}")
        return len(
            database.rows("SELECT pid FROM pg_stat_replication WHERE state = 'streaming'")
        ) == len(connectors)

    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as worker,
    ):
        try:
            eventually(is_streaming, "Debezium to finish its snapshots")
            yield
        finally:
            worker.kill()
