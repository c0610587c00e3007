import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from acp import RequestError, schema

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.session_service_pb2 import DeleteSessionRequest
from blitzctl.acp.agent import Bridge
from blitzctl.acp.diffs import read_diff
from blitzd.tools.editing.diffs import unified
from tests.support.blitz import finish
from tests.support.editor import open_editor
from tests.support.model_server import break_off, call, delegate, error, hang, held, say
from tests.support.scripts import script, scripted, using

pytestmark = pytest.mark.long

ACPX = Path(__file__).parents[2] / "node_modules/.bin/acpx"


def create(path):
    return call("create_file", path=path, content="new\n")


def current(options):
    return {option.id: option.current_value for option in options}


async def test_an_editor_works_a_session(blitz, model):
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 1\noutput_per_mtok = 1')
    cart = blitz.write("cart.py", "a = 1\nb = 2\n")
    blitz.write("secret.txt", "hunter2")
    model.script(
        call("todo", items=[{"text": "Fix", "status": "in_progress"}, {"text": "Look", "status": "done"}]),
        call("read_file", path="cart.py"),
        call("replace_in_file", path="cart.py", old_text="b = 2", new_text="b = 3"),
        call("run_shell_command", command="touch made"),
        say("All fixed.", chunks=3, thinking="Hmm.", usage=(900, 100)),
    )
    async with open_editor(blitz) as editor:
        agent = editor.agent
        opened = await editor.new()
        assert opened.modes.current_mode_id == current(opened.config_options)["mode"] == "default"
        await editor.until(lambda: editor.updates("available_commands_update"))
        assert "result" in editor.received[1], "the session's id comes before any word of it"
        offered = {
            each["name"] for each in editor.updates("available_commands_update")[0]["availableCommands"]
        }
        assert offered & {"undo", "help", "switch"} == {"undo", "help"}

        notes = schema.TextResourceContents(uri="file:///my%20notes.md", text="see @secret.txt")
        embedded = schema.EmbeddedResourceContentBlock(resource=notes)
        turn = editor.prompt(
            "Fix ", embedded, " and ", schema.ResourceContentBlock(name="cart.py", uri=cart.as_uri())
        )
        edit = await editor.dialog()
        diff = {"type": "diff", "path": str(cart), "oldText": "a = 1\nb = 2\n", "newText": "a = 1\nb = 3\n"}
        assert (edit.options, edit.call["content"][0]) == (
            ["once", "session", "always", "edits", "deny"],
            diff,
        )
        edit.choose("session")
        (await editor.dialog()).choose("deny")
        assert await turn == "end_turn"

        asked = model.requests[0].text
        assert [word in asked for word in ("/my notes.md", "see @secret.txt", str(cart))] == [True] * 3
        assert "hunter2" not in json.dumps(model.requests[0].body)
        assert (await blitz.events(editor.session, "rules_added"))[0].remember == "session"
        _, read, edited, denied = editor.calls
        assert (read["kind"], read["title"]) == ("read", "read_file cart.py")
        assert read["locations"] == [{"path": str(cart)}]
        assert (edited["statuses"], edited["content"]) == (["pending", "in_progress", "completed"], [diff])
        assert (denied["kind"], denied["statuses"]) == ("execute", ["pending", "failed"])
        assert [step["status"] for step in editor.updates("plan")[0]["entries"]] == [
            "in_progress",
            "completed",
        ]
        assert (editor.said.count("All fixed."), editor.texts("agent_thought_chunk")) == (1, ["Hmm."])
        usage = editor.updates("usage_update")[-1]
        assert (editor.heard, usage["used"], usage["cost"]["amount"] >= 0.001) == ([], 1000, True)

        assert [await editor.prompt(line) for line in ("/diff", "/undo", "/mode plan")] == ["end_turn"] * 3
        assert ("+b = 3" in editor.said, cart.read_text()) == (True, "a = 1\nb = 2\n")
        assert editor.updates("current_mode_update")[-1]["currentModeId"] == "plan"
        await agent.set_session_mode(session_id=editor.session, mode_id="bypass")
        chosen = await agent.set_config_option(session_id=editor.session, config_id="model", value="test/n")
        assert {"mode": "bypass", "model": "test/n"}.items() <= current(chosen.config_options).items()
        for mistake, words in [
            (lambda: editor.prompt("/undoo"), "Did you mean /undo"),
            (
                lambda: editor.prompt(schema.ImageContentBlock(data="AAAA", mime_type="image/png")),
                "It is damaged",
            ),
            (lambda: agent.set_session_mode(session_id=editor.session, mode_id="wild"), "wild"),
            (lambda: agent.load_session(cwd=editor.cwd, session_id="s-0", mcp_servers=[]), "no session"),
            (lambda: editor.new(cwd="shop"), "absolute"),
        ]:
            with pytest.raises(RequestError, match=words):
                await mistake()

        seen = asyncio.Event()
        model.script(
            break_off("Half", after=seen),
            say("Whole."),
            say("No.", finish="content_filter"),
            error(400, message="Odd"),
        )
        turn = editor.prompt("again")
        await editor.sees("Half")
        seen.set()
        assert (await turn, model.requests[-1].model) == ("end_turn", "n")
        assert "Whole." in editor.said.partition("Half\n\nThe reply above broke off")[2]
        with pytest.raises(RequestError, match="declined"):
            await editor.prompt("rude")
        with pytest.raises(RequestError, match="Odd"):
            await editor.prompt("odd")
        assert "rude" in json.dumps(model.requests[-1].body), "so ACP's `refusal` would be untrue"
        model.script(*[say("Cut", finish="length")] * 4)
        assert await editor.prompt("long") == "max_tokens"

        model.script(hang("Thinking"))
        turn = editor.prompt("slow")
        await editor.sees("Thinking")
        await editor.cancel()
        assert (await turn, (await blitz.get(editor.session)).state) == ("cancelled", "stopped")

        editor.session = (await agent.fork_session(session_id=editor.session, cwd=editor.cwd)).session_id
        model.script(call("ask_user_question", question="Colour?", options=["red", "blue"]))
        model.script(call("ask_user_question", question="Size?", options=["S"]), say("Noted."))
        turn = editor.prompt("ask")
        (await editor.dialog()).choose("2")
        (await editor.dialog()).choose("type")
        assert (await turn, "Size?" in editor.said) == ("end_turn", True)
        assert (await editor.prompt("huge"), "Noted." in editor.said) == ("end_turn", True)
        assert [e.text for e in await blitz.events(editor.session, "request_closed")][-2:] == ["blue", "huge"]
        assert (editor.heard, "All fixed." in editor.said) == ([], False)


