"""A merge is a run in the daemon: it takes its turn, and can be watched, stopped and recovered."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from blitz.errors import ConflictError
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check
from blitz.v1.worktree_service_pb2 import MergeWorktreeRequest, StartMergeRequest
from tests.support.blitz import finish, read_until
from tests.support.replies import call, hang, held, say

# It waits only on a merged tree, which has the user's `later`, and until the test writes to `gate`.
GATED = "if test -e later; then read line < {gate}; fi"
RESOLVE = call("run_shell_command", command="echo both > cart")


async def work(blitz, model, name, path, content="theirs\n", check=None):
    model.script(call("create_file", path=path, content=content), say("Done."))
    run = await blitz.run(worktree=NewWorktree(name=name), check=check and Check(command=check))
    assert run.state == "done"
    return run


async def start_merge(blitz, name, **options):
    request = StartMergeRequest(caller=blitz.caller, name=name, message="Work", **options)
    return (await blitz.call(blitz.client.worktrees.StartMerge, request)).run


async def live_merge(blitz):
    """The command does not say its id until it ends."""
    while not (
        merges := [run for run in (await blitz.cli("agents", "--json")).json if run["kind"] == "merge"]
    ):
        pass
    return merges[0]["id"]


async def gated_work(blitz, model):
    """Returns the pipe that the merge's check waits on."""
    blitz.write("cart", "one\n")
    blitz.commit_all()
    os.mkfifo(gate := blitz.workspace / ".git/gate")
    await work(blitz, model, "job", "cart", check=GATED.format(gate=gate))
    blitz.write("later", "")
    blitz.commit_all()
    return gate


@pytest.fixture
async def conflicting(blitz, model):
    blitz.write("cart", "one\n")
    blitz.commit_all()
    await work(blitz, model, "job", "cart")
    blitz.write("cart", "ours\n")
    blitz.commit_all()


@pytest.mark.long
async def test_ctrl_c_during_the_check_stops_the_merge_and_the_next_takes_its_turn(blitz, model):
    await gated_work(blitz, model)
    await work(blitz, model, "other", "notes")
    command = await blitz.spawn("worktrees", "merge", "job")
    await blitz.until_event(merge := await live_merge(blitz), "command_started")
    behind = await start_merge(blitz, "other")
    assert behind.state == "queued"

    command.send_signal(signal.SIGINT)

    left = await finish(command)
    assert (left.code, "nothing was merged" in left.err, (await blitz.get(merge)).state) == (
        130,
        True,
        "stopped",
    )
    assert (await blitz.end(behind.id)).result.startswith("Merged other into")
    assert (blitz.read("cart"), blitz.read("notes")) == ("one\n", "theirs\n")
    assert merge not in (await blitz.cli("agents")).out
    assert merge in (await blitz.cli("agents", "--all")).out


@pytest.mark.long
async def test_20_merges_that_start_together_all_land(blitz, model):
    blitz.write("cart", "one\n")
    blitz.commit_all()
    model.respond(
        lambda asked: (
            say("Done.")
            if asked.results
            else call("create_file", path=asked.messages[0].text.split()[0], content="x")
        )
    )
    names = [f"job{number}" for number in range(20)]
    checks = [Check(command="true") if number % 5 == 0 else None for number in range(20)]
    runs = [
        await blitz.start(name, worktree=NewWorktree(name=name), check=check)
        for name, check in zip(names, checks, strict=True)
    ]
    for run in runs:
        await blitz.end(run.id)

    merges = [await start_merge(blitz, name) for name in names]

    assert [(await blitz.end(merge.id)).state for merge in merges] == ["done"] * 20
    assert {path.name for path in blitz.workspace.glob("job*")} == set(names)


@pytest.mark.long
async def test_resolving_goes_on_when_the_terminal_closes(blitz, model, conflicting):
    gate = asyncio.Event()
    model.script(held(RESOLVE, gate), say("Resolved."))
    command = await blitz.spawn("worktrees", "merge", "job", "--resolve")
    await read_until(command.stderr, "to resolve cart")
    merge = await live_merge(blitz)

    command.send_signal(signal.SIGHUP)
    await finish(command)
    gate.set()

    assert ((await blitz.end(merge)).state, blitz.read("cart")) == ("done", "both\n")


@pytest.mark.long
async def test_stopping_a_merge_stops_its_resolver_and_resuming_starts_another(blitz, model, conflicting):
    model.script(hang())
    merge = await start_merge(blitz, "job", resolve=True)
    resolver = (await blitz.until_event(merge.id, "resolver_started")).run
    await model.until_requests(3)

    await blitz.stop(merge.id)

    assert ((await blitz.get(resolver)).state, blitz.read("cart")) == ("stopped", "ours\n")
    assert "is a merge" in (await blitz.cli("send", merge.id, "hello")).err
    model.script(RESOLVE, say("Resolved."))
    assert ((await blitz.resume(merge.id)).state, blitz.read("cart")) == ("done", "both\n")


async def test_a_merge_is_no_session_to_continue(blitz, model):
    blitz.write("cart", "one\n")
    blitz.commit_all()
    run = await work(blitz, model, "job", "cart")
    await blitz.call(
        blitz.client.worktrees.MergeWorktree, MergeWorktreeRequest(caller=blitz.caller, name="job")
    )
    model.script(say("Again."))

    assert (await blitz.run(continue_latest=True)).session == run.session
    assert "Merge job" not in (await blitz.cli("sessions", "list")).out


@pytest.mark.long
async def test_a_merge_goes_on_after_the_daemon_is_killed_during_its_check(fresh, model):
    await asyncio.to_thread(fresh.installation.start)
    gate = await gated_work(fresh, model)
    merge = await start_merge(fresh, "job")
    await fresh.until_event(merge.id, "command_started")

    fresh.installation.daemon.kill()

    await fresh.until_event(merge.id, "command_started", 2)
    await asyncio.to_thread(gate.write_text, "go\n")
    assert ((await fresh.end(merge.id)).state, fresh.read("cart")) == ("done", "theirs\n")


@pytest.mark.long
async def test_a_run_that_follows_a_merge_starts_from_what_landed(blitz, model):
    gate = await gated_work(blitz, model)
    merge = await start_merge(blitz, "job")
    model.script(say("Done."))
    follower = await blitz.start(after=merge.id, worktree=NewWorktree())

    await asyncio.to_thread(gate.write_text, "go\n")

    assert Path((await blitz.end(follower.id)).worktree, "cart").read_text() == "theirs\n"
    with pytest.raises(ConflictError, match="is a merge"):
        await blitz.start(session=merge.id, worktree=NewWorktree())


async def test_ctrl_c_while_the_agent_resolves_stops_the_merge(blitz, model, conflicting):
    model.script(hang("Resolving"))
    command = await blitz.spawn("worktrees", "merge", "job", "--resolve")
    await read_until(command.stderr, "to resolve cart")
    merge = await live_merge(blitz)

    command.send_signal(signal.SIGINT)

    assert ((await finish(command)).code, (await blitz.get(merge)).state) == (130, "stopped")
