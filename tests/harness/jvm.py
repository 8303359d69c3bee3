"""Fetches jars through Maven, compiles the harness's Java programs, and caches both."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

KAFKA_VERSION = "4.2.2"
PULSAR_VERSION = "4.0.7"
JAVA_CONNECTOR_VERSION = "4.0.8"
REGISTRY_VERSION = "2.3.1.Final"

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kafka2pulsar"

# Tests live too briefly to repay the optimising compiler or a concurrent collector.
LIGHT = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
]

_INTERNALS_PULSAR_USES = {
    "java.base": "java.io java.nio java.util.zip jdk.internal.misc jdk.internal.platform sun.net",
    "java.management": "sun.management",
    "jdk.management": "com.sun.management.internal",
}
PULSAR_OPTIONS = [
    f"-Dlog4j.configurationFile={HERE / 'java' / 'log4j2.properties'}",
    *(
        f"--add-opens={module}/{package}=ALL-UNNAMED"
        for module, packages in _INTERNALS_PULSAR_USES.items()
        for package in packages.split()
    ),
]


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """The cache's folder of that name, filled once even if several processes ask together."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / name
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"preparing {name}", file=sys.stderr)
            draft = CACHE / f"{name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


def _digest(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def tool(folder: Path, *command: str | Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def classpath(pom: str, version: str) -> str:
    """All that `maven/<pom>.xml` needs at run time."""
    source = HERE / "maven" / f"{pom}.xml"

    def resolve(folder: Path) -> None:
        shutil.copy(source, folder / "pom.xml")
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=."]
        tool(folder, "mvn", "-B", "-q", f"-Dserver.version={version}", *goal)

    return f"{cached(f'{pom}-{version}-{_digest(source)}', resolve)}/*"


def artifact(coordinates: str) -> Path:
    """One file, named as `group:artifact:version[:type:classifier]`."""
    goal = ["dependency:copy", f"-Dartifact={coordinates}", "-DoutputDirectory=."]
    _, name, version, *_ = coordinates.split(":")

    def fetch(folder: Path) -> None:
        shutil.copy(HERE / "maven" / "empty.xml", folder / "pom.xml")
        tool(folder, "mvn", "-B", "-q", *goal)

    return next(cached(f"{name}-{version}", fetch).glob(f"{name}-*"))


def registry_jar() -> Path:
    def unpack(folder: Path) -> None:
        packed = artifact(f"io.apicurio:apicurio-registry-app:{REGISTRY_VERSION}:tar.gz:all")
        with tarfile.open(packed) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)

    return next(cached(f"registry-{REGISTRY_VERSION}", unpack).glob("*-runner.jar"))


def java_connector_archive() -> Path:
    return artifact(f"org.apache.pulsar:pulsar-io-kafka:{JAVA_CONNECTOR_VERSION}")


def java_connector_classpath() -> str:
    folder = cached(
        f"java-connector-{JAVA_CONNECTOR_VERSION}",
        lambda folder: shutil.unpack_archive(java_connector_archive(), folder, "zip"),
    )
    return f"{folder}:{folder}/META-INF/bundled-dependencies/*"


def compiled(source: Path, libraries: str) -> Path:
    """The folder of its classes."""
    command = ["javac", "-proc:none", "-d", ".", "-cp", libraries, str(source)]
    return cached(f"{source.stem}-{_digest(source)}", lambda folder: tool(folder, *command))


def program(name: str, options: list[str] = LIGHT, more: str = "") -> list[str]:
    """The command that runs `java/<name>.java`, with Apache's Pulsar client and `more` at hand."""
    runner = artifact(f"org.apache.pulsar:pulsar-functions-local-runner-original:{PULSAR_VERSION}")
    libraries = f"{runner}:{classpath('pulsar', PULSAR_VERSION)}"
    sources = sorted((HERE / "java").glob("*.java"))
    classes = cached(
        f"classes-{_digest(*sources)}",
        lambda folder: tool(folder, "javac", "-proc:none", "-d", ".", "-cp", libraries, *sources),
    )
    return ["java", *options, *PULSAR_OPTIONS, "-cp", f"{classes}:{libraries}:{more}", name]
