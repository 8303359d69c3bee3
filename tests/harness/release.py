"""The first release, whose stored state and running instances every later one must accept."""

import os
import shutil
from pathlib import Path

from .jvm import cached, tool
from .support import ROOT

FIRST_RELEASE = "b66cab5"


def first_release() -> Path:
    """Its binary, which is built from git once unless KAFKA2PULSAR_RELEASE_BIN names it."""
    if given := os.environ.get("KAFKA2PULSAR_RELEASE_BIN"):
        return Path(given).resolve()

    def build(folder: Path) -> None:
        source, archive = folder / "source", folder / "source.zip"
        tool(ROOT, "git", "archive", "--output", archive, FIRST_RELEASE)
        shutil.unpack_archive(archive, source)
        tool(source, "cargo", "build", "--locked", "--target-dir", "target")
        (source / "target/debug/kafka2pulsar").rename(folder / "kafka2pulsar")
        shutil.rmtree(source)
        archive.unlink()

    return cached(f"release-{FIRST_RELEASE}", build) / "kafka2pulsar"