async def test_the_finer_points_of_the_protocol_hold(blitz, model):
    model.script(call("web_fetch", url="http://127.0.0.1:1/docs"), say("No."))
    async with open_editor(blitz) as editor:
        agent = editor.agent

        async def failure(request):
            with pytest.raises(RequestError) as raised:
                await request
            return raised.value.code, raised.value.data

        await editor.new()
        session = editor.session
        assert await failure(agent.prompt(session_id="s-0", prompt=[])) == (-32002, {"sessionId": "s-0"})
        assert await failure(agent.resume_session(session_id="s-0", cwd="/")) == (
            -32002,
            {"sessionId": "s-0"},
        )
        for request in (
            agent.list_sessions(cursor="made-up"),
            agent.fork_session(session_id=session, cwd="shop"),
            agent.set_session_mode(session_id=session, mode_id="wild"),
            agent.set_config_option(session_id=session, config_id="agent", value="nobody"),
            agent.set_config_option(session_id=session, config_id="colour", value="red"),
        ):
            assert await failure(request) == (-32602, None)

        open_file = schema.ResourceContentBlock(name="a.py", uri="file:///a.py")
        assert await editor.prompt(open_file, "/mode dont-ask", open_file) == "end_turn"
        assert editor.updates("current_mode_update")[-1]["currentModeId"] == "dont-ask"
        await editor.prompt("look it up")
        assert (editor.calls[0]["name"], editor.calls[0]["kind"]) == ("web_fetch", "fetch")

        # Frozen, the daemon holds the command until the cancel has arrived.
        blitz.installation.daemon.suspend()
        try:
            turn = editor.prompt("/status")
            await asyncio.sleep(0)
            await editor.cancel()
            await agent.initialize(protocol_version=1)
        finally:
            blitz.installation.daemon.resume()
        assert await turn == "cancelled"


async def test_a_request_before_initialize_is_refused(blitz, monkeypatch):
    monkeypatch.setenv("BLITZ_SOCKET", str(blitz.home.socket))
    with pytest.raises(RequestError) as raised:
        await Bridge().list_sessions()

    assert raised.value.code == -32600


