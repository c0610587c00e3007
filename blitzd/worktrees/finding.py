"""Finding the worktrees that a caller names, and the status of each."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, NotFoundError, UsageError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1 import worktree_service_pb2 as pb
from blitz.words import ENDED, State
from blitzd.core.caller import Caller
from blitzd.core.concurrency import KeyedLocks
from blitzd.process.git import Git
from blitzd.store.queries import Queries
from blitzd.store.tables import WorktreeRow, WorktreeTable
from blitzd.worktrees import ignored
from blitzd.worktrees.folders import folder_of
from blitzd.worktrees.merging import target_of
from blitzd.worktrees.worktree import Work, Worktree

_MAX_LISTED = 1000


@dataclass(frozen=True)
class FoundWorktree:
    worktree: Worktree
    work: Work
    record: pb.Worktree
    unsaved: ignored.UnsavedFiles

    def require(self, seen: pb.Seen) -> None:
        """Raises ConflictError unless it is still as a person saw it."""
        name = self.record.name
        if seen.tree not in ("", self.work.tree):
            raise changed_since_seen(name)
        if seen.target not in ("", self.record.target):
            raise ConflictError(
                f"you have left {seen.target} since you looked at {name}, so nothing was done."
            )


def changed_since_seen(name: str) -> ConflictError:
    return ConflictError(f"{name} has changed since you looked, so nothing was done. Read its diff again.")


@dataclass(frozen=True)
class WorktreeFinder:
    home: Home
    table: WorktreeTable
    queries: Queries
    locks: KeyedLocks

    async def visible_to(self, caller: Caller) -> list[WorktreeRow]:
        entries = await self.table.all()
        if here := await self._repository(caller):
            return [entry for entry in entries if self._is_of(entry, here)]
        return entries

    async def named(self, name: str, caller: Caller) -> WorktreeRow:
        reach = await self.visible_to(caller)
        named = [entry for entry in reach if name in (entry.checkout.name, entry.checkout.branch)]
        if len(named) > 1:
            raise UsageError(f"several repositories have a worktree {name}. Change to the one you mean.")
        if named:
            return named[0]
        path = next((entry.checkout.path for entry in reach if entry.run == name), None)
        with suppress(NotFoundError):
            path = (await self.queries.run(name)).worktree or path
            if not path:
                raise ConflictError(f"{name} has no worktree. See `blitz worktrees list`.")
        if path and (entry := await self.table.at(path)):
            return entry
        if path:
            raise NotFoundError(
                f"the worktree of {name} is removed, or not made yet. See `blitz worktrees list`, or "
                f"`blitz worktrees restore {name}`."
            )
        raise NotFoundError(f"no worktree {one_line(name, 150)}. See `blitz worktrees list`.")

    async def reason_against(self, name: str) -> str:
        """Why the worktree of the run `name` is not to be taken as that run's work. Empty if it may be.

        A worktree is taken whole, and to name one run is no approval of what a later one left half done.
        """
        if not (named := await self.queries.find_run(name)):
            return ""
        for run in await self.queries.later_in_worktree(named):
            if run.changed_files and not (run.undone or run.parent):
                if run.state == State.DONE or run.state not in ENDED:
                    break
                return (
                    f"{run.id} later changed this worktree, and did not finish ({run.state}). To take its "
                    f"work too, name {run.id}. To drop it: blitz undo {run.id}"
                )
        return ""

    async def require_finished(self, name: str) -> None:
        if reason := await self.reason_against(name):
            raise ConflictError(reason)

    @asynccontextmanager
    async def idle(self, entry: WorktreeRow, caller: Caller) -> AsyncIterator[FoundWorktree]:
        """Lock and inspect a worktree that has no live run. No run can start there meanwhile."""
        name, path = entry.checkout.name, entry.checkout.path
        async with self.locks[path]:
            now = await self.table.at(path)
            if now is None:
                raise NotFoundError(f"{name} has just been removed. See `blitz worktrees list`.")
            if run := await self.live_run(now):
                raise ConflictError(f"{run} is still working in {name}. Wait for it, or `blitz stop {run}`.")
            yield await self._inspect(now, caller)

    async def merge_target(self, entry: WorktreeRow, caller: Caller) -> str:
        """The branch that the caller's checkout is on. Raises if the worktree can't be merged from there."""
        return (await target_of(await self.require_here(entry, caller), entry.checkout))[0]

    async def require_here(self, entry: WorktreeRow, caller: Caller) -> Git:
        """The caller's checkout. Raises unless that is one of the user's, in the worktree's repository."""
        here, checkout = await self._repository(caller), entry.checkout
        if not (here and self._is_of(entry, here) and here.tree == caller.workspace):
            raise UsageError(f"{checkout.name} is of {checkout.workspace}. Merge it from there.")
        return here

    async def live_run(self, entry: WorktreeRow) -> str | None:
        """A live run that is the worktree's latest, is queued to work there, or was started inside it."""
        for live in await self.queries.live_runs():
            run = await self.queries.find_run(live)
            if live == entry.run or (
                run and run.agent and (run.worktree or run.workspace) == entry.checkout.path
            ):
                return live
        return None

    async def record(self, entry: WorktreeRow, caller: Caller) -> pb.Worktree:
        try:
            record = (await self._inspect(entry, caller)).record
        except BlitzError as error:
            record = _bare_record(entry)
            record.error = sendable(str(error))
        record.live = await self.live_run(entry) is not None
        return record

    async def _inspect(self, entry: WorktreeRow, caller: Caller) -> FoundWorktree:
        worktree = await self.open(entry, caller)
        work = await worktree.work()
        status, record = await worktree.status(work), _bare_record(entry)
        changes = status.changes
        record.total_files, record.added, record.removed = len(changes.files), changes.added, changes.removed
        record.empty, record.merged = status.empty, status.merged
        if proof := await self.table.proof(record.path, work.tree):
            record.proof.CopyFrom(proof)
        record.missing, record.tree = worktree.git is None, work.tree
        record.target, record.reviewed = await _target_and_review(worktree)
        if check := (await self.table.check(record.path)).command:
            record.check = check
        if work.obstacle:
            record.error = work.obstacle
        unsaved = (
            await ignored.unsaved(worktree.agents, work.tree) if worktree.agents else ignored.UnsavedFiles()
        )
        record.ignored_files.extend(map(sendable, unsaved.work[:_MAX_LISTED]))
        record.other_refs.extend(map(sendable, await worktree.other_work(work)))
        if not await self.queries.is_live(entry.run):
            await self.table.settle(
                record.path,
                record.merged or (record.empty and not (record.ignored_files or record.other_refs)),
            )
        return FoundWorktree(worktree, work, record, unsaved)

    async def open(self, entry: WorktreeRow, caller: Caller) -> Worktree:
        """Open a worktree from the caller's checkout, if that belongs to the same repository."""
        here = await self._repository(caller)
        repository = here if here and self._is_of(entry, here) else None
        return await Worktree.open(entry.checkout, caller.env, repository)

    def _is_of(self, entry: WorktreeRow, repository: Git) -> bool:
        return Path(entry.checkout.path).parent == folder_of(self.home, repository.common)

    async def _repository(self, caller: Caller) -> Git | None:
        """The caller's checkout or, for a caller inside a worktree, the checkout that it was made from."""
        inside = await self.table.at(str(caller.workspace))
        with suppress(UsageError):
            return await Git.open(Path(inside.checkout.workspace) if inside else caller.workspace, caller.env)
        return None


async def _target_and_review(worktree: Worktree) -> tuple[str, bool]:
    git = worktree.repository
    head, reviewed = await asyncio.gather(
        git.maybe("symbolic-ref", "-q", "HEAD"), git.commit_of(worktree.reviewed_ref)
    )
    return sendable((head or "").removeprefix("refs/heads/")), bool(reviewed)


def _bare_record(entry: WorktreeRow) -> pb.Worktree:
    own = entry.checkout
    return pb.Worktree(
        name=own.name, path=own.path, branch=own.branch, run=entry.run, workspace=own.workspace, base=own.base
    )
