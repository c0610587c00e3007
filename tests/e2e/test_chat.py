"""The chat in a real pseudo-terminal, read as a person would see it."""

import asyncio
import stat

import pytest

from tests.support.model_server import break_off, call, hang, held, say
from tests.support.scripts import script, using

SMALL = (24, 80)
ESC, SHIFT_TAB, CLEAR, LEAVE = "\x1b", "\x1b[Z", "\x15", "\x04"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


async def test_a_conversation_is_rendered_once_remembered_and_continued(blitz, model, terminal):
    blitz.write("src/cart.py", "ATTACHED")
    reply = "# Plan\n\n- **one** 日本語\n\n```py\nx = 1\n```\n\n[red]a[/red] \x1b]0;title\x07 [site](http://a.invalid)"
    model.script(break_off("A false start"), say(reply, chunks=12), say("Again."))
    person = terminal(size=SMALL)
    await person.shows("blitz · test/m · default", "% context")

    person.type(f"one\\\rtwo\x1b\rthree\n{pasted('four' + chr(13))}@car")
    await person.shows("src/cart.py")
    person.type("\t")
    await person.shows("@src/cart.py")
    person.type("\r\r")
    await person.shows(" done · ")
    person.type(SHIFT_TAB)
    await person.shows("· accept-edits ·")
    person.type("/fork\r")
    await person.shows("a copy of")
    person.type("/exit\r")

    assert await person.exit_code() == 0
    assert "one\ntwo\nthree\nfour\n@src/cart.py" in model.requests[0].text
    assert "ATTACHED" in model.requests[0].text
    for line in ("Plan", "• one 日本語", "  x = 1", "[red]a[/red] ␛]0;title␇ site (http://a.invalid)"):
        assert person.lines.count(line) == 1
    assert "A false start" not in person.lines
    assert "\x1b]" not in person.seen
    assert stat.S_IMODE((blitz.home.root / "history").stat().st_mode) == 0o600

    again = terminal("--continue", size=(24, 40))
    await again.shows("• one 日本語", "accept-edits")
    again.type("\x1b[A")
    await again.shows("> /exit")
    again.type(f"{CLEAR}more\r")
    await again.shows("Again.")
    assert "# Plan" in model.requests[-1].text


async def test_only_a_key_meant_for_a_request_answers_it(blitz, model, terminal):
    go = asyncio.Event()
    model.script(
        held(call("run_shell_command", command="touch x"), go),
        call("ask_user_question", question="Which?", options=["Left", "Right"]),
        hang("Writing"),
    )
    person = terminal(size=SMALL)
    await person.shows("% context")
    person.type("go\rwait, ")
    await person.shows("> wait,", "thinking")

    go.set()
    await person.shows("$ touch x", "To answer, send your message")
    person.type("y\r")
    await person.shows("> wait, y", "Approve req-")
    person.type("also this\r")
    await person.shows("> also this\n\n", "Approve req-")
    person.type(pasted("y\r"))
    await person.shows("> y\n")
    person.type("\x03\t")
    await person.shows("say why, then Enter")
    person.type("yes but later\r")
    await person.shows("2. Right", "type a number")
    person.type("2\r")
    await person.shows("Writing")
    person.type(ESC)
    await person.shows("stopped: user")

    assert not (blitz.workspace / "x").exists()
    assert "yes but later" in model.requests[1].results[0]
    assert "wait, y" in model.requests[1].text
    assert "also this" in model.requests[1].text
    assert "Right" in model.requests[2].results[-1]


async def test_requests_of_tasks_take_turns_and_leaving_offers_to_stop(blitz, terminal):
    job = {"tool": "invoke_agent", "arguments": {"agent_name": "writer", "prompt": "job", "background": True}}
    writes = script(blitz, [using("create_file", path="x", content=""), {"text": "Late.", "delay": 600}])
    blitz.agent("writer", f"model: {writes}\ntools: [create_file]")
    main = script(blitz, [{"calls": [job, job]}, {"text": "Late.", "delay": 600}], "main")
    run = await blitz.start(mode="default", model=main)
    first, second = await blitz.request(run.id), await blitz.request(run.id, 2)
    person = terminal("attach", run.id, size=SMALL)
    await person.shows(f"writer · {first.run} asks", f"Approve {first.id}", "2 wait, Ctrl+J", "2 tasks")

    person.type("\n")
    await person.shows(f"writer · {second.run} asks", f"Approve {second.id}")
    person.type("n\r")
    await person.shows(f"{second.id} denied", f"Approve {first.id}")
    person.type(LEAVE)
    await person.shows(f"Still working: {run.id}", "[s]top it")
    person.type("s")

    assert await person.exit_code() == 130
    assert (await blitz.get(run.id)).state == "stopped"


