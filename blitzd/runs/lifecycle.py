"""The life of every run: queued, running or waiting, and then stopped, parked or ended."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Literal, Protocol

from blitz.errors import ConflictError, NotFoundError
from blitz.text import format_duration, one_line, sendable
from blitz.v1.events_pb2 import RequestClosed, RunEnded
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, Outcome, Reason, Sender, State
from blitzd.agent.tool_calls import interrupted
from blitzd.core.caller import Caller
from blitzd.core.errors import RunEndError
from blitzd.core.events import Body, body_of
from blitzd.core.model import ModelError
from blitzd.hooks.runner import Hooks
from blitzd.runs.activity import Activity
from blitzd.runs.config import RunConfig
from blitzd.runs.tree import RunNode
from blitzd.sessions.sessions import Session
from blitzd.settings.hooks import HookEvent
from blitzd.settings.schema import Settings
from blitzd.store.feed import watch_runs
from blitzd.store.journal import RunLog
from blitzd.store.store import Store
from blitzd.undo.calls import log_other_changes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kind:
    """What admission must know of a kind of work before a run of it starts."""

    name: str
    uses_agent: bool = True
    """It needs a `RunConfig`: an agent, a model and tools."""
    queues_prompt: bool = True
    """Its prompt is a message for the model."""
    only_delegates: bool = False
    """Its tasks do all the work, so it needs no worktree and its own model reads nothing."""
    no_messages: str = ""
    """Why it can't be sent a message, if it can't. `{run}` stands for its id."""
    id_prefix: Literal["run", "merge", "batch", "pr"] = "run"

    def require_steerable(self, run: str) -> None:
        if self.no_messages:
            raise ConflictError(self.no_messages.format(run=run))


class Driver(Protocol):
    """One kind of work. It reads its next step from the log, so it can be started again at any point."""

    @property
    def kind(self) -> Kind: ...

    async def work(self, run: "LiveRun") -> RunEnded:
        """It may raise RunEndError, and is cancelled to stop or park the run.

        It is called again if a message that came meanwhile is unread when it returns.
        """
        ...


class Drivers:
    def __init__(self) -> None:
        self._drivers: dict[str, tuple[Driver, Callable[[RunSpec, str], object]]] = {}

    def __getitem__(self, kind: str) -> Driver:
        return self._drivers[kind][0]

    def add(self, driver: Driver, when: Callable[[RunSpec, str], object]) -> None:
        """`when` is given a new run's spec and prompt. The first driver for which it is true gets the run."""
        self._drivers[driver.kind.name] = driver, when

    def choose(self, spec: RunSpec, prompt: str) -> Driver:
        return next(driver for driver, when in self._drivers.values() if when(spec, prompt))


