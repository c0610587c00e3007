"""Acting on what was seen, reviews, restoring, and taking several changes or requests at once."""

import asyncio
import signal
from pathlib import Path

import aiohttp
import pytest

from blitz.errors import ConflictError
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.landing_service_pb2 import StartLandingsRequest
from tests.support.replies import call, calls, delegate, say
from tests.support.shop import feature


async def look(blitz, run):
    listed = await blitz.call(
        blitz.client.worktrees.ListWorktrees, pb.ListWorktreesRequest(caller=blitz.caller, name=run.id)
    )
    return pb.Seen(tree=listed.worktrees[0].tree, target=listed.worktrees[0].target)


@pytest.mark.long
async def test_no_act_goes_through_once_the_work_or_the_branch_differs_from_what_was_seen(blitz, shop):
    run = await shop.work(feature("tax"))
    seen, api = await look(blitz, run), blitz.client.worktrees
    which = {"caller": blitz.caller, "name": run.id, "seen": seen}
    Path(run.worktree, "unseen").touch()

    for method, request in (
        (api.MergeWorktree, pb.MergeWorktreeRequest(**which)),
        (api.RemoveWorktree, pb.RemoveWorktreeRequest(**which, force=True)),
        (api.ReviewWorktree, pb.ReviewWorktreeRequest(**which, text="More.")),
    ):
        with pytest.raises(ConflictError, match="has changed since you looked"):
            await blitz.call(method, request)
    landing = StartLandingsRequest(caller=blitz.caller, names=[run.id], seen={run.id: seen})
    [left] = (await blitz.call(blitz.client.landings.StartLandings, landing)).left
    assert "has changed since you looked" in left.reason

    Path(run.worktree, "unseen").unlink()
    shop.sh("git switch -qc other")
    with pytest.raises(ConflictError, match="you have left main"):
        await blitz.call(api.MergeWorktree, pb.MergeWorktreeRequest(**which))
    assert shop.subjects("other") == []
    shop.sh("git switch -q main")
    assert (await blitz.call(api.MergeWorktree, pb.MergeWorktreeRequest(**which))).commit


@pytest.mark.long
async def test_the_diff_since_a_review_has_neither_the_earlier_work_nor_the_users_commits(blitz, shop):
    run = await shop.work("echo first > first", check=None)
    assert "has had no review" in (await blitz.cli("worktrees", "diff", run.id, "--since-review")).err
    shop.commit("echo mine > mine")
    shop.revisions["echo first"] = f"git merge -q {shop.sh('git rev-parse HEAD')}; echo second > second"
    await blitz.end((await blitz.send(run.id, "Add another.")).id)
    shop.revisions.clear()
    await blitz.end((await blitz.send(run.id, "Are you done?")).id)

    since = (await blitz.cli("worktrees", "diff", run.id, "--since-review")).out
    whole = (await blitz.cli("worktrees", "diff", run.id)).out
    assert [f"+{word}" in since for word in ("first", "second", "mine")] == [False, True, False]
    assert [f"+{word}" in whole for word in ("first", "second", "mine")] == [True, True, False]


@pytest.mark.long
async def test_a_restored_worktree_has_its_work_and_its_check_and_merges(blitz, shop):
    blitz.configure("[worktrees]\nsetup = 'echo ready > .git/../prepared'")
    blitz.write(".gitignore", "prepared\n")
    blitz.commit_all()
    run = await shop.work(feature("tax"))
    name = run.branch.removeprefix("blitz/")
    assert "has not been removed" in (await blitz.cli("worktrees", "restore", run.id)).err
    assert (
        f"blitz worktrees restore {run.id}" in (await blitz.cli("worktrees", "remove", run.id, "--force")).out
    )

    back = (await blitz.cli("worktrees", "restore", name, "--json")).json
    assert (back["path"], back["total_files"], back["check"]) == (run.worktree, 2, run.check.command)
    later = await blitz.end((await blitz.send(run.id, "Look again.")).id)
    assert [each.purpose for each in await blitz.events(later.id, "command_finished")].count("setup") == 2
    assert (await blitz.cli("worktrees", "merge", run.id)).code == 0
    assert blitz.read("tax") == "tax\n"


