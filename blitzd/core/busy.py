"""Whether anything is using the daemon."""

import asyncio


class Busy:
    def __init__(self) -> None:
        self._users = 0
        self._changed = asyncio.Event()

    def enter(self) -> None:
        self._users += 1
        self._changed.set()

    def leave(self) -> None:
        self._users -= 1
        self._changed.set()

    async def until_idle_for(self, seconds: float) -> None:
        while True:
            self._changed.clear()
            try:
                await asyncio.wait_for(self._changed.wait(), None if self._users else seconds)
            except TimeoutError:
                return
