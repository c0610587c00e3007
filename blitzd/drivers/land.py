"""Seeing one change through the landing queue: its review, its commit, and its revisions."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from blitz.errors import BlitzError, ConflictError
from blitz.text import one_line, sendable, some_of
from blitz.v1.events_pb2 import LandingChanged, ProofRecorded, RevisionAsked, RunEnded
from blitz.v1.run_spec_pb2 import LandingSpec
from blitz.v1.types_pb2 import Landing, Proof, Request
from blitz.words import UNDER_WAY, LandingState, Outcome, Reason, State
from blitzd.core.errors import RunEndError
from blitzd.runs.first_events import notices
from blitzd.runs.inbox import Inbox
from blitzd.runs.landings import Landings
from blitzd.runs.lifecycle import Driver, Kind, LiveRun
from blitzd.runs.revisions import Reviser
from blitzd.store.feed import watch_runs
from blitzd.store.tables import WorktreeRow
from blitzd.worktrees.landing.changes import Blocked, Change, Failed, Landed, Stale
from blitzd.worktrees.landing.preparing import Conflicted, Lander, NothingNew, Unreviewed
from blitzd.worktrees.landing.queue import LandingQueue
from blitzd.worktrees.merging import resolve_prompt

_MAX_REVISIONS = 3
_MAX_TRIES = 20
_MAX_POLL_SECONDS = 15

_CLASH = """Your work passed its check, and fails `{command}` together with what {target} has gained since. \
{target} has been merged into this worktree. Find the clash and mend it, so that the intent of both sides is \
kept, without weakening the check or its tests. Don't abort the merge. The output:

