"""The real tool, budget and litellm child, against a server that follows OpenAI's speech API."""

import asyncio
from types import SimpleNamespace

import pytest
import pytest_asyncio
from aiohttp import web

from blitz.errors import UsageError
from blitz.v1.events_pb2 import BudgetReserved, UsageRecorded
from blitz.v1.types_pb2 import Run
from blitzd.core.errors import ToolError
from blitzd.process.output import Outputs
from blitzd.runs.budget import Budget, RunToolBudget
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import ToolConfig
from blitzd.tools.generate_audio import GenerateAudio
from tests.support.prompts import settings
from tests.support.tools import tool_context

pytestmark = pytest.mark.asyncio(loop_scope="session")

NODE = SimpleNamespace(payers=lambda: [SimpleNamespace(id="run-1", run=Run())])
KEY = "sk-speech-0123456789"
AUDIO = {"mp3": b"ID3\x04" + bytes(range(256)) * 2500, "wav": b"RIFF\0\0\0\0WAVE"}


class Studio:
    def __init__(self, models, root):
        self.models, self.root = models, root
        self.requests, self.logged, self.budget = [], [], Budget()
        self.asked, self.dropped = asyncio.Event(), asyncio.Event()

    async def serve(self, request):
        body = await request.json()
        self.requests.append((request.headers["Authorization"], body))
        if body["input"] == "hang":
            self.asked.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.dropped.set()
        if body["input"].isdigit():
            return web.json_response({"error": {"message": f"No, {KEY}."}}, status=int(body["input"]))
        return web.Response(body=AUDIO.get(body["response_format"], AUDIO["wav"]))

    def append(self, body):
        self.logged.append(body)
        self.budget.observe(body)
        return asyncio.ensure_future(asyncio.sleep(0))

    async def speak(self, text, output="a.mp3", *, voice=None, model="local/say", price=1000, **provider):
        address = {"base_url": self.url, "api_key_env": "KEY", **provider}
        chosen = settings(
            blitz={"speech_model": model},
            providers={"local": {"protocol": "openai", **address}, "openai": address},
            pricing={"local/say": {"input_per_mchar": price}},
        )
        given = ToolConfig(chosen, SimpleNamespace(caller=SimpleNamespace(env={"KEY": KEY})), None)
        tool_budget = RunToolBudget(NODE, self, self.budget)
        workdir = Workdir(self.root, {}, Outputs(self.root), None, {}, 1)
        context = tool_context(workdir, config=given, models=self.models, budget=tool_budget)
        return await GenerateAudio(text=text, output=output, voice=voice).run(context)

    async def error(self, *arguments, **options):
        with pytest.raises(ToolError) as raised:
            await self.speak(*arguments, **options)
        return str(raised.value)


@pytest_asyncio.fixture(loop_scope="session")
async def studio(models, tmp_path):
    studio, app = Studio(models, tmp_path.resolve()), web.Application()
    app.router.add_post("/v1/audio/speech", studio.serve)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    studio.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    yield studio
    await runner.cleanup()


async def test_speech_is_written_in_the_format_of_its_name_and_paid_for(studio):
    result = await studio.speak("Héllo", "new/a.mp3", price=None)
    await studio.speak("x" * 4096, "b.WAV", voice="nova", model="openai/tts-1")

    assert [body for _, body in studio.requests] == [
        {"model": "say", "input": "Héllo", "voice": "alloy", "response_format": "mp3"},
        {"model": "tts-1", "input": "x" * 4096, "voice": "nova", "response_format": "wav"},
    ]
    assert {key for key, _ in studio.requests} == {f"Bearer {KEY}"}
    assert [(studio.root / name).read_bytes() for name in ("new/a.mp3", "b.WAV")] == list(AUDIO.values())
    assert [(file.path, file.changed) for file in result.files] == [("new/a.mp3", True)]
    assert studio.logged == [
        UsageRecorded(model="local/say", purpose="speech"),
        UsageRecorded(model="openai/tts-1", purpose="speech", cost_usd=4096 * 15 / 1e6),
    ]


async def test_a_failure_is_told_without_the_key_and_leaves_the_file(studio):
    (studio.root / "a.mp3").write_text("old")
    (studio.root / "folder.mp3").mkdir()

    assert "limit is 4,096" in await studio.error("x" * 4097)
    assert "text is empty" in await studio.error(" ")
    assert "names no audio format" in await studio.error("Hi", "a.txt")
    assert "is a folder" in await studio.error("Hi", "folder.mp3")
    assert "voice is not a name" in await studio.error("Hi", voice="a/b")
    assert "full name" in await studio.error("Hi", model="tts-1")
    assert "no key for local" in await studio.error("Hi", api_key_env="UNSET")
    assert studio.requests == []
    assert "refused the key in KEY (HTTP 401): No, [key]." in await studio.error("401")
    assert "failed (HTTP 500)" in await studio.error("500")
    assert (len(studio.requests), studio.logged) == (2, [])
    assert "sent wav, not flac" in await studio.error("Hi", "a.flac")
    assert "had not sent the audio" in await studio.error("hang", first_token_timeout=0.05)
    assert {path.name for path in studio.root.iterdir()} == {"a.mp3", "folder.mp3"}
    assert (studio.root / "a.mp3").read_text() == "old"


async def test_a_cap_counts_calls_in_flight_and_a_stop_drops_the_call(studio):
    studio.budget.daily_cap_usd = 0.006
    assert 'input_per_mchar under [pricing."local/say"]' in await studio.error("Hi", price=None)
    hanging = asyncio.create_task(studio.speak("hang"))
    await studio.asked.wait()
    assert studio.logged == [BudgetReserved(model="local/say", usd=0.004)]
    assert not studio.budget.affords(studio.budget.caps(NODE), 0.003)

    hanging.cancel()
    await asyncio.wait([hanging])
    await studio.dropped.wait()

    assert studio.logged[-1].unconfirmed_usd == 0.004
    assert "could pass max_daily_cost_usd" in await studio.error("Hey")
    await studio.speak("A")
    assert [body["input"] for _, body in studio.requests] == ["hang", "A"]


async def test_a_gateways_key_is_not_handed_to_a_route_that_ignores_the_gateway(models, studio):
    chosen = settings(providers={"gemini": {"base_url": studio.url}})
    with pytest.raises(UsageError, match="Gemini can't speak through"):
        await models.speaker("gemini/gemini-2.5-flash-preview-tts", chosen, {"GEMINI_API_KEY": KEY})
