from collections.abc import Callable

import pytest
from harness.bridge import Bridge
from harness.kafka import Kafka
from harness.pulsar import Pulsar

from .copy import Copy


@pytest.fixture
def new_copy(bridge: Bridge, kafka: Kafka, pulsar: Pulsar) -> Callable[..., Copy]:
    return lambda *arguments, **more: Copy(bridge, kafka, pulsar, *arguments, **more)