{output}"""
_DENIED = "The user has read your work, and will not land it as it is. They say: {text}"


@dataclass(frozen=True)
class ThenLand:
    """A driver whose runs join the landing queue as they finish, if their specs say so."""

    driver: Driver
    landings: Landings

    @property
    def kind(self) -> Kind:
        return self.driver.kind

    async def work(self, run: LiveRun) -> RunEnded:
        ending = await self.driver.work(run)
        record = run.record
        if ending.state != State.DONE or run.node.parent or record.pull_request:
            return ending
        # New work takes the place of any that waits for a review, as after `blitz send`.
        if not run.spec.land and (reviewed_for := self.landings.target_in_review(record.worktree)):
            await run.log.append(
                LandingChanged(landing=Landing(state=LandingState.PLANNED, target=reviewed_for))
            )
        if not (run.spec.land or record.landing.state == LandingState.PLANNED):
            return ending
        asked = LandingSpec(
            worktree=record.worktree, target=run.spec.land_on or record.landing.target, run=run.id
        )
        try:
            async with self.landings.admission.scheduler.parking_if_closed():
                await self.landings.start(asked, run.caller, background=run.spec.background)
        except BlitzError as error:
            failed = Landing(state=LandingState.FAILED, target=asked.target, detail=sendable(str(error)))
            run.log.append(LandingChanged(landing=failed))
        return ending


@dataclass(frozen=True)
class Land:
    kind = Kind(
        "land",
        uses_agent=False,
        queues_prompt=False,
        no_messages="{run} only lands a change. Send to that change's run instead: see `blitz agents`.",
        id_prefix="merge",
    )

    landings: Landings
    lander: Lander
    inbox: Inbox

    async def work(self, run: LiveRun) -> RunEnded:
        reviser = Reviser(self.landings.admission, self.lander.worktrees, run, run.spec.landing.worktree)
        try:
            return await _Landing(self, run, reviser).work()
        except (BlitzError, OSError) as error:
            return RunEnded(state=State.FAILED, reason=Reason.MERGE, error=sendable(str(error)))


@dataclass
class _Landing:
    """Its place is `run.record.landing`. All else it works out afresh from the worktree and the branch."""

    driver: Land
    run: LiveRun
    reviser: Reviser
    reviewed: set[str] = field(default_factory=set)
    """The trees that a person has approved."""

    @property
    def landing(self) -> Landing:
        return self.run.record.landing

    async def work(self) -> RunEnded:
        run, asked, lander = self.run, self.run.spec.landing, self.driver.lander
        self.reviewed.add(asked.reviewed_tree)
        # The last daemon may have died as the branch moved.
        if self.landing.commit and await lander.has_landed(self.landing, run.caller):
            return await self._finish(Landed(self.landing.commit))
        run.turn_back()
        queue = self.driver.landings.queues.of(asked.worktree, asked.target)
        await self._await_predecessor()
        for _ in range(_MAX_TRIES):
            if self.landing.state == LandingState.REVISING:
                await self._revise()
            entry = await self._finished_worktree()
            with queue.expecting():
                self._log(LandingState.QUEUED)
                change = await lander.prepare(
                    entry,
                    asked.target,
                    run.caller,
                    run.settings,
                    self.reviewed,
                    self,
                    only_reviewed=asked.only_reviewed and not self.landing.revisions,
                )
            outcome = await self._submit(queue, change) if isinstance(change, Change) else change
            match outcome:
                case Landed():
                    return await self._finish(outcome)
                case NothingNew():
                    said = "it has no changes" if outcome.is_empty else f"{asked.target} has it already"
                    self._log(LandingState.EMPTY if outcome.is_empty else LandingState.LANDED, said)
                    return RunEnded(state=State.DONE, result=f"Nothing to land: {said}.")
                case Unreviewed():
                    await self._ask(entry, outcome)
                case Conflicted() | Failed():
                    self._hand_back(entry, outcome)
        raise ConflictError("its worktree keeps changing. See what writes there, such as a commit hook.")

    def note_progress(self, detail: str) -> None:
        if not self.run.ending:
            self._log(LandingState.QUEUED, detail)

    def note_proof(self, proof: Proof) -> None:
        if (subject := self.run.node.subject) and subject.run.proof != proof:
            subject.note(ProofRecorded(proof=proof))

    def warn(self, text: str) -> None:
        self.run.log.append(*notices([text]))

    def begin_landing(self, commit: str, tip: str) -> Awaitable[object]:
        self.run.pass_point_of_no_return()
        return self._log(LandingState.LANDING, commit=commit, tip=tip)

    def turn_back(self) -> None:
        self._log(LandingState.QUEUED)
        self.run.turn_back()

    def _log(self, state: LandingState, detail: str = "", **more: Any) -> Awaitable[object]:
        now = Landing(target=self.landing.target, run=self.run.id, revisions=self.landing.revisions)
        now.MergeFrom(Landing(state=state, detail=sendable(detail), **more))
        return self.run.log.append(*[LandingChanged(landing=now)] * (now != self.landing))

    async def _await_predecessor(self) -> None:
        """The run that it followed lands first, if that is on its way, so that each has its own commit."""
        store, subject = self.reviser.admission.store, self.run.node.subject
        first = await store.queries.find_run(subject.run.after) if subject else None
        if first and first.landing.state in UNDER_WAY:
            async with aclosing(watch_runs(store.queries, store.feed, [first.landing.run])) as changes:
                async for landing in changes:
                    if landing.landing.state not in UNDER_WAY:
                        break

    async def _finished_worktree(self) -> WorktreeRow:
        entry = await self.reviser.idle_worktree()
        author, asked = await self.reviser.author(), self.run.spec.landing
        if not author or author.state == State.DONE or asked.reviewed_tree:
            return entry
        if asked.run not in ("", author.id) and not self.landing.revisions:
            # A follow-up did not finish. That matters only if it has left changes behind.
            await self.driver.lander.worktrees.finder.require_finished(asked.run)
            if author.undone or not author.changed_files:
                return entry
        raise ConflictError(f"{author.id} is {author.state}. To go on: blitz resume {author.id}")

    async def _submit(self, queue: LandingQueue, change: Change) -> Landed | Failed | Stale:
        tries = 0
        while isinstance(outcome := await queue.submit(change), Blocked):
            self._log(LandingState.WAITING, outcome.why)
            tries += 1
            await self.run.activity.wait(Reason.BRANCH, _until_clear(outcome, tries))
        return outcome

    async def _ask(self, entry: WorktreeRow, unreviewed: Unreviewed) -> None:
        name = self.run.spec.landing.run or entry.checkout.name
        self._log(LandingState.WAITING, f"it needs your review, since {unreviewed.why}")
        request = Request(
            call=f"{unreviewed.tree} {self.landing.revisions}",
            tool="land",
            summary=f"{name} on {self.landing.target}",
            detail=unreviewed.diff,
            detail_format="diff",
            reason=unreviewed.why,
        )
        answer = await self.driver.inbox.review(self.run, request)
        if answer.outcome == Outcome.APPROVED:
            self.reviewed.add(unreviewed.tree)
        elif answer.text:
            self._ask_revision("you denied it", RevisionAsked(prompt=_DENIED.format(text=answer.text)))
        else:
            raise RunEndError(State.STOPPED, Reason.USER, "you denied it.")

    def _hand_back(self, entry: WorktreeRow, outcome: Conflicted | Failed) -> None:
        target = self.landing.target
        if isinstance(outcome, Conflicted):
            why = f"it conflicts with {target} in {some_of(outcome.paths, 5)}"
            prompt = resolve_prompt(target, outcome.paths)
        elif outcome.could_start:
            why = f"`{one_line(outcome.command, 80)}` fails once it is merged with {target}"
            prompt = _CLASH.format(command=outcome.command, target=target, output=outcome.output)
        else:
            raise ConflictError(
                f"its check can't start on the merged tree: {one_line(outcome.output[-400:], 400)}"
            )
        if self.landing.revisions >= _MAX_REVISIONS:
            raise ConflictError(f"{why}, after {_MAX_REVISIONS} revisions. Mend it in {entry.checkout.path}.")
        self._ask_revision(why, RevisionAsked(prompt=sendable(prompt), merges_target=True))

    def _ask_revision(self, why: str, asked: RevisionAsked) -> None:
        with self.run.log.journal.transaction():
            self.run.log.append(asked)
            self._log(LandingState.REVISING, why, revisions=self.landing.revisions + 1)

    async def _revise(self) -> None:
        """Start the revision that was last asked for, unless it has been, and wait for it."""
        run, reviser, number = self.run, self.reviser, self.landing.revisions
        asked = [body for body in await run.history() if isinstance(body, RevisionAsked)][-1]
        try:
            if not await reviser.has_started(number):
                entry = await reviser.idle_worktree()
                if asked.merges_target:
                    await self.driver.lander.hand_over(entry, self.landing.target, run.caller)
                await reviser.start(asked.prompt, number)
            await reviser.finish()
        except BlitzError as error:
            raise ConflictError(f"{self.landing.detail}, and {error}") from error

    async def _finish(self, landed: Landed) -> RunEnded:
        self.run.pass_point_of_no_return()
        landing = self.landing
        notes = await self.driver.lander.clear_away(self.run.spec.landing.worktree, landing, self.run.caller)
        notes += ["The check is flaky: it has also failed on this tree."] * landed.flaky
        said = " ".join([f"Landed on {landing.target} at {landed.commit[:7]}.", *notes])
        self._log(LandingState.LANDED, " ".join(notes), commit=landed.commit, tip=landing.tip)
        return RunEnded(state=State.DONE, result=sendable(said))


async def _until_clear(blocked: Blocked, tries: int) -> None:
    if blocked.still_holds is None:
        await asyncio.sleep(min(2**tries / 4, 600))
        return
    waited = 0.0
    while await blocked.still_holds():
        await asyncio.sleep(pause := min(max(waited / 4, 0.25), _MAX_POLL_SECONDS))
        waited += pause
