"""One live run, from the queue to its end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from blitz.durations import format_duration
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import RequestClosed, RunEnded
from blitz.words import Outcome, Reason, Sender, State
from blitzd.agent.call_snapshots import log_other_changes
from blitzd.agent.tool_calls import interrupted
from blitzd.core.errors import RunEndError
from blitzd.core.model import ModelError, ModelInfo
from blitzd.runs.activity import Activity
from blitzd.runs.sessions import Session
from blitzd.runs.tree import RunNode
from blitzd.store.journal import RunLog
from blitzd.store.live_runs import LiveRuns

logger = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        node: RunNode,
        log: RunLog,
        activity: Callable[[Callable[[], None]], Activity],
        live: LiveRuns,
        tasks: Callable[[], Sequence["Runner"]],
    ) -> None:
        """`activity` is given what to do at a timeout. `tasks` gives the live runs below this one."""
        self.node = node
        self.log = log
        self.activity = activity(self._time_out)
        self.model: ModelInfo | None = None
        """None while a recovered run waits to be taken up."""
        self.ending: RunEnded | None = None
        """Set once it is certain that the run will do no more work."""
        self._interactive = node.session.facts.configured.interactive
        self._live = live
        self._tasks = tasks

    def start(self, work: Callable[[], Awaitable[RunEnded]]) -> None:
        self._working = asyncio.ensure_future(work())
        self.task = asyncio.create_task(self._see_through(work), name=self.node.id)

    def interrupt(self, ending: RunEnded) -> None:
        """End it, with every task below it."""
        if self.ending is None:
            self._decide(ending)
            self._working.cancel()
        for task in self._tasks():
            task.interrupt(ending_below(ending))

    def park(self, seconds: float) -> None:
        """Leave it for the next daemon, once its calls have finished or had so long."""

        async def cut_off(at_rest: asyncio.Event) -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(at_rest.wait(), seconds)
            if self.ending is None:
                self._working.cancel()

        if self.ending is None:
            self._parking = asyncio.create_task(cut_off(self.activity.park()))

    async def ended(self) -> None:
        await asyncio.shield(self.task)

    async def _see_through(self, work: Callable[[], Awaitable[RunEnded]]) -> None:
        session = self.node.session
        # The work is a task of its own, so that an interruption can't cut the tidying short.
        await asyncio.wait([self._working])
        while (ending := self._outcome()) is None:
            if self.activity.parking:
                self._live.note_time({self.node.id: self.activity.end()})
                return
            self._working = asyncio.ensure_future(work())
            await asyncio.wait([self._working])
        self._decide(ending)
        ending.worked_seconds = self.activity.end()
        try:
            await self._end_tasks(ending)
            goes_on = self._interactive and ending.state != State.STOPPED
            if not (goes_on and session.processes.running):
                await session.release(but_browser=goes_on)
            if recorder := session.recorder:
                await log_other_changes(recorder, self.log, goes_on=bool(session.processes.running))
                recorder.end_run()
        finally:
            stored = end_run(session, self.log, ending)
            self.activity.leave()
            await stored

    def _decide(self, ending: RunEnded) -> None:
        # Tidying takes time, and a crash during it must not bring the run back to life.
        self.ending = ending
        # A run that is done finds that out again from its log, and leaves a conversation's tasks be.
        if ending.state != State.DONE:
            self._live.note_ending(self.node.id, ending)

    def _outcome(self) -> RunEnded | None:
        """None if it is parked, or a message came in just as the model finished."""
        if self._working.cancelled():
            return self.ending or (None if self.activity.parking else _ending_for(None))
        # Taken even if its end is decided, or asyncio would log it as unseen.
        error = self._working.exception()
        if self.ending or error:
            return self.ending or _ending_for(error)
        return None if self.node.session.transcript.undelivered else self._working.result()

    async def _end_tasks(self, ending: RunEnded) -> None:
        """Only the background tasks of a conversation outlive it."""
        for task in self._tasks():
            is_awaited_here = task.node.awaited and task.node.parent is self.node
            if is_awaited_here or not self._interactive:
                task.interrupt(ending_below(ending))
        await asyncio.gather(*(task.ended() for task in self._tasks() if task.ending), return_exceptions=True)

    def _time_out(self) -> None:
        error = f"It worked for all of its {format_duration(self.log.run.limits.timeout_seconds)}."
        self.interrupt(RunEnded(state=State.LIMITED, reason=Reason.TIMEOUT, error=error))


def ending_below(ending: RunEnded) -> RunEnded:
    """How a task ends when a run above it does."""
    if ending.reason == Reason.MAX_COST:
        return RunEnded(
            state=State.LIMITED,
            reason=Reason.MAX_COST,
            error=ending.error,
            capped_by=ending.capped_by or None,
        )
    return RunEnded(state=State.STOPPED, reason=Reason.PARENT)


def end_run(session: Session, log: RunLog, ending: RunEnded) -> asyncio.Future[None]:
    """Log a run's end, together with whatever it leaves open."""
    logger.info("%s %s %s", log.id, ending.state, ending.reason)
    if session.transcript.said:
        ending.result = session.transcript.said
    ending.worked_seconds = max(ending.worked_seconds, log.run.worked_seconds)
    ending.unread_messages = sum(m.sender == Sender.USER for m in session.transcript.undelivered.values())
    requests = log.journal.records.open_requests
    withdrawn = [RequestClosed(request=request, outcome=Outcome.WITHDRAWN) for request in requests]
    return log.append(*withdrawn, *interrupted(session.transcript), ending)


def _ending_for(error: BaseException | None) -> RunEnded:
    match error:
        case RunEndError():
            return RunEnded(state=error.state, reason=error.reason, error=str(error))
        case ModelError():
            return RunEnded(state=State.FAILED, reason=Reason.MODEL, error=sendable(str(error)))
    logger.error("a run failed", exc_info=error)
    cause = one_line(sendable(f"{type(error).__name__}: {error}"), 200)
    message = f"a fault in Blitz ended it ({cause}). See `blitz daemon logs`."
    return RunEnded(state=State.FAILED, reason=Reason.INTERNAL, error=message)
