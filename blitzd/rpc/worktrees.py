"""WorktreeService."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, NotFoundError, UsageError
from blitz.text import one_line, sendable
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.worktree_service_pb2_grpc import WorktreeServiceServicer
from blitzd.rpc.calls import Context
from blitzd.runs.worktrees import Verify, Worktrees
from blitzd.store.queries import Queries
from blitzd.store.worktrees import Entry
from blitzd.system.workspace import Shell
from blitzd.system.worktrees.git import Git
from blitzd.system.worktrees.merging import Merge
from blitzd.system.worktrees.worktree import Work, Worktree

_PART_CHARACTERS = 2**18
_CHECK_OUTPUT_CHARACTERS = 8000


@dataclass(frozen=True)
class _Found:
    worktree: Worktree
    work: Work
    record: pb.Worktree


@dataclass(frozen=True)
class WorktreeService(WorktreeServiceServicer):
    worktrees: Worktrees
    queries: Queries
    verify: Verify

    async def ListWorktrees(
        self, request: pb.ListWorktreesRequest, context: Context
    ) -> pb.ListWorktreesResponse:
        shell = Shell.of(request.caller)
        records = [self._record(entry, shell) for entry in await self._in_reach(shell)]
        return pb.ListWorktreesResponse(worktrees=await asyncio.gather(*records))

    async def DiffWorktree(
        self, request: pb.DiffWorktreeRequest, context: Context
    ) -> AsyncIterator[pb.DiffWorktreeResponse]:
        shell = Shell.of(request.caller)
        worktree = await self._open(await self._named(request.name, shell), shell)
        text = await worktree.diff(stat=request.stat)
        for start in range(0, len(text), _PART_CHARACTERS):
            yield pb.DiffWorktreeResponse(text=text[start : start + _PART_CHARACTERS])

    async def MergeWorktree(
        self, request: pb.MergeWorktreeRequest, context: Context
    ) -> pb.MergeWorktreeResponse:
        shell = Shell.of(request.caller)
        async with self._idle(await self._named(request.name, shell), shell) as found:
            if found.worktree.repository.tree != shell.workspace:
                raise UsageError(f"{found.record.name} is of {found.record.workspace}. Merge it from there.")
            merge = await Merge.work_out(found.worktree)
            response = pb.MergeWorktreeResponse(worktree=found.record, target=merge.branch)
            if found.record.merged or found.record.empty:
                return response
            message = await self.worktrees.message(found.worktree.checkout)
            if marked := await merge.marked_files():
                response.conflicts[:], response.marked = map(sendable, marked), True
            elif merge.result.conflicts:
                response.conflicts[:], response.marked = (
                    map(sendable, merge.result.conflicts),
                    request.resolve,
                )
                if request.resolve:
                    await merge.hand_over(message)
            else:
                tip, commit = await merge.commits(message, squash=request.squash)
                if await self._passes(merge, commit, shell, response):
                    await merge.apply(tip, commit)
                    await self.worktrees.table.settle(found.record.path, True)
                    response.commit, response.worktree.merged = commit, True
            return response

    async def PushWorktree(
        self, request: pb.PushWorktreeRequest, context: Context
    ) -> pb.PushWorktreeResponse:
        shell = Shell.of(request.caller)
        async with self._idle(await self._named(request.name, shell), shell) as found:
            if found.record.empty:
                raise ConflictError(f"{found.record.name} has no changes, so there is nothing to push.")
            remote, said = await found.worktree.push(await self.worktrees.message(found.worktree.checkout))
            return pb.PushWorktreeResponse(worktree=found.record, remote=remote, said=said)

    async def RemoveWorktree(
        self, request: pb.RemoveWorktreeRequest, context: Context
    ) -> pb.RemoveWorktreeResponse:
        shell = Shell.of(request.caller)
        return await self._remove(await self._named(request.name, shell), shell, force=request.force)

    async def PruneWorktrees(
        self, request: pb.PruneWorktreesRequest, context: Context
    ) -> pb.PruneWorktreesResponse:
        shell, response = Shell.of(request.caller), pb.PruneWorktreesResponse()
        for entry in await self._in_reach(shell):
            try:
                response.removed.append((await self._remove(entry, shell, force=False)).worktree)
            except BlitzError:
                response.kept.append(await self._record(entry, shell))
        return response

    async def _remove(self, entry: Entry, shell: Shell, *, force: bool) -> pb.RemoveWorktreeResponse:
        async with self._idle(entry, shell) as found:
            name, unmerged = found.record.name, not (found.record.merged or found.record.empty)
            if shell.directory.is_relative_to(found.record.path):
                raise ConflictError(f"you are inside {name}. Remove it from {found.record.workspace}.")
            if unmerged and not force and not found.work.obstacle:
                raise ConflictError(
                    f"{name} has work that is not merged. Run `blitz worktrees merge {name}`, or add "
                    "--force, which saves the work to a ref."
                )
            await found.worktree.remove(found.work)
            await self.worktrees.table.forget(found.record.path)
            saved = found.worktree.removed_ref if unmerged else None
            return pb.RemoveWorktreeResponse(worktree=found.record, saved=saved)

    async def _passes(
        self, merge: Merge, commit: str, shell: Shell, response: pb.MergeWorktreeResponse
    ) -> bool:
        """The run's check saw its own work on the base, and not what the target has gained since."""
        run = await self.queries.find_run(response.worktree.run)
        if not run or not run.check.command or merge.head == response.worktree.base:
            return True
        async with merge.scratch(commit) as scratch:
            passed, output = await self.verify(shell, scratch, run.check.command)
        response.check, response.check_passed = run.check.command, passed
        response.check_output = "" if passed else sendable(output[-_CHECK_OUTPUT_CHARACTERS:])
        return passed

    async def _in_reach(self, shell: Shell) -> list[Entry]:
        entries = await self.worktrees.table.all()
        if here := await _repository(shell):
            return [entry for entry in entries if self._is_of(entry, here)]
        return entries

    async def _named(self, name: str, shell: Shell) -> Entry:
        reach = await self._in_reach(shell)
        named = [entry for entry in reach if name in (entry.checkout.name, entry.checkout.branch)]
        if len(named) > 1:
            raise UsageError(f"several repositories have a worktree {name}. Change to the one you mean.")
        if named:
            return named[0]
        path = next((entry.checkout.path for entry in reach if entry.run == name), None)
        with suppress(NotFoundError):
            if not (path := (await self.queries.run(name)).worktree or path):
                raise ConflictError(f"{name} has no worktree. See `blitz worktrees list`.")
        if path and (entry := await self.worktrees.table.at(path)):
            return entry
        what = f"the worktree of {name} is removed, or not made yet" if path else f"no worktree {name}"
        raise NotFoundError(f"{one_line(what, 160)}. See `blitz worktrees list`.")

    @asynccontextmanager
    async def _idle(self, entry: Entry, shell: Shell) -> AsyncIterator[_Found]:
        """No run can start in it meanwhile."""
        name, path = entry.checkout.name, entry.checkout.path
        async with self.worktrees.locks[path]:
            now = await self.worktrees.table.at(path)
            if now is None:
                raise NotFoundError(f"{name} has just been removed. See `blitz worktrees list`.")
            if run := await self._live_run(now):
                raise ConflictError(f"{run} is still working in {name}. Wait for it, or `blitz stop {run}`.")
            yield await self._look_at(now, shell)

    async def _live_run(self, entry: Entry) -> str | None:
        """Its latest, or one that is queued to work there."""
        for live in await self.queries.live_runs():
            run = await self.queries.find_run(live)
            if live == entry.run or (run and run.worktree == entry.checkout.path):
                return live
        return None

    async def _record(self, entry: Entry, shell: Shell) -> pb.Worktree:
        try:
            record = (await self._look_at(entry, shell)).record
        except BlitzError as error:
            record = _bare_record(entry)
            record.problem = sendable(str(error))
        record.live = await self.queries.is_live(entry.run)
        return record

    async def _look_at(self, entry: Entry, shell: Shell) -> _Found:
        worktree = await self._open(entry, shell)
        work = await worktree.work()
        changes, record = await worktree.changes(work), _bare_record(entry)
        record.files, record.added, record.removed = len(changes.files), changes.added, changes.removed
        record.empty, record.merged = await worktree.is_empty(work), await worktree.is_merged(work)
        record.missing = worktree.git is None
        if work.obstacle:
            record.problem = work.obstacle
        if not await self.queries.is_live(entry.run):
            await self.worktrees.table.settle(record.path, record.empty or record.merged)
        return _Found(worktree, work, record)

    async def _open(self, entry: Entry, shell: Shell) -> Worktree:
        """From the caller's checkout, if that is of the same repository."""
        here = await _repository(shell)
        if here and await self.worktrees.table.at(str(here.tree)):
            here = await here.without_filters()
        return await Worktree.open(
            entry.checkout, shell.env, here if here and self._is_of(entry, here) else None
        )

    def _is_of(self, entry: Entry, repository: Git) -> bool:
        return Path(entry.checkout.path).parent == self.worktrees.folder_of(repository)


async def _repository(shell: Shell) -> Git | None:
    with suppress(UsageError):
        return await Git.open(shell.workspace, shell.env)
    return None


def _bare_record(entry: Entry) -> pb.Worktree:
    own = entry.checkout
    return pb.Worktree(
        name=own.name, path=own.path, branch=own.branch, run=entry.run, workspace=own.workspace, base=own.base
    )
