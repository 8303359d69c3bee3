"""Fixtures. A module that overrides `servers` points all the others at its own set."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from harness.bridge import Bridge
from harness.feed import Feed
from harness.kafka import Kafka
from harness.proxy import Proxy
from harness.pulsar import Pulsar
from harness.registry import Registry
from harness.route import AT_LEAST_ONCE, LOSSLESS, Route
from harness.servers import NAMES, Servers

# No test may ask a cloud's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--slow", action="store_true", help="only the tests that are marked slow")
    parser.addoption("--long-chaos", action="store_true", help="over 100 faults, 5 million records")
    parser.addoption("--chaos-seed", type=int, help="repeats the order of an earlier run's faults")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Slow tests run under `--slow`, or when they are chosen with `::`, `-k` or `-m`."""
    named = any("::" in argument for argument in config.args)
    wants_slow = config.getoption("slow")
    if not wants_slow and (named or config.option.keyword or config.option.markexpr):
        return
    others = [item for item in items if bool(item.get_closest_marker("slow")) != wants_slow]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


@pytest.fixture(scope="session")
def servers() -> Servers:
    """The shared set, which no test may stop or reconfigure."""
    shared = Servers()
    if down := [name for name in NAMES if not shared.serves(name)]:
        pytest.fail(f"not running: {', '.join(down)}. Run `scripts/servers start`", pytrace=False)
    return shared


@pytest.fixture(scope="module")
def kafka(servers: Servers) -> Kafka:
    return Kafka(servers.kafka)


@pytest.fixture(scope="module")
def pulsar(servers: Servers) -> Pulsar:
    return Pulsar(servers.pulsar, servers.admin)


@pytest.fixture(scope="module")
def registry(servers: Servers) -> Registry:
    return Registry(servers.registry)


@pytest.fixture
def bridge(servers: Servers, tmp_path: Path) -> Iterator[Bridge]:
    with Bridge(servers, tmp_path) as bridge:
        yield bridge
    for process in bridge.processes:
        print(f"--- bridge {process.pid}\n{process.log[-6000:]}")


@pytest.fixture
def new_route(bridge: Bridge, kafka: Kafka, pulsar: Pulsar) -> Callable[..., Route]:
    """Makes a `Route` from a new Kafka topic of `sources` partitions."""

    def make(guarantee: str = AT_LEAST_ONCE, sources: int = 1, **more: Any) -> Route:
        return Route(bridge, pulsar, Feed(kafka, sources), guarantee, **more)

    return make


@pytest.fixture(params=LOSSLESS)
def guarantee(request: pytest.FixtureRequest) -> str:
    """Runs the test under each guarantee that loses nothing."""
    return str(request.param)


@pytest.fixture
def kafka_proxy(servers: Servers) -> Iterator[Proxy]:
    """A client that starts from this proxy's address stays behind it."""
    with Proxy(servers.ports.kafka_behind_proxy, servers.ports.kafka_proxy) as proxy:
        yield proxy


@pytest.fixture
def pulsar_proxy(servers: Servers) -> Iterator[Proxy]:
    """A client stays behind this proxy if it also has `listenerName: proxied`."""
    with Proxy(servers.ports.pulsar, servers.ports.pulsar_proxy) as proxy:
        yield proxy
