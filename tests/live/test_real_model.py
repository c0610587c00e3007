"""A real model drives Blitz. See CONTRIBUTING.md for the variables that name it."""

import os
import secrets

import pytest

from tests.support.blitz import Blitz, Installation

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

# Small enough for a model that runs on a CPU.
AGENT = "---\ntools: [read_file, create_file]\n---\nYou are a helpful assistant."


@pytest.fixture(params=["auto", "litellm"], ids=["direct", "litellm"])
def route(request):
    return request.param


@pytest.fixture(params=os.environ.get("BLITZ_LIVE_PROTOCOLS", "openai,anthropic").split(","))
def live(request, route, tmp_path):
    url, name = os.environ.get("BLITZ_LIVE_URL"), os.environ.get("BLITZ_LIVE_MODEL")
    if not url or not name:
        pytest.fail(
            "Set BLITZ_LIVE_URL and BLITZ_LIVE_MODEL to the server and the model to use.", pytrace=False
        )
    installation = Installation(tmp_path.resolve())
    blitz = Blitz(installation, tmp_path.resolve() / "work", url.rstrip("/").removesuffix("/v1"))
    blitz.env.update(BLITZ_MODEL=f"test/{name}", BLITZ_AGENT="tiny")
    key = {"LIVE_KEY": os.environ["BLITZ_LIVE_KEY"]} if "BLITZ_LIVE_KEY" in os.environ else {}
    blitz.env.update(key)
    blitz.configure(
        f'[model_settings."test/{name}"]\ncontext_window = 8192\ntemperature = 0\nmax_tokens = 1024',
        provider=f'route = "{route}"\n' + ('api_key_env = "LIVE_KEY"' if key else ""),
        protocol=request.param,
    )
    blitz.workspace.mkdir()
    (blitz.home.root / "agents").mkdir()
    (blitz.home.root / "agents/tiny.md").write_text(AGENT)
    with blitz.client:
        yield blitz
    installation.stop()


async def in_background(blitz, prompt):
    run = (await blitz.cli("--bg", "--max-turns", "6", prompt)).out.strip()
    ended = (await blitz.cli("wait", run, "--json")).json
    assert ended["state"] == "done", (await blitz.cli("logs", "-v", run)).out
    return ended


async def test_it_reads_a_file(live):
    colour = secrets.choice(["green", "purple", "orange"])
    live.write("notes.txt", f"color: {colour}\n")

    run = await in_background(live, "Read the file notes.txt and tell me the color.")

    assert colour in run["result"].lower()
    assert run["input_tokens"] > 0


async def test_it_creates_a_file(live):
    await in_background(live, "Create the file out.txt containing: hello")

    assert live.read("out.txt").strip() == "hello"
