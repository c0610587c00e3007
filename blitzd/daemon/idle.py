"""What a daemon lets go of when nothing has happened for a while."""

import asyncio
import ctypes
import gc
import logging
from contextlib import suppress
from dataclasses import dataclass

from blitzd.core.concurrency import Busy, dismiss_threads
from blitzd.sessions.sessions import Sessions
from blitzd.store.database import Database

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 2
# Longer than a person takes to write the next prompt.
_LONG_PAUSE_SECONDS = 600


@dataclass(frozen=True)
class IdleCleanup:
    busy: Busy
    database: Database
    sessions: Sessions

    async def between_uses(self) -> None:
        """For ever. After the long pause it sets no timer until the next use."""
        while True:
            await self.busy.until_quiet_for(_PAUSE_SECONDS)
            await self._let_go(conversations=False)
            try:
                async with asyncio.timeout(_LONG_PAUSE_SECONDS):
                    await self.busy.until_change()
            except TimeoutError:
                # A use may have come in the very turn in which the time ran out.
                await self.busy.until_quiet_for(_PAUSE_SECONDS)
                await self._let_go(conversations=True)
                await self.busy.until_change()

    async def _let_go(self, *, conversations: bool) -> None:
        # A database that is locked or damaged says so to whoever uses it next.
        with suppress(Exception):
            await self.database.shrink()
        loaded = self.sessions.loaded
        self.sessions.let_go(conversations=conversations)
        dismiss_threads()
        # The parts of a run refer to each other, and an idle program never collects by itself.
        gc.collect()
        # glibc keeps what is freed. Other C libraries lack this call.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        if self.sessions.loaded < loaded:
            logger.info("at rest, with %d sessions in memory", self.sessions.loaded)
