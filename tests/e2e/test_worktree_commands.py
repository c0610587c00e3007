import subprocess

import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check
from tests.support.replies import call, hang, say


@pytest.fixture
def sh(blitz):
    def run(command):
        return subprocess.check_output(
            ["bash", "-ec", command], cwd=blitz.workspace, env=blitz.env, text=True
        )

    run("""git config user.name Test; git config user.email test@example.com
        echo old > cart; git add .; git commit -qm first""")
    return run


def writes(text):
    return call("run_shell_command", command=f"echo {text} > cart"), say(f"The cart now says {text}.")


async def test_list_diff_merge_and_prune(blitz, model, sh):
    sh("seq 9 > list; git add .; git commit -qm second")
    model.script(call("run_shell_command", command="mv list menu"), *writes("new"))
    run = await blitz.run("fix the cart", worktree=NewWorktree())

    [listed] = (await blitz.cli("worktrees", "list", "--json")).json
    assert (listed["name"], listed["run"], listed["total_files"], listed["merged"]) == (
        "fix-cart",
        run.id,
        2,
        False,
    )
    assert "-old\n+new\n" in (await blitz.cli("worktrees", "diff", run.session)).out
    assert "worktrees merge" in (await blitz.cli("show", run.id)).out
    assert "Merged fix-cart" in (await blitz.cli("worktrees", "merge", run.id)).out
    assert "worktrees merge" not in (await blitz.cli("show", run.id, cwd="/")).out
    assert sh("git log -1 --format=%B").strip() == "Fix the cart\n\nAdd menu. Change cart. Remove list."
    assert (await blitz.cli("worktrees", "prune")).out == "Removed fix-cart (merged).\n"


@pytest.mark.long
async def test_the_agent_resolves_a_conflict(blitz, model, sh):
    model.script(*writes("agent"), *writes("both"))
    run = await blitz.run("fix the cart", worktree=NewWorktree())
    sh("echo user > cart; git commit -qam user")

    refused = await blitz.cli("worktrees", "merge", run.id)
    assert (refused.code, blitz.read("cart")) == (1, "user\n")
    assert "in cart" in refused.err

    resolved = await blitz.cli("worktrees", "merge", run.id, "--resolve", "--json")
    assert resolved.code == 0, resolved.err
    assert (resolved.json["commit"], blitz.read("cart")) == (sh("git rev-parse HEAD").strip(), "both\n")
    assert sh("git log -1 --format=%s") == "Fix the cart\n"


@pytest.mark.long
async def test_the_check_must_pass_on_the_merged_tree(blitz, model, sh):
    model.script(*writes("new"))
    run = await blitz.run(worktree=NewWorktree(), check=Check(command="grep new cart && ! ls broken"))
    sh("touch broken; git add broken; git commit -qm broken")

    refused = await blitz.cli("worktrees", "merge", run.id)
    assert (refused.code, blitz.read("cart")) == (1, "old\n")
    assert "broken\n" in refused.err

    sh("git rm -q broken; touch other; git add other; git commit -qm mended")
    assert "passed on the merged tree" in (await blitz.cli("worktrees", "merge", run.id)).out
    assert len(sh("git worktree list").splitlines()) == 2


async def test_the_worktree_of_a_live_run_is_left_alone(blitz, model, sh):
    model.script(hang("Thinking"))
    run = await blitz.start(worktree=NewWorktree(name="busy"))
    await blitz.until_event(run.id, "delta")

    assert f"blitz stop {run.id}" in (await blitz.cli("worktrees", "remove", "busy", "--force")).err
    assert (await blitz.cli("worktrees", "prune")).out == "Kept busy (in use).\n"


async def test_a_run_started_inside_a_worktree_keeps_it_from_being_pruned(blitz, model, sh):
    model.script(say("Nothing to do."), hang("Thinking"))
    first = await blitz.run(worktree=NewWorktree(name="busy"))
    inside = (await blitz.cli("--bg", "--json", "more", cwd=first.worktree)).json
    await blitz.until_event(inside["id"], "delta")

    assert (await blitz.cli("worktrees", "prune")).out == "Kept busy (in use).\n"


@pytest.mark.long
async def test_each_merge_is_described_by_its_own_work_even_after_a_removal(blitz, model, sh):
    model.script(*writes("one"), say("Still there."), *writes("two"))
    run = await blitz.run("first thing", worktree=NewWorktree())
    await blitz.cli("worktrees", "remove", run.id, "--force")

    for prompt in ("go on", "second thing"):
        await blitz.cli("send", run.id, prompt)
        await blitz.cli("wait", run.session)
        await blitz.cli("worktrees", "merge", run.id)

    assert sh("git log -2 --format='%an: %s'") == "Test: Second thing\nTest: First thing\n"


