from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from .aws import Aws


@pytest.fixture(scope="module")
def keys(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("keys")


@pytest.fixture
def aws(keys: Path) -> Iterator[Aws]:
    with closing(Aws(keys)) as services:
        yield services
