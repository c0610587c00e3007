"""WorktreeService."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from blitz.errors import BlitzError, ConflictError, UsageError, error_type
from blitz.text import one_line, sendable
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.events_pb2 import MessageQueued
from blitz.v1.run_spec_pb2 import MergeSpec, RunSpec
from blitz.v1.worktree_service_pb2_grpc import WorktreeServiceServicer
from blitzd.core.caller import Caller
from blitzd.core.concurrency import uncancellable
from blitzd.rpc.calls import Context, Idempotency, text_in_parts
from blitzd.runs.admission import Admission, Admitted, Submission
from blitzd.runs.landings import Landings
from blitzd.runs.messages import PreparedMessage
from blitzd.runs.restoring import restore_worktree
from blitzd.runs.reviews import Reviews
from blitzd.runs.spec import asked_in
from blitzd.store.feed import watch_runs
from blitzd.store.store import Store
from blitzd.store.tables import WorktreeRow
from blitzd.worktrees.finding import WorktreeFinder
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merger import Merger
from blitzd.worktrees.merging import queue_name


@dataclass(frozen=True)
class WorktreeService(WorktreeServiceServicer):
    worktrees: Worktrees
    merger: Merger
    store: Store
    admission: Admission
    idempotency: Idempotency
    landings: Landings
    reviews: Reviews

    @property
    def _finder(self) -> WorktreeFinder:
        return self.worktrees.finder

    async def ListWorktrees(
        self, request: pb.ListWorktreesRequest, context: Context
    ) -> pb.ListWorktreesResponse:
        caller = Caller.of(request.caller)
        if request.HasField("name"):
            entries = [await self._finder.named(request.name, caller)]
        else:
            entries = await self._finder.visible_to(caller)
        records = [self._finder.record(entry, caller) for entry in entries]
        return pb.ListWorktreesResponse(worktrees=await asyncio.gather(*records))

    async def DiffWorktree(
        self, request: pb.DiffWorktreeRequest, context: Context
    ) -> AsyncIterator[pb.DiffWorktreeResponse]:
        caller = Caller.of(request.caller)
        worktree = await self._finder.open(await self._finder.named(request.name, caller), caller)
        work = await worktree.work()
        diff = await worktree.diff(work, stat=request.stat, since_review=request.since_review)
        if not request.stat:
            self.reviews.note_shown(worktree, work)
        for text in text_in_parts(diff) if diff else [""]:
            yield pb.DiffWorktreeResponse(text=text, tree=work.tree)

    async def StartMerge(self, request: pb.StartMergeRequest, context: Context) -> pb.StartMergeResponse:
        async with self.idempotency.earlier(key := request.idempotency_key) as event:
            run = event.run if event else await self._start_merge(request, key)
        return pb.StartMergeResponse(run=await self.store.queries.run(run))

    async def MergeWorktree(
        self, request: pb.MergeWorktreeRequest, context: Context
    ) -> pb.MergeWorktreeResponse:
        queries, merge = self.store.queries, await self._start_merge(request, "")
        run = [run async for run in watch_runs(queries, self.store.feed, [merge])][-1]
        ends = [
            event.merge_ended
            async for event in queries.whole_log(run.session)
            if event.HasField("merge_ended")
        ]
        if not ends:
            raise ConflictError(run.error or f"{run.id} was stopped, so nothing was merged.")
        if ends[-1].error_status:
            raise error_type(ends[-1].error_status)(run.error)
        return ends[-1].outcome

    async def PushWorktree(
        self, request: pb.PushWorktreeRequest, context: Context
    ) -> pb.PushWorktreeResponse:
        caller = Caller.of(request.caller)
        async with self._finder.idle(await self._finder.named(request.name, caller), caller) as found:
            if found.record.empty:
                raise ConflictError(f"{found.record.name} has no changes, so there is nothing to push.")
            _check_message(request)
            if not request.force:
                await self._finder.require_finished(request.name)
            await found.worktree.remote()
            return await self.merger.push(found, caller, request)

    async def RemoveWorktree(
        self, request: pb.RemoveWorktreeRequest, context: Context
    ) -> pb.RemoveWorktreeResponse:
        caller = Caller.of(request.caller)
        entry = await self._finder.named(request.name, caller)
        return await self._remove(entry, caller, request.seen, force=request.force)

    async def RestoreWorktree(
        self, request: pb.RestoreWorktreeRequest, context: Context
    ) -> pb.RestoreWorktreeResponse:
        caller = Caller.of(request.caller)
        restoring = restore_worktree(request.name, caller, self.admission.sessions, self.worktrees)
        path = (await uncancellable(restoring)).checkout.path
        entry = await self.worktrees.table.at(path)
        return pb.RestoreWorktreeResponse(worktree=entry and await self._finder.record(entry, caller))

    async def ReviewWorktree(
        self, request: pb.ReviewWorktreeRequest, context: Context
    ) -> pb.ReviewWorktreeResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            sent = (
                Admitted(event.run, 0)
                if event
                else await self.reviews.submit(request, Caller.of(request.caller))
            )
        return pb.ReviewWorktreeResponse(run=await self.store.queries.run(sent.run), warnings=sent.warnings)

    async def PruneWorktrees(
        self, request: pb.PruneWorktreesRequest, context: Context
    ) -> pb.PruneWorktreesResponse:
        caller, response = Caller.of(request.caller), pb.PruneWorktreesResponse()
        for entry in await self._finder.visible_to(caller):
            try:
                response.removed.append((await self._remove(entry, caller, pb.Seen(), force=False)).worktree)
            except BlitzError:
                response.kept.append(await self._finder.record(entry, caller))
        return response

    async def _start_merge(self, request: pb.StartMergeRequest | pb.MergeWorktreeRequest, key: str) -> str:
        caller = Caller.of(request.caller)
        entry = await self._finder.named(request.name, caller)
        checkout, resolves = entry.checkout, isinstance(request, pb.StartMergeRequest) and request.resolve
        _check_message(request)
        if not (request.force or request.seen.tree):
            await self._finder.require_finished(request.name)
        # The merge looks again in its turn. This refusal comes before the change leaves any landing queue.
        if request.HasField("seen"):
            async with self._finder.idle(entry, caller) as found:
                found.require(request.seen)
        merge = MergeSpec(
            seen_tree=request.seen.tree,
            worktree=checkout.path,
            target=await self._finder.merge_target(entry, caller),
            squash=request.squash,
            message=request.message or None,
            force=request.force,
            mark_conflicts=request.resolve,
            resolve=resolves,
        )
        await self.landings.withdraw(checkout.path, follower_too=False)
        spec = asked_in(request)
        spec.MergeFrom(
            RunSpec(merge=merge, queue=queue_name(checkout.path, merge.target), starts_runs=resolves)
        )
        prompt = PreparedMessage(MessageQueued(text=sendable(f"Merge {checkout.name} into {merge.target}")))
        return (await self.admission.start(Submission(spec, caller, prompt, key))).run

    async def _remove(
        self, entry: WorktreeRow, caller: Caller, seen: pb.Seen, *, force: bool
    ) -> pb.RemoveWorktreeResponse:
        async with self._finder.idle(entry, caller) as found:
            found.require(seen)
            name, unmerged = found.record.name, not (found.record.merged or found.record.empty)
            if caller.directory.is_relative_to(found.record.path):
                raise ConflictError(f"you are inside {name}. Remove it from {found.record.workspace}.")
            if unmerged and not force and not found.work.obstacle:
                raise ConflictError(
                    f"{name} has work that is not merged. Run `blitz worktrees merge {name}`, or add "
                    "--force, which saves the work to a ref."
                )
            if (ignored := found.record.ignored_files) and not force and not found.unsaved.unsavable:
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
        await self.landings.withdraw(entry.checkout.path)
        return pb.RemoveWorktreeResponse(worktree=found.record, saved_ref=saved, kept_refs=kept)


def _check_message(request: pb.StartMergeRequest | pb.MergeWorktreeRequest | pb.PushWorktreeRequest) -> None:
    if request.HasField("message") and (not request.message.strip() or "\0" in request.message):
        raise UsageError("the commit message is empty, or holds a NUL. Give some text, or leave out -m.")
