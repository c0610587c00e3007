import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support.blitz import Blitz, Installation, sandbox_works
from tests.support.model_server import ModelServer
from tests.support.shop import Counter, Shop
from tests.support.terminal import Terminal


@pytest.fixture
async def model():
    async with ModelServer() as server:
        yield server
    assert server.rejections == []


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path.resolve() / "shop"
    subprocess.run(["git", "init", "-q", folder], check=True, env={"PATH": os.environ["PATH"]})
    return folder


@pytest.fixture(scope="session")
def shared_installation(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("shared").resolve())
    installation.start()
    yield installation
    installation.stop()


@pytest.fixture(scope="session")
def unprivileged_installation(tmp_path_factory):
    """A user namespace drops root's id and capabilities, yet leaves this Python readable wherever it is."""
    installation = Installation(tmp_path_factory.mktemp("unprivileged").resolve())
    installation.start("unshare", "--map-user=65534", "--map-group=65534")
    assert "CapEff:\t0000000000000000" in Path(f"/proc/{installation.daemon.pid}/status").read_text()
    yield installation
    installation.stop()


@pytest.fixture
def installation(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'shared')}_installation")


@asynccontextmanager
async def _using(installation, workspace, model):
    handle = Blitz(installation, workspace, model.url)
    with handle.client:
        yield handle
        if handle.client.is_up():
            await handle.stop_all()
        shutil.rmtree(handle.home.root / "agents", ignore_errors=True)


@pytest.fixture
async def blitz(installation, workspace, model):
    """Tests share a daemon, because one takes a second to start."""
    async with _using(installation, workspace, model) as handle:
        yield handle


@pytest.fixture
def home_name():
    return "blitz"


@pytest.fixture
async def fresh(request, tmp_path, workspace, model, home_name):
    """A home of the test's own, with no daemon yet."""
    cold = any(request.node.get_closest_marker(name) for name in ("cold_start", "ecosystems", "page"))
    installation = Installation(tmp_path.resolve() / "fresh", home_name, forks_daemon=not cold)
    try:
        async with _using(installation, workspace, model) as handle:
            yield handle
    finally:
        installation.stop()


@pytest.fixture
def sandboxed(lack):
    if not sandbox_works():
        lack("the sandbox does not work here")


@pytest.fixture(params=["openai", "anthropic"])
def protocol(request, blitz):
    blitz.configure(protocol=request.param)
    return request.param


@pytest.fixture
def terminal(blitz):
    opened = []

    def open_terminal(*args, **options):
        opened.append(Terminal(blitz, *args, **options))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.close()


@pytest.fixture
def shop(blitz, model):
    return Shop(blitz, model)


@pytest.fixture
def counter(blitz, tmp_path):
    return Counter(blitz, tmp_path.resolve() / "counted")


@pytest.fixture
def claude_folder(blitz, tmp_path):
    """The user's own ~/.claude, apart from the home that tests share."""
    folder = tmp_path.resolve() / "claude"
    folder.mkdir()
    blitz.env["CLAUDE_CONFIG_DIR"] = str(folder)
    return folder
