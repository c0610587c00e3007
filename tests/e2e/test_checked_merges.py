"""What merges has passed its check, and merges whole."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from blitz.errors import UnavailableError
from blitz.paths import Home
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.session_service_pb2 import DeleteSessionRequest
from blitz.v1.types_pb2 import Check, Run
from blitz.v1.worktree_service_pb2 import ListWorktreesRequest, MergeWorktreeRequest
from blitzd.store.schema import MIGRATIONS
from blitzd.store.store import Store
from blitzd.store.tables import CheckResult
from blitzd.worktrees.manager import Worktrees
from tests.support.blitz import sandbox_works
from tests.support.replies import call, calls, hang, say

CHECK = "grep -x good answer"


def sh(blitz, command, folder=None):
    return subprocess.check_output(
        ["bash", "-ec", command], cwd=folder or blitz.workspace, env=blitz.env, text=True
    ).strip()


@pytest.fixture
def shop(blitz):
    blitz.write("answer", "none\n")
    blitz.write(".gitignore", "lib/\nout/\n.env\n__pycache__\n")
    blitz.commit_all()
    sh(blitz, "git init -q --bare .git/remote; git remote add origin .git/remote")
    return blitz


def shell(command):
    return call("run_shell_command", command=command)


async def work(blitz, model, command, check=CHECK, *then):
    model.script(shell(command), say("Done."), *then)
    return await blitz.run(
        worktree=NewWorktree(name="job"), check=Check(command=check, attempts=len(then[:1]))
    )


async def merge(blitz):
    request = MergeWorktreeRequest(caller=blitz.caller, name="job", message="Work")
    return await blitz.call(blitz.client.worktrees.MergeWorktree, request)


async def delete_session(blitz, run):
    await blitz.call(blitz.client.sessions.DeleteSession, DeleteSessionRequest(id=run.session))


async def test_work_that_failed_its_check_is_merged_or_pushed_only_by_force(shop, model):
    run = await work(shop, model, "echo bad > answer")
    shop.write(".git/hooks/pre-commit", "#!/bin/sh\nfalse\n").chmod(0o755)

    for verb in ("merge", "push"):
        refused = await shop.cli("worktrees", verb, run.id)
        assert (refused.code, f"blitz send {run.id}" in refused.err, "--force" in refused.err) == (
            1,
            True,
            True,
        )
    assert (shop.read("answer"), sh(shop, "git ls-remote origin")) == ("none\n", "")

    for verb in ("push", "merge"):
        forced = await shop.cli("worktrees", verb, run.id, "--force", "-m", "Anyway")
        assert (forced.code, "has not passed its check" in forced.err) == (0, True)
    assert (shop.read("answer"), sh(shop, "git -C .git/remote show blitz/job:answer")) == ("bad\n", "bad")


async def test_a_failure_outlasts_the_session_and_the_folder(shop, model):
    run = await work(shop, model, "echo bad > answer; git commit -qam Bad")
    await delete_session(shop, run)
    assert f"Mend it in {run.worktree}" in (await merge(shop)).refusal

    shutil.rmtree(run.worktree)
    sh(shop, "git worktree prune")
    assert ((await merge(shop)).check_passed, shop.read("answer")) == (False, "none\n")


@pytest.mark.long
async def test_only_the_tree_that_passed_is_not_checked_again(shop, model):
    run = await work(shop, model, "echo good > answer")
    await delete_session(shop, run)
    Path(run.worktree, "answer").write_text("broken\n")

    assert f"`{CHECK}` fails on the work in job" in (await merge(shop)).refusal
    assert (await shop.cli("worktrees", "push", "job")).code == 1
    assert (shop.read("answer"), sh(shop, "git ls-remote origin")) == ("none\n", "")

    Path(run.worktree, "answer").write_text("good\n")
    assert ((await merge(shop)).HasField("check"), shop.read("answer")) == (False, "good\n")


@pytest.mark.long
async def test_work_that_was_stopped_before_its_check_is_checked_first(shop, model):
    model.script(shell("echo bad > answer"), hang())
    run = await shop.start(worktree=NewWorktree(name="job"), check=Check(command=CHECK))
    await model.until_requests(2)
    await shop.stop(run.id)

    assert "fails" in (await merge(shop)).refusal
    Path(run.worktree, "answer").write_text("good\n")
    assert ((await merge(shop)).check_passed, shop.read("answer")) == (True, "good\n")


@pytest.mark.long
async def test_the_user_can_take_a_worktrees_check_away(shop, model):
    run = await work(shop, model, "echo bad > answer")
    model.script(say("Done."))
    await shop.run(session=run.session, check=Check(command="none"))

    assert (await merge(shop)).commit


@pytest.mark.parametrize(
    ("made", "check", "name"),
    [
        ("mkdir lib; echo true > lib/util.sh", "sh lib/util.sh", "lib/util.sh"),
        ("echo ON=1 >> .env", "grep ON .env", ".env"),
        (
            "echo patched > node_modules/tax/index.js",
            "grep patched node_modules/tax/*",
            "node_modules/tax/index.js",
        ),
        # Only the sandbox gives a session a temp folder of its own.
        *[("echo true > $TMPDIR/u; ln -s $TMPDIR/u util.sh", "sh util.sh", "util.sh")]
        * bool(sandbox_works()),
        ("mkdir logs", "ls logs", "logs/"),
        ("git update-index --assume-unchanged answer; touch new", CHECK, "answer"),
    ],
)
@pytest.mark.long
async def test_a_pass_that_is_owed_to_what_would_not_merge_is_a_failure(shop, model, made, check, name):
    shop.write(".worktreeinclude", ".env\n")
    shop.commit_all()
    shop.write(".env", "KEY=1\n")
    shop.write("node_modules/tax/index.js", "original\n")

    run = await work(shop, model, f"echo good > answer; {made}", check)

    assert (run.reason, run.check_passed, run.error.endswith(f"would not merge: {name}")) == (
        "check",
        False,
        True,
    )
    assert "fails" in (await merge(shop)).refusal


@pytest.mark.long
async def test_the_agent_hears_of_an_ignored_file_and_mends_it(shop, model):
    mends = shell("git add -f lib/util.sh"), say("Mended.")
    run = await work(shop, model, "mkdir lib; echo true > lib/util.sh", "sh lib/util.sh", *mends)

    assert "would not merge: lib/util.sh" in model.requests[2].text
    assert (run.state, (await merge(shop)).HasField("check")) == ("done", False)
    assert shop.read("lib/util.sh") == "true\n"


@pytest.mark.parametrize(("made", "is_repeated"), [("__pycache__ node_modules/.cache", False), ("out", True)])
async def test_caches_are_no_reason_for_a_second_run(shop, model, made, is_repeated):
    run = await work(shop, model, f"for each in {made}; do mkdir -p $each; touch $each/x; done", "pwd")

    [ran] = await shop.events(run.id, "command_finished")
    assert (run.state, run.worktree not in ran.output) == ("done", is_repeated)


@pytest.mark.long
async def test_what_a_check_leaves_is_not_merged_and_what_it_rewrites_is_checked(shop, model):
    run = await work(shop, model, "echo good > answer", "touch report.xml")
    assert ((await merge(shop)).HasField("check"), sh(shop, "ls")) == (False, "answer")

    model.script(shell("echo mine > report.xml"), say("Done."))
    await shop.run(session=run.session, check=Check(command="echo formatted > answer"))
    assert ((await merge(shop)).check_passed, sh(shop, "cat answer report.xml")) == (True, "formatted\nmine")


async def test_an_ignored_report_outlasts_its_session_and_a_prune(shop, model):
    run = await work(shop, model, "mkdir out; echo found > out/report.md", "none")
    await delete_session(shop, run)

    assert (await shop.cli("worktrees", "prune")).out == "Kept job (only ignored files).\n"
    assert Path(run.worktree, "out/report.md").read_text() == "found\n"


async def test_what_a_file_tool_wrote_is_no_cache_and_no_build_output(shop, model):
    paths = ["lib/.cache/util.sh", "out/build/report.md"]
    model.script(calls(*(call("create_file", path=path, content="true") for path in paths)), say("Done."))
    run = await shop.run(worktree=NewWorktree(name="job"), check=Check(command=f"sh {paths[0]}", attempts=0))

    assert (run.reason, paths[0] in run.error.rpartition("would not merge")[2]) == ("check", True)
    assert (await shop.cli("worktrees", "prune")).out == "Kept job (only ignored files).\n"
    await shop.cli("worktrees", "remove", "job", "--force")
    assert sh(shop, "git diff --name-only HEAD refs/blitz/removed/job").split() == paths


async def test_a_worktree_from_before_checks_were_its_own_gets_that_of_its_run(tmp_path):
    with closing(sqlite3.connect(tmp_path / "blitz.db")) as database, database:
        database.executescript(f"{''.join(MIGRATIONS[:4])} PRAGMA user_version = 4;")
        record = Run(check=Check(command=CHECK), check_passed=True).SerializeToString()
        database.execute("INSERT INTO sessions VALUES ('s-1', NULL, NULL, '/shop', 0, '')")
        database.execute("INSERT INTO runs VALUES (1, 'run-1', 's-1', NULL, 1, ?)", [record])
        for run in ("run-1", "run-2"):
            database.execute("INSERT INTO worktrees VALUES (?1, '/shop', ?1, 'blitz/a', 'abc', ?1, 0)", [run])
    store = await Store.open(tmp_path / "blitz.db")
    try:
        await (worktrees := Worktrees(Home(tmp_path), store)).recover()
        await store.database.write(("DELETE FROM sessions", ()))
        await worktrees.recover()

        checks = [await worktrees.table.check(entry.checkout.path) for entry in await worktrees.table.all()]
        assert checks == [CheckResult(), CheckResult(CHECK)]
    finally:
        await store.database.close()


@pytest.mark.long
async def test_a_merge_of_4000_files_is_absent_after_the_daemon_and_git_are_killed(fresh, model):
    fresh.write(".gitattributes", "3919 filter=fatal\n")
    fresh.commit_all()
    fresh.installation.start()
    await work(fresh, model, "seq 1000 4999 | xargs touch", "none")
    sh(fresh, f"git config filter.fatal.smudge 'kill -9 {fresh.installation.daemon.pid} $PPID'")

    with pytest.raises(UnavailableError):
        await merge(fresh)
    await fresh.call(fresh.client.worktrees.ListWorktrees, ListWorktreesRequest(caller=fresh.caller))

    assert sh(fresh, "git status -s; ls; find .git -name '*.lock'; git rev-list --count HEAD") == "1"
