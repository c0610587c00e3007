"""A git on PATH copies the whole disk before each step that changes something. Each copy is a crash."""

import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from blitzd.store.store import Store
from blitzd.system.worktrees.intents import Step
from blitzd.system.worktrees.merging import Merge
from blitzd.system.worktrees.worktree import Worktree

_GIT = """#!/bin/sh
[ -e {film}/on ] && case " $* " in
  *" update-ref "*|*" read-tree "*|*" worktree add "*|*" merge "*|*" apply "*|*" branch -D "*|\\
  *" --index-info "*)
    cp -a {disk} {film}/crash-$(ls {film} | wc -l | xargs printf %02d);;
esac
exec {git} "$@"
"""


class Crashes:
    def __init__(self, shop, film):
        self.shop, self.film = shop, film
        (film / "git").write_text(_GIT.format(film=film, disk=shop.folder, git=shutil.which("git")))
        (film / "git").chmod(0o755)
        shop.env["PATH"] = f"{film}:{shop.env['PATH']}"

    async def during(self, work):
        (self.film / "on").touch()
        await work
        (self.film / "on").unlink()
        return sorted(self.film.glob("crash-*"))

    @asynccontextmanager
    async def after(self, crash, meanwhile=":"):
        shop = self.shop
        shutil.rmtree(shop.folder)
        crash.rename(shop.folder)
        shop.sh(meanwhile)
        store = await Store.open(shop.folder / "blitz.db")
        shop.open(store)
        try:
            await shop.worktrees.recover()
            yield
        finally:
            await store.database.close()


@pytest.fixture
def crashes(shop, tmp_path_factory, caplog):
    yield Crashes(shop, tmp_path_factory.mktemp("film"))
    # asyncio reports an earlier test's dropped future whenever that is collected.
    ours = [record for record in caplog.get_records("call") if record.name.startswith("blitzd")]
    assert [record.message for record in ours if record.exc_info] == []


async def test_a_half_made_worktree_is_made_properly(shop, crashes):
    first = await shop.make("echo first > notes", name="first")
    shop.sh("echo mine > todo")
    planned, _ = await shop.plan(include_changes=True)
    points = await crashes.during(shop.ensure(planned, include_changes=True, after=first))
    killed_git = """grep -qs '"make"' ~/.blitz/intents/* || exit 0
        [ -e .git/worktrees/fix ] || mkdir .git/worktrees/fix
        touch .git/worktrees/fix/locked .git/worktrees/fix/index.lock .git/refs/heads/blitz/fix.lock"""

    assert len(points) == 6
    for point in points:
        async with crashes.after(point, killed_git):
            made, is_new = await shop.ensure(planned, include_changes=True, after=first)

            assert (is_new, made.base) == (True, shop.sh("git rev-parse blitz/first"))
            assert shop.sh("cat notes todo; git status -s", made) == "first\nmine\nM  todo"
            assert shop.sh("git status -s", first) == ""
            assert shop.sh("ls .git/worktrees; find .git -name '*lock*'") == "first\nfix"


async def test_a_half_rebuilt_worktree_is_not_taken_for_whole(shop, crashes):
    made = await shop.make("echo new > notes; git commit -qam work")
    shutil.rmtree(made.path)

    async with crashes.after((await crashes.during(shop.ensure(made)))[-1]):
        assert (await shop.ensure(made))[1]
        assert shop.sh("cat notes; git status -s", made) == "new"


async def test_a_cut_merge_is_finished_or_dropped(shop, crashes):
    made = await shop.make("echo new > notes")
    points = await crashes.during(shop.merge(squash=True))
    landed = []

    # Git itself, cut between the files and the branch.
    shutil.copytree(points[0], inside := points[0].with_name("inside"), symlinks=True)
    commit = shop.sh("git rev-parse HEAD")
    for point, meanwhile in [
        (inside, f"git status; git read-tree -mu {commit}"),
        *((each, ":") for each in points),
    ]:
        async with crashes.after(point, meanwhile):
            landed.append(shop.sh("git rev-list --count main") == "2")
            assert (await shop.listed())["fix"].merged == landed[-1]
            assert bool((await shop.merge(squash=True)).commit) != landed[-1]

            assert shop.sh("cat notes; git status -s; git rev-list --count main") == "new\n2"
            assert shop.sh("git status -s; git show blitz/fix:notes", made) == "new"
            assert shop.sh("git rev-parse refs/blitz/merged/fix^") == shop.sh("git rev-parse main")
    assert landed == [True, False, True, True, True]


async def test_conflicts_that_were_half_handed_over_can_be_resolved(shop, crashes):
    made = await shop.make("echo theirs > notes")
    shop.sh("echo ours > notes; git commit -qam ours")

    async with crashes.after((await crashes.during(shop.merge(resolve=True)))[-1]):
        assert shop.sh("git status -s; git rev-parse MERGE_HEAD", made).split() == [
            *("UU", "notes", shop.sh("git rev-parse main"))
        ]
        shop.sh("echo both > notes", made)
        await shop.merge()
        assert shop.sh("cat notes") == "both"


async def test_a_cut_removal_is_finished_and_scratch_folders_are_cleared(shop, crashes):
    made = await shop.make("echo new > notes")
    worktree = await Worktree.open(made, shop.env)
    (shop.home.root / "check-abc/tmp").mkdir(parents=True)
    merge = await Merge.work_out(worktree)
    async with shop.worktrees.intents.during(worktree, Step(kind="check")), merge.scratch(made.base):
        points = await crashes.during(shop.call("RemoveWorktree", name="fix", force=True))

    async with crashes.after(points[-1]):
        assert await shop.listed() == {}
        assert (
            shop.sh("git show refs/blitz/removed/fix:notes; git branch; ls .git/worktrees") == "new\n* main"
        )
        assert [*Path(made.path).parent.iterdir(), *shop.home.root.glob("check-*")] == []
