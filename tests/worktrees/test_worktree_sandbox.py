"""An agent's git in a worktree."""

import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from blitz.v1.types_pb2 import Checkout
from blitzd.sandbox.backend import find_backend
from blitzd.worktrees.folders import folder_of
from blitzd.worktrees.link import WorktreeLink
from tests.sandbox.conftest import Box
from tests.worktrees.test_git_setups import ADD_SUBMODULE, init_again

pytestmark = pytest.mark.long

EVERYDAY_GIT = """set -e
echo 1 > new; git add new; git commit -qm one; git commit -q --amend -m first
echo 2 > new; git stash -q; git stash pop -q; git commit -qam second
git switch -qc side main; echo s > side; git add side; git commit -qm side; git branch -m aside
git switch -q blitz/fix; git cherry-pick aside; git branch -qD aside; git revert HEAD; git tag mine
git rebase -q main; git rebase -qi HEAD~2
git bisect start HEAD main; git bisect run test ! -e side; git bisect reset
git gc -q --prune=now; git config user.name Agent; git remote add elsewhere ../nowhere"""
USERS_REFS = (
    "git for-each-ref --format='%(refname) %(objectname)' | grep -v /blitz/; git stash list; cat .git/config"
)
COLLECT = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.fixture
def sandboxed(shop, require):
    require("bwrap")

    @asynccontextmanager
    async def enter(checkout):
        shutil.rmtree(shop.folder / "home", ignore_errors=True)
        box = Box(shop.folder, await find_backend(shop.env, shop.root))
        box.env |= shop.env
        agents = (await shop.worktrees.open(checkout, shop.env)).agents
        box.link = WorktreeLink(agents, box.sandbox_session.users_commits)
        box.set(workspace=Path(checkout.path), hidden=[shop.home.root], readable=box.link.readable)
        try:
            yield box
        finally:
            await box.processes.close()
            await box.sandbox_session.close()

    return enter


@pytest.mark.parametrize(
    "setup",
    [
        "git pack-refs --all",
        pytest.param(":", marks=pytest.mark.since_git(2, 54)),
        pytest.param(init_again("--ref-format=reftable"), marks=pytest.mark.since_git(2, 45)),
    ],
    ids=["packed refs", "recent git", "reftable"],
)
async def test_everyday_git_meets_no_error_and_changes_nothing_of_the_users(shop, sandboxed, setup):
    shop.sh(f"{setup}; git config rerere.enabled true")
    checkout = await shop.make()
    async with sandboxed(checkout) as box:
        await box.ok("git status")
        shop.sh("echo user > todo; git commit -qam user; echo mine > notes; git stash -q")
        before = shop.sh(USERS_REFS)

        said = (await box.ok(EVERYDAY_GIT)).lower()

        assert [word for word in ("error", "fatal", "sandbox", ".lock") if word in said] == []
        assert await box.ok("git config user.name; git stash list; cat todo notes") == "Agent\nuser\na"
        await box.ok("git branch -f main HEAD; git stash clear")
    assert shop.sh(USERS_REFS) == before
    assert shop.sh("git log --format=%s main..blitz/fix").split("\n") == [
        'Revert "side"',
        "side",
        "second",
        "first",
    ]
    assert (await shop.merge()).commit
    assert shop.sh("git fsck --no-dangling; cat new") == "2"


async def test_the_users_repository_cannot_be_written(shop, sandboxed):
    async with sandboxed(await shop.make("echo 1 > new")) as box:
        for path in ("objects/new", "refs/heads/new", "worktrees/fix/agent-config"):
            await box.fails(f"echo > '{shop.root}/.git/{path}'")
        await box.fails('mv .git other || rm -rf "$(git rev-parse --git-common-dir)"')
        assert await box.ok("git status -s") == "?? new"
    assert (await shop.merge()).commit


async def test_a_rebase_goes_on_after_a_conflict(shop, sandboxed):
    checkout = await shop.make("echo agent > notes; git commit -qam agent")
    shop.sh("echo user > notes; git commit -qam user")
    async with sandboxed(checkout) as box:
        await box.fails("git rebase main")
        await box.ok("echo both > notes; git add notes; git rebase --continue")
    assert shop.sh("git log --format=%s blitz/fix").split() == ["agent", "user", "first"]


async def test_what_the_agent_took_from_a_branch_outlives_that_branch_and_the_users_gc(shop, sandboxed):
    shop.sh("git switch -qc spike; echo idea > idea; git add .; git commit -qm idea; git switch -q main")
    async with sandboxed(await shop.make()) as box:
        await box.ok("git branch mine spike; echo 1 > notes; git stash -q")
        shop.sh(f"git branch -qD spike; {COLLECT}")
        await box.ok("git fsck; git merge -q mine; git stash pop -q")
        shop.sh(COLLECT)
    await shop.merge()
    assert shop.sh("git fsck --no-dangling; cat idea notes") == "idea\n1"


async def test_nothing_that_the_agent_configures_runs_in_the_users_own_git_there(shop, sandboxed):
    checkout = await shop.make()
    plant = """printf '#!/bin/sh\\ntouch ~/ran' > .git/hooks/post-index-change; chmod +x .git/hooks/*
        cp .git/hooks/post-index-change .git/script; git config core.fsmonitor .git/script; echo 1 > notes"""
    async with sandboxed(checkout) as box:
        await box.ok(plant)
        await box.start("echo serving; sleep 999", until="serving")
        await box.ok("git status", access="host")
        assert await box.ok("git config core.fsmonitor") == ".git/script"
    shop.sh("git status; git commit -qam mine", checkout)
    assert shop.sh("git log -1 --format=%s blitz/fix") == "mine"
    assert (await shop.merge()).commit
    assert not (shop.folder / "ran").exists()


