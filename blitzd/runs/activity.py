"""A live run's state, with its slot and its clock of working time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from blitz.v1.events_pb2 import RunStateChanged
from blitz.v1.types_pb2 import Run
from blitz.words import Reason, State
from blitzd.runs.slots import Slots, Ticket, Timekeeper
from blitzd.store.journal import RunLog


class Activity:
    """Whether a live run is queued, running or waiting. Its slot and its clock follow from that."""

    def __init__(
        self,
        log: RunLog,
        slots: Slots,
        ticket: Ticket,
        timekeeper: Timekeeper,
        on_timeout: Callable[[], None],
    ) -> None:
        self.ticket = ticket
        self.parking = False
        self.is_interrupted = False
        self._timekeeper = timekeeper
        self._steps = 0
        self._at_rest = asyncio.Event()
        self._log = log
        self._slots = slots
        self._on_timeout = on_timeout
        self._turn: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._worked = log.journal.records.runs.get(log.id, Run()).worked_seconds
        self._working_since: float | None = None
        self._ended = False
        self._wait_counts = False
        self._parent: Activity | None = None
        self._tasks: set[Activity] = set()

    def adopt(self, task: "Activity") -> None:
        """A wait for tasks is working time only while one of them works."""
        if task._parent:
            task._parent._tasks.discard(task)
        task._parent = self
        self._tasks.add(task)

    def queue(self) -> None:
        """Log the state `queued`, without yet asking for a slot."""
        self._enter(State.QUEUED)

    def pause(self, reason: Reason) -> None:
        self._enter(State.WAITING, reason)
        self._slots.release(self.ticket)

    def proceed(self) -> None:
        """Ask to run. Await `running` before doing any work."""
        self._turn = self._slots.request(self.ticket)
        self._enter(State.RUNNING if self._turn.done() else State.QUEUED)

    async def running(self) -> None:
        if self._turn and self._log.run.state == State.QUEUED:
            await self._turn
            self._enter(State.RUNNING)

    async def wait(self, reason: Reason, until: Awaitable[object], *, counts: bool = False) -> None:
        """Give up the slot until `until` is done. `counts`: the wait is working time, towards the timeout."""
        self._wait_counts = counts
        self.pause(reason)
        await until
        self.proceed()
        await self.running()

    def take_over(self, worked_seconds: float) -> None:
        """Go on from the working time that an earlier daemon last stored."""
        self._worked = max(self._worked, worked_seconds)
        self._retime()

    @asynccontextmanager
    async def step(self) -> AsyncIterator[None]:
        """A piece of work that a daemon which is leaving gives time to finish."""
        await self.ready()
        self._steps += 1
        try:
            yield
        finally:
            self._steps -= 1
            if self.parking and not self._steps:
                self._at_rest.set()

    async def ready(self) -> None:
        """Wait until it may work. A run that was recovered while it waited asks for its slot only now."""
        if self.is_interrupted:
            # The cancellation was lost, as when an error in tidying up took its place and was handled.
            raise asyncio.CancelledError
        if self._log.run.state == State.WAITING and not self.parking:
            self.proceed()
        await self.running()
        if self.parking:
            await asyncio.Event().wait()

    def park(self) -> asyncio.Event:
        """Begin no more steps. The event is set once those under way have finished."""
        self.parking = True
        if not self._steps:
            self._at_rest.set()
        return self._at_rest

    def end(self) -> float:
        """Stop its clock, and return its working time. It holds its slot until `leave`."""
        self._ended = True
        if self._parent:
            self._parent._tasks.discard(self)
        self._retime()
        return self._worked

    def leave(self) -> None:
        self._slots.release(self.ticket)

    @property
    def _is_working(self) -> bool:
        run = self._log.run
        if self._ended or run.state != State.WAITING:
            return run.state == State.RUNNING and not self._ended
        if run.reason == Reason.TASKS:
            return any(task._is_working for task in self._tasks)
        return run.reason == Reason.PROVIDER and self._wait_counts

    def _enter(self, state: State, reason: Reason | None = None) -> None:
        self._stop_clock()
        if (state, reason or "") != (self._log.run.state, self._log.run.reason):
            self._log.append(RunStateChanged(state=state, reason=reason, worked_seconds=self._worked))
        self._retime()

    def _retime(self) -> None:
        self._stop_clock()
        if self._is_working:
            self._timekeeper.start(self._log.id, self._worked_by_now)
            self._working_since = self._timekeeper.clock.now()
            self._watch_limit()
        if self._parent:
            self._parent._retime()

    def _watch_limit(self) -> None:
        """The alarm comes early if the daemon was frozen meanwhile, and is then set again."""
        limits = self._log.run.limits
        if limits.HasField("timeout_seconds"):
            left = limits.timeout_seconds - self._worked_by_now()
            ring = self._watch_limit if left > 0 else self._on_timeout
            self._alarm = asyncio.get_running_loop().call_later(left, ring)

    def _worked_by_now(self) -> float:
        if self._working_since is None:
            return self._worked
        return round(self._worked + self._timekeeper.clock.now() - self._working_since, 6)

    def _stop_clock(self) -> None:
        self._worked, self._working_since = self._worked_by_now(), None
        self._timekeeper.stop(self._log.id)
        if self._alarm:
            self._alarm.cancel()
