"""Whether a live run is queued, running or waiting. Its slot and its clock follow from that."""

import asyncio
from collections.abc import Callable

from blitz.v1.events_pb2 import RunStateChanged
from blitz.words import Reason, State
from blitzd.runs.memory import Memory, is_working
from blitzd.runs.slots import Slots
from blitzd.store.journal import RunLog


class Activity:
    """`pause` and `proceed` don't await, so the new state commits with whatever event caused it."""

    def __init__(self, log: RunLog, memory: Memory, slots: Slots, on_timeout: Callable[[], None]) -> None:
        self._log = log
        self._memory = memory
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

    def end(self) -> None:
        self._stop_clock()
        self._slots.leave(self._log.id)

    def _enter(self, state: State, reason: Reason | None = None) -> None:
        self._log.append(RunStateChanged(state=state, reason=reason))
        self._stop_clock()
        limits = self._log.run.limits
        if limits.HasField("timeout_seconds") and is_working(state, reason or ""):
            left = limits.timeout_seconds - self._memory.worked_seconds
            self._alarm = asyncio.get_running_loop().call_later(left, self._on_timeout)

    def _stop_clock(self) -> None:
        if self._alarm:
            self._alarm.cancel()
