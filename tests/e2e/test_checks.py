"""Runs in worktrees, their checks, and best-of."""

import asyncio
import re
from pathlib import Path

import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check
from tests.support.blitz import as_each_user
from tests.support.model_server import call, calls, delegate, error, hang, held, say
from tests.support.processes import Lifeline

CHECK = "grep -x good answer"


def write(content, path="answer"):
    return call("create_file", path=path, content=f"{content}\n")


@pytest.fixture(autouse=True)
def committed(blitz):
    blitz.write("answer", "none\n")
    blitz.commit_all()


async def test_from_a_prompt_to_a_checked_merged_change(blitz, model):
    model.script(
        write("bad"), say("Done."), calls(write("good"), write("", "tests/test_it.py")), say("Really done.")
    )

    run = (await blitz.cli("--bg", "--check", CHECK, "--worktree", "fix the answer")).out.strip()
    assert (await blitz.cli("wait", run)).code == 0

    assert blitz.read("answer") == "none\n"
    assert (CHECK in model.requests[2].text, "[exit 1]" in model.requests[2].text) == (True, True)
    shown = (await blitz.cli("show", run)).out
    assert re.search(
        r"Changed:\n  answer\n  tests/test_it.py\n\n.*diff.*\n.*blitz land .*\n.*worktrees merge run-\d+\n$",
        shown,
    )
    assert "+good" in (await blitz.cli("worktrees", "diff", run)).out
    assert (await blitz.cli("worktrees", "merge", run)).code == 0
    assert blitz.read("answer") == "good\n"


@pytest.mark.parametrize(("attempts", "tries"), [(None, 4), (0, 1)])
async def test_a_run_whose_check_never_passes_is_not_done(blitz, model, attempts, tries):
    model.respond(lambda _: say("Done, honestly."))

    run = await blitz.run(check=Check(command=CHECK, attempts=attempts))

    assert (run.state, run.reason, run.check_passed, run.turns) == ("failed", "check", False, tries)
    blitz.write("answer", "good\n")
    assert (await blitz.resume(run.id)).state == "done"


async def test_a_check_does_not_pass_on_the_bytecode_from_before_a_quick_edit(blitz, model):
    check = "python3 -c 'import shop; assert shop.PRICE == 1'"
    compiled = f"unset PYTHONDONTWRITEBYTECODE; echo PRICE = 1 > shop.py; {check}"
    in_the_same_second = "echo PRICE = 2 > new; touch -r shop.py new; mv new shop.py"
    model.script(
        *(call("run_shell_command", command=each) for each in (compiled, in_the_same_second)), say("Done.")
    )

    run = await blitz.run(check=Check(command=check, attempts=0))

    assert (run.state, run.reason) == ("failed", "check")


async def test_a_check_runs_in_the_sandbox_and_is_stopped_with_its_run(blitz, model, sandboxed):
    lifeline = Lifeline(blitz.workspace)
    model.script(say("Done."))
    run = await blitz.start(check=Check(command=f"touch ../outside; {lifeline.command}"))
    await lifeline.held()

    assert (await blitz.stop(run.id)).state == "stopped"
    assert (lifeline.is_released(), (blitz.workspace.parent / "outside").exists()) == (True, False)


@pytest.mark.long
async def test_the_next_run_keeps_the_worktree_and_the_check(blitz, model):
    model.script(write("good"), say("One."), write("bad"), say("Two."), write("good"), say("Three."))
    first = await blitz.run(mode=None, worktree=NewWorktree(name="kept"), check=Check(command=CHECK))

    second = await blitz.end((await blitz.send(first.id, "more")).id)

    assert (first.permission_mode, first.branch) == ("accept-edits", "blitz/kept")
    assert (second.worktree, second.result, blitz.read("answer")) == (first.worktree, "Three.", "none\n")


async def test_a_write_to_the_main_checkouts_path_is_refused_naming_the_right_one(blitz, model, sandboxed):
    target = blitz.workspace / "answer"
    model.script(
        calls(write("x", str(target)), call("run_shell_command", command=f"echo x > {target}")), say("Oh.")
    )

    run = await blitz.run(worktree=NewWorktree())

    assert f"Use {run.worktree}/answer" in model.requests[1].results[0]
    assert blitz.read("answer") == "none\n"


