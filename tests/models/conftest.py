"""The tests here share one event loop, so that they can share one litellm child."""

from collections.abc import AsyncIterator
from pathlib import Path

import pytest
import pytest_asyncio

from blitz.paths import Home
from blitzd.core.concurrency import Clock
from blitzd.models.registry import Models
from blitzd.settings.keys import KeyStore
from tests.support.model_server import ModelServer
from tests.support.prompts import settings


@pytest.fixture(scope="session")
def shared_keys(tmp_path_factory):
    return KeyStore(Home(tmp_path_factory.mktemp("home")))


@pytest_asyncio.fixture(loop_scope="session")
async def keys(shared_keys):
    yield shared_keys
    for provider in await shared_keys.all():
        await shared_keys.delete(provider)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def models(shared_keys) -> AsyncIterator[Models]:
    models = Models(shared_keys, Clock())
    yield models
    await models.close()


@pytest_asyncio.fixture(loop_scope="session")
async def server() -> AsyncIterator[ModelServer]:
    async with ModelServer() as server:
        yield server
    assert server.rejections == []


@pytest.fixture(params=["openai", "anthropic"])
def protocol(request):
    return request.param


@pytest.fixture(params=["auto", "litellm"], ids=["direct", "litellm"])
def route(request):
    return request.param


@pytest.fixture
def local(models, server, protocol, route):
    """Opens a model of the provider `local`, which is the server. Whatever uses it runs on both routes."""

    async def open_local(name="m", *, env=None, effort=None, tuning=None, **provider):
        provider.setdefault("route", route)
        chosen = settings(
            providers={"local": {"protocol": protocol, "base_url": f"{server.url}/v1", **provider}},
            model_settings={f"local/{name}": tuning or {}},
        )
        return await models.open(f"local/{name}", chosen, env or {}, Path("/"), effort)

    return open_local