async def test_an_editor_joins_a_live_session(blitz, model):
    blitz.write("cart.py", "a = 1\n")
    blitz.commit_all()
    blitz.agent("qa", "tools: [create_file]")
    go_on = asyncio.Event()
    question = call("ask_user_question", question="Colour?", options=["red"])
    model.script_by_prompt(
        {
            "Lead": [
                create("one").with_text("First."),
                delegate("Help"),
                held(question, go_on),
                say("Done."),
            ],
            "Help": [create("two"), say("Helped.")],
            "Short": [create("three"), create("four"), create("five")],
        }
    )
    run = await blitz.start("Lead", mode="default", worktree=NewWorktree())
    request = await blitz.request(run.id)
    worktree = (await blitz.get(run.id)).worktree
    async with open_editor(blitz, forms=True) as editor:
        listed = await editor.agent.list_sessions(cwd=editor.cwd)
        assert [(each.session_id, each.title) for each in listed.sessions] == [(run.session, "Lead")]
        await editor.load(run.session)
        assert (editor.heard, "First." in editor.said) == (["Lead"], True)

        stale = await editor.dialog()
        assert stale.call["content"][0] == {"type": "diff", "path": f"{worktree}/one", "newText": "new\n"}
        await blitz.answer(request.id)
        await editor.until(lambda: editor.withdrawn == 1)
        of_task = await editor.dialog()
        stale.choose("deny")
        assert of_task.call["title"] == f"qa · {await blitz.task(run.id)}: create_file two"
        assert of_task.call["locations"][0]["path"] == f"{worktree}/two"
        of_task.choose("once")

        await model.until_asked("Lead", 3)
        await blitz.send(run.id, "from a terminal")
        await editor.sees("from a terminal")
        turn = editor.prompt("from the editor")
        await blitz.until_event(run.id, "message_queued", 4)
        go_on.set()
        form = await editor.dialog()
        assert form.params["requestedSchema"]["properties"]["choice"]["enum"] == ["red"]
        form.fill_in(answer="green")
        assert (await turn, editor.heard) == ("end_turn", ["Lead", "from a terminal"])
        assert all(word in json.dumps(model.requests[-1].body) for word in ("from the editor", "green"))
        assert {each["status"] for each in editor.calls} == {"completed"}
        assert any("✓ create_file two" in str(each["content"]) for each in editor.calls)

        await blitz.call(blitz.client.sessions.DeleteSession, DeleteSessionRequest(id=run.session))
        with pytest.raises(RequestError, match="has been deleted"):
            await editor.prompt("Anyone there?")

        short = await blitz.start("Short", mode="default", limits={"max_turns": 1})
        await editor.load(short.session)
        dialog, turn = await editor.dialog(), editor.prompt("hurry")
        await blitz.until_event(short.id, "message_queued", 2)
        dialog.choose("once")
        assert await turn == "max_turn_requests"

        turn = editor.prompt("more")
        await editor.dialog()
        await blitz.stop(short.session)
        assert (await turn, editor.calls[-1]["status"]) == ("cancelled", "failed")
        await editor.until(lambda: editor.withdrawn == 2)

        turn = editor.prompt("more")
        (await editor.dialog()).choose(None)
        await editor.sees("still waits")
        assert await editor.quit() == 0
        await asyncio.gather(turn, return_exceptions=True)
    assert (await blitz.get(short.session)).state == "waiting"


async def test_it_outlives_the_daemon(fresh):
    del fresh.env["BLITZ_MODEL"]
    writes = [using("create_file", path=name, content="x") for name in "ab"]
    replies = [
        writes[0],
        {"text": "One."},
        {"text": "Two."},
        {"text": "Three."},
        writes[1],
        {"text": "Four."},
    ]
    async with open_editor(fresh) as editor:
        await editor.new()
        with pytest.raises(RequestError, match=r"no model is set up\. Set "):
            await editor.prompt("go")
        await editor.prompt(f"/model {script(fresh, replies)}")

        turn = editor.prompt("go")
        dialog = await editor.dialog()
        fresh.installation.daemon.kill()
        await editor.sees("The daemon was restarted")
        dialog.choose("once")
        assert (await turn, fresh.read("a")) == ("end_turn", "x")

        assert (await fresh.cli("daemon", "restart")).code == 0
        assert await editor.prompt("second") == "end_turn"
        assert (await fresh.cli("daemon", "stop")).code == 0
        assert await editor.prompt("third") == "end_turn"

        turn = editor.prompt("fourth")
        await editor.dialog()
        assert (await fresh.cli("daemon", "stop")).code == 0
        with pytest.raises(RequestError, match="the daemon was stopped"):
            await turn
        assert not fresh.client.is_up()
        turn = editor.prompt("go on")
        (await editor.dialog()).choose("once")
        assert (await turn, editor.heard) == ("end_turn", [])
        assert [editor.said.count(word) for word in ("One.", "Two.", "Three.", "Four.")] == [1] * 4


async def test_acpx_completes_a_turn_with_an_approval(blitz, require):
    scripted(blitz, [using("create_file", path="note.txt", content="hello\n"), {"text": "Written."}])
    arguments = ["--agent", "blitz acp", "--approve-all", "--format", "json", "--cwd", blitz.workspace]

    process = await asyncio.create_subprocess_exec(
        require(str(ACPX)),
        *(*arguments, "exec", "write a note"),
        env=blitz.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    done = await finish(process)

    assert done.code == 0, done
    assert [line.get("method") for line in done.lines].count("session/request_permission") == 1
    assert (done.lines[-1]["result"]["stopReason"], blitz.read("note.txt")) == ("end_turn", "hello\n")


async def test_with_no_editor_it_says_how_to_set_one_up(blitz):
    done = await blitz.cli("acp")

    assert (done.code, done.out, "In your editor" in done.err) == (2, "", True)


def test_a_diff_gives_back_both_texts():
    files = [("a", "-- x\n@@ y\r\n", "++ x\nno end"), ("/b c", "gone\n", None), ("d", None, "new\n")]
    diff = "".join(unified(name, a and a.encode(), b and b.encode(), 999).text for name, a, b in files)

    content, _ = read_diff(diff + unified("long", b"", b"line\n" * 99, 40).text, Path("/w"))

    assert [(each.path, each.old_text, each.new_text) for each in content[:3]] == [
        ("/w/a", "-- x\n@@ y\r\n", "++ x\nno end"),
        ("/b c", "gone\n", ""),
        ("/w/d", None, "new\n"),
    ]
    assert "too long to show" in content[-1].content.text
