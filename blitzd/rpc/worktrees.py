"""WorktreeService."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from blitz.errors import BlitzError, ConflictError, UsageError
from blitz.text import one_line
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.worktree_service_pb2_grpc import WorktreeServiceServicer
from blitzd.rpc.calls import Context, text_in_parts
from blitzd.runs.merging import Merger
from blitzd.runs.worktrees import Worktrees
from blitzd.store.worktrees import Entry
from blitzd.system.workspace import Shell
from blitzd.system.worktrees.finding import Finder


@dataclass(frozen=True)
class WorktreeService(WorktreeServiceServicer):
    worktrees: Worktrees
    merger: Merger

    @property
    def _finder(self) -> Finder:
        return self.worktrees.finder

    async def ListWorktrees(
        self, request: pb.ListWorktreesRequest, context: Context
    ) -> pb.ListWorktreesResponse:
        shell = Shell.of(request.caller)
        if request.HasField("name"):
            entries = [await self._finder.named(request.name, shell)]
        else:
            entries = await self._finder.in_reach(shell)
        records = [self._finder.record(entry, shell) for entry in entries]
        return pb.ListWorktreesResponse(worktrees=await asyncio.gather(*records))

    async def DiffWorktree(
        self, request: pb.DiffWorktreeRequest, context: Context
    ) -> AsyncIterator[pb.DiffWorktreeResponse]:
        shell = Shell.of(request.caller)
        worktree = await self._finder.open(await self._finder.named(request.name, shell), shell)
        for text in text_in_parts(await worktree.diff(stat=request.stat)):
            yield pb.DiffWorktreeResponse(text=text)

    async def MergeWorktree(
        self, request: pb.MergeWorktreeRequest, context: Context
    ) -> pb.MergeWorktreeResponse:
        shell = Shell.of(request.caller)
        async with self._finder.idle(await self._finder.named(request.name, shell), shell) as found:
            if found.worktree.repository.tree != shell.workspace:
                raise UsageError(f"{found.record.name} is of {found.record.workspace}. Merge it from there.")
            _check_message(request)
            return await self.merger.merge(found, shell, request)

    async def PushWorktree(
        self, request: pb.PushWorktreeRequest, context: Context
    ) -> pb.PushWorktreeResponse:
        shell = Shell.of(request.caller)
        async with self._finder.idle(await self._finder.named(request.name, shell), shell) as found:
            if found.record.empty:
                raise ConflictError(f"{found.record.name} has no changes, so there is nothing to push.")
            _check_message(request)
            await found.worktree.remote()
            return await self.merger.push(found, shell, request)

    async def RemoveWorktree(
        self, request: pb.RemoveWorktreeRequest, context: Context
    ) -> pb.RemoveWorktreeResponse:
        shell = Shell.of(request.caller)
        return await self._remove(await self._finder.named(request.name, shell), shell, force=request.force)

    async def PruneWorktrees(
        self, request: pb.PruneWorktreesRequest, context: Context
    ) -> pb.PruneWorktreesResponse:
        shell, response = Shell.of(request.caller), pb.PruneWorktreesResponse()
        for entry in await self._finder.in_reach(shell):
            try:
                response.removed.append((await self._remove(entry, shell, force=False)).worktree)
            except BlitzError:
                response.kept.append(await self._finder.record(entry, shell))
        return response

    async def _remove(self, entry: Entry, shell: Shell, *, force: bool) -> pb.RemoveWorktreeResponse:
        async with self._finder.idle(entry, shell) as found:
            name, unmerged = found.record.name, not (found.record.merged or found.record.empty)
            if shell.directory.is_relative_to(found.record.path):
                raise ConflictError(f"you are inside {name}. Remove it from {found.record.workspace}.")
            if unmerged and not force and not found.work.obstacle:
                raise ConflictError(
                    f"{name} has work that is not merged. Run `blitz worktrees merge {name}`, or add "
                    "--force, which saves the work to a ref."
                )
            if (ignored := found.record.ignored_files) and not force and not found.at_stake.unsavable:
                names = one_line(", ".join(ignored), 200)
                raise ConflictError(
                    f"{name} has files that an agent wrote and git ignores: {names}. "
                    f"Move them out of {found.record.path}, or add --force, which saves them to a ref."
                )
            if (others := found.record.other_refs) and not force:
                raise ConflictError(
                    f"{name} has more of the agent's work on {one_line(', '.join(others), 200)}. "
                    "Add --force, which saves it to refs."
                )
            await self.worktrees.remove(found)
            kept = [found.worktree.kept_refs + each for each in others]
            saved = found.worktree.removed_ref if unmerged or ignored else None
            return pb.RemoveWorktreeResponse(worktree=found.record, saved_ref=saved, kept_refs=kept)


def _check_message(request: pb.MergeWorktreeRequest | pb.PushWorktreeRequest) -> None:
    if request.HasField("message") and (not request.message.strip() or "\0" in request.message):
        raise UsageError("the commit message is empty, or holds a NUL. Give some text, or leave out -m.")
