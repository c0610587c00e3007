import re
import shutil
from pathlib import Path

import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from tests.support.model_server import call, delegate, say
from tests.support.processes import Lifeline


def shell(command):
    return call("run_shell_command", command=command)


def create(path, content):
    return call("create_file", path=path, content=content)


async def test_undo_restores_what_tools_commands_and_tasks_changed_and_can_be_redone(blitz, model):
    blitz.write("old", "old")
    model.script(
        create("a", "a"), shell("rm old"), delegate("go"), shell("echo t > t"), say("Ok"), say("Done")
    )
    run = await blitz.run()
    assert run.changed_files == ["a", "old", "t"]
    blitz.write("mine", "mine")

    planned = (await blitz.cli("undo", "--dry-run", "--json")).json
    assert [file["action"] for file in planned["files"]] == ["deleted", "recreated", "deleted"]
    assert blitz.read("a") == "a"

    undone = await blitz.cli("undo")
    assert f"Undid {run.id}: 3 files" in undone.out
    assert f"To redo it: blitz undo {run.id}" in undone.err
    assert {path.name for path in blitz.workspace.iterdir()} == {".git", "mine", "old"}

    assert "Redid" in (await blitz.cli("undo", run.id)).out
    assert {path.name for path in blitz.workspace.iterdir()} == {".git", "mine", "a", "t"}
    assert [event.redo for event in await blitz.events(run.id, "run_undone")] == [False, True]


async def test_undo_refuses_to_overwrite_a_later_edit(blitz, model):
    model.script(create("a", "a"), create("b", "b"), say("Done"))
    await blitz.run()
    blitz.write("b", "mine")

    refused = await blitz.cli("undo")

    assert (refused.code, blitz.read("a")) == (1, "a")
    assert "later edits to b," in refused.err


async def test_a_stopped_command_is_undone_and_the_model_is_told(blitz, model):
    lifeline = Lifeline(blitz.workspace)
    model.script(shell(f"echo half > half; {lifeline.command}"), say("I see"))
    run = await blitz.start()
    await lifeline.held()
    assert "still live" in (await blitz.cli("undo", run.id)).err
    await blitz.stop(run.id)

    await blitz.cli("undo")
    await blitz.end((await blitz.send(run.id, "next")).id)

    assert not (blitz.workspace / "half").exists()
    assert f"The user undid the file changes of {run.id}" in str(model.requests[-1].body)


async def test_a_command_does_not_count_as_reading_the_file(blitz, model):
    model.script(create("a", "1"), shell("echo 2 | tee a b"), create("a", "3"), create("b", "3"), say("Done"))
    await blitz.run()
    assert (blitz.read("a"), blitz.read("b")) == ("2\n", "3")


async def test_undo_covers_a_folder_that_is_no_repository(blitz, model):
    shutil.rmtree(blitz.workspace / ".git")
    blitz.write("old", "old")
    model.script(create("a", "a"), shell("mv old b"), say("Done"))
    await blitz.run()

    await blitz.cli("undo")

    assert [path.name for path in blitz.workspace.iterdir()] == ["old"]


async def test_undo_says_when_there_are_no_snapshots(blitz, model):
    assert "no run has changed files" in (await blitz.cli("undo")).err
    model.script(create("a", "a"), say("Done"), create("b", "b"), say("Done"))
    await blitz.run()
    shutil.rmtree(blitz.home.root / "snapshots")
    assert "are gone" in (await blitz.cli("undo")).err

    blitz.configure("[undo]\nenabled = false")
    await blitz.run()
    assert "undo.enabled was off" in (await blitz.cli("undo")).err


async def test_the_transcript_shows_an_undo_and_a_redo(blitz, model):
    model.script(create("a", "a"), say("Done"))
    run = await blitz.run()
    await blitz.cli("undo")
    again = await blitz.cli("undo")
    assert (again.code, "is undone already" in again.err, (blitz.workspace / "a").exists()) == (
        1,
        True,
        False,
    )
    await blitz.cli("undo", run.id)

    shown = await blitz.cli("logs", run.id)

    assert "  Undid the changes to 1 file.\n  Redid the changes to 1 file.\n" in shown.out + shown.err


async def test_a_bare_undo_prefers_the_callers_own_checkout(blitz, model):
    blitz.write("old", "old")
    blitz.commit_all()
    model.script(*[create("a", "a"), say("Done")] * 3)

    async def latest(cwd=None):
        return (await blitz.cli("undo", "--dry-run", "--json", cwd=cwd)).json["run"]

    first = await blitz.run(worktree=NewWorktree(name="first"))
    assert await latest() == first.id

    own = await blitz.run()
    await blitz.run(worktree=NewWorktree(name="second"))
    assert (await latest(), await latest(first.worktree)) == (own.id, first.id)


@pytest.mark.long
async def test_undo_in_a_worktree_says_that_what_was_merged_stays(blitz, model):
    blitz.write("old", "old")
    blitz.commit_all()
    model.script(create("a", "a"), say("Done"))
    run = await blitz.run(worktree=NewWorktree())
    await blitz.cli("worktrees", "merge", run.id)

    undone = await blitz.cli("undo")

    assert f"merge again (`blitz worktrees merge {run.id}`)" in undone.err
    assert (blitz.read("a"), Path(run.worktree, "a").exists()) == ("a", False)
    again = await blitz.cli("worktrees", "merge", run.id)
    assert not (blitz.workspace / "a").exists(), again


async def test_one_crowded_folder_does_not_bury_the_rest_of_the_list(blitz, model):
    for number in range(25):
        blitz.write(f"data/{number}", "")
    blitz.write("notes", "")
    model.script(call("run_shell_command", command="rm -r data notes"), say("Done"))
    await blitz.run()

    listed = (await blitz.cli("undo")).out

    assert re.findall("recreated  notes|and 5 more, as in data/", listed) == [
        "recreated  notes",
        "and 5 more, as in data/",
    ]