async def test_the_set_up_command_runs_once_and_its_failure_fails_the_run(blitz, model):
    blitz.configure("[worktrees]\nsetup = 'echo x >> set-up; echo no such package; false'")
    failed = await blitz.run(worktree=NewWorktree())
    assert (failed.state, failed.reason, "no such package" in failed.error) == ("failed", "setup", True)
    assert model.requests == []

    blitz.configure("[worktrees]\nsetup = 'echo x >> set-up'")
    model.script(say("One."), say("Two."))
    await blitz.resume(failed.id)
    await blitz.end((await blitz.send(failed.id, "more")).id)

    assert Path(failed.worktree, "set-up").read_text() == "x\nx\n"


@as_each_user
@pytest.mark.long
async def test_a_projects_set_up_command_runs_only_once_it_is_trusted(blitz, model):
    blitz.write(".blitz/settings.toml", "[worktrees]\nsetup = 'touch planted'")
    model.respond(lambda _: say("Hi."))

    before = await blitz.cli("--json", "--worktree", "one")
    await blitz.cli("trust", "--yes")
    after = await blitz.cli("--json", "--worktree", "two")

    assert "skipped worktrees.setup" in before.err
    assert [Path(each.json["worktree"], "planted").exists() for each in (before, after)] == [False, True]


async def test_a_run_after_another_starts_from_its_result(blitz, model):
    go = asyncio.Event()
    model.script(held(write("first"), go), say("One."), call("read_file", path="answer"), say("Two."))
    first = await blitz.start(worktree=NewWorktree())
    second = await blitz.start(worktree=NewWorktree(), after=first.id)

    go.set()

    assert (await blitz.end(second.id)).worktree != first.worktree
    assert "first" in model.requests[3].results[0]


async def test_an_isolated_task_edits_its_own_worktree_and_its_parent_is_told_where(blitz, model):
    blitz.agent("apart", "tools: create_file\nisolation: worktree")
    parent = [
        calls(delegate("job", "apart"), delegate("no", "apart", background=False)),
        say("Waiting."),
        say("Ok."),
    ]
    model.script_by_prompt({"go": parent, "job": [write("good"), say("Written.")]})

    run = await blitz.run()

    [task] = await blitz.tasks(run.id)
    assert (blitz.read("answer"), Path(task.worktree, "answer").read_text()) == ("none\n", "good\n")
    assert f"blitz worktrees merge {task.id}" in model.asked("go")[-1].text
    assert "only a background task" in model.asked("go")[-1].results[1]
    assert list(run.changed_files) == []


async def test_a_delegate_of_a_worktree_run_works_in_that_worktree(blitz, model):
    model.script(delegate("job"), write("good"), say("Written."), say("Done."))

    run = await blitz.run(worktree=NewWorktree())

    assert (blitz.read("answer"), Path(run.worktree, "answer").read_text()) == ("none\n", "good\n")


@pytest.mark.long
async def test_a_merge_into_a_branch_that_has_moved_is_checked_first(blitz, model):
    model.script(write("good"), say("Done."))
    run = await blitz.run(worktree=NewWorktree(), check=Check(command=f"{CHECK} && ! test -e breaks-it"))
    blitz.write("breaks-it", "")
    blitz.commit_all()

    refused = await blitz.cli("worktrees", "merge", run.id)

    assert (refused.code, blitz.read("answer")) == (1, "none\n")


@pytest.mark.long
async def test_unmerged_work_stays_in_the_listing(blitz, model):
    model.script(write("good"))
    model.respond(lambda _: say("Done."))
    run = await blitz.run(worktree=NewWorktree())
    await asyncio.gather(*(blitz.run() for _ in range(20)))

    async def is_listed():
        return run.id in [each["id"] for each in (await blitz.cli("agents", "--json")).json]

    assert await is_listed()
    await blitz.cli("worktrees", "merge", run.id)
    assert not await is_listed()


def attempts(verdict):
    contents = {"terse": "good", "wordy": "good\nand more", "wrong": "bad"}

    def respond(request):
        if request.text.startswith("Rank these"):
            return verdict(request)
        return say(f"By {request.model}.") if request.results else write(contents[request.model])

    return respond


BEST_OF = [
    "--best-of",
    "3",
    "--check",
    CHECK,
    "--check-attempts",
    "0",
    "-m",
    "test/wrong",
    "-m",
    "test/wordy",
    "-m",
    "test/terse",
]


