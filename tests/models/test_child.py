import asyncio
import sys
from pathlib import Path

import psutil
import pytest

from blitzd.core.clock import Clock
from blitzd.core.model import Failure, ModelError
from blitzd.models.litellm_route.children import Children
from blitzd.models.registry import Models
from tests.support.model_server import hang, say
from tests.support.prompts import ask, failure, settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

FORCED = settings(providers={"openai": {"route": "litellm"}, "anthropic": {"route": "litellm"}})


def workers():
    children = psutil.Process().children()
    return {child for child in children if "blitzd.models.litellm_route.worker" in child.cmdline()}


async def test_callers_share_a_child_that_is_replaced_when_it_dies(keys, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-daemon-s-own")
    models, before = Models(keys, Clock()), workers()
    callers = [
        ("openai/m", {"OPENAI_API_KEY": "first-key", "OPENAI_BASE_URL": f"{server.url}/v1", "PATH": "/a"}),
        ("anthropic/m", {"ANTHROPIC_API_KEY": "second-key", "ANTHROPIC_BASE_URL": server.url, "HOME": "/b"}),
    ]
    try:
        first, second = [await models.open(name, FORCED, env, Path("/")) for name, env in callers]
        server.script(hang(), say("again"))
        doomed = asyncio.create_task(failure(first))
        await server.until_requests(1)
        (child,) = workers() - before
        assert not [name for name in child.environ() if "KEY" in name]

        child.kill()

        assert (await doomed).failure == Failure.CUT
        assert (await ask(second)).text == "again"
    finally:
        await models.close()
    assert workers() == before


async def test_an_idle_child_ends_and_the_next_call_gets_another():
    children = Children(idle_seconds=0.01)
    idle = children.get({})
    await asyncio.wait([idle.life])

    assert children.get({}) is not idle
    await children.close()


async def test_a_child_that_cannot_start_says_why_in_the_log(tmp_path, monkeypatch, caplog):
    (tmp_path / "litellm.py").write_text("raise SystemExit('broken by made-up-secret')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    child = Children().get({"AWS_SECRET_ACCESS_KEY": "made-up-secret"})

    with pytest.raises(ModelError, match="did not start") as raised:
        async with child.call({}):
            pass

    assert raised.value.failure == Failure.REFUSED
    assert "broken by [key]" in caplog.text


DAEMON = """
import asyncio, pathlib, sys
from blitz.paths import Home
from blitzd.core.clock import Clock
from blitzd.models.registry import Models
from blitzd.settings.keys import KeyStore
from tests.support.prompts import ask, settings

async def main(home, url):
    models = Models(KeyStore(Home(home)), Clock())
    forced = settings(providers={"openai": {"route": "litellm"}})
    model = await models.open("openai/m", forced, {"OPENAI_BASE_URL": url}, home)
    await ask(model)
    print("litellm" in sys.modules, flush=True)
    await ask(model)

asyncio.run(main(pathlib.Path(sys.argv[1]), sys.argv[2]))
"""


async def test_the_daemon_never_loads_litellm_and_its_death_ends_the_child(tmp_path, server, pytestconfig):
    server.script(say("ok"), hang())
    daemon = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", DAEMON, tmp_path, f"{server.url}/v1"),
        stdout=asyncio.subprocess.PIPE,
        cwd=pytestconfig.rootpath,
    )
    try:
        assert await daemon.stdout.readline() == b"False\n"
        await server.until_requests(2)
    finally:
        daemon.kill()
        await daemon.wait()

    # Only the child holds this stream, and nothing but its exit would close it.
    await server.until_closed()
