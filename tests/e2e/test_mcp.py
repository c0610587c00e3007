import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from acp import schema

from blitz.v1.mcp_service_pb2 import ListMcpServersRequest
from tests.support import mcp_server
from tests.support.editor import open_editor
from tests.support.replies import call, calls, delegate, say

pytestmark = pytest.mark.long

EVERYTHING = Path(__file__).parents[2] / "node_modules/.bin/mcp-server-everything"
# By itself it would listen on every interface.
ON_LOOPBACK = """
const { prototype } = require("net").Server, { listen } = prototype;
prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log("port", this.address().port));
};
"""
SECRET = "cheddar-4f9a81c2d7"


def tiny(blitz, more="", name="tiny"):
    blitz.write("tiny.py", Path(mcp_server.__file__).read_text())
    return (
        f'[mcp.servers.{name}]\ncommand = "{sys.executable}"\nargs = ["-IS", "tiny.py"]\ncwd = "."\n{more}\n'
    )


def served(blitz):
    return blitz.read("served").split() if (blitz.workspace / "served").exists() else []


async def until_served(blitz, what, count=1):
    while served(blitz).count(what) < count:
        await asyncio.sleep(0.01)


def of_servers(request):
    return [name for name in request.tools if "mcp_" in name]


async def notices(blitz, run):
    return "\n".join(notice.text for notice in await blitz.events(run.id, "notice"))


def is_stored(blitz, text):
    files = (path for path in blitz.home.root.rglob("*") if path.is_file())
    return any(text.encode() in path.read_bytes() for path in files)


@asynccontextmanager
async def listening(blitz, transport):
    preload = blitz.write("loopback.cjs", ON_LOOPBACK)
    argv = ["node", "--require", preload, EVERYTHING, transport]
    process = await asyncio.create_subprocess_exec(*argv, env=blitz.env, stdout=subprocess.PIPE)
    try:
        await process.stdout.readuntil(b"port ")
        yield f"http://127.0.0.1:{int(await process.stdout.readline())}"
    finally:
        process.kill()
        await process.wait()


async def test_the_reference_server_works_on_every_transport(blitz, model, require):
    command = require(str(EVERYTHING))
    async with listening(blitz, "streamableHttp") as http, listening(blitz, "sse") as sse:
        blitz.configure(
            f'[mcp]\nidle_timeout = 0.01\n[sandbox]\nreadable = ["{EVERYTHING.parents[1]}"]\n'
            f'[mcp.servers.stdio]\ncommand = "{command}"\n[mcp.servers.http]\nurl = "{http}/mcp"\n'
            f'[mcp.servers.sse]\nurl = "{sse}/sse"\n',
            protocol="anthropic",
        )
        for name in ("stdio", "http", "sse"):
            model.script(
                calls(
                    call(f"mcp__{name}__get-sum", a=2, b=3),
                    call(f"mcp__{name}__get-sum", a="two"),
                    call(f"mcp__{name}__get-tiny-image"),
                    call(f"mcp__{name}__get-structured-content", location="Chicago"),
                    call(f"mcp__{name}__get-resource-reference", resourceType="Text", resourceId=1),
                    call("list_mcp_resources", server=name),
                    call("read_mcp_resource", server=name, uri="demo://resource/dynamic/blob/2"),
                )
            )
        model.script(say("Done."))
        run = await blitz.run()

    assert (run.state, await notices(blitz, run)) == ("done", "")
    results, finished = model.requests[-1].results, await blitz.events(run.id, "tool_finished")
    assert len(results) == 21
    for start in (0, 7, 14):
        total, _, image, weather, embedded, listed, read = results[start : start + 7]
        assert "is 5" in total
        assert "[image/png" in image
        assert weather.count("temperature") == 1
        assert "Resource 1: This is a plaintext resource" in embedded
        assert "architecture.md" in listed
        assert "(template)" in listed
        assert "Resource 2: This is a base64 blob" in read
    assert json.dumps(model.requests[-1].body).count('"media_type": "image/png"') == 3
    assert sum(each.status == "error" for each in finished) == 3


