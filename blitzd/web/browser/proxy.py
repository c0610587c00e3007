"""The proxy that all of a page's connections go through. It also decides where a tab may navigate."""

import secrets
import socket
from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from dataclasses import replace

from blitz.words import Verdict
from blitzd.core.effects import SiteVerdict, Visit
from blitzd.core.errors import ToolError
from blitzd.core.sites import Site, is_public
from blitzd.sandbox.proxy import Proxy, Request, Route
from blitzd.web.browser.loopback import SandboxLoopback
from blitzd.web.browser.message_log import MessageLog
from blitzd.web.guard import Guard

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class PageProxy(Proxy):
    def __init__(self, guard: Guard) -> None:
        # A password, since other users, and on macOS sandboxed commands, can connect to the port too.
        self.user, self.password = "blitz", secrets.token_hex(16)
        super().__init__(self._route, f"{self.user}:{self.password}")
        self.guard = guard
        """The guard of the latest tool call."""
        self.loopback: SandboxLoopback | None = None
        self.notes = MessageLog(15, 300)
        self.port = 0
        self._opened: set[str] = set()
        self._has_been_local = False

    async def listen(self) -> None:
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        await self.serve(listener)

    async def close(self) -> None:
        await super().close()
        if self.loopback:
            self.loopback.close()

    async def approve(self, site: Site, scheme: str) -> None:
        """Record a site that the gate has allowed. Raises ToolError if the guard blocks it."""
        await self.guard.route(site, scheme)
        self._opened.add(str(site))

    def may_show(self, url: str) -> bool:
        try:
            passage = self._tab_passage(Visit(Site.of(url)))
        except ValueError as error:
            passage = SiteVerdict(Verdict.DENY, str(error))
        if passage.verdict is Verdict.ASK:
            self.notes.add(f"Going to another host needs approval. To ask for it, open {url}")
        elif passage.verdict is Verdict.DENY:
            self.notes.add(f"Blocked going to {url[:120]}: {passage.reason}")
        return passage.verdict is Verdict.ALLOW

    def _tab_passage(self, visit: Visit) -> SiteVerdict:
        passage = self.guard.passage(visit)
        is_approved = passage.verdict is Verdict.ASK and str(visit.site) in self._opened
        return replace(passage, verdict=Verdict.ALLOW) if is_approved else passage

    def _resource_passage(self, visit: Visit) -> SiteVerdict:
        passage = self._tab_passage(visit)
        if passage.verdict is not Verdict.ASK or passage.by_rule:
            return passage
        # An agent can write a local page, whose requests could then send any data anywhere.
        if self._has_been_local:
            return replace(passage, reason=f"after a local page it takes the allow rule web({visit.site})")
        return replace(passage, verdict=Verdict.ALLOW)

    async def _route(self, host: str, port: int, scheme: str) -> Route:
        site = Site.at(host, port)
        try:
            return await self._checked(site, scheme)
        except ToolError as error:
            self.notes.add(f"Blocked a request to {site}: {error}")
            raise

    async def _checked(self, site: Site, scheme: str) -> Route:
        route = await replace(self.guard, passage=self._resource_passage).route(site, scheme)
        self._has_been_local |= not all(map(is_public, route.addresses))
        return route

    async def _connect(self, request: Request) -> tuple[Route, StreamReader, StreamWriter]:
        if self.loopback and request.host in _LOOPBACK:
            with suppress(ToolError):
                route = await self._checked(Site.at(request.host, request.port), "http")
                if streams := await self.loopback.connect(request.port):
                    return route, *streams
        return await super()._connect(request)
