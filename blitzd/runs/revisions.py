"""Handing finished work back to its agent, for a run that lands it or follows its pull request."""

import asyncio
from dataclasses import dataclass

from blitz.errors import ConflictError, NotFoundError
from blitz.v1.events_pb2 import MessageQueued
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Run
from blitz.words import Reason, Sender, State
from blitzd.core.concurrency import uncancellable
from blitzd.core.errors import RunEndError
from blitzd.runs.admission import Admission, Submission
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.messages import PreparedMessage
from blitzd.runs.tree import find_if_kept
from blitzd.store.tables import WorktreeRow
from blitzd.worktrees.manager import Worktrees


@dataclass(frozen=True)
class Reviser:
    admission: Admission
    worktrees: Worktrees
    run: LiveRun
    """The run that asks for the revisions."""
    path: str
    """The worktree's."""

    async def idle_worktree(self, *, is_revising: bool = False) -> WorktreeRow:
        """Wait until no run works there. `is_revising`: that run is this one's doing, and stops with it."""
        while entry := await self.worktrees.table.at(self.path):
            if not (live := await self.worktrees.finder.live_run(entry)):
                await self.run.activity.ready()
                return entry
            try:
                await self.run.activity.wait(Reason.TASKS, self.run.until_ended(live))
            except asyncio.CancelledError:
                if is_revising:
                    await uncancellable(self.admission.scheduler.stop_along_with(self.run, live))
                raise
        raise NotFoundError(f"{self.path} has been removed. See `blitz worktrees list`.")

    async def author(self) -> Run | None:
        """The last run that was given work in the worktree. None if its session has been deleted."""
        entry = await self.worktrees.table.at(self.path)
        node = entry and await find_if_kept(entry.run, self.admission.sessions)
        return (
            node.session.journal.records.runs.get(node.session.progress.last_prompted, node.run)
            if node
            else None
        )

    async def has_started(self, number: int) -> bool:
        return await self.admission.store.queries.event_with_key(self._key(number)) is not None

    async def start(self, text: str, number: int) -> None:
        """Resume the author with a message. Raises ConflictError if it has no room."""
        if (author := await self.author()) is None:
            raise ConflictError("its run has been deleted, so no agent can mend that.")
        if author.turns >= author.limits.max_turns:
            raise ConflictError(
                f'{author.id} has no turn left. To give it more: blitz send {author.id} "TEXT"'
            )
        message = PreparedMessage(MessageQueued(sender=Sender.BLITZ, text=text))
        asked = Submission(RunSpec(), await self.run.caller_with_keys(), message, self._key(number))
        try:
            async with self.admission.scheduler.parking_if_closed():
                await self.admission.revise(author.id, asked)
        except asyncio.CancelledError:
            # The stop may have come after the run was admitted.
            await uncancellable(self.admission.scheduler.stop_along_with(self.run, author.id))
            raise

    async def finish(self) -> WorktreeRow:
        """Wait for the revision. Raises unless it is done."""
        entry, author = await self.idle_worktree(is_revising=True), await self.author()
        if author is None or author.state == State.DONE:
            return entry
        if author.state == State.STOPPED:
            raise RunEndError(State.STOPPED, Reason.USER, f"{author.id} was stopped.")
        raise ConflictError(
            f"{author.id} could not mend it: {author.error.removesuffix('.')}. "
            f"To go on: blitz resume {author.id}"
        )

    def _key(self, number: int) -> str:
        """The idempotency key of a revision. They are counted afresh after a resume."""
        return f"revision {self.run.id} {self.run.session.progress.started_seq} {number}"
