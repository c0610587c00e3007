"""One server, which is started when it is asked for something and is not running."""

import asyncio
import importlib
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from blitz.durations import format_duration
from blitz.text import one_line, sendable
from blitzd.core.errors import ToolError
from blitzd.mcp.server import Server
from blitzd.mcp.site import Site
from blitzd.system.piped import Tail

if TYPE_CHECKING:
    from mcp import Client

logger = logging.getLogger(__name__)

Answer = TypeVar("Answer")

# Or a server that hangs would hold up each run and each of its tasks in turn.
_SHUNNED_SECONDS = 60
_LEAVING_SECONDS = 3
_TAIL_LINES = 6
_TAIL_CHARS = 800
# Node and Java print the cause first, and these lines would push it out of the tail.
_FRAME = re.compile(r"^[ \t]+at .*", re.MULTILINE)
_IN_SANDBOX = (
    "It runs in the sandbox, which hides /tmp and your logins. If it needs more, name the path in "
    "`[sandbox] readable` or `writable`, or give it `sandbox = false` in your own settings."
)


class ServerError(ToolError):
    """It can be shown: it holds none of the server's secrets."""


class _Life:
    """One start of a server. The SDK's client must be entered and left by the same task."""

    def __init__(self, server: Server, site: Site, temp: Path) -> None:
        self.client: Client | None = None
        self.fault = ""
        self.hung_at: float | None = None
        self.tail = Tail()
        self.settled = asyncio.Event()
        """It is ready, or has gone."""
        self.over = asyncio.Event()
        self.task = asyncio.create_task(self._live(server, site, temp))

    async def end(self) -> None:
        self.over.set()
        if not self.settled.is_set():
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _live(self, server: Server, site: Site, temp: Path) -> None:
        seconds = server.entry.startup_timeout
        limit = asyncio.timeout(None)
        try:
            transports = await asyncio.to_thread(importlib.import_module, "blitzd.mcp.transports")
            now = asyncio.get_running_loop().time
            async with limit:
                limit.reschedule(now() + seconds)
                async with transports.opened(server, site, temp, self.tail, self.over) as self.client:
                    limit.reschedule(None)
                    logger.info("the MCP server %s has started", server.name)
                    self.settled.set()
                    await self.over.wait()
                    limit.reschedule(now() + _LEAVING_SECONDS)
        except Exception as error:
            self.fault = _cause(error)
            if limit.expired() and not self.client:
                self.fault = f"no answer in {format_duration(seconds)} (its startup_timeout)"
                self.hung_at = time.monotonic()
        finally:
            if self.client:
                logger.info("the MCP server %s has ended", server.name)
            self.client = None
            self.over.set()
            self.settled.set()


class Connection:
    def __init__(self, server: Server, site: Site, temp: Path) -> None:
        self.server = server
        self.site = site
        self.pending = 0
        """How many requests wait for an answer."""
        self._temp = temp
        self._life: _Life | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._life and self._life.client and not self._life.over.is_set())

    async def ask(self, request: Callable[["Client"], Awaitable[Answer]], seconds: float) -> Answer:
        """Raises ServerError. A request that may have reached the server is never sent again."""
        life, client = await self._started()
        from blitzd.mcp.transports import SessionNotFoundError

        with suppress(SessionNotFoundError):
            return await self._send(life, request(client), seconds)
        await life.end()
        life, client = await self._started()
        try:
            return await self._send(life, request(client), seconds)
        except SessionNotFoundError as error:
            raise self._error("forgets each session that it opens", life) from error

    def forgive(self) -> None:
        """Let a server that hung be tried again at once."""
        if self._life:
            self._life.hung_at = None

    async def close(self) -> None:
        if self._life:
            await self._life.end()

    async def _started(self) -> tuple[_Life, "Client"]:
        life = self._life
        if life and life.over.is_set():
            await asyncio.wait([life.task])
        is_shunned = life and life.hung_at and time.monotonic() - life.hung_at < _SHUNNED_SECONDS
        if self._life is None or (self._life.task.done() and not is_shunned):
            self._life = _Life(self.server, self.site, self._temp)
        life = self._life
        await life.settled.wait()
        if life.client is None:
            advice = _IN_SANDBOX if self.site.confines(self.server) else ""
            has_exited = self.server.entry.command and life.fault in ("", "Connection closed")
            raise self._error(f"did not start: {'it exited' if has_exited else life.fault}", life, advice)
        return life, life.client

    async def _send(self, life: _Life, request: Awaitable[Answer], seconds: float) -> Answer:
        from blitzd.mcp.transports import ConnectionClosedError, MCPError, SessionNotFoundError

        self.pending += 1
        try:
            async with asyncio.timeout(seconds):
                return await request
        except TimeoutError:
            what = f"gave no answer in {format_duration(seconds)}, so the request was cancelled"
            raise self._error(f"{what}, and its outcome is unknown") from None
        except SessionNotFoundError:
            raise
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or life.over.is_set():
                await life.end()
                advice = "It is started again for the next call. Check before you repeat this one."
                raise self._error("went away, and the outcome is unknown", life, advice) from None
            what = "answered" if isinstance(error, MCPError) else "gave an answer that can't be read"
            raise self._error(f"{what}: {_cause(error)}") from None
        finally:
            self.pending -= 1

    def _error(self, what: str, life: _Life | None = None, advice: str = "") -> ServerError:
        redact = self.server.redact
        lines = _FRAME.sub("", redact(life.tail.text if life else "")).splitlines()
        said = list(dict.fromkeys(filter(str.strip, lines)))
        tail = "\n".join(f"  {line}" for line in said[-_TAIL_LINES:])[-_TAIL_CHARS:]
        first = f"The MCP server {self.server.name} {one_line(redact(what), 1000).rstrip('.')}."
        return ServerError(sendable("\n".join(filter(None, [first, tail, advice]))))


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
