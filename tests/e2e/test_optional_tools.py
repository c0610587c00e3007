import asyncio
import sys

from blitzd.core.errors import missing_extra
from blitzd.tools.registry import OPTIONAL
from tests.support.model_server import say


async def test_a_tool_that_lacks_something_is_not_offered_and_people_are_told(blitz, model):
    blitz.agent("speaker", "tools: [read_file, generate_audio]")
    model.script(say("Mute."))

    run, listed, table, doctor = await asyncio.gather(
        blitz.cli("--agent", "speaker", "go"),
        blitz.cli("tools", "--json", "--agent", "speaker"),
        blitz.cli("tools"),
        blitz.cli("doctor"),
    )

    assert model.requests[0].tools == ["read_file", "todo", "exit_plan_mode"]
    held = {tool["name"]: tool["available"] for tool in listed.json if tool["held"]}
    assert held == {"read_file": True, "generate_audio": False, "todo": True, "exit_plan_mode": True}
    for told in (run.err, table.out, doctor.out):
        assert "speech_model" in told.partition("generate_audio")[2]


async def test_with_every_tool_the_first_request_stays_small(blitz, model, protocol):
    settings = '[blitz]\nspeech_model = "test/voice"\n[web]\nsearch = "searxng"\nsearch_url = "{}"'
    blitz.configure(settings.format(model.url), protocol=protocol)
    blitz.write(".agents/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Deploys\n---\nDeploy.")
    for number in range(600):
        blitz.write(f"package_{number % 40}/module_{number}.py", "")
    blitz.commit_all()
    model.script(say("Hello."))

    await blitz.run(worktree={})

    [request] = model.requests
    assert {tool.name for tool in OPTIONAL} - set(request.tools) == {"browser"}
    assert "activate_skill" in request.tools
    assert "package_0/" in request.text
    assert int(request.headers["Content-Length"]) <= 8000


def test_a_missing_extra_is_named_with_its_remedy(monkeypatch):
    assert missing_extra("notebooks") is None
    monkeypatch.setitem(sys.modules, "nbformat", None)
    assert "`notebooks` is not installed" in missing_extra("notebooks")
