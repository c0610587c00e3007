import asyncio
import sys
from pathlib import Path

import psutil
import pytest

from blitzd.core.model import Failure, ModelError
from blitzd.models.litellm_route.child import Children
from tests.support.model_server import say
from tests.support.prompts import ask, settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

FORCED = settings(providers={"openai": {"route": "litellm"}, "anthropic": {"route": "litellm"}})


def workers():
    children = psutil.Process().children()
    return {child for child in children if "blitzd.models.litellm_route.worker" in child.cmdline()}


@pytest.mark.long
async def test_callers_with_different_keys_share_a_child(models, server):
    server.respond(lambda _: say("ok"))
    first = {"OPENAI_API_KEY": "first-key", "OPENAI_BASE_URL": f"{server.url}/v1", "PATH": "/a"}
    second = {"ANTHROPIC_API_KEY": "second-key", "ANTHROPIC_BASE_URL": server.url, "HOME": "/b"}
    await ask(await models.open("openai/m", FORCED, first, Path("/")))
    before = workers()

    await ask(await models.open("anthropic/m", FORCED, second, Path("/")))

    assert workers() == before != set()
    assert "litellm" not in sys.modules


async def test_an_idle_child_ends_and_the_next_call_gets_another():
    children = Children(idle_seconds=0.01)
    idle = children.get({})
    await asyncio.wait([idle.task])

    assert children.get({}) is not idle
    await children.close()


async def test_a_child_that_cannot_start_says_why_in_the_log(tmp_path, monkeypatch, caplog):
    (tmp_path / "litellm.py").write_text("raise SystemExit('broken by made-up-secret')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    child = Children().get({"AWS_SECRET_ACCESS_KEY": "made-up-secret"})

    with pytest.raises(ModelError, match="did not start") as raised:
        async with child.call({}):
            pass

    assert raised.value.failure == Failure.TEMPORARY
    assert "broken by [key]" in caplog.text


DAEMON = """
import asyncio, pathlib, psutil, sys
from blitz.paths import Home
from blitzd.core.concurrency import Clock
from blitzd.models.registry import Models
from blitzd.settings.keys import KeyStore
from tests.support.prompts import ask, settings

async def main(home, url):
    models = Models(KeyStore(Home(home)), Clock())
    own = settings(providers={"local": {"protocol": "openai", "base_url": url}})
    print("aiohttp" in sys.modules, flush=True)
    direct = await models.open("local/m", own, {}, home)
    await ask(direct)
    print(sorted({"openai", "httpx", "litellm"} & sys.modules.keys()), len(psutil.Process().children()))

asyncio.run(main(pathlib.Path(sys.argv[1]), sys.argv[2]))
"""


async def test_the_daemon_loads_only_what_it_needs(tmp_path, server, pytestconfig):
    server.script(say("ok"))
    daemon = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", DAEMON, tmp_path, f"{server.url}/v1"),
        stdout=asyncio.subprocess.PIPE,
        cwd=pytestconfig.rootpath,
    )

    assert (await daemon.communicate())[0] == b"False\n[] 0\n"
