from collections.abc import Callable
from typing import Any

import pytest
from harness.route import Route
from harness.servers import Servers


@pytest.fixture
def new_route(new_route: Callable[..., Route]) -> Callable[..., Route]:
    """Also takes the file's `pulsar` section."""

    def make(*arguments: Any, pulsar: dict[str, Any] | None = None, **more: Any) -> Route:
        route = new_route(*arguments, **more)
        route.connector.update(pulsar=pulsar or {})
        return route

    return make


@pytest.fixture
def admin(servers: Servers) -> dict[str, Any]:
    """The keys that give a file the admin API."""
    return {"pulsar": {"adminUrl": servers.admin}}