async def test_a_server_is_shared_restarted_replaced_and_ended(blitz, model):
    blitz.env["CHEESE"] = SECRET
    settings = tiny(blitz, 'env = { API_TOKEN = "${CHEESE}" }')
    blitz.configure(settings)
    whoami = call("mcp__tiny__whoami")
    model.script(whoami, say("One."), whoami, call("mcp__tiny__crash"), whoami, call("mcp__tiny__hang"))

    first = await blitz.run()
    blitz.env["SHLVL"] = "7"
    second = await blitz.send(first.id, "again")
    await until_served(blitz, "hang")
    assert not is_stored(blitz, SECRET)
    assert len(await blitz.events(second.id, "system_changed")) == 2, "Its own tools, then with the server's."
    before, shared, crashed, after = model.requests[-1].results
    model.script(call("run_shell_command", command="env"), say("Beside it."))
    await blitz.run()
    assert "CHEESE" not in model.requests[-1].results[0]
    await blitz.stop(second.id)
    await until_served(blitz, "cancelled")

    assert before == shared != after
    assert [each.media_type for each in (await blitz.events(first.id, "tool_finished"))[0].media] == [
        "image/png"
    ]
    assert all(part in crashed for part in ("outcome is unknown", "out of cheese with [secret]"))
    assert (served(blitz).count("started"), served(blitz).count("crash")) == (2, 1)
    names = of_servers(model.requests[0])
    assert names == of_servers(model.requests[-1])
    assert len(set(names)) == 8
    assert max(map(len, names)) == 64
    assert "odd (its schema is not valid)" in await notices(blitz, first)
    specs = {tool.name: tool for tool in (await blitz.events(first.id, "system_changed"))[-1].tools}
    assert json.loads(specs["mcp__tiny__Run_it"].parameters) == {
        "type": "object",
        "properties": {"argv": {"type": "array", "items": {}}},
    }

    blitz.configure(f"[mcp]\nidle_timeout = 0.01\n{settings}timeout = 0.3\n")
    model.script(call("mcp__tiny__hang"), say("Slow."))
    await blitz.run()
    assert "gave no answer" in model.requests[-1].results[0]
    await until_served(blitz, "ended", 2)

    blitz.configure()
    # With no server to make it a secret, it would be stored as any variable is.
    del blitz.env["CHEESE"]
    model.script(say("Alone."))
    await blitz.end((await blitz.send(first.id, "and now")).id)
    assert of_servers(model.requests[-1]) == []


async def test_broken_servers_are_notices_and_no_caller_waits_for_them(blitz, model):
    blitz.configure(
        '[mcp.servers.gone]\ncommand = "no-such-program"\n[mcp.servers.bad]\ncommand = "x"\nargs = "y"\n'
        '[mcp.servers.unset]\nurl = "${NOWHERE}"\n'
        f'[mcp.servers.lost]\nurl = "{model.url}/nothing?token={SECRET}"\n'
        '[mcp.servers.mute]\ncommand = "sh"\nargs = ["-c", "echo thinking >&2; sleep 99"]\n'
        "startup_timeout = 0.5\n"
        '[mcp.servers.typo]\ncommand = "python3"\nargs = ["servr.py"]\n'
    )
    model.script(say("Hi."))

    started = await blitz.start(background=True)
    assert model.requests == []
    run = await blitz.end(started.id)

    assert run.state == "done"
    told = await notices(blitz, run)
    for part in (
        "no-such-program",
        "args should be a list",
        "NOWHERE is not set",
        "startup_timeout",
        "thinking",
        "can't open file",
        'give it `cwd = "."`',
    ):
        assert part in told
    assert "lost did not start" in told
    assert SECRET not in told + blitz.home.log.read_text()


