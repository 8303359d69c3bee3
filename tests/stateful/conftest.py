from functools import partial

import pytest
from harness.bridge import Bridge
from harness.kafka import Kafka
from harness.pulsar import Pulsar

from .scene import Scene


@pytest.fixture
def new_scene(bridge: Bridge, kafka: Kafka, pulsar: Pulsar) -> partial[Scene]:
    return partial(Scene, bridge, kafka, pulsar)
