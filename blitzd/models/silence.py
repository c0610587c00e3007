"""Giving up on a reply that has gone silent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from blitz.text import format_duration
from blitzd.core.concurrency import Clock
from blitzd.core.model import Failure, ModelError
from blitzd.models.providers import Endpoint

# A connection seldom survives the machine's sleep, and nothing reports that it has dropped.
_SECONDS_AFTER_WAKING = 3
# A model may think unseen for a long time, but a gateway also keeps alive a call that is stuck for good.
_KEEP_ALIVE_STRETCH = 6


class SilenceTimer:
    """Times out a silent stream. A piece only moves the deadline, since a new timer for each is costly."""

    def __init__(self, endpoint: Endpoint, *, sees_keep_alives: bool) -> None:
        self._endpoint = endpoint
        self._sees_keep_alives = sees_keep_alives
        self._loop = asyncio.get_running_loop()
        self._setting = "first_token_timeout"
        self._limit = endpoint.settings.first_token_timeout
        self._last_output = self._loop.time()
        self._has_woken = False

    @asynccontextmanager
    async def running(self, clock: Clock) -> AsyncIterator["SilenceTimer"]:
        """Raises ModelError on a timeout."""
        self._deadline = self._next_deadline()
        self._alarm = self._loop.call_at(self._deadline, self._check)
        try:
            async with asyncio.timeout(None) as self._timeout:
                with clock.on_waking(self._on_waking):
                    yield self
        except TimeoutError:
            raise ModelError(Failure.CUT, self._message()) from None
        finally:
            self._alarm.cancel()

    def on_output(self) -> None:
        self._setting, self._limit = "stall_timeout", self._endpoint.settings.stall_timeout
        self._last_output, self._has_woken = self._loop.time(), False
        self.on_keep_alive()

    def on_keep_alive(self) -> None:
        # One that is read after waking may have come before the sleep.
        if not self._has_woken:
            self._set_deadline(self._next_deadline())

    def _on_waking(self) -> None:
        self._has_woken = True
        self._set_deadline(self._loop.time() + _SECONDS_AFTER_WAKING)

    @property
    def _last_deadline(self) -> float:
        return self._last_output + self._limit * _KEEP_ALIVE_STRETCH

    def _next_deadline(self) -> float:
        if not self._sees_keep_alives:
            return self._last_deadline
        return min(self._loop.time() + self._limit, self._last_deadline)

    def _set_deadline(self, deadline: float) -> None:
        self._deadline = deadline
        if deadline < self._alarm.when():
            self._alarm.cancel()
            self._alarm = self._loop.call_at(deadline, self._check)

    def _check(self) -> None:
        if self._deadline > self._alarm.when():
            self._alarm = self._loop.call_at(self._deadline, self._check)
        elif self._timeout.when() is None:
            self._timeout.reschedule(0)

    def _message(self) -> str:
        endpoint = self._endpoint
        if self._has_woken:
            return f"{endpoint.label} has sent nothing since the machine woke."
        if self._deadline == self._last_deadline:
            silence = f"no output for {format_duration(self._limit * _KEEP_ALIVE_STRETCH)}"
        else:
            silence = f"nothing for {format_duration(self._limit)}"
        return (
            f"{endpoint.label} sent {silence}. "
            f"If it is only slow, raise providers.{endpoint.provider}.{self._setting}."
        )
