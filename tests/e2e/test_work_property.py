"""Random edits, merges, removals and undos, after each of which every line ever written can still be had."""

import random
import re
import subprocess
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from blitz.errors import ConflictError, NotFoundError
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.undo_service_pb2 import UndoRunRequest
from blitz.v1.worktree_service_pb2 import MergeWorktreeRequest, PruneWorktreesRequest, RemoveWorktreeRequest
from tests.support.model_server import call, say

pytestmark = pytest.mark.long

FILES = ["a", "b", "c", "new", "sub/new"]


class World:
    """Each edit appends a line of its own, so none is ever meant to be lost, but by an undo."""

    def __init__(self, blitz, model, chance):
        self.blitz, self.model, self.chance = blitz, model, chance
        self.numbers = count()
        self.written = set()
        self.line_of = {}
        self.in_worktrees = []
        self.outcomes = Counter()

    def git(self, *args):
        command = ["git", *args]
        return subprocess.run(
            command, cwd=self.blitz.workspace, env=self.blitz.env, capture_output=True, text=True
        )

    def at_hand(self):
        """The lines in any checkout, in the index, or in what any ref leads to."""
        roots = {self.blitz.workspace, *(Path(run.worktree) for run in self.in_worktrees)}
        texts = [(root / name).read_text() for root in roots for name in FILES if (root / name).exists()]
        texts += [
            self.git("log", "--all", "-p", "-m", "--format=").stdout,
            self.git("diff", "--cached").stdout,
        ]
        return set(re.findall(r"line-\d+", "\n".join(texts)))

    def new_line(self):
        self.written.add(line := f"line-{next(self.numbers)}")
        return line

    async def user_edits(self):
        path = self.blitz.workspace / self.chance.choice(FILES)
        self.blitz.write(path, (path.read_text() if path.exists() else "") + f"{self.new_line()}\n")
        if self.chance.random() < 0.3:
            self.git("add", path)

    async def user_commits(self):
        self.git("add", "-A")
        self.git("commit", "-m", "Work")

    async def agent_edits(self):
        line = self.new_line()
        edit = f"mkdir -p sub; echo {line} >> {self.chance.choice(FILES)}"
        in_child_process = self.chance.random() < 0.7
        commit = "; git add -A; git commit -m Work" * (in_child_process and self.chance.random() < 0.4)
        self.model.script(call("run_shell_command", command=edit + commit), say("Done."))
        run = await self.blitz.run(worktree=NewWorktree() if in_child_process else None)
        self.line_of[run.id] = line
        self.in_worktrees += [run] * in_child_process

    async def merges(self):
        if self.in_worktrees:
            name, squash = self.chance.choice(self.in_worktrees[-3:]).id, self.chance.random() < 0.5
            request = MergeWorktreeRequest(caller=self.blitz.caller, name=name, squash=squash)
            await self.attempt("merge", self.blitz.client.worktrees.MergeWorktree, request)

    async def removes(self):
        if self.in_worktrees:
            name, force = self.chance.choice(self.in_worktrees).id, self.chance.random() < 0.5
            request = RemoveWorktreeRequest(caller=self.blitz.caller, name=name, force=force)
            await self.attempt("remove", self.blitz.client.worktrees.RemoveWorktree, request)

    async def prunes(self):
        await self.blitz.call(
            self.blitz.client.worktrees.PruneWorktrees, PruneWorktreesRequest(caller=self.blitz.caller)
        )

    async def undoes(self):
        if not self.line_of:
            return
        run = self.chance.choice(list(self.line_of)[-3:])
        request = UndoRunRequest(caller=self.blitz.caller, id=run)
        if await self.attempt("undo", self.blitz.client.undo.UndoRun, request):
            assert self.written - self.at_hand() <= {self.line_of[run]}
            await self.blitz.call(self.blitz.client.undo.UndoRun, request)

    async def attempt(self, what, method, request):
        with suppress(ConflictError, NotFoundError):
            await self.blitz.call(method, request)
            self.outcomes[what] += 1
            return True
        return False


async def test_no_content_ever_becomes_unrecoverable(blitz, model):
    for name in FILES[:3]:
        blitz.write(name, "start\n")
    blitz.commit_all()
    world = World(blitz, model, random.Random(1))
    steps = [
        world.user_edits,
        world.user_commits,
        world.agent_edits,
        world.merges,
        world.removes,
        world.prunes,
        world.undoes,
    ]

    for step in world.chance.choices(steps, weights=[3, 2, 5, 4, 2, 1, 3], k=50):
        await step()
        assert world.written - world.at_hand() == set(), step.__name__

    assert set(world.outcomes) == {"merge", "remove", "undo"}
    assert world.git("stash", "list").stdout == ""
