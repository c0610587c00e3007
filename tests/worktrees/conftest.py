"""A real repository and store, with the worktrees' service called in-process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from blitz.paths import Home
from blitz.v1 import types_pb2
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.run_service_pb2 import NewWorktree
from blitzd.core.caller import Caller
from blitzd.core.concurrency import Clock, UseCounter
from blitzd.drivers.merge import Merge
from blitzd.rpc.worktrees import WorktreeService
from blitzd.runs.admission import Admission
from blitzd.runs.budget import Budget
from blitzd.runs.config import Preparer
from blitzd.runs.landings import Landings
from blitzd.runs.lifecycle import Drivers
from blitzd.runs.reviews import Reviews
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.slots import Timekeeper
from blitzd.sessions.sessions import Sessions
from blitzd.store.check_results import CheckResults
from blitzd.store.store import Store
from blitzd.web.browser.pool import BrowserPool
from blitzd.worktrees.committing import Committer
from blitzd.worktrees.environment import environment_for
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merger import Merger
from blitzd.worktrees.shells import WorktreeShells
from blitzd.worktrees.verifying import Verifier

RECENT_GIT = Path(sys.prefix, "recent-git/bin")
"""Where `.ci/run` installs one."""


@pytest.fixture(autouse=True)
def git_of_the_marked_version(request, monkeypatch, lack):
    if mark := request.node.get_closest_marker("since_git"):
        if RECENT_GIT.exists():
            monkeypatch.setenv("PATH", f"{RECENT_GIT}:{os.environ['PATH']}")
        version = re.findall(r"\d+", subprocess.getoutput("git --version"))[:2]
        if tuple(map(int, version)) < mark.args:
            lack(f"it takes git {mark.args}, which `.ci/run` installs with micromamba")


class Shop:
    def __init__(self, folder, store):
        self.folder = folder
        self.root = folder / "my shop"
        self.root.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        (folder / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        self.home = Home(folder / ".blitz")
        self.home.root.mkdir()
        self.open(store)
        self.sh("""git init -qb main; seq 9 > cart; echo a > notes; echo b > todo; echo .env > .gitignore
            git add .; git commit -qm first""")

    def open(self, store):
        """The only runs here are merges, so no model writes a message and nobody is asked."""
        self.worktrees, shells, drivers = Worktrees(self.home, store), WorktreeShells(self.home), Drivers()
        self.committer = Committer(self.worktrees, store.queries, shells, None)
        merger = Merger(
            self.worktrees,
            store.queries,
            self.committer,
            Verifier(self.worktrees, shells, CheckResults(store.database)),
        )
        scheduler = Scheduler(
            self.home, store, Budget(), Timekeeper(Clock(), store.live_runs, keep_awake=False), UseCounter()
        )
        sessions = Sessions(store, self.home, BrowserPool(self.home))
        admission = Admission(
            store, sessions, scheduler, Preparer(self.home, None, None, self.worktrees), drivers
        )
        drivers.add(Merge(admission, self.worktrees, merger), when=lambda *_: True)
        self.service = WorktreeService(
            self.worktrees,
            merger,
            store,
            admission,
            None,
            Landings(admission, self.worktrees, None),
            Reviews(admission, self.worktrees),
        )

    def sh(self, command, within=None):
        """In the user's checkout, or in a worktree."""
        folder = within.path if within else self.root
        return subprocess.check_output(["bash", "-ec", command], cwd=folder, env=self.env, text=True).strip()

    def state(self):
        return self.sh(
            "git rev-parse HEAD; git status -s --ignored; git diff; git diff --cached; git stash list"
        )

    def shell(self, directory=None):
        return Caller.of(types_pb2.Caller(directory=str(directory or self.root), env=self.env))

    async def plan(self, hint="fix", *, directory=None, within=None, **asked):
        shell = self.shell(directory)
        return await self.worktrees.plan(shell, NewWorktree(**asked), hint, within=within)

    async def ensure(self, checkout, *, after=None, **options):
        if after:
            await self.committer.commit_for_follower(after, self.shell())
        return await self.worktrees.ensure(checkout, self.shell(), run="run-1", after=after, **options)

    async def environment(self, checkout, env):
        return environment_for((await self.worktrees.open(checkout, self.env)).agents, env)

    async def make(self, work="", *, after=None, **asked):
        planned, _ = await self.plan(**asked)
        checkout, new = await self.ensure(planned, after=after, include_changes="include_changes" in asked)
        assert new
        assert Path(checkout.path).is_dir()
        self.sh(work, checkout)
        return checkout

    async def call(self, method, **fields):
        request = getattr(pb, f"{method}Request")(
            caller=types_pb2.Caller(directory=str(self.root), env=self.env), **fields
        )
        return await getattr(self.service, method)(request, None)

    async def merge(self, name="fix", **options):
        return await self.call("MergeWorktree", name=name, **options)

    async def listed(self):
        return {each.name: each for each in (await self.call("ListWorktrees")).worktrees}

    async def prune(self):
        return sorted(each.name for each in (await self.call("PruneWorktrees")).removed)


@pytest.fixture
async def shop(tmp_path):
    store = await Store.open(tmp_path / "blitz.db")
    yield Shop(tmp_path.resolve(), store)
    await store.database.close()
