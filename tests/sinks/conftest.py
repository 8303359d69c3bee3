from collections.abc import Callable

import pytest
from harness.bridge import Bridge
from harness.kafka import Kafka
from harness.pulsar import Pulsar
from harness.sink import Sink


@pytest.fixture
def new_sink(bridge: Bridge, kafka: Kafka, pulsar: Pulsar) -> Callable[..., Sink]:
    return lambda *arguments, **more: Sink(bridge, kafka, pulsar, *arguments, **more)
