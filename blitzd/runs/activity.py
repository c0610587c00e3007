"""Whether a live run is queued, running or waiting. Its slot and its clock follow from that."""

import asyncio
from collections.abc import Awaitable, Callable

from blitz.v1.events_pb2 import RunStateChanged
from blitz.words import Reason, State
from blitzd.runs.slots import Slots, Ticket
from blitzd.store.journal import RunLog


class Activity:
    """`pause` and `proceed` don't await, so the new state commits with whatever event caused it."""

    def __init__(self, log: RunLog, slots: Slots, ticket: Ticket, on_timeout: Callable[[], None]) -> None:
        self.ticket = ticket
        self._log = log
        self._slots = slots
        self._on_timeout = on_timeout
        self._turn: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._worked = log.run.worked_seconds
        self._working_since = 0.0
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
        """Be queued, without yet asking for a slot."""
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
        """`counts`: as working time. A wait that other runs have caused is a queue, and does not."""
        self._wait_counts = counts
        self.pause(reason)
        await until
        self.proceed()
        await self.running()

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
            # The loop's clock stands still while the machine sleeps.
            loop, limits = asyncio.get_running_loop(), self._log.run.limits
            self._working_since = loop.time()
            if limits.HasField("timeout_seconds"):
                self._alarm = loop.call_later(limits.timeout_seconds - self._worked, self._on_timeout)
        if self._parent:
            self._parent._retime()

    def _stop_clock(self) -> None:
        if self._working_since:
            self._worked = round(self._worked + asyncio.get_running_loop().time() - self._working_since, 6)
            self._working_since = 0.0
        if self._alarm:
            self._alarm.cancel()
