"""The command line in a real pseudo-terminal."""

import asyncio
import re
from contextlib import closing

from tests.support.model_server import call, hang, held, say
from tests.support.terminal import Terminal

COLOUR = re.compile(r"\x1b\[(\d+;)*(1|2|3[0-7]|38)(;\d+)*m")


async def test_a_foreground_run_streams_and_asks_with_a_coloured_diff(blitz, model, terminal):
    blitz.write("a.txt", "old\n")
    edit = call("replace_in_file", path="a.txt", old_text="old", new_text="new")
    model.script(edit, edit, say("Changed it."))
    person = terminal("go")

    await person.expect("\x1b[31m-old", "\x1b[32m+new", "Approve req-")
    person.type("n not yet\r")
    await person.expect("denied: not yet", "+new", "Approve req-")
    person.type("y\r")
    await person.expect("Changed it.")

    assert await person.exit_code() == 0
    assert "not yet" in model.requests[1].results[0]
    assert blitz.read("a.txt") == "new\n"


async def test_text_shows_as_it_comes_with_time_and_cost_and_ctrl_c_stops(blitz, model, terminal):
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 100.0\noutput_per_mtok = 0')
    model.script(call("list_files").with_usage(2500, 1), hang("Unfinished-thought"))
    person = terminal("--conversation", "interrupted", "go", env={"NO_COLOR": "1"})
    await person.shows("Unfinished-thought", "s · Esc stops", "$0.25")

    person.type("\x03")

    assert await person.exit_code() == 130
    assert (await blitz.get("interrupted")).state == "stopped"
    assert not COLOUR.search(person.seen)


async def test_closing_the_terminal_leaves_the_run_running(blitz, model, terminal):
    go = asyncio.Event()
    model.script(held(say("Done."), go))
    person = terminal("--conversation", "abandoned", "go")
    await person.expect("thinking")

    person.close()
    go.set()

    assert (await blitz.end("abandoned")).state == "done"


async def test_keys_typed_before_an_approval_do_not_answer_it(blitz, model, terminal):
    go = asyncio.Event()
    model.script(held(call("create_file", path="x", content=""), go), say("Done."))
    person = terminal("go", env={"NO_COLOR": "1"})
    await person.expect("thinking")
    person.type("yes")
    await person.shows("> yes")

    go.set()
    await person.shows("waits. To answer")
    person.type("\r")
    await person.shows("so it is no answer", "Approve req-")
    person.type("n\r")

    assert await person.exit_code() == 0
    assert not (blitz.workspace / "x").exists()


async def test_with_its_prompt_piped_in_it_still_asks_at_the_terminal(blitz, model, terminal):
    model.script(call("create_file", path="x", content=""), say("The answer."))
    person = terminal("echo data | blitz go - > ../answer", shell=True)

    await person.expect("Approve req-")
    person.type("y\r")

    assert await person.exit_code() == 0
    assert blitz.read("../answer") == "The answer.\n"


async def test_attach_sends_messages_and_leaving_never_stops_the_run(blitz, model, terminal):
    go = asyncio.Event()
    model.script(held(say("First."), go), say("Second."))
    run = await blitz.start()
    person = terminal("attach", run.id)
    await person.expect("thinking")

    person.type("also this\r")
    await blitz.until_event(run.id, "message_queued", 2)
    person.type("\x03")
    assert await person.exit_code() == 0
    go.set()

    assert (await blitz.end(run.id)).result == "Second."
    assert "also this" in model.requests[1].text


async def test_a_paragraph_wider_than_the_screen_shows_before_it_ends(blitz, model, terminal):
    model.script(hang(" ".join(f"word{n}" for n in range(100))))

    await terminal("go").shows("word0 ", "word50", "word99")


async def test_a_late_yes_does_not_approve_the_next_request(blitz, model, terminal):
    go = asyncio.Event()
    model.script(call("create_file", path="x", content=""), held(say("Done."), go))
    run = await blitz.start(mode="default")
    request = await blitz.request(run.id)
    person = terminal("attach", run.id)
    await person.expect(f"Approve {request.id}")
    await blitz.answer(request.id)
    await person.expect(f"{request.id} approved")

    person.type("y\r")

    await person.expect(f"{request.id} was already approved")
    assert len(await blitz.events(run.id, "message_queued")) == 1


async def test_a_letter_approves_for_the_session(blitz, model, terminal):
    model.script(*[call("run_shell_command", command="touch x")] * 2, say("Done."))
    person = terminal("go")

    await person.shows("shell(touch x)", "[s]ession")
    person.type("s\r")

    assert await person.exit_code() == 0


async def test_a_listing_fits_a_narrow_terminal(fresh, model):
    model.script(say("Done."))
    await fresh.cli("a long prompt " * 10)

    with closing(Terminal(fresh, "agents", env={"COLUMNS": "44", "NO_COLOR": "1"})) as person:
        await person.exit_code()

    assert "a long prompt" in person.seen
    assert max(map(len, person.seen.splitlines())) <= 44
