"""The browsers that are open, one for each session that uses one."""

import asyncio

from blitz.paths import Home
from blitzd.core.concurrency import uncancellable
from blitzd.web.browser.session import SessionBrowser
from blitzd.web.guard import Guard, Resolver, look_up

_IDLE_SECONDS = 300


class BrowserPool:
    def __init__(self, home: Home, resolver: Resolver = look_up, idle_seconds: float = _IDLE_SECONDS) -> None:
        self.resolver = resolver
        self._home = home
        self._idle_seconds = idle_seconds
        self._open: dict[str, SessionBrowser] = {}
        self._closing: dict[str, asyncio.Task[None]] = {}

    def find(self, session: str) -> SessionBrowser | None:
        return self._open.get(session)

    async def add(self, session: str, guard: Guard) -> SessionBrowser:
        """Make a browser for the session, ending any that it had."""
        await self.end(session)
        folder = self._home.session(session) / "browser"
        browser = self._open[session] = SessionBrowser(
            folder, guard, self._idle_seconds, lambda: self._start_closing(session)
        )
        return browser

    async def end(self, session: str) -> None:
        """End the session's browser, and return when its processes are gone."""
        self._start_closing(session)
        if closing := self._closing.get(session):
            await uncancellable(closing)

    async def close(self) -> None:
        await asyncio.gather(*map(self.end, {*self._open, *self._closing}))

    def _start_closing(self, session: str) -> None:
        if browser := self._open.pop(session, None):
            self._closing[session] = asyncio.create_task(browser.close())
            self._closing[session].add_done_callback(lambda _: self._closing.pop(session))
