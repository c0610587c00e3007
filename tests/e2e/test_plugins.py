import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from blitz.errors import BlitzError, ConflictError
from blitz.v1 import agent_service_pb2
from blitz.v1 import plugin_service_pb2 as pb
from blitzd.library.installed_plugins import enabled_plugins
from tests.support import mcp_server
from tests.support.model_server import call, say

MANIFEST = ".claude-plugin/plugin.json"
MARKETPLACE = ".claude-plugin/marketplace.json"
AGENT = "---\ndescription: Audits\n---\nFind faults."
LOOSE = (
    "---\npermissionMode: auto\nenv_allowlist: TOKEN\ncustom_tools: [{name: t, command: make all}]\n---\nGo."
)
SKILL = "---\nname: tidy\ndescription: Tidies up\n---\nFollow ${CLAUDE_PLUGIN_ROOT}/rules.txt."
SERVER = {"command": "${CLAUDE_PLUGIN_ROOT}/serve"}


@pytest.fixture
def kit(blitz, tmp_path):
    def write(files, folder="kit"):
        for name, content in files.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path.resolve() / folder

    yield write
    shutil.rmtree(blitz.home.root / "plugins", ignore_errors=True)


async def install(blitz, source, **fields):
    request = pb.InstallPluginRequest(caller=blitz.caller, source=str(source), **fields)
    return (await blitz.call(blitz.client.plugins.InstallPlugin, request)).plugin


async def enable(blitz, plugin):
    request = pb.EnablePluginRequest(name=plugin.name, digest=plugin.digest)
    await blitz.call(blitz.client.plugins.EnablePlugin, request)


async def agents(blitz, **env):
    request = agent_service_pb2.ListAgentsRequest(caller=blitz.caller)
    request.caller.env.update(env)
    return {each.name: each for each in (await blitz.call(blitz.client.agents.ListAgents, request)).agents}


async def test_what_can_run_code_is_shown_and_enabled_only_as_shown(blitz, kit, terminal):
    own = blitz.agent("auditor", "tools: []", own=False)
    manifest = {
        "name": "Kit",
        "agents": ["./team/auditor.md"],
        "mcpServers": {"web": {"url": "http://[::1]:1"}},
    }
    folder = kit(
        {
            MANIFEST: "\ufeff" + json.dumps(manifest, indent=1).replace("\n", "\r\n"),
            ".mcp.json": {"db": SERVER},
            "team/auditor.md": LOOSE,
            "agents/unlisted.md": AGENT,
            "skills/tidy/SKILL.md": SKILL,
            "skills/tidy/scripts/sweep.py": "",
            "lib/shared.sh": "",
            "themes/dark.json": {},
        }
    )

    unasked = await blitz.cli("plugins", "install", folder)
    for risk in ("/serve", "[::1]:1", "make all", "auto", "TOKEN", "sweep.py", "shared.sh", "Blitz  themes"):
        assert risk in unasked.out
    assert "blitz plugins enable kit --yes" in unasked.err
    assert (unasked.code, enabled_plugins(blitz.home)) == (0, [])

    person = terminal("plugins", "enable", "kit")
    await person.expect("make all", "Enable kit?")
    person.type("y\r")
    assert await person.exit_code() == 0
    listed = await agents(blitz)
    assert (listed["kit:auditor"].inherits_tools, "kit:unlisted" in listed) == (True, False)
    assert (await agents(blitz, BLITZ_NO_AGENTS="1")).keys() == listed.keys() - {"auditor", "kit:auditor"}
    service, auditor = blitz.client.agents, {"caller": blitz.caller, "name": "kit:auditor"}
    assert (
        await blitz.call(service.GetAgent, agent_service_pb2.GetAgentRequest(**auditor))
    ).instructions == "Go."
    with pytest.raises(BlitzError, match="belongs to the plugin kit"):
        await blitz.call(
            service.UpdateAgent, agent_service_pb2.UpdateAgentRequest(**auditor, instructions="Stop.")
        )
    with pytest.raises(BlitzError, match="belongs to the plugin kit"):
        await blitz.call(service.GetAgentFile, agent_service_pb2.GetAgentFileRequest(**auditor))
    [plugin] = enabled_plugins(blitz.home)
    assert plugin.mcp_servers[0] == (plugin.root / ".mcp.json", {"db": {"command": f"{plugin.root}/serve"}})

    unchanged = await install(blitz, folder)
    changed = await install(blitz, kit({"skills/tidy/scripts/sweep.py": "print()"}))
    assert (unchanged.enabled, changed.enabled) == (True, False)
    with pytest.raises(ConflictError, match="not as it was shown"):
        await enable(blitz, unchanged)
    assert (await agents(blitz))["auditor"].source == str(own)

    await blitz.call(blitz.client.plugins.DeletePlugin, pb.DeletePluginRequest(name="kit"))
    assert [path.name for path in (blitz.home.root / "plugins").rglob("*")] == ["copies"]


