from collections.abc import Iterator

import pytest
from harness.bridge import Bridge
from harness.kafka import Kafka
from harness.pulsar import Pulsar
from harness.servers import Servers

from .copying import Copier
from .stand_in import StandIn


@pytest.fixture(scope="module")
def copy(
    servers: Servers, kafka: Kafka, pulsar: Pulsar, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Copier]:
    with Bridge(servers, tmp_path_factory.mktemp("formats")) as bridge:
        yield Copier(bridge, kafka, pulsar)


@pytest.fixture
def stand_in() -> Iterator[StandIn]:
    with StandIn() as registry:
        yield registry
