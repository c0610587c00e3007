"""Upgrading while a released daemon runs. Its source comes from this repository's history."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from blitz import __version__
from tests.support.blitz import finish
from tests.support.replies import call, hang, say

pytestmark = [pytest.mark.long, pytest.mark.cold_start]

RELEASES = {"0.1.0": "3ec484c", "0.3.0": "9a6c5cb"}
KEY = "sk-stored-by-the-release"


@pytest.fixture
def released(fresh, tmp_path, lack):
    """Gives a function that runs a release's `blitz`, and returns what it printed."""

    def install(version):
        (source := tmp_path / version).mkdir()
        command = ["git", "archive", RELEASES[version], "blitzctl", "blitzd", "proto"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        if archive.returncode:
            lack(f"this checkout lacks the commit of {version}")
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)

        async def blitz(*arguments, input="", code=0):
            env = {"PYTHONPATH": f"{source}:{source}/proto"}
            ended = await finish(await fresh.spawn(*arguments, env=env, stdin=subprocess.PIPE), input)
            assert ended.code == code, ended.err
            return ended.out.strip()

        return blitz

    return install


def respond(request):
    """The prompt is a command to run."""
    prompt = request.text.partition("\n")[0]
    return say("Done.") if request.results else call("run_shell_command", command=prompt)


async def test_all_that_a_running_0_3_0_holds_goes_on(fresh, model, released, tmp_path):
    old = released("0.3.0")
    fresh.write("cart.py", "total = 0\n")
    fresh.commit_all()
    fresh.write("../kit/agents/auditor.md", "---\ndescription: Audits\n---\nYou audit for the kit.")
    await old("auth", "set", "test", input=KEY)
    await old("plugins", "install", str(tmp_path / "kit"))
    model.respond(respond)
    freely = ("--bg", "--permission-mode", "bypass")
    snapshot = await old(*freely, "echo total = 1 > cart.py")
    unmerged = await old(*freely, "--worktree", "--check", "test -e tax.py", "touch tax.py")
    await old("wait", snapshot, unmerged)
    asking = await old("--bg", "--permission-mode", "default", "touch approved")
    await old("wait", "--no-input", asking, code=4)
    is_halfway = asyncio.Event()
    model.respond(lambda request: (is_halfway.set() or hang("Half")) if request.results else respond(request))
    live = await old(*freely, "--worktree", "echo once >> count")
    await is_halfway.wait()
    model.respond(respond)

    upgraded = await fresh.cli("agents")

    assert upgraded.err.startswith(f"Replacing the daemon, version 0.3.0, with {__version__}.\n")
    assert (await fresh.cli("approve", "req-1")).code == 0
    assert [(await fresh.end(run)).state for run in (asking, live)] == ["done", "done"]
    for command in (["undo", snapshot], ["worktrees", "merge", unmerged], ["worktrees", "merge", live]):
        assert (ended := await fresh.cli(*command)).code == 0, ended.err
    files = [fresh.read(name) for name in ("approved", "cart.py", "tax.py", "count")]
    assert files == ["", "total = 0\n", "", "once\n"]
    assert (await fresh.cli("--agent", "auditor", "true")).code == 0
    assert "You audit for the kit." in model.requests[-1].system
    assert {request.headers["authorization"] for request in model.requests} == {f"Bearer {KEY}"}


async def test_a_daemon_that_is_too_old_to_talk_to_is_named_with_a_remedy_that_works(fresh, model, released):
    old = released("0.1.0")
    model.script(say("Said of old."))
    await old("Say something")

    refused = await fresh.cli("agents")
    restarted = await fresh.cli("daemon", "restart", "--json")

    assert (refused.code, "`blitz daemon restart`" in refused.err) == (1, True)
    assert restarted.json["version"] == __version__
    assert (await fresh.get("run-1")).result == "Said of old."
