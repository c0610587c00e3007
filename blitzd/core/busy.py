"""Whether anything is using the daemon."""

import asyncio
import time


class Busy:
    """A use only notes the time. Those who wait look at that when theirs is up, and not at each use."""

    def __init__(self) -> None:
        self._users = 0
        self._last_change = time.monotonic()
        self._changed = asyncio.Event()

    def enter(self) -> None:
        self._count(1)

    def leave(self) -> None:
        self._count(-1)

    async def until_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def until_quiet_for(self, seconds: float) -> None:
        """No use has begun or ended for so long. Some may be going on."""
        while (left := self._last_change + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def until_idle_for(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self.until_quiet_for(seconds)
        while self._users:
            await self.until_change()
            await self.until_quiet_for(seconds)

    def _count(self, users: int) -> None:
        self._users += users
        self._last_change = time.monotonic()
        self._changed.set()