async def test_a_server_is_in_the_sandbox_unless_its_user_says_not(blitz, model, sandboxed):
    blitz.env |= {"MY_PASSWORD": SECRET, "PLAIN": "visible"}
    blitz.configure(tiny(blitz, 'env = { OWN = "${UNSET:-given}" }') + tiny(blitz, "sandbox = false", "free"))
    reads = ["cat", str(blitz.home.config)]
    fetches = [
        sys.executable,
        "-c",
        f"import socket; socket.create_connection(('127.0.0.1', {model.url[17:]}))",
    ]
    model.script(
        calls(*(call("mcp__tiny__Run_it", argv=argv) for argv in (reads, ["env"], fetches))),
        call("mcp__free__Run_it", argv=reads),
        say("Done."),
    )

    await blitz.run()

    hidden, env, fetched, seen = model.requests[-1].results
    assert ("providers" in hidden, "providers" in seen) == (False, True)
    assert ("OWN=given" in env, "PLAIN=visible" in env, "MY_PASSWORD" in env) == (True, True, False)
    assert "Error" not in fetched


async def test_the_gate_judges_each_call(blitz, model):
    blitz.configure(tiny(blitz))
    whoami, runs = call("mcp__tiny__whoami"), call("mcp__tiny__Run_it", argv=["true"])
    reads = call("read_mcp_resource", server="tiny", uri="tiny://1")

    async def statuses(mode, *made, **rules):
        model.script(*made, say("Done."))
        run = await blitz.run(mode=mode, rules=rules, no_input=True)
        return [each.status for each in await blitz.events(run.id, "tool_finished")]

    assert await statuses("plan", whoami, reads, runs, allow=["mcp__tiny"]) == ["ok", "ok", "refused"]
    assert await statuses("accept-edits", whoami, runs, allow=["mcp__tiny__Run_it"]) == ["refused", "ok"]
    assert await statuses("bypass", whoami, runs, deny=["mcp(tiny/run*)"]) == ["ok", "refused"]
    assert await statuses("bypass", runs, deny=["mcp__tiny__run_*"]) == ["refused"]
    assert await statuses("auto", runs, say("ALLOW: harmless")) == ["ok"]
    paging = call("list_mcp_resources"), call("list_mcp_resources", server="tiny", cursor="2")
    assert await statuses("default", *paging, reads) == ["ok", "ok", "refused"]
    assert ['cursor: "2"' in page for page in model.requests[-1].results[:2]] == [True, False]

    model.script(runs, runs, say("Done."))
    run = await blitz.start(mode="default")
    request = await blitz.request(run.id)
    assert list(request.rules) == ["mcp(tiny/Run.it)"]
    await blitz.answer(request.id, remember="session")
    assert (await blitz.end(run.id)).state == "done"


async def test_an_agent_holds_only_what_it_names_and_its_parent_may_hand_out(blitz, model):
    blitz.configure(tiny(blitz) + tiny(blitz, 'agents = ["named"]', "only"))
    blitz.agent("plain", "tools: [read_file]")
    blitz.agent("boss", "tools: [invoke_agent, mcp__tiny__whoami]\ndelegate_tools: [mcp__tiny__h*]")
    blitz.agent("greedy", 'tools: ["mcp__*"]')
    blitz.agent("heir", "tools: inherit")
    blitz.agent(
        "named",
        "tools: [read_file]\ndisallowed_tools: [mcp__only__crash, mcp__only__hang,"
        " mcp__only__run*, list_mcp_resources]",
    )

    async def held(agent, *replies):
        model.script(*replies, say("Done."))
        assert (await blitz.run(rules={"agent": agent})).state == "done"
        return of_servers(model.requests[-2 if replies else -1])

    assert (await held("plain"), served(blitz)) == ([], [])
    assert await held("boss", delegate("go", "greedy"), say("Mine.")) == [
        "mcp__tiny__hang",
        "mcp__tiny__whoami",
    ]
    assert await held("boss", delegate("go", "heir"), say("Mine.")) == ["mcp__tiny__whoami"]
    assert await held("boss", delegate("go", "named"), say("Mine.")) == []
    assert not any("only" in name for name in await held("blitz"))
    assert served(blitz) == ["started"]
    assert [name[:17] for name in await held("named")] == [
        "read_mcp_resource",
        "mcp__only__longlo",
        "mcp__only__whoami",
    ]


