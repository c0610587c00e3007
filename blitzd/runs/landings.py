"""Putting changes into the landing queue, and taking them out. Each gets a run of the kind land."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, NotFoundError
from blitz.text import sendable
from blitz.v1.events_pb2 import MessageQueued, RunEnded
from blitz.v1.landing_service_pb2 import LeftChange, QueuedChange, StartLandingsResponse
from blitz.v1.run_spec_pb2 import LandingSpec, RunSpec
from blitz.v1.types_pb2 import Landing, Proof, Run
from blitz.v1.worktree_service_pb2 import Seen
from blitz.words import UNDER_WAY, LandingState, Reason, State
from blitzd.core.caller import Caller
from blitzd.core.concurrency import KeyedLocks
from blitzd.runs.admission import Admission, Submission
from blitzd.runs.messages import PreparedMessage
from blitzd.store.tables import WorktreeRow
from blitzd.worktrees.landing.queue import LandingQueues
from blitzd.worktrees.manager import Worktrees

_AT_ONCE = 4


@dataclass(frozen=True)
class Landings:
    admission: Admission
    worktrees: Worktrees
    queues: LandingQueues
    _locks: KeyedLocks = field(default_factory=KeyedLocks)

    async def start(self, asked: LandingSpec, caller: Caller, *, background: bool) -> Run:
        """The run that lands the worktree. A live one is kept, unless a new one would get further."""
        async with self._locks[asked.worktree]:
            for live in self.admission.scheduler.looking_after(asked.worktree):
                if live.spec.HasField("follow"):
                    continue
                if not asked.reviewed_tree and live.record.landing.state != LandingState.WAITING:
                    return live.record
                is_later_work = asked.run and asked.run != live.spec.landing.run
                await self._stop(live.id, f"{asked.run} has taken its place." if is_later_work else "")
            spec = RunSpec(landing=asked, background=background, starts_runs=True)
            text = f"Land {asked.run or Path(asked.worktree).name} on {asked.target}"
            prompt = PreparedMessage(MessageQueued(text=sendable(text)))
            started = await self.admission.start(Submission(spec, caller, prompt))
            return await self.admission.store.queries.run(started.run)

    async def start_named(
        self, names: Sequence[str], caller: Caller, seen: Mapping[str, Seen], *, background: bool
    ) -> StartLandingsResponse:
        """Raises if a name is unknown, and then queues nothing."""
        entries, landed, left, named = {}, [], {}, {}
        for name in dict.fromkeys(names):
            try:
                entry, saw = await self.worktrees.finder.named(name, caller), seen.get(name, Seen())
                if not saw.tree and (reason := await self.worktrees.finder.reason_against(name)):
                    left[entry.checkout.path] = LeftChange(name=name, reason=sendable(reason))
                else:
                    entries[entry.checkout.path], named[entry.checkout.path] = entry, saw
            except NotFoundError:
                run = await self.admission.store.queries.find_run(name)
                if run and run.landing.state == LandingState.STOPPED:
                    run = await self.admission.store.queries.run(run.session)
                if not run or run.landing.state != LandingState.LANDED:
                    raise
                landed.append(QueuedChange(name=name, landing=run.landing))
                landed[-1].landing.detail = f"nothing is new since {run.id} landed"
        response = await self._start_each(list(entries.values()), caller, named, background=background)
        response.queued.extend(landed)
        response.left.extend(change for path, change in left.items() if path not in entries)
        return response

    async def start_all(self, caller: Caller, *, background: bool) -> StartLandingsResponse:
        # This raises outside a repository, where every worktree would be visible.
        await self.worktrees.landing_branch(caller)
        entries = await self.worktrees.finder.visible_to(caller)
        return await self._start_each(entries, caller, {}, background=background)

    async def withdraw(self, worktree: str, *, follower_too: bool = True) -> None:
        """Stop the run that lands the worktree at this path, and the one that follows its pull request."""
        for live in self.admission.scheduler.looking_after(worktree):
            if follower_too or live.spec.HasField("landing"):
                await self._stop(live.id)

    def target_in_review(self, worktree: str) -> str:
        """The branch that the worktree at this path waits for a review to land on, if it does."""
        waiting = (
            run for run in self.admission.scheduler.looking_after(worktree) if run.record.open_requests
        )
        return next((run.spec.landing.target for run in waiting if run.spec.HasField("landing")), "")

    async def subject_of(self, entry: WorktreeRow) -> Run | None:
        """The run that a person knows the worktree's change by. A best-of stands for its best attempt."""
        queries = self.admission.store.queries
        run = await queries.find_run(entry.run)
        parent = await queries.find_run(run.parent) if run else None
        return parent if parent and parent.best_of and parent.worktree == entry.checkout.path else run

    async def _stop(self, run: str, why: str = "") -> None:
        ending = RunEnded(state=State.STOPPED, reason=Reason.USER, error=why or None)
        await self.admission.scheduler.stop(run, ending)

    async def _start_each(
        self, entries: Sequence[WorktreeRow], caller: Caller, named: Mapping[str, Seen], *, background: bool
    ) -> StartLandingsResponse:
        """`named` has the path of each worktree that a person named, with what they saw of it."""
        response, few = StartLandingsResponse(), asyncio.Semaphore(_AT_ONCE)
        # The oldest first, so that a run comes before any that followed it.
        entries = sorted(entries, key=lambda entry: int(entry.run.rpartition("-")[2]))

        async def look_at(entry: WorktreeRow) -> LandingSpec | QueuedChange | LeftChange | None:
            async with few:
                subject = await self.subject_of(entry)
                try:
                    return await self._spec_for(entry, subject, caller, named.get(entry.checkout.path))
                except BlitzError as error:
                    return LeftChange(
                        name=subject.id if subject else entry.checkout.name, reason=sendable(str(error))
                    )

        with ExitStack() as expected:
            for entry, found in zip(entries, await asyncio.gather(*map(look_at, entries)), strict=True):
                if isinstance(found, LandingSpec):
                    expected.enter_context(self.queues.of(found.worktree, found.target).expecting())
                    run = await self.start(found, caller, background=background)
                    response.queued.add(name=found.run or entry.checkout.name, landing=run.landing)
                elif isinstance(found, QueuedChange):
                    response.queued.append(found)
                elif found:
                    response.left.append(found)
        return response

    async def _spec_for(
        self, entry: WorktreeRow, subject: Run | None, caller: Caller, seen: Seen | None
    ) -> LandingSpec | QueuedChange | None:
        """Raises with the reason to leave the worktree. One that is merged gives no spec."""
        git = await self.worktrees.finder.require_here(entry, caller)
        is_named, seen = seen is not None, seen or Seen()
        run, path, name = (
            subject or Run(),
            entry.checkout.path,
            subject.id if subject else entry.checkout.name,
        )
        keeps_target = run.landing.state not in ("", LandingState.STOPPED) and await git.commit_of(
            f"refs/heads/{run.landing.target}"
        )
        target = run.landing.target if keeps_target else await self.worktrees.landing_branch(caller)
        spec = LandingSpec(worktree=path, target=target, run=run.id or None, only_reviewed=bool(seen.tree))
        if seen.target not in ("", target):
            raise ConflictError(f"it would land on {target}, and not on {seen.target}.")
        is_review = is_named and run.proof.needs_review and run.landing.state == LandingState.QUEUED
        if run.landing.state in UNDER_WAY and not is_review:
            return QueuedChange(name=name, landing=run.landing)
        check = await self.worktrees.table.check(path)
        if is_named and not seen.tree and check.command and await self.worktrees.finder.live_run(entry):
            return spec
        async with self.worktrees.finder.idle(entry, caller) as found:
            found.require(Seen(tree=seen.tree))
            record, tree = found.record, found.work.tree
        if record.merged and not keeps_target:
            merged = Landing(state=LandingState.LANDED, target=target, detail=f"{target} has it already")
            return QueuedChange(name=name, landing=merged) if is_named else None
        if record.empty or record.error:
            raise ConflictError(record.error or "it has no changes.")
        if not check.command:
            raise ConflictError(f"it has no check. To take it as it is: blitz worktrees merge {name}")
        if check.tree == tree and not check.passed:
            raise ConflictError(f'it fails its check. To have that fixed: blitz send {name} "fix the check"')
        if is_named:
            spec.reviewed_tree = tree
        elif reason := await self._reason_to_leave(run, record.proof):
            raise ConflictError(f"{reason}. To land it all the same: blitz land {name}")
        return spec

    async def _reason_to_leave(self, run: Run, proof: Proof) -> str:
        if run.id and run.state != State.DONE:
            return f"it is {run.state}"
        if proof.needs_review:
            return f"it needs a review, as {proof.verdict}: {proof.evidence}"
        if (
            run.landing.run
            and (await self.admission.store.queries.find_run(run.landing.run) or Run()).open_requests
        ):
            return run.landing.detail
        if run.landing.state == LandingState.STOPPED:
            return "it was taken out of the queue"
        if run.pull_request:
            return "it has a pull request"
        with suppress(NotFoundError):
            if run.parent and (await self.admission.store.queries.run(run.parent)).best_of:
                return f"it is not the best attempt of {run.parent}"
        return ""
