import asyncio

import pytest

from blitz.errors import BlitzError, ConflictError, UsageError
from blitz.v1.run_service_pb2 import NewWorktree, StartRunRequest
from blitzctl.connection.aio import AsyncClient
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.registry import COMMANDS, submit, with_help
from tests.support.model_server import call, delegate, hang, held, say


class Typist:
    def __init__(self, blitz, session):
        self.blitz, self.session = blitz, session

    async def __call__(self, line):
        """A command's text; or for a line that starts a run, the run at its end."""
        output = await submit(self.session, Prompt(line), with_help(COMMANDS))
        return await self.blitz.end(output.sent.run.id) if output.sent else output.markdown or output.diff


@pytest.fixture
async def type_(blitz):
    async with AsyncClient(blitz.home) as client:
        yield Typist(blitz, SessionHandle(client, blitz.caller))


async def test_choices_hold_from_before_the_first_prompt_and_a_bad_one_changes_nothing(blitz, model, type_):
    blitz.agent("aide", "model: test/own\ntools: []")
    blitz.agent("held", "tools: []")
    model.script(
        delegate("help", "aide"), say("Aided."), delegate("help", "held"), say("Held."), say("Done.")
    )
    assert "not begun" in await type_("/status")
    for line in ("/set agency=extreme", "/MODE accept-edits", "/pin_model held test/pinned"):
        await type_(line)
    assert "Still pinned: held" in await type_("/model test/chosen")
    for bad in ("/mode wild", "/agent nobody", "/model nowhere/m", "/set colour=red", "/modle"):
        with pytest.raises(BlitzError):
            await type_(bad)
    assert (await blitz.cli("sessions", "list", "--json")).out.count(f'"{type_.session.id}"') == 0

    run = await type_("/usr/bin is full")

    assert (run.permission_mode, run.agent) == ("accept-edits", "blitz")
    assert [request.body["model"] for request in model.requests] == ["chosen"] * 3 + ["pinned", "chosen"]
    assert "wait for the tasks and processes" in model.requests[0].body["messages"][0]["content"]
    assert "no pin" in await type_("/unpin held")
    assert "Aided." in await type_(f"/tasks show {run.tasks[0]}")
    assert "| aide | done |" in await type_("/tasks")
    assert "| grep | yes |" in (tools := await type_("/tools"))
    assert "| create_file |  |" in tools


async def test_a_mode_holds_at_once_in_a_live_run_and_the_model_hears_of_it(blitz, model, type_):
    model.script(
        call("ask_user_question", question="Well?"),
        call("create_file", path="a.txt", content="a"),
        say("Could not."),
        say("Now I could."),
    )
    await type_("/mode bypass")
    sent = await type_.session.send(Prompt("go"))
    request = await blitz.request(sent.run.id)

    await type_("/plan")
    await blitz.answer(request.id, "answered", text="Yes.")

    assert (await blitz.end(sent.run.id)).refused_calls[0].tool == "create_file"
    assert "You are in plan mode" in str(model.requests[1].body["messages"][-1])
    await type_("/plan")
    await type_("again")
    assert "Plan mode is over" in str(model.requests[3].body["messages"][-1])


async def test_a_fork_has_the_conversation_and_none_of_the_cost(blitz, model, type_):
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 1.0\noutput_per_mtok = 1.0')
    model.script(call("list_files"), say("First."), say("In the copy."), say("In the original."), hang())
    await type_("/set agency=extreme")
    first = await type_("one")

    await type_("/fork")
    assert "**This session:** $0.00," in await type_("/cost")
    copied = await type_("two")
    await type_(f"/switch {first.id}")
    await type_("three")

    shared, in_copy, in_original = (request.body["messages"] for request in model.requests[1:4])
    assert in_copy[: len(shared)] == in_original[: len(shared)] == shared
    assert (in_copy[-1]["content"], in_original[-1]["content"], len(in_copy)) == (
        "two",
        "three",
        len(in_original),
    )
    assert (copied.session != first.session, (await blitz.get(first.id)).session) == (True, first.session)
    await type_.session.send(Prompt("four"))
    with pytest.raises(ConflictError, match="is live"):
        await type_("/fork")
    await type_("/new")
    with pytest.raises(UsageError, match="nothing to fork"):
        await type_("/fork")


async def test_compacting_is_a_run_that_leaves_only_the_summary(blitz, model, type_):
    model.script(say("A long answer."), say("The notes."), say("Still here."))
    await type_("a long question")

    compaction = await type_("/compact the file names")
    await type_("next")

    assert (compaction.state, compaction.turns, compaction.prompt) == ("done", 0, "/compact the file names")
    assert "the file names" in model.requests[1].body["messages"][0]["content"]
    [after] = model.requests[2].body["messages"][1:]
    assert ("The notes." in after["content"], "long" in after["content"]) == (True, False)


