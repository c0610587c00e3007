"""A batch: starts a run for each item, and sums up once nothing more can happen without a person."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass

from blitz.errors import BlitzError
from blitz.text import sendable
from blitz.v1.events_pb2 import BatchChanged, RunEnded
from blitz.v1.run_spec_pb2 import BatchItemSpec, LandingSpec, RunSpec
from blitz.v1.types_pb2 import BatchItem, Run
from blitz.words import ItemState, LandingState, Reason, State
from blitzd.core.caller import Caller
from blitzd.runs.admission import Submission
from blitzd.runs.batches import UNFINISHED, Batches, is_merged, pending, summary_of, with_progress
from blitzd.runs.first_events import notices
from blitzd.runs.landings import Landings
from blitzd.runs.lifecycle import Kind, LiveRun
from blitzd.runs.messages import UserInput
from blitzd.store.batch_items import StartedItem

_UNSETTLED = (ItemState.PENDING, ItemState.WORKING)


@dataclass(frozen=True)
class Batch:
    kind = Kind(
        "batch",
        uses_agent=False,
        queues_prompt=False,
        no_messages="{run} only starts runs. You can send to one of them: see `blitz show {run}`.",
        id_prefix="batch",
    )

    batches: Batches
    landings: Landings

    async def work(self, run: LiveRun) -> RunEnded:
        store, items = self.batches.admission.store, run.record.items
        with store.feed.run_changes() as changes:
            if not any(isinstance(body, BatchChanged) for body in await run.history()):
                await self._begin(run)

            async def until_news() -> None:
                if await self._is_revising(items):
                    # The news may be of the revising run, which the batch doesn't know.
                    await changes.take()
                    return
                while {item.run for item in items}.isdisjoint(await changes.take()):
                    pass

            while True:
                while updates := await self._updates(run):
                    _log(run, updates)
                if not any(item.state in _UNSETTLED for item in items):
                    return await self._ending(run)
                run.activity.pause(Reason.TASKS)
                await until_news()

    async def _is_revising(self, items: Iterable[BatchItem]) -> bool:
        find = self.batches.admission.store.queries.find_run
        members = [await find(item.run) for item in items if item.state == ItemState.WORKING]
        return any(member and member.landing.state == LandingState.REVISING for member in members)

    async def _begin(self, run: LiveRun) -> None:
        """After a resume, each item that is not done gets another go."""
        admission, items = self.batches.admission, [pending(spec) for spec in run.spec.items]
        for index, before in enumerate(run.record.items):
            if not (member := await admission.store.queries.find_run(before.run)):
                continue
            items[index] = with_progress(before, member)
            if items[index].state in UNFINISHED and await is_merged(member, run.caller):
                items[index] = _as(before, ItemState.LANDED)
            elif items[index].state in UNFINISHED and not before.earlier:
                try:
                    async with admission.scheduler.parking_if_closed():
                        await self._retry(member, await run.caller_with_keys())
                    items[index].state = ItemState.WORKING
                except BlitzError as error:
                    run.log.append(*notices([f"{member.id} is not resumed: {error}"]))
        _log(run, dict(enumerate(items)))

    async def _retry(self, member: Run, caller: Caller) -> None:
        if member.state == State.DONE:
            asked = LandingSpec(worktree=member.worktree, target=member.landing.target, run=member.id)
            await self.landings.start(asked, caller, background=True)
        else:
            await self.batches.admission.resume(member.id, Submission(RunSpec(background=True), caller))

    async def _updates(self, run: LiveRun) -> dict[int, BatchItem]:
        updates = {}
        for index, (spec, item) in enumerate(zip(run.spec.items, run.record.items, strict=True)):
            now = await (self._progress(run, spec, item) if item.run else self._start(run, index, item))
            if now != item:
                updates[index] = now
        return updates

    async def _progress(self, run: LiveRun, spec: BatchItemSpec, item: BatchItem) -> BatchItem:
        if item.state == ItemState.LANDED or (item.earlier and item.state not in _UNSETTLED):
            return item
        if member := await self.batches.admission.store.queries.find_run(item.run):
            if member.landing.state == LandingState.STOPPED:
                # Later work in its session may have taken its place in the queue.
                member = await self.batches.admission.store.queries.run(member.session)
            if member.landing.state == LandingState.REVISING:
                reviser = await self.batches.admission.store.queries.run(member.session)
                member.open_requests = reviser.open_requests
            now = with_progress(item, member)
            if now != item and member.state == State.DONE:
                await self.batches.started.put(
                    run.record.workspace, spec.key, StartedItem(member.id, now.state)
                )
            return now
        return _as(item, ItemState.FAILED, "its run has been deleted") if item.state in _UNSETTLED else item

    async def _start(self, run: LiveRun, index: int, item: BatchItem) -> BatchItem:
        """The item with its run, if it may start by now."""
        admission, spec, key = self.batches.admission, run.spec.items[index], f"item {run.id} {index}"
        if item.state == ItemState.FAILED:
            return item
        # The last daemon may have died between starting it and logging that.
        if event := await admission.store.queries.event_with_key(key):
            return await self._record(run, spec, item, event.run)
        if isinstance(asked := await self._spec(run, spec, item), BatchItem):
            return await self.batches.earlier(spec, run.caller) or asked
        submission = Submission(asked, await run.caller_with_keys(), UserInput(spec.prompt), key)
        async with self.batches.locks[run.record.workspace]:
            if earlier := await self.batches.earlier(spec, run.caller):
                return earlier
            try:
                async with admission.scheduler.parking_if_closed():
                    started = await admission.start(submission)
            except BlitzError as error:
                return _as(item, ItemState.FAILED, str(error))
            return await self._record(run, spec, item, started.run)

    async def _record(self, run: LiveRun, spec: BatchItemSpec, item: BatchItem, started: str) -> BatchItem:
        await self.batches.started.put(run.record.workspace, spec.key, StartedItem(started, None))
        return with_progress(item, await self.batches.admission.store.queries.run(started))

    async def _spec(self, run: LiveRun, spec: BatchItemSpec, item: BatchItem) -> RunSpec | BatchItem:
        """The spec of the item's run or, if that can't start yet, the item as it stands."""
        asked = deepcopy(spec.spec)
        asked.batch = run.id
        if spec.HasField("after"):
            first, lands = run.record.items[spec.after], run.spec.items[spec.after].spec.land
            if first.state in _UNSETTLED:
                return _as(item, ItemState.PENDING)
            if first.state not in (ItemState.DONE, ItemState.LANDED):
                name = first.run or f"the item at line {first.line}"
                return _as(
                    item,
                    ItemState.SKIPPED,
                    f"it follows {name}, which {'has not landed' if lands else 'is not done'}",
                )
            if first.state == ItemState.LANDED:
                asked.worktree.base = run.spec.items[spec.after].spec.land_on or asked.worktree.base
            elif await self.batches.admission.store.queries.find_run(first.run):
                asked.after = first.run
                asked.worktree.ClearField("base")
        # The user may have switched branches since the batch began.
        if asked.land and not (asked.worktree.base or asked.after or asked.worktree.include_changes):
            asked.worktree.base = f"refs/heads/{asked.land_on}"
        return asked

    async def _ending(self, run: LiveRun) -> RunEnded:
        record, queries = run.record, self.batches.admission.store.queries
        items = [item for item in record.items if not item.earlier]
        members = [member for item in items if (member := await queries.find_run(item.run))]
        said = summary_of(record)
        if any(member.capped_by == run.id for member in members):
            error = f"{said} Its cap of ${record.limits.max_cost_usd:g} leaves no room for another call."
            return RunEnded(state=State.LIMITED, reason=Reason.MAX_COST, error=error, capped_by=run.id)
        if any(item.state in UNFINISHED for item in items):
            return RunEnded(state=State.FAILED, reason=Reason.TASKS, error=said)
        waits = any(item.state in (ItemState.WAITING, ItemState.SKIPPED) for item in items)
        return RunEnded(state=State.DONE, result=said, needs_person=waits)


def _log(run: LiveRun, updates: Mapping[int, BatchItem]) -> None:
    run.log.append(BatchChanged(indexes=list(updates), items=updates.values()))


def _as(item: BatchItem, state: ItemState, detail: str = "") -> BatchItem:
    now = deepcopy(item)
    now.state, now.detail = state, sendable(detail)
    return now
