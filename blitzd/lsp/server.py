"""One language server, started on need and again after it has died."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from blitz.text import one_line
from blitzd.core.errors import ToolError
from blitzd.lsp.launching import Recipe
from blitzd.lsp.session import Session
from blitzd.system.piped import Tail, piped

_T = TypeVar("_T")

# After so many timeouts in a row it is taken to be stuck, and is ended.
_MOST_SILENCES = 3


class Server:
    def __init__(self, recipe: Recipe, temp: Path) -> None:
        self.recipe = recipe
        self._temp = temp
        self._silences = 0
        self._turn = asyncio.Lock()
        self._ready = asyncio.Event()
        self._session: Session | None = None
        self._life: asyncio.Task[str] | None = None

    @property
    def is_running(self) -> bool:
        return self._session is not None

    @property
    def is_busy(self) -> bool:
        """By its own word, as when it indexes."""
        return bool(self._session and self._session.is_busy)

    async def use(self, work: Callable[[Session], Awaitable[_T]], seconds: float, *, may_start: bool) -> _T:
        """One at a time, since each sets what the server sees. Raises ToolError or TimeoutError."""
        try:
            async with asyncio.timeout(seconds):
                result = await self._use(work, may_start)
        except TimeoutError:
            self._silences += not self.is_busy
            if self._silences >= _MOST_SILENCES and self._life:
                self._silences, self._session = 0, None
                self._life.cancel()
            raise
        self._silences = 0
        return result

    async def _use(self, work: Callable[[Session], Awaitable[_T]], may_start: bool) -> _T:
        async with self._turn:
            if self._life and (self._life.cancelling() or (self._ready.is_set() and not self.is_running)):
                await asyncio.wait([self._life])
            if not self._life or self._life.done():
                if not may_start:
                    raise ToolError(f"{self.recipe.program} has ended. Call again to start it.")
                self._ready.clear()
                self._life = asyncio.create_task(self._live())
            life, working = self._life, asyncio.create_task(self._when_ready(work))
            try:
                await asyncio.wait([life, working], return_when=asyncio.FIRST_COMPLETED)
                if working.done():
                    return working.result()
            finally:
                working.cancel()
            raise ToolError(
                "The language server was ended. Call again." if life.cancelled() else life.result()
            )

    async def close(self) -> None:
        if life := self._life:
            life.cancel()
            await asyncio.wait([life])

    async def _when_ready(self, work: Callable[[Session], Awaitable[_T]]) -> _T:
        await self._ready.wait()
        try:
            return await (work(self._session) if self._session else asyncio.Future[_T]())
        except (ValueError, TypeError, AttributeError) as error:
            said = one_line(str(error), 200)
            raise ToolError(f"The answer of {self.recipe.program} can't be read: {said}. Use grep.") from None

    async def _live(self) -> str:
        """Return why it ended."""
        tail, cause = Tail(), ""
        try:
            session = await asyncio.to_thread(Session, self.recipe)
            async with piped(self.recipe.launch, self._temp, tail) as pipes:
                await self._converse(session, session.wire.attach(pipes))
        except (OSError, ToolError) as error:
            cause = str(error)
        except (LookupError, TypeError, AttributeError):
            cause = "its first answer is not that of a language server"
        said = one_line(cause or tail.text[-600:], 600).rstrip(".") or "it gave no reason"
        return f"{self.recipe.program} ended: {said}. The next call starts it again; grep works without it."

    async def _converse(self, session: Session, listening: asyncio.Task[None]) -> None:
        greeting = asyncio.create_task(session.greet())
        try:
            await asyncio.wait([greeting, listening], return_when=asyncio.FIRST_COMPLETED)
            if greeting.done():
                greeting.result()
                self._session = session
                self._ready.set()
                await listening
        finally:
            self._session = None
            greeting.cancel()
            listening.cancel()