async def test_leaving_can_wait_for_the_run(blitz, model, terminal):
    go = asyncio.Event()
    blitz.write("a.txt", "old\n")
    model.script(
        call("todo", items=[{"text": "Edit it", "status": "in_progress"}]),
        held(call("replace_in_file", path="a.txt", old_text="old", new_text="new\n" * 40), go),
        say("Done."),
    )
    run = await blitz.start()
    person = terminal("--resume", run.session, size=SMALL)
    await person.shows("▸ Edit it")
    person.type(LEAVE)
    await person.shows("[w]ait")
    person.type("w")
    await person.shows("Leaving once")

    go.set()

    assert await person.exit_code() == 0
    assert {"Done.", "    -old"} <= set(person.lines)
    assert person.lines.count("    +new") == 12


async def test_with_no_model_it_says_how_to_get_one_and_stays_usable(blitz, model, terminal):
    model.script(say("Hello."))
    person = terminal(env={"BLITZ_MODEL": ""}, size=SMALL)
    await person.shows("no model is set up")

    person.type("hi\r")
    await person.shows("error: no model", "> hi")
    person.type(f"{CLEAR}/model test/m\rhi\r")

    await person.shows("The model is test/m", "Hello.")


async def test_a_request_that_scrolls_away_says_so_and_can_be_shown_again(blitz, model, terminal):
    model.script(call("run_shell_command", command="touch x"), say("Done."))
    run = await blitz.start(mode="default")
    request = await blitz.request(run.id)
    person = terminal("attach", run.id, size=SMALL)
    await person.shows(f"Approve {request.id}")
    assert "scroll up" not in person.seen

    person.type("/help\r")
    await person.shows("scroll up for all of it")
    person.type("\n")
    await person.shows(f"leaves.\n\n{request.id} ·")

    assert person.lines.count("  │ $ touch x") == 2


async def test_in_a_worktree_a_file_is_completed_and_attached_from_there(blitz, model, terminal):
    blitz.write("a.txt", "STALE")
    blitz.commit_all()
    model.script(
        call("run_shell_command", command="expr 4000 + 711 > a.txt; touch newborn"),
        say("Made."),
        say("Seen."),
    )
    person = terminal("--worktree", "--allow", "shell", size=SMALL)
    await person.shows("% context")
    person.type("go\r")
    await person.shows(" done · ")

    person.type("@a.txt @newb")
    await person.shows("@newb\n newborn")
    person.type("\t")
    await person.shows("@a.txt @newborn")
    person.type(" now\r")
    await person.shows("Seen.")

    assert "4711" in model.requests[-1].text
    assert "STALE" not in model.requests[-1].text


@pytest.mark.long
async def test_a_users_command_joins_the_conversation_and_a_rewind_gives_the_prompt_back(
    blitz, model, terminal
):
    secret = "sk-" + "a1B2c3D4" * 4
    blitz.write(".env", f"SHOP_API_KEY={secret}\n")
    edits = [call("create_file", path=name, content="x") for name in ("a", "b")]
    model.script(*edits, say("Made."), say("Again."))
    person = terminal("--permission-mode", "default")
    await person.shows("% context")

    person.type("!sleep 600\r")
    await person.shows("Esc stops the command")
    person.type(ESC)
    await person.shows("is not in the conversation")
    person.type("!echo $((6 * 7)); cat .env; exit 3\r")
    await person.shows("  42", "[exit 3]")
    person.type("make them\r")
    await person.shows("allow all edits in this session")
    person.type("e\r")
    await person.shows("Made.", " done · ")
    assert "(exit 3)" in model.requests[0].text
    assert ("\n42\n" in model.requests[0].text, secret in model.requests[0].text) == (True, False)

    run = (await blitz.cli("rewind", "--json")).json[0]["id"]
    person.type(f"/rewind {run}\r")
    await person.shows("Rewound the conversation and the files", "/rewind back")
    person.type(" anew\r")
    await person.shows("Again.")
    assert model.requests[-1].text.count("make them") == 1
    assert ("make them anew" in model.requests[-1].text, (blitz.workspace / "b").exists()) == (True, False)