async def test_diff_and_undo_follow_the_session_to_where_it_works(blitz, model, type_):
    blitz.write("old.txt", "old\n")
    blitz.commit_all()
    blitz.write("mine.txt", "mine\n")
    model.script(*[call("create_file", path="new.txt", content="new\n"), say("Made.")] * 2)
    await type_("/mode accept-edits")
    run = await type_("make it")

    assert ["+new" in (diff := await type_("/diff")), "+mine" in diff] == [True, True]
    assert ["+new" in (diff := await type_(f"/diff {run.id}")), "+mine" in diff] == [True, False]
    assert f"Undid {run.id}: new.txt" in await type_("/undo")
    with pytest.raises(BlitzError, match="no changes left"):
        await type_("/undo")

    await type_(f"/switch {(await blitz.run(worktree=NewWorktree())).id}")
    assert ["+new" in (diff := await type_("/diff")), "+mine" in diff] == [True, False]


async def test_the_project_commands_summon_their_agents(blitz, model, type_):
    model.respond(lambda _: say("Done."))

    runs = [await type_(line) for line in ("/spec a shop", "/setup", "/agents update", "/skills update")]

    agents = [(await blitz.get(run.tasks[0])).agent for run in runs]
    assert agents == ["project-spec", "project-setup", "harness-update", "harness-update"]
    assert "a shop" in model.requests[0].text
    assert "/pin_model" in await type_("/help")


async def test_compacting_after_a_stop_keeps_the_limits_and_wakes_no_model(blitz, model, type_):
    model.script(say("First."), hang(), say("The notes."), say("Next."))
    type_.session.flags.limits.max_turns = 3
    await type_("one")
    sent = await type_.session.send(Prompt("two"))
    await model.until_requests(2)
    await blitz.stop(sent.run.id)
    await type_("/fork")

    compaction, after = await type_("/compact"), await type_("three")

    assert (compaction.turns, after.limits.max_turns, len(model.requests)) == (0, 3, 4)
    assert "The user stopped the work" in model.requests[3].text


async def test_a_run_can_be_resumed_after_a_compaction_but_not_after_another_prompt(blitz, model, type_):
    look = call("glob", pattern="*")
    model.script(look, say("The notes."), look, say("Other."))
    type_.session.flags.limits.max_turns = 1
    run = await type_("one")
    await type_("/compact")

    resumed = await blitz.resume(run.id)

    assert (resumed.reason, resumed.turns, (await blitz.get(run.session)).id) == ("max_turns", 2, run.id)
    assert "The notes." in model.requests[2].text
    await blitz.end((await blitz.send(run.id, "two")).id)
    with pytest.raises(ConflictError, match="has followed it"):
        await blitz.resume(run.id)


async def test_plan_mode_reaches_a_live_task(blitz, model, type_):
    go = asyncio.Event()
    writes = held(call("create_file", path="a.txt", content="a"), go)
    model.script_by_prompt(
        {"go": [delegate("test", background=True), say("Sent.")], "test": [writes, say("No.")]}
    )
    await type_("/mode bypass")
    run = await type_("go")
    await model.until_asked("test")

    await type_("/plan")
    go.set()

    assert (await blitz.end(run.tasks[0])).refused_calls[0].tool == "create_file"


async def test_the_flags_hold_for_a_first_run_that_a_command_starts(blitz, model, type_):
    blitz.write("a.txt", "a")
    blitz.commit_all()
    model.respond(lambda _: say("Done."))
    flags = StartRunRequest(limits={"max_turns": 7}, worktree={})
    type_.session = SessionHandle(type_.session.client, blitz.caller, flags=flags)
    await type_("/mode accept-edits")

    run = await type_("/setup")

    assert (run.limits.max_turns, bool(run.worktree)) == (7, True)


async def test_a_message_keeps_its_indentation(blitz, model, type_):
    model.script(say("Seen."))

    assert (await type_("    /help\n    me")).prompt == "    /help\n    me"


async def test_the_commands_that_users_of_other_agents_expect(blitz, model, type_):
    blitz.write("AGENTS.md", "Be brief.")
    blitz.commit_all()
    model.respond(lambda request: say("Done."))
    assert "AGENTS.md" in (await type_("/init")).prompt
    first = type_.session.id
    assert "| AGENTS.md |" in await type_("/context")
    assert "no MCP servers" in await type_("/mcp")
    await type_("/permissions deny shell(git push *)")
    assert r"| deny | shell(git push \*) |" in await type_("/permissions")
    assert "Removed deny" in await type_("/permissions rm shell(git push *)")
    with pytest.raises(ConflictError, match="nothing to merge"):
        await type_("/merge")

    await type_("/clear")
    blitz.write("AGENTS.md", "Be long.")
    await type_("/review the wording")
    assert all(text in model.requests[-1].text for text in ("the wording", "+Be long."))
    assert "Study this project" not in model.requests[-1].text
    assert first in await type_(f"/resume {first}")

    blitz.write(".claude/commands/review.md", "Our own way.")
    await type_("/review")
    assert "Our own way." in model.requests[-1].text


@pytest.mark.long
async def test_changes_are_merged_and_landed_from_the_chat(blitz, shop, type_):
    merged, landed = await shop.work("touch a"), await shop.work("touch b")
    await type_(f"/switch {merged.id}")
    assert "into main at" in await type_("/merge")
    assert "to land on main" in await type_(f"/land {landed.id}")
    await blitz.end((await blitz.get(landed.id)).landing.run)
    assert shop.sh("ls a b").split() == ["a", "b"]