async def test_a_prompt_that_is_refused_leaves_its_worktrees_name_free(blitz, model, sh):
    model.script(say("Done."))

    refused = await blitz.cli("--worktree=cart", "@qa")
    accepted = await blitz.cli("--worktree=cart", "go")

    assert "say what qa should do" in refused.err
    assert (accepted.code, accepted.out) == (0, "Done.\n")


async def test_an_ignored_file_that_the_agent_wrote_is_work(blitz, model, sh):
    sh("echo out/ > .gitignore; git add .; git commit -qm ignore")
    build = call("run_shell_command", command="mkdir out/__pycache__; touch out/__pycache__/built")
    model.script(call("create_file", path="out/report.md", content="Found."), build, say("Done."))
    run = await blitz.run(worktree=NewWorktree(name="report"))

    assert "out/report.md" in (await blitz.cli("worktrees", "merge", run.id)).err
    assert "Kept report (only ignored files)" in (await blitz.cli("worktrees", "prune")).out
    assert "git ignores: out/report.md." in (await blitz.cli("worktrees", "remove", run.id)).err
    assert "refs/blitz/removed/report" in (await blitz.cli("worktrees", "remove", run.id, "--force")).out
    assert sh("git show refs/blitz/removed/report:out/report.md") == "Found."
    assert "built" not in sh("git ls-tree -r refs/blitz/removed/report")


@pytest.mark.long
async def test_an_ignored_file_that_was_saved_is_still_ignored_in_the_rebuilt_worktree(blitz, model, sh):
    sh("echo .env > .gitignore; git add .; git commit -qm ignore")
    model.script(call("create_file", path=".env", content="KEY=1"), *writes("new"), say("Still here."))
    run = await blitz.run(worktree=NewWorktree(name="keys"))
    await blitz.cli("worktrees", "remove", run.id, "--force")
    await blitz.end((await blitz.send(run.id, "again")).id)

    merged = await blitz.cli("worktrees", "merge", run.id)

    assert (sh("git show HEAD:cart"), sh("git ls-files .env")) == ("new\n", "")
    assert (sh(f"cat {run.worktree}/.env"), ".env" in merged.err) == ("KEY=1", True)


async def test_a_file_in_a_submodule_does_not_pass_for_an_ignored_one(blitz, model, sh):
    sh("""git init -q ~/lib; echo old > ~/lib/code; git -C ~/lib add .
        git -C ~/lib -c user.name=T -c user.email=t@example.com commit -qm first
        git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib""")
    model.script(
        call("read_file", path="lib/code"),
        call("create_file", path="lib/code", content="tried"),
        say("Done."),
    )
    run = await blitz.run(worktree=NewWorktree(name="try"))
    sh(f"cd {run.worktree}; git -C lib checkout -q code")

    assert "git ignores" not in (await blitz.cli("worktrees", "remove", run.id)).err
    assert sh("git branch --list blitz/try") == ""


@pytest.mark.long
async def test_an_ignored_file_that_the_best_attempt_wrote_outlasts_a_follow_up(blitz, model, sh):
    sh("echo out/ > .gitignore; git add .; git commit -qm ignore")
    report = call("create_file", path="out/report.md", content="Found.")
    model.respond(
        lambda request: report if request.text.startswith("go\n") and not request.results else say("Done.")
    )
    run = await blitz.run("go", best_of=2)
    await blitz.end((await blitz.send(run.id, "thanks")).id)

    pruned = (await blitz.cli("worktrees", "prune", "--json")).json

    assert (pruned["removed"], [each["ignored_files"] for each in pruned["kept"]]) == (
        [],
        [["out/report.md"]] * 2,
    )


@pytest.mark.long
async def test_show_suggests_prune_only_for_a_worktree_that_it_would_remove(blitz, model, sh):
    sh("echo out/ > .gitignore; git add .; git commit -qm ignore")
    model.script(call("create_file", path="out/report.md", content="Found."), *writes("new"))
    run = await blitz.run(worktree=NewWorktree())
    await blitz.cli("worktrees", "merge", run.id)

    assert "worktrees prune" not in (await blitz.cli("show", run.id)).out
    sh(f"rm -r '{run.worktree}/out'")
    assert "worktrees prune" in (await blitz.cli("show", run.id)).out
    sh("rm -rf .git")
    assert (await blitz.cli("show", run.id)).code == 0