async def test_the_agents_other_branches_and_its_stash_outlive_the_worktree(shop, sandboxed):
    async with sandboxed(await shop.make()) as box:
        await box.ok("git switch -qc try; echo 1 > notes; git commit -qam try; git switch -q -")
        await box.ok("echo 2 > todo; git stash -q")
    assert await shop.prune() == []
    assert "on try, stash/0" in (await shop.merge()).warnings[0]
    branch, stash = (await shop.call("RemoveWorktree", name="fix", force=True)).kept_refs
    assert shop.sh(f"git show {branch}:notes {stash}:todo") == "1\n2"


async def test_an_agent_commits_with_no_identity_and_a_merge_signs_for_it(shop, sandboxed):
    shop.sh("""printf '#!/bin/sh\\ncat > /dev/null; echo "\\n[GNUPG:] SIG_CREATED " >&2; echo signed' > ~/gpg
        chmod +x ~/gpg; git config gpg.program ~/gpg; git config commit.gpgSign true
        printf '[user]\\nuseConfigOnly = true' > ~/.gitconfig""")
    async with sandboxed(await shop.make()) as box:
        assert "gpgsig" not in await box.ok("echo 1 > notes; git commit -qam mine; git cat-file commit HEAD")
    await shop.merge()
    assert (
        shop.sh("git cat-file commit HEAD | grep gpgsig; git log -1 --format='%an: %s'")
        == "gpgsig signed\nBlitz: mine"
    )


async def test_submodules_are_filled_from_the_checkout(shop, sandboxed):
    shop.sh("""git init -q ~/inner; cd ~/inner; echo deep > file; git add .; git commit -qm first""")
    shop.sh(f"""{ADD_SUBMODULE}; cd lib; git submodule -q add ~/inner inner; git commit -qm inner
        cd ..; git commit -qam newer; rm -rf ~/lib ~/inner""")
    async with sandboxed(await shop.make("echo 1 > new")) as box:
        assert (
            await box.ok("git submodule -q update --init; cat lib/inner/file; git status -s")
            == "deep\n?? new"
        )
    assert (await shop.merge()).worktree.total_files == 1


async def test_a_linked_worktree_of_an_earlier_version_goes_on_in_the_middle_of_a_merge(shop, sandboxed):
    path = folder_of(shop.home, shop.root / ".git") / "fix"
    base = shop.sh("git rev-parse HEAD")
    checkout = Checkout(workspace=str(shop.root), name="fix", path=str(path), branch="blitz/fix", base=base)
    shop.sh(f"""git worktree add -qb blitz/fix '{path}'; touch .git/worktrees/fix/made-by-blitz
        echo user > notes; git commit -qam user""")
    shop.sh(
        """echo agent > notes; git commit -qam agent; git merge -q main || true
        echo staged > todo; git add todo; echo loose > loose""",
        checkout,
    )
    before = shop.sh("git status", checkout)
    await shop.worktrees.table.record(checkout, "run-1")

    async with sandboxed(checkout) as box:
        assert await box.ok("git status") == before
        await box.ok("echo both > notes; git add notes; git commit -q; git stash -qu; git stash pop -q")

    await shop.merge()
    assert shop.sh("cat notes todo loose; git fsck --no-dangling").split() == ["both", "staged", "loose"]
    assert await shop.prune() == ["fix"]


async def test_a_link_to_the_checkouts_packages_never_enters_git(shop, sandboxed):
    checkout = await shop.make()
    (await shop.worktrees.open(checkout, shop.env)).agents.exclude(["node_modules"])
    async with sandboxed(checkout) as box:
        link = f"ln -s '{shop.root}/node_modules'"
        await box.ok(f"mkdir web; {link} web; {link} .; echo 1 > new; git add -A; git add -f web")
    assert (await shop.worktrees.changes(checkout, shop.env)).files == ["new"]


async def test_packages_that_the_agent_forced_into_a_commit_stay_out_of_the_users_history(shop):
    checkout = await shop.make(
        "mkdir node_modules; echo 1 | tee new node_modules/a; git add -f .; git commit -qm all"
    )
    (await shop.worktrees.open(checkout, shop.env)).agents.exclude(["node_modules"])
    await shop.merge()
    assert shop.sh("git log --format= --name-only main -- new node_modules") == "new"


async def test_a_branch_of_the_users_that_the_agent_is_on_does_not_move_under_its_files(shop, sandboxed):
    async with sandboxed(await shop.make()) as box:
        await box.ok("git checkout -q main; echo agent > cart")
        shop.sh("echo user | tee mine notes; git add .; git commit -qm user")
        assert await box.ok("git status -s") == " M cart"
        await shop.merge()
        assert await box.ok("git log -1 --format=%s main^") == "user"
    assert shop.sh("cat cart mine notes").split() == ["agent", "user", "user"]


async def test_a_rebase_takes_an_agents_file_that_the_user_has_changed(shop, sandboxed):
    shop.sh("mkdir -p .claude/agents; echo old > .claude/agents/qa.md; git add .; git commit -qm qa")
    checkout = await shop.make("echo agent > notes; git commit -qam agent")
    async with sandboxed(checkout) as box:
        box.set(frozen=[Path(checkout.path, ".claude/agents")])
        await box.ok("git status")
        shop.sh("echo new > .claude/agents/qa.md; git commit -qam newer")
        await box.ok("git rebase -q main && python3 -V")
        assert await box.ok("git status -s; cat .claude/agents/qa.md") == "new"