@pytest.mark.long
async def test_several_are_merged_in_order_and_one_that_conflicts_is_left(blitz, shop):
    runs = [await shop.work(line, check=None) for line in ("echo a > same", "echo b > same", "touch other")]
    ids = [run.id for run in runs]
    assert (await blitz.cli("worktrees", "merge", ids[0], "mistyped")).code
    assert shop.subjects() == []

    merged = await blitz.cli("worktrees", "merge", *ids, "--json")

    assert (merged.code, [each["conflicts"] for each in merged.json]) == (1, [[], ["same"], []])
    assert (blitz.read("same"), blitz.read("other")) == ("a\n", "")


async def test_several_requests_are_answered_and_a_new_rule_settles_those_that_it_covers(blitz, model):
    def respond(request):
        return (
            say("Done.")
            if request.results
            else call("run_shell_command", command=request.text.split("\n")[0])
        )

    model.respond(respond)
    lines = ("touch a", "touch  a", "mkdir c", "mkdir d", "touch a; mkdir f")
    runs = [await blitz.start(line, mode="default") for line in lines]
    a, b, c, d, both = [(await blitz.request(run.id)).id for run in runs]

    approved = await blitz.cli("approve", a, "--always")
    assert f"{b} approved by that rule" in approved.out
    assert [each["id"] for each in (await blitz.cli("inbox", "--json")).json if each["id"] == both] == [both]
    assert (await blitz.cli("deny", c, "req-999999")).code
    denied = await blitz.cli("deny", c, a, d, both, "--json")

    assert (denied.code, [each["id"] for each in denied.json]) == (1, [c, d, both])
    await asyncio.gather(*(blitz.end(run.id) for run in runs))
    assert sorted(path.name for path in blitz.workspace.glob("[a-f]")) == ["a"]


async def test_allowing_all_edits_allows_no_command_and_no_protected_file(blitz, model):
    edits = [call("create_file", path=path, content="x") for path in ("a", "src/b", ".blitz/settings.toml")]
    model.script(calls(*edits, call("run_shell_command", command="touch c")), say("Done."))
    run = await blitz.start(mode="default")
    first = await blitz.request(run.id)
    assert (await blitz.cli("approve", first.id, "--edits")).code == 0

    for number, about in ((2, ".blitz/settings.toml"), (3, "touch c")):
        request = await blitz.request(run.id, number)
        assert (request.summary, request.is_edit) == (about, False)
        assert (await blitz.cli("approve", request.id, "--edits")).code
        await blitz.answer(request.id, "denied")
    assert (await blitz.end(run.id)).changed_files == ["a", "src/b"]


@pytest.mark.usefixtures("sandboxed")
async def test_a_forwarded_port_leads_into_the_sandbox_until_ctrl_c(blitz, model):
    blitz.write("index.html", "From inside")
    server = "python3 -u -m http.server 8123 --bind 127.0.0.1"
    waiting = "until (: > /dev/tcp/127.0.0.1/8123) 2> /dev/null; do sleep 0.05; done"
    model.script(
        call("run_shell_command", command=server, background=True),
        call("run_shell_command", command=waiting),
        call("ask_user_question", question="Does it look right?"),
    )
    run = await blitz.start()
    await blitz.request(run.id)

    forward = await blitz.spawn("forward", run.id, "8123", "--local-port", "0")
    address = (await forward.stdout.readline()).decode().strip()
    async with aiohttp.ClientSession() as http, http.get(address) as response:
        assert (address.startswith("http://127.0.0.1:"), await response.text()) == (True, "From inside")
    forward.send_signal(signal.SIGINT)

    assert b"Nothing listens" not in (await forward.communicate())[1]
    assert (forward.returncode, (await blitz.get(run.id)).state) == (0, "waiting")
    await blitz.stop(run.id)
    assert "no sandboxed network" in (await blitz.cli("forward", run.id, "8123")).err


async def test_all_edits_hold_for_the_whole_session_though_a_task_asked(blitz, model):
    blitz.agent("writer", "tools: [create_file]")

    writes = [
        each
        for name in "ab"
        for each in (delegate(name, "writer"), call("create_file", path=name, content="x"), say("Made."))
    ]
    model.script(*writes, call("create_file", path="c", content="x"), say("Done."))
    run = await blitz.start(mode="default")
    await blitz.answer((await blitz.request(run.id)).id, remember="edits")

    assert (await blitz.end(run.id)).changed_files == ["a", "b", "c"]