async def test_a_marketplace_in_git_gives_the_plugin_and_ref_that_are_picked(blitz, kit, tmp_path):
    entries = [
        {"name": "one", "source": "./plugins/one"},
        {"name": "two", "source": "./", "skills": ["./skills/tidy"], "mcpServers": "./servers.json"},
    ]
    skills = {
        "skills/tidy/SKILL.md": SKILL,
        "skills/tidy/example/SKILL.md": SKILL.replace("tidy", "example"),
        "skills/other/SKILL.md": SKILL.replace("tidy", "renamed"),
        "skills/empty/SKILL.md": "",
    }
    folder = kit(
        {MARKETPLACE: {"plugins": entries}, "servers.json": {"mcpServers": {"db": SERVER}}, **skills}
    )
    kit({"plugins/one/agents/a.md": AGENT})
    (folder / "plugins/one/skills").symlink_to("../../skills")

    def git(*args):
        command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", *args]
        return subprocess.check_output(command, cwd=folder, env=blitz.env, text=True).strip()

    for args in (
        ["init", "-q"],
        ["add", "-A"],
        ["commit", "-m1"],
        ["tag", "v1"],
        ["rm", "-r", "skills/other"],
    ):
        git(*args)
    git("commit", "-m2")
    hook = kit({"post-checkout": f"#!/bin/sh\ntouch {tmp_path}/hooked"}, "hooks") / "post-checkout"
    hook.chmod(0o755)
    blitz.env["GIT_CONFIG_GLOBAL"] = str(
        kit({"config": f"[core]\nhooksPath={hook.parent}"}, "git") / "config"
    )
    url = folder.as_uri()

    with pytest.raises(BlitzError, match=r"marketplace of one, two\. Pick one with --plugin"):
        await install(blitz, url)
    one = await install(blitz, url, plugin="one", ref="v1")
    two = await install(blitz, folder, plugin="two", ref="v1")

    assert (one.enabled, one.agents, one.skills) == (True, ["a"], ["renamed", "tidy"])
    assert "empty/SKILL.md" in one.warnings[0]
    assert (two.enabled, two.skills, two.mcp_servers) == (False, ["tidy"], ["db"])
    assert one.commit == git("rev-parse", "v1") != git("rev-parse", "HEAD")
    assert not (tmp_path / "hooked").exists()


async def test_a_bad_plugin_is_refused_and_the_installed_one_stays(blitz, kit, tmp_path):
    good = kit({"agents/a.md": AGENT})
    await install(blitz, good)
    before = set((blitz.home.root / "plugins").rglob("*"))
    linked, large = (kit({"agents/a.md": AGENT}, f"{name}/kit") for name in ("linked", "large"))
    (linked / "notes.md").symlink_to(good / "agents/a.md")
    with (large / "blob").open("wb") as file:
        file.truncate(101 * 2**20)

    for source, fields, cause in [
        (linked, {}, "notes.md leads out"),
        (large, {}, "100 MiB"),
        (kit({MANIFEST: {"name": "../kit"}}, "a"), {}, "bad name"),
        (kit({MANIFEST: {"skills": "../kit"}}, "b"), {}, "leads out"),
        (kit({MARKETPLACE: {"plugins": [{"name": "kit", "source": "../kit"}]}}, "c"), {}, "leads out"),
        (kit({".mcp.json": "{\n,"}, "d"), {}, ".mcp.json:2: it is not valid JSON"),
        (kit({"themes/x.json": ""}, "e"), {}, "only themes"),
        ("ext::true", {}, "neither a folder nor a git URL"),
        ("--upload-pack=true:x", {}, "neither a folder nor a git URL"),
        (good, {"ref": "--upload-pack=true"}, "bad ref"),
        (good.as_uri(), {}, "git can't fetch"),
    ]:
        with pytest.raises(BlitzError, match=cause):
            await install(blitz, source, **fields)

    assert set((blitz.home.root / "plugins").rglob("*")) == before
    assert "kit:a" in await agents(blitz)


@pytest.mark.long
async def test_a_run_uses_what_a_plugin_brings_and_outlives_a_damaged_one(blitz, model, kit):
    server = {"command": sys.executable, "args": ["-IS", "${CLAUDE_PLUGIN_ROOT}/tiny.py"]}
    files = {
        MANIFEST: {"skills": "./extra/tidy", "mcpServers": {"tiny": server}},
        "agents/auditor.md": AGENT,
        "extra/tidy/SKILL.md": SKILL,
        "extra/tidy/sweep.sh": 'cat "$(dirname "$0")/../../rules.txt"',
        "rules.txt": "No dust.",
        "tiny.py": Path(mcp_server.__file__).read_text(),
    }
    plugin = await install(blitz, kit(files))
    await enable(blitz, plugin)
    (blitz.home.root / "plugins/torn.json").write_text("{")
    model.script(
        call("mcp__tiny__Run_it", argv=["echo", "Served."]),
        call("activate_skill", name="tidy"),
        call("run_skill_script", name="tidy", script="sweep.sh"),
        say("Done."),
    )

    run = await blitz.run(mode="auto", rules={"agent": "auditor", "allow": ["shell(*)", "mcp__tiny__Run_it"]})

    last = model.requests[-1]
    assert (run.state, "Find faults." in last.system) == ("done", True)
    assert "Served." in last.results[0]
    assert f"Follow {plugin.path}/rules.txt." in last.results[1]
    assert "No dust." in last.results[2]
    assert any("the plugin torn is not used" in each.text for each in await blitz.events(run.id, "notice"))


async def test_a_broken_hooks_file_is_a_warning_and_the_rest_installs(blitz, tmp_path):
    files = {
        ".claude-plugin/plugin.json": '{"name": "odd", "commands": {"go": {"source": "./go.md"}}}',
        "go.md": "Go.",
        "hooks/Hooks.json": '{"hooks": []}',
    }
    for name, text in files.items():
        (tmp_path / "odd" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "odd" / name).write_text(text)
    installed = await blitz.cli("plugins", "install", str(tmp_path / "odd"), "--yes")

    assert installed.code == 0
    assert "Its hooks are left out: hooks/Hooks.json" in installed.err
    assert "odd:go" in (await blitz.cli("context")).out
