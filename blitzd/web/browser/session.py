"""A session's browser: started on first need, and ended when it is idle, stuck or dead."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from blitzd.core.concurrency import uncancellable
from blitzd.core.sites import Site
from blitzd.sandbox.bubblewrap import Bubblewrap
from blitzd.sandbox.sandbox import Sandbox
from blitzd.web.browser.loopback import SandboxLoopback
from blitzd.web.browser.proxy import PageProxy
from blitzd.web.guard import Guard

if TYPE_CHECKING:
    from blitzd.web.browser.tabs import Tabs


class SessionBrowser:
    def __init__(
        self, folder: Path, guard: Guard, idle_seconds: float, on_idle: Callable[[], object]
    ) -> None:
        self.proxy = PageProxy(guard)
        self.tabs: Tabs | None = None
        self._folder = folder
        self._idle_seconds = idle_seconds
        self._on_idle = on_idle
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._stack = AsyncExitStack()

    @property
    def site(self) -> Site | None:
        """The site of the current page. A blank popup has its opener's site."""
        for url in reversed(self.tabs.urls if self.tabs else []):
            try:
                return Site.of(url.removeprefix("blob:"))
            except ValueError:
                continue
        return None

    async def is_alive(self) -> bool:
        return self.tabs is not None and await self.tabs.is_alive()

    async def start(self, program: str, path: str) -> "Tabs":
        # Playwright is slow to import, so that happens off the event loop.
        await asyncio.to_thread(importlib.import_module, "blitzd.web.browser.launch")
        from blitzd.web.browser.launch import launched

        await self.proxy.listen()
        # If it were cancelled while starting, Playwright would leave its driver running.
        starting = self._stack.enter_async_context(launched(program, path, self._folder, self.proxy))
        self.tabs = await uncancellable(starting)
        return self.tabs

    @asynccontextmanager
    async def in_use(self, guard: Guard, sandbox: Sandbox | None) -> AsyncIterator[None]:
        """Suspend the idle timer for one tool call, whose guard stays in force until the next call."""
        if self._timer:
            self._timer.cancel()
        try:
            self.proxy.guard = guard
            await self._join_loopback(sandbox)
            yield
        finally:
            if not self._is_closed:
                self._timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._on_idle)

    async def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        await self.proxy.close()
        await self._stack.aclose()

    async def _join_loopback(self, sandbox: Sandbox | None) -> None:
        if sandbox and isinstance(sandbox.backend, Bubblewrap) and sandbox.policy.network != "on":
            network, loopback = (
                await sandbox.session.offline(sandbox.backend, sandbox.policy.ports),
                self.proxy.loopback,
            )
            if loopback and loopback.network is network:
                return
            if loopback:
                loopback.close()
            self.proxy.loopback = SandboxLoopback(network, sandbox.backend.nsenter)