async def test_a_projects_servers_take_trust_one_by_one_however_the_file_is_saved(blitz):
    async def listed():
        found = await blitz.call(blitz.client.mcp.ListMcpServers, ListMcpServersRequest(caller=blitz.caller))
        return {server.name: server.state for server in found.servers}, "\n".join(found.warnings)

    servers = {"a": {"command": "x", "sandbox": False}, "b": {"command": "y"}, "c": {"url": "ftp://x"}}
    text = json.dumps({"mcpServers": servers}, indent=2)
    blitz.write(".mcp.json", text)
    blitz.write(".blitz/settings.toml", '[mcp.servers.d]\ncommand = "z"\n')
    found, told = await listed()
    assert (found, told.count("blitz trust")) == (dict.fromkeys("abc", "untrusted"), 2)

    assert "mcpServers.b" in (await blitz.cli("trust", "--yes")).out
    blitz.write(".mcp.json", "\ufeff" + text.replace('"y"', '"edited"').replace("\n", "\r\n"))
    found, told = await listed()
    assert found == {"a": "idle", "b": "untrusted", "c": "invalid", "d": "idle"}
    assert "a stays in the sandbox" in told
    assert ".mcp.json:10: skipped the MCP server c" in told

    blitz.write(".mcp.json", text.replace('"y"', "y"))
    assert ".mcp.json:8: it is not valid JSON" in (await listed())[1]


async def test_a_plugins_server_runs_in_the_runs_worktree_and_ends_once_that_is_gone(blitz, model, tmp_path):
    args = ["-IS", "${CLAUDE_PLUGIN_ROOT}/tiny.py", "${CLAUDE_PLUGIN_DATA}"]
    entry = {"command": sys.executable, "args": args, "cwd": "${CLAUDE_PROJECT_DIR}"}
    (plugin := tmp_path / "kit").mkdir()
    (plugin / ".mcp.json").write_text(json.dumps({"mcpServers": {"tiny": entry}}))
    (plugin / "tiny.py").write_text(Path(mcp_server.__file__).read_text())
    blitz.agent("kits", "tools: [mcp__plugin_kit_tiny]\ndisallowedTools: [mcp__plugin_kit_tiny__crash]")
    blitz.write("a", "")
    blitz.commit_all()
    model.script(call("mcp__tiny__Run_it", argv=["pwd"]), say("Done."), say("Elsewhere."))

    assert (await blitz.cli("plugins", "install", plugin, "--yes")).code == 0
    daemon = blitz.installation.daemon
    earlier = set(daemon.children())
    try:
        run = await blitz.run(worktree={}, rules={"agent": "kits"})
        started = set(daemon.children()) - earlier
        shutil.rmtree(run.worktree)
        await blitz.run()
        assert started
        assert (await asyncio.to_thread(psutil.wait_procs, started, 30))[1] == []
    finally:
        await blitz.cli("plugins", "rm", "kit")

    assert model.requests[1].results[0].strip() == run.worktree != str(blitz.workspace)
    assert [f"mcp__tiny__{name}" in model.requests[0].tools for name in ("hang", "crash")] == [True, False]


