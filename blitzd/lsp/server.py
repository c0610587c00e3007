"""One language server, started on demand and restarted after it dies."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from blitz.text import one_line
from blitzd.core.errors import ToolError
from blitzd.lsp.launching import ServerSpec
from blitzd.lsp.session import Session
from blitzd.sandbox.servers import OutputTail, piped

_T = TypeVar("_T")

# After this many timeouts in a row, the server counts as stuck and is ended.
_MAX_TIMEOUTS = 3


class Server:
    def __init__(self, spec: ServerSpec, temp: Path) -> None:
        self.spec = spec
        self._temp = temp
        self._timeouts = 0
        self._lock = asyncio.Lock()
        self._ready = asyncio.Event()
        self._session: Session | None = None
        self._task: asyncio.Task[str] | None = None
        """Runs as long as the server's process, and returns why the process ended."""

    @property
    def is_running(self) -> bool:
        return self._session is not None

    @property
    def is_busy(self) -> bool:
        """Whether the server reports work in progress, such as indexing."""
        return bool(self._session and self._session.is_busy)

    async def use(self, work: Callable[[Session], Awaitable[_T]], seconds: float, *, may_start: bool) -> _T:
        """Run `work` alone, since it sets what the server sees. Raises ToolError or TimeoutError."""
        try:
            async with asyncio.timeout(seconds):
                result = await self._use(work, may_start)
        except TimeoutError:
            if not self.is_busy:
                self._timeouts += 1
            if self._timeouts >= _MAX_TIMEOUTS and self._task:
                self._timeouts, self._session = 0, None
                self._task.cancel()
            raise
        self._timeouts = 0
        return result

    async def _use(self, work: Callable[[Session], Awaitable[_T]], may_start: bool) -> _T:
        async with self._lock:
            has_gone = self._ready.is_set() and not self.is_running
            if self._task and (has_gone or self._task.cancelling()):
                await asyncio.wait([self._task])
            if not self._task or self._task.done():
                if not may_start:
                    raise ToolError(f"{self.spec.program} has ended. Call again to start it.")
                self._ready.clear()
                self._task = asyncio.create_task(self._run())
            running, working = self._task, asyncio.create_task(self._when_ready(work))
            try:
                await asyncio.wait([running, working], return_when=asyncio.FIRST_COMPLETED)
                if working.done():
                    return working.result()
            finally:
                working.cancel()
            raise ToolError(
                "The language server was ended. Call again." if running.cancelled() else running.result()
            )

    async def close(self) -> None:
        if running := self._task:
            running.cancel()
            await asyncio.wait([running])

    async def _when_ready(self, work: Callable[[Session], Awaitable[_T]]) -> _T:
        await self._ready.wait()
        if self._session is None:
            # The server ended meanwhile. `_use` learns why from `_task`, and cancels this wait.
            return await asyncio.Future[_T]()
        try:
            return await work(self._session)
        except (ValueError, TypeError, AttributeError) as error:
            reason = one_line(str(error), 200)
            raise ToolError(f"The answer of {self.spec.program} can't be read: {reason}. Use grep.") from None

    async def _run(self) -> str:
        tail, cause = OutputTail(), ""
        try:
            session = await asyncio.to_thread(Session, self.spec)
            async with piped(self.spec.launch, self._temp, tail, self.spec.limits) as pipes:
                await self._serve(session, session.rpc.attach(pipes))
        except (OSError, ToolError) as error:
            cause = str(error)
        except (LookupError, TypeError, AttributeError):
            cause = "its first answer is not that of a language server"
        reason = one_line(cause or tail.text[-600:], 600).rstrip(".") or "it gave no reason"
        return f"{self.spec.program} ended: {reason}. The next call starts it again; grep works without it."

    async def _serve(self, session: Session, listening: asyncio.Task[None]) -> None:
        initializing = asyncio.create_task(session.initialize())
        try:
            await asyncio.wait([initializing, listening], return_when=asyncio.FIRST_COMPLETED)
            if initializing.done():
                initializing.result()
                self._session = session
                self._ready.set()
                await listening
        finally:
            self._session = None
            initializing.cancel()
            listening.cancel()
