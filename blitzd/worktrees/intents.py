"""Git work that takes several steps: noting it on disk first, and finishing or undoing it after a crash."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from blitz.errors import BlitzError
from blitz.v1.types_pb2 import Checkout
from blitzd.core.concurrency import uncancellable
from blitzd.fs.git_folders import CONFIG_VARIABLES
from blitzd.process.git import Git
from blitzd.store.tables import WorktreeTable
from blitzd.worktrees import commits, folders, making, merging
from blitzd.worktrees.commits import MergeRecord
from blitzd.worktrees.interrupted import FastForward, PreMergeState
from blitzd.worktrees.worktree import Worktree

_MAKING = ("make", "rebuild", "check")


class Step(BaseModel):
    kind: Literal["make", "rebuild", "commit", "check", "merge", "hand over", "remove"]
    cuts_branch: bool = False
    target: str = ""
    """The user's branch."""
    head: str = ""
    """The commit that the user's branch was at."""
    tip: str = ""
    """The commit of the worktree's work, on top of which conflicts are handed over."""
    merge_record: MergeRecord | None = None
    before: PreMergeState = PreMergeState()


class Intent(BaseModel):
    step: Step
    checkout: dict[str, str]
    repository: str
    """The checkout that the step was run from."""
    env: dict[str, str]


class Intents:
    """A note on disk for each `Step` that is under way."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def left(self) -> list[Path]:
        return sorted(self._folder.glob("*"), key=lambda note: note.stat().st_mtime_ns, reverse=True)

    @asynccontextmanager
    async def during(self, worktree: Worktree, step: Step) -> AsyncIterator[None]:
        git, note = worktree.repository, self._folder / f"{secrets.token_hex(8)}.json"
        intent = Intent(
            step=step,
            checkout={field.name: value for field, value in worktree.checkout.ListFields()},
            repository=str(git.tree),
            env={name: git.env[name] for name in ("PATH", *CONFIG_VARIABLES) if name in git.env},
        )
        try:
            await uncancellable(asyncio.to_thread(_write, note, intent))
            yield
        finally:
            note.unlink(missing_ok=True)
            # A note that came back after a power cut would take back work that was done since.
            await uncancellable(asyncio.to_thread(_sync, self._folder))


def _write(note: Path, intent: Intent) -> None:
    try:
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(intent.model_dump_json(), "utf-8")
        _sync(note)
    except OSError as error:
        raise BlitzError(
            f"can't write in {note.parent}: {error.strerror}. Mend that, then try again."
        ) from error


def _sync(path: Path) -> None:
    if path.exists():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


async def recover_intent(intent: Intent, table: WorktreeTable) -> None:
    """Finish or take back a step that a dead daemon had begun. Safe to repeat."""
    step, checkout = intent.step, Checkout(**intent.checkout)
    path = merging.scratch_of(checkout) if step.kind == "check" else Path(checkout.path)
    if step.kind == "make" and await table.at(checkout.path):
        return
    if step.kind in _MAKING:
        # Nobody has worked in the folder. Delete it first, since the repository may be out of reach.
        await asyncio.to_thread(folders.delete, path)
    git = await Git.open(Path(intent.repository), intent.env)
    bare = Worktree(checkout, git, None)
    refs = (bare.ref, bare.merged_ref, bare.removed_ref, bare.built_ref)
    await asyncio.to_thread(folders.clear_leftovers, git.common, path, refs)
    if step.kind in _MAKING:
        await making.unmake(git, path)
        if step.cuts_branch:
            await making.delete_branch(git, checkout.branch)
    elif step.merge_record:
        # The user's checkout comes first, since the worktree may be out of reach.
        move = FastForward(git, step.target, step.head, step.merge_record.commit)
        await asyncio.to_thread(move.clear_locks, step.before)
        if await move.finish_or_take_back(step.before):
            await _finish_merge(await Worktree.open(checkout, intent.env, git), step.merge_record)
            await table.settle(checkout.path, True)
    else:
        await _finish(step, await Worktree.open(checkout, intent.env, git), table)


async def _finish(step: Step, worktree: Worktree, table: WorktreeTable) -> None:
    checkout = worktree.checkout
    match step.kind:
        case "remove":
            if worktree.git is None:
                await worktree.discard()
                await table.forget(checkout.path)
        case "commit":
            if (work := await worktree.work()).committed and not work.obstacle:
                await worktree.advance(work.parents[0])
        case "hand over":
            await _finish_handing_over(worktree, step)


async def _finish_merge(worktree: Worktree, merge_record: MergeRecord) -> None:
    # The user may have committed there since.
    if await worktree.repository.is_ancestor((await worktree.work()).parents[0], merge_record.tip):
        await worktree.advance(merge_record.tip)
    await merge_record.write(worktree.repository, worktree.merged_ref)


async def _finish_handing_over(worktree: Worktree, step: Step) -> None:
    """Finish if the files hold exactly the marked merge. Otherwise take it back, so merging starts afresh."""
    if not (agents := worktree.agents):
        return
    theirs = await worktree.as_target(step.head, worktree.ref)
    marked = await commits.merge_trees(worktree.repository, worktree.ref, theirs)
    if (await worktree.work()).tree == marked.tree:
        await merging.leave_marked(agents, marked, step.head)
    elif agents.resolve("HEAD") == step.tip:
        await FastForward(agents.git, worktree.checkout.branch, step.tip, marked.tree).take_back(
            PreMergeState()
        )