@dataclass(eq=False)
class LiveRun:
    """One run from the queue to its end, and all that its driver is given."""

    node: RunNode
    spec: RunSpec
    driver: Driver
    caller: Caller
    settings: Settings
    log: RunLog
    _store: Store
    _below: Callable[[], Sequence["LiveRun"]]
    """Gives the live runs below this one."""
    activity: Activity = field(init=False)
    prepared: RunConfig | None = None
    """None for a kind that uses no agent, and while a recovered run waits to be taken up."""
    hooks: Hooks | None = None
    """Set once its checkout is open."""
    ending: RunEnded | None = None
    """Set once it is certain that the run will do no more work."""
    await_keys: Callable[[], Awaitable[None]] | None = None
    """For a recovered run that `starts_runs`: gets the caller's keys back. See `caller_with_keys`."""
    _is_stoppable: bool = True
    _put_off: RunEnded | None = None
    """The end that it was given while it could not be stopped."""

    @property
    def id(self) -> str:
        return self.node.id

    @property
    def session(self) -> Session:
        return self.node.session

    @property
    def record(self) -> Run:
        """The run as clients see it."""
        return self.log.run

    @property
    def config(self) -> RunConfig:
        assert self.prepared, "this kind of work uses no agent"
        return self.prepared

    @property
    def dependency(self) -> str:
        """The run that it still has to wait for, if any."""
        return "" if self.session.progress.has_left_queue else self.spec.after

    async def prompt(self) -> str:
        await self.log.journal.flush()
        return (await self._store.queries.run(self.id)).prompt

    async def history(self) -> list[Body]:
        """What it has logged since it was started or resumed. Restarts of the daemon make no difference."""
        await self.log.journal.flush()
        events = self._store.queries.whole_log(self.session.id, self.session.progress.started_seq)
        return [body async for event in events if event.run == self.id and (body := body_of(event))]

    async def until_ended(self, other: str) -> Run | None:
        """Another run as it ended. None if it has been deleted."""
        ended = None
        with suppress(NotFoundError):
            async with aclosing(watch_runs(self._store.queries, self._store.feed, [other])) as changes:
                async for run in changes:
                    ended = run if run.state in ENDED else None
        return ended

    def pass_point_of_no_return(self) -> None:
        """From now on a stop waits for the driver's own end, so that the run's state tells what happened."""
        self._is_stoppable = False

    def turn_back(self) -> None:
        """What could not be stopped has not happened, so a stop that came meanwhile takes effect."""
        self._is_stoppable = True
        if self._put_off:
            self.interrupt(self._put_off)

    async def caller_with_keys(self) -> Caller:
        """The caller for a run that this starts. After a restart, this waits for their keys."""
        if self.await_keys:
            await self.await_keys()
            self.await_keys = None
        return self.caller

    def join_queue(self) -> None:
        if self.dependency:
            self.activity.queue()
        else:
            self.activity.proceed()

    def start(self, first: Callable[[], Awaitable[None]] | None = None) -> None:
        """`first` is done before any work, and can be stopped and parked as that can."""
        self._working = asyncio.ensure_future(self._work(first))
        self.task = asyncio.create_task(self._see_through(), name=self.id)

    def interrupt(self, ending: RunEnded) -> None:
        """End the run, with every task below it."""
        if self.ending is None and self._is_stoppable:
            self._decide(ending)
            self.activity.is_interrupted = True
            self._working.cancel()
        self._put_off = ending
        for task in self._below():
            task.interrupt(ending_below(ending))

    def park(self, seconds: float) -> None:
        """Leave the run for the next daemon, once its calls have finished or had `seconds` to."""

        async def cut_off(at_rest: asyncio.Event) -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(at_rest.wait(), seconds)
            if self.ending is None:
                self._working.cancel()

        if self.ending is None:
            self._parking = asyncio.create_task(cut_off(self.activity.park()))

    async def ended(self) -> None:
        await asyncio.shield(self.task)

    def time_out(self) -> None:
        error = f"It worked for all of its {format_duration(self.record.limits.timeout_seconds)}."
        self.interrupt(RunEnded(state=State.LIMITED, reason=Reason.TIMEOUT, error=error))

    async def _work(self, first: Callable[[], Awaitable[None]] | None = None) -> RunEnded:
        if first:
            await first()
        if after := self.dependency:
            fate = ended.state if (ended := await self.until_ended(after)) else "has been deleted"
            if fate != State.DONE:
                error = f"{after}, which it was to follow, is not done: {fate}."
                raise RunEndError(State.FAILED, Reason.DEPENDENCY, error)
            self.activity.proceed()
        await self.activity.running()
        return await self.driver.work(self)

    async def _see_through(self) -> None:
        session = self.session
        # The work is a task of its own, so that an interruption can't cut the tidying short.
        offered_through = session.journal.seq
        await asyncio.wait([self._working])
        while (ending := self._outcome(offered_through)) is None:
            if self.activity.parking:
                self._store.live_runs.note_time({self.node.id: self.activity.end()})
                return
            offered_through = session.journal.seq
            self._working = asyncio.ensure_future(self._work())
            await asyncio.wait([self._working])
        self._decide(ending)
        ending.worked_seconds = self.activity.end()
        try:
            await self._end_tasks(ending)
            await self._run_last_hooks(ending)
            goes_on = self.spec.interactive and ending.state != State.STOPPED
            if not (goes_on and session.processes.running):
                await session.release(but_browser=goes_on)
            if recorder := session.recorder:
                await log_other_changes(recorder, self.log, goes_on=bool(session.processes.running))
                recorder.end_run()
        finally:
            with session.journal.transaction():
                stored = _log_end(session, self.log, ending, self.spec)
                self.activity.leave()
            await stored

    async def _run_last_hooks(self, ending: RunEnded) -> None:
        if self.hooks and ending.reason == Reason.MODEL and not self.node.parent:
            failure = {
                "error": "unknown",
                "error_details": ending.error,
                "last_assistant_message": ending.error,
            }
            await self.hooks.fire(HookEvent.STOP_FAILURE, failure)
        if self.hooks and self.spec.background and not self.node.parent and ending.state != State.STOPPED:
            said = ending.error or self.session.transcript.said
            await self.hooks.notify(["agent_completed", "idle_prompt"], f"{self.id} {ending.state}: {said}")
        if not self.spec.interactive:
            await self.session.leave()

    def _decide(self, ending: RunEnded) -> None:
        # Tidying takes time, and a crash during it must not bring the run back to life.
        self.ending = ending
        # A run that is done finds that out again from its log, and leaves a conversation's tasks be.
        if ending.state != State.DONE:
            self._store.live_runs.note_ending(self.node.id, ending)

    def _outcome(self, offered_through: int) -> RunEnded | None:
        """How the run ends. None if it is parked, or a message came in just as the driver finished."""
        if self._working.cancelled():
            return self.ending or (None if self.activity.parking else _ending_for(None))
        # Taken even if its end is decided, or asyncio would log it as unseen.
        error = self._working.exception()
        if self.ending or error:
            return self.ending or _ending_for(error)
        has_new_message = any(seq > offered_through for seq in self.session.transcript.undelivered)
        return None if has_new_message else self._working.result()

    async def _end_tasks(self, ending: RunEnded) -> None:
        """Only the background tasks of a conversation outlive it."""
        for task in self._below():
            is_awaited_here = task.spec.awaited and task.node.parent is self.node
            if is_awaited_here or not self.spec.interactive:
                task.interrupt(ending_below(ending))
        await asyncio.gather(*(task.ended() for task in self._below() if task.ending), return_exceptions=True)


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


def _log_end(session: Session, log: RunLog, ending: RunEnded, spec: RunSpec) -> asyncio.Future[None]:
    """Log a run's end, together with whatever it leaves open."""
    logger.info("%s %s %s", log.id, ending.state, ending.reason)
    # With a schema, the result is valid for it or there is none.
    if session.transcript.said and not spec.json_schema:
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