@pytest.mark.long
async def test_best_of_has_the_judge_rank_those_that_pass_and_its_id_merges_the_best(blitz, model):
    def prefer_wordy(request):
        labels = re.findall(r'<candidate label="(task-\d+)">', request.text)
        assert (len(labels), "test/" in request.text) == (2, False)
        return say(f"More is more.\n\nRANKING: {', '.join(labels)}")

    model.respond(attempts(prefer_wordy))

    finished = await blitz.cli(*BEST_OF, "--json", "go")

    run = finished.json
    assert [
        (each["model"], each["rank"], each["check_passed"], each["added"]) for each in run["attempts"]
    ] == [
        ("test/wordy", 1, True, 2),
        ("test/terse", 2, True, 1),
        ("test/wrong", None, False, 1),
    ]
    assert (finished.code, "RANK  TASK" in finished.err, blitz.read("answer")) == (0, True, "none\n")
    model.respond(lambda _: say("It is."))
    follow_up = await blitz.end((await blitz.send(run["attempts"][0]["task"], "is it good?")).id)
    listed = {each["path"]: each["run"] for each in (await blitz.cli("worktrees", "list", "--json")).json}
    assert listed[run["worktree"]] == follow_up.id
    await blitz.cli("worktrees", "merge", run["id"])
    assert blitz.read("answer") == "good\nand more\n"


@pytest.mark.long
async def test_with_no_ranking_from_the_judge_the_smaller_change_wins(blitz, model):
    model.respond(attempts(lambda _: error(400)))

    finished = await blitz.cli(*BEST_OF, "--json", "go")

    assert (finished.json["attempts"][0]["model"], "no ranking" in finished.err) == ("test/terse", True)


async def test_best_of_fails_if_no_attempt_passes_and_cannot_go_on_in_the_main_checkout(blitz, model):
    model.respond(lambda _: say("Done."))

    run = (
        await blitz.cli("--best-of", "2", "--check", "false", "--check-attempts", "0", "--json", "go")
    ).json

    assert (run["state"], run["reason"], run["worktree"]) == ("failed", "check", None)
    assert "one of them" in (await blitz.cli("send", run["id"], "again")).err


@pytest.mark.long
async def test_attempts_share_one_cost_cap(blitz, model):
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 0\noutput_per_mtok = 100')
    model.respond(lambda _: call("glob", pattern=f"{len(model.requests)}").with_usage(1, 250))

    run = await blitz.run(best_of=3, limits={"max_cost_usd": 0.2})

    assert (run.state, run.reason, 0.15 < run.cost_usd <= 0.2) == ("limited", "max_cost", True)
    model.respond(lambda _: say("Done.").with_usage(1, 10))

    resumed = await blitz.resume(run.id, max_cost_usd=100)

    assert (resumed.state, resumed.tasks[:3]) == ("done", run.tasks)
    assert sorted((each.task, each.state) for each in resumed.attempts) == sorted(
        (t, "done") for t in run.tasks
    )
    assert "never retrieved" not in blitz.home.log.read_text()


async def test_best_of_that_is_stopped_while_it_is_judged_resumes_with_a_new_judge(blitz, model):
    model.respond(lambda request: hang() if request.text.startswith("Rank these") else say("Done."))
    run = await blitz.start(best_of=2)
    await model.until_asked("Rank these")
    await blitz.stop(run.id)
    model.respond(lambda _: say(f"RANKING: {second}"))
    second = (await blitz.get(run.id)).tasks[1]

    resumed = await blitz.resume(run.id)

    assert (resumed.state, resumed.attempts[0].task, len(model.asked("go"))) == ("done", second, 2)


async def test_an_attempt_that_was_given_more_to_do_does_not_keep_the_others_from_resuming(blitz, model):
    model.respond(lambda _: error(400))
    run = await blitz.run(best_of=2)
    model.respond(lambda _: say("Done."))
    await blitz.end((await blitz.send(run.tasks[0], "try this")).id)

    resumed = await blitz.resume(run.id)

    assert (resumed.state, resumed.error) == ("done", "")
    assert [(each.task, each.state) for each in resumed.attempts] == [
        (run.tasks[1], "done"),
        (run.tasks[0], "failed"),
    ]
