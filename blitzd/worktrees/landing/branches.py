"""The branch that changes land on, wherever the user has it checked out, and what stands in the way."""

import asyncio
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import ConflictError, NotFoundError
from blitz.text import some_of
from blitzd.core.concurrency import uncancellable
from blitzd.fs.paths import kind, small_text
from blitzd.process.git import Git
from blitzd.worktrees.commits import MergeRecord
from blitzd.worktrees.intents import Intents, Step
from blitzd.worktrees.interrupted import FastForward, PreMergeState
from blitzd.worktrees.merging import UNFINISHED
from blitzd.worktrees.worktree import Worktree

# Git leaves the branch during these, and means to come back to it.
_HOLDERS = {"rebase-merge/head-name": "rebase", "rebase-apply/head-name": "rebase", "BISECT_START": "bisect"}
# Those of `git am`, and of a cherry-pick of several commits.
_SEQUENCES = ("rebase-apply", "sequencer")


@dataclass(frozen=True)
class UsersWork:
    """What a checkout of the branch holds that is not committed."""

    tree: Path | None = None
    edited: Collection[str] = ()
    busy: str = ""
    """Why the branch can't move at all, if it can't."""

    def obstacle(self, changed: Collection[str], added: Collection[str]) -> str:
        """Why a commit that changes and adds these paths can't land now. Empty if it can."""
        paths = {path for path in changed if path in self.edited}
        if tree := self.tree:
            paths |= {path for path in added if kind(tree / path) in (stat.S_IFREG, stat.S_IFLNK)}
        if paths:
            return f"it would overwrite your own {some_of(sorted(paths), 5)}. Commit that, or move it aside"
        return self.busy


@dataclass(frozen=True)
class TargetBranch:
    git: Git
    name: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    async def head(self) -> str:
        if head := await self.git.commit_of(self.ref):
            return head
        raise NotFoundError(f"the branch {self.name} is gone. Switch to another, and land it there.")

    async def users_work(self) -> UsersWork:
        if doing := await asyncio.to_thread(self._held_by):
            return UsersWork(busy=f"you are in the middle of a {doing} of {self.name}")
        if not (git := await self._checkout()):
            return UsersWork()
        if await git.existing(*UNFINISHED) or any((git.folder / name).exists() for name in _SEQUENCES):
            return UsersWork(busy=f"git is in the middle of something in {git.tree}. See `git status`")
        edited = await git.paths("ls-files", "--modified", "--deleted")
        return UsersWork(
            git.tree, {*edited, *await git.paths("diff-index", "--cached", "--name-only", "HEAD")}
        )

    async def move(self, old: str, record: MergeRecord, worktree: Worktree, intents: Intents) -> None:
        """From `old` to the record's commit, with the user's files. If it raises, nothing has moved."""
        action, git = f"land {worktree.checkout.branch}", await self._checkout()
        if git is None:
            moved = await self.git.run("update-ref", "-m", action, self.ref, record.commit, old)
            if moved.code:
                raise ConflictError(f"git could not move {self.name} ({moved.complaint}).")
            return
        move = FastForward(git, self.name, old, record.commit)
        before = PreMergeState(time=time.time(), edited=await move.edited_paths())
        step = Step(kind="merge", target=self.name, head=old, merge_record=record, before=before)
        async with intents.during(Worktree(worktree.checkout, git, None), step):
            # Last of all, since git would move whichever branch the user is on by now.
            if (await git.text("rev-parse", "HEAD", "--symbolic-full-name", "HEAD")).split() != [
                old,
                self.ref,
            ]:
                raise ConflictError(f"{self.name} moved meanwhile.")
            await uncancellable(move.run(before, action))

    async def _checkout(self) -> Git | None:
        path = await self.git.text("for-each-ref", "--format=%(worktreepath)", self.ref)
        if not path or not Path(path).is_dir():
            return None
        return self.git if Path(path) == self.git.tree else await Git.open(Path(path), self.git.env)

    def _held_by(self) -> str:
        for folder in (self.git.common, *self.git.common.glob("worktrees/*")):
            for name, doing in _HOLDERS.items():
                if small_text(folder / name).strip() in (self.ref, self.name):
                    return doing
        return ""
