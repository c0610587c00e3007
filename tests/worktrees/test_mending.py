"""A git on PATH copies the whole disk before each step that changes something. Each copy is a crash."""

import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import pytest

from blitz.errors import BlitzError, ConflictError
from blitzd.store.store import Store
from blitzd.worktrees.intents import Step
from blitzd.worktrees.merging import scratch_checkout
from blitzd.worktrees.worktree import Worktree
from tests.soak.soak import until

pytestmark = pytest.mark.long

_GIT = """#!/bin/sh
[ -e {film}/limit ] && case " $* " in *" merge "*|*" -u "*)
    # The kernel kills git in the middle of the first large file. Git has no handler for that signal.
    rm {film}/limit; (ulimit -c 0; ulimit -f 64; exec {git} "$@"); cp -a {disk} {film}/torn; kill -9 $$;;
esac
case $GIT_INDEX_FILE in */blitz-index-*) exec {git} "$@";; esac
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

    async def tearing(self, work):
        """The disk as it is when git has died with a file half written."""
        (self.film / "limit").touch()
        with pytest.raises(BlitzError):
            await work
        return self.film / "torn"

    @asynccontextmanager
    async def after(self, crash, meanwhile=":", *, recovers=True):
        shop = self.shop
        shutil.rmtree(shop.folder)
        crash.rename(shop.folder)
        shop.sh(meanwhile)
        store = await Store.open(shop.folder / "blitz.db")
        shop.open(store)
        try:
            if recovers:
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


BEFORE = """mkdir folder; for name in a b large x y z gone dropped file folder/in; do echo old > $name; done
    ln -s a link; git add .; git commit -qm more"""
WORK = """for name in a b x y z; do seq 3 > $name; done; seq 99999 > large
    rm -r gone dropped file folder link
    mkdir -p file deep/er; echo 1 | tee file/in folder deep/er/new; ln -s deep link; chmod +x cart"""
FILES = "find . -name .git -prune -o -print | sort; git diff; git status -s; find .git -name '*.lock'"


async def test_a_merge_that_dies_in_the_middle_of_a_file_is_taken_back(shop, crashes):
    shop.sh(f"{BEFORE}; rm dropped; echo mine > todo")
    await shop.make(WORK)
    before = shop.state(), shop.sh(FILES)

    torn = await crashes.tearing(shop.merge())

    assert (shop.state(), shop.sh(FILES)) == before
    assert (torn / "my shop/.git/index.lock").exists()
    assert 0 < (torn / "my shop/large").stat().st_size < 99999
    async with crashes.after(torn):
        assert (shop.state(), shop.sh(FILES)) == before
        assert (await shop.merge()).commit
        assert shop.sh("tail -1 large; git status -s") == "99999\n M todo"


async def test_taking_a_merge_back_keeps_what_the_user_has_edited_since(shop, crashes):
    shop.sh(BEFORE)
    await shop.make(WORK)
    edits = "seq 2 > a; echo mine | tee -a large deep/er/new gone > x; : > y; rm z"

    async with crashes.after(await crashes.tearing(shop.merge()), edits):
        assert shop.sh("cat a b; tail -c5 large; cat x y gone deep/er/new").split() == [
            *("1", "2", "old", "mine", "mine", "mine", "1", "mine")
        ]
        assert shop.sh("git status -s | cut -c4-").split() == ["a", "gone", "large", "x", "y", "z", "deep/"]


async def test_a_copy_of_the_work_that_the_user_had_before_is_not_taken_for_the_merges(shop, crashes):
    await shop.make("echo new | tee notes added")
    shop.sh("echo new | tee notes added")

    async def refused():
        with pytest.raises(ConflictError, match="your own"):
            await shop.merge()

    async with crashes.after((await crashes.during(refused()))[0]):
        assert shop.sh("cat notes added") == "new\nnew"


async def test_the_lock_of_a_git_that_the_user_is_running_stays(shop, crashes):
    await shop.make("echo new > notes")
    [point, *_] = await crashes.during(shop.merge())
    async with crashes.after(point, recovers=False):
        command = ["git", "update-index", "--verbose", "--stdin"]
        with subprocess.Popen(
            command, cwd=shop.root, env=shop.env, stdin=PIPE, stdout=PIPE, bufsize=0
        ) as git:
            git.stdin.write(b"todo\n")
            await until((shop.root / ".git/index.lock").exists, "git to take its lock")
            await shop.worktrees.recover()
            assert (shop.root / ".git/index.lock").exists()


async def test_a_hand_over_that_dies_in_the_middle_of_a_file_is_taken_back(shop, crashes):
    made = await shop.make("echo theirs > notes")
    shop.sh("echo ours | tee notes cart; seq 99999 > large; git add .; git commit -qm ours")

    async with crashes.after(await crashes.tearing(shop.merge(resolve=True))):
        assert shop.sh("git status -s; cat notes", made) == "theirs"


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
    async with (
        shop.worktrees.intents.during(worktree, Step(kind="check")),
        scratch_checkout(worktree, made.base),
    ):
        points = await crashes.during(shop.call("RemoveWorktree", name="fix", force=True))

    async with crashes.after(points[-1]):
        assert await shop.listed() == {}
        assert (
            shop.sh("git show refs/blitz/removed/fix:notes; git branch; ls .git/worktrees") == "new\n* main"
        )
        assert [*Path(made.path).parent.iterdir(), *shop.home.root.glob("check-*")] == []
