"""Whether a live run is queued, running or waiting. Its slot and its clock follow from that."""

import asyncio
from collections.abc import Callable

from blitz.v1.events_pb2 import RunStateChanged
from blitz.words import Reason, State
from blitzd.runs.slots import Slots
from blitzd.store.journal import RunLog


class Activity:
    """`pause` and `proceed` don't await, so the new state commits with whatever event caused it."""

    def __init__(self, log: RunLog, slots: Slots, on_timeout: Callable[[], None]) -> None:
        self._log = log
        self._worked = log.run.worked_seconds
        self._working_since = 0.0
        self._slots = slots
        self._on_timeout = on_timeout
        self._turn: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None

    def pause(self, reason: Reason) -> None:
        self._slots.release(self._log.id)
        self._enter(State.WAITING, reason)

    def proceed(self) -> None:
        """Ask to run. Await `running` before doing any work."""
        self._turn = self._slots.request(self._log.id) if self._log.run.background else None
        self._enter(State.QUEUED if self._turn and not self._turn.done() else State.RUNNING)

    async def running(self) -> None:
        if self._turn and self._log.run.state == State.QUEUED:
            await self._turn
            self._enter(State.RUNNING)

    async def wait_for_provider(self, seconds: float) -> None:
        self.pause(Reason.PROVIDER)
        await asyncio.sleep(seconds)
        self.proceed()
        await self.running()

    def end(self) -> float:
        """Returns the run's working time."""
        self._stop_clock()
        self._slots.leave(self._log.id)
        return self._worked

    def _enter(self, state: State, reason: Reason | None = None) -> None:
        self._stop_clock()
        self._log.append(RunStateChanged(state=state, reason=reason, worked_seconds=self._worked))
        if state is State.RUNNING or reason is Reason.PROVIDER:
            self._start_clock()

    def _start_clock(self) -> None:
        # The loop's clock stands still while the machine sleeps.
        loop, limits = asyncio.get_running_loop(), self._log.run.limits
        self._working_since = loop.time()
        if limits.HasField("timeout_seconds"):
            self._alarm = loop.call_later(limits.timeout_seconds - self._worked, self._on_timeout)

    def _stop_clock(self) -> None:
        if self._working_since:
            self._worked = round(self._worked + asyncio.get_running_loop().time() - self._working_since, 3)
            self._working_since = 0.0
        if self._alarm:
            self._alarm.cancel()