async def test_only_a_server_defined_for_the_workspace_starts_in_it(blitz, model):
    blitz.write("mine/tiny.py", Path(mcp_server.__file__).read_text())
    blitz.write("tiny.py", "raise SystemExit('The checkout has a module of that name.')")
    command = f'command = "{sys.executable}"\nargs = ["-Sm", "tiny"]\n'
    env = f'env = {{ PYTHONPATH = "{blitz.workspace}/mine" }}\n'
    blitz.configure(f"[mcp]\nidle_timeout = 0.01\n[mcp.servers.tiny]\n{command}{env}")
    await blitz.cli("mcp", "add", "local", "--workspace", "--", sys.executable, "-Sm", "tiny")
    model.script(call("mcp__tiny__Run_it"), call("mcp__tiny__Run_it", argv=["env"]), say("Done."))

    told = await notices(blitz, await blitz.run())

    assert ("local did not start" in told, told.count("The checkout has a module")) == (True, 1)
    roots, variables = model.requests[-1].results
    assert [each["uri"] for each in json.loads(roots)["result"]["roots"]] == [blitz.workspace.as_uri()]
    assert f"CLAUDE_PROJECT_DIR={blitz.workspace}\n" in variables


async def test_servers_are_added_checked_and_removed_from_the_command_line(blitz):
    tiny(blitz)
    blitz.configure("# Mine.\n")
    blitz.env["SERVED"] = str(blitz.workspace / "served")
    command = ["--", sys.executable, blitz.workspace / "tiny.py", f"--api-key={SECRET}"]
    assert (await blitz.cli("mcp", "add", "tiny", "-e", f"TOKEN={SECRET}", *command)).code == 0
    blitz.home.config.write_text(blitz.home.config.read_text() + "\n# Limits.\n[tools]\nshell_timeout = 9\n")

    again, checked, shown, doctor = await asyncio.gather(
        blitz.cli("mcp", "add", "Tiny", "--", "other"),
        blitz.cli("mcp", "list", "--check"),
        blitz.cli("config", "show", "mcp"),
        blitz.cli("doctor"),
    )
    assert (again.code, checked.code) == (1, 0)
    assert all(part in checked.out for part in ("running", "mcp__tiny__whoami", "--api-key=[secret]"))
    assert "mcp.servers.tiny" in shown.out
    assert "tiny; to try them" in doctor.out
    assert SECRET not in shown.out + checked.out

    assert (await blitz.cli("mcp", "rm", "TINY")).code == 0
    await until_served(blitz, "ended")
    left = blitz.home.config.read_text()
    assert ("# Mine." in left, "# Limits." in left, "tiny" in left) == (True, True, False)


async def test_an_editors_server_works_in_its_session_and_is_not_stored(blitz, model):
    tiny(blitz)
    env = [schema.EnvVariable(name="API_TOKEN", value=SECRET)]
    args = [str(blitz.workspace / "tiny.py")]
    server = schema.McpServerStdio(name="My tools", command=sys.executable, args=args, env=env)
    model.script(call("mcp__My_tools__Run_it", argv=["env"]), say("Done."))
    async with open_editor(blitz) as editor:
        await editor.new(mcp_servers=[server])
        turn = editor.prompt("go")
        dialog = await editor.dialog()
        assert not is_stored(blitz, SECRET)
        dialog.choose("once")
        assert await turn == "end_turn"

    [seen] = model.requests[-1].results
    assert ("API_TOKEN=[secret]" in seen, "BLITZ_MCP_SERVERS" in seen) == (True, False)


@pytest.mark.usefixtures("sandboxed")
async def test_a_killed_daemon_leaves_no_server_and_its_run_goes_on(fresh, model):
    blitz = fresh
    blitz.env["CHEESE"] = SECRET
    blitz.configure(tiny(blitz, 'env = { API_TOKEN = "${CHEESE}" }'))
    model.script(call("mcp__tiny__Run_it", argv=["sleep", "999"]), call("mcp__tiny__whoami"), say("Done."))
    run = (await blitz.cli("--bg", "--permission-mode", "bypass", "go")).out.strip()
    await until_served(blitz, "Run.it")
    daemon = blitz.installation.daemon
    children = daemon.children(recursive=True)

    daemon.kill()
    await model.until_requests(3)

    assert "outcome is unknown" in model.requests[-1].results[0]
    assert served(blitz) == ["started", "Run.it", "started", "whoami"]
    assert children
    assert not [each for each in children if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert (await blitz.end(run)).state == "done"
