"""The connection to one MCP server, which is started on the first request and again after it exits."""

import asyncio
import importlib
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from blitz.text import format_duration, one_line, sendable
from blitzd.core.errors import ToolError
from blitzd.mcp.context import ServerContext
from blitzd.mcp.logins import Logins
from blitzd.mcp.server import Server
from blitzd.sandbox.servers import OutputTail

if TYPE_CHECKING:
    from mcp import Client

logger = logging.getLogger(__name__)

Answer = TypeVar("Answer")

# A server that hung at start-up is not retried for this long, or it would delay each run and task in turn.
_RETRY_SECONDS = 60
_CLOSE_SECONDS = 3
_TAIL_LINES = 6
_TAIL_CHARS = 800
# Node and Java print the cause first, and their stack frames would push it out of the tail.
_STACK_FRAME = re.compile(r"^[ \t]+at .*", re.MULTILINE)
_IN_SANDBOX = (
    "It runs in the sandbox, which hides /tmp and your logins. If it needs more, name the path in "
    "`[sandbox] readable` or `writable`, or give it `sandbox = false` in your own settings."
)
_OUTSIDE_CHECKOUT = (
    'It starts outside the checkout. Name its files by full paths, or give it `cwd = "."` to start it there.'
)


class ServerError(ToolError):
    """An MCP server's failure. The message is safe to show: the server's secrets are redacted."""


class _Session:
    """One start of a server. The SDK's client must be entered and left by the same task."""

    def __init__(self, server: Server, context: ServerContext, temp: Path, logins: Logins) -> None:
        self.client: Client | None = None
        self.fault = ""
        self.needs_login = False
        self.hung_at: float | None = None
        self.tail = OutputTail()
        self.settled = asyncio.Event()
        """Set once the server is ready, or has gone."""
        self.over = asyncio.Event()
        """Set once the server has gone, or should be ended."""
        self.task = asyncio.create_task(self._run(server, context, temp, logins))

    @property
    def hung_lately(self) -> bool:
        return self.hung_at is not None and time.monotonic() - self.hung_at < _RETRY_SECONDS

    async def end(self) -> None:
        self.over.set()
        if not self.settled.is_set():
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self, server: Server, context: ServerContext, temp: Path, logins: Logins) -> None:
        seconds = server.entry.startup_timeout
        # The deadline is set after the SDK is imported, so that the import does not count against it.
        limit = asyncio.timeout(None)
        try:
            transports = await asyncio.to_thread(importlib.import_module, "blitzd.mcp.transports")
            now = asyncio.get_running_loop().time
            async with limit:
                limit.reschedule(now() + seconds)
                async with transports.opened(
                    server, context, temp, logins, self.tail, self.over
                ) as self.client:
                    limit.reschedule(None)
                    logger.info("the MCP server %s has started", server.name)
                    self.settled.set()
                    await self.over.wait()
                    limit.reschedule(now() + _CLOSE_SECONDS)
        except Exception as error:
            self.fault, self.needs_login = _cause(error), _needs_login(error)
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
    def __init__(self, server: Server, context: ServerContext, temp: Path, logins: Logins) -> None:
        self.server = server
        self.context = context
        self.pending = 0
        """How many requests wait for an answer."""
        self.has_lapsed = False
        """The last request failed because the stored login is no longer good."""
        self._temp = temp
        self._logins = logins
        self._session: _Session | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._session and self._session.client and not self._session.over.is_set())

    async def ask(self, request: Callable[["Client"], Awaitable[Answer]], seconds: float) -> Answer:
        """Send a request. Raises ServerError. One that may have reached the server is never resent."""
        self.has_lapsed = False
        session, client = await self._started()
        from blitzd.mcp.transports import SessionNotFoundError

        with suppress(SessionNotFoundError):
            return await self._send(session, request(client), seconds)
        await session.end()
        session, client = await self._started()
        try:
            return await self._send(session, request(client), seconds)
        except SessionNotFoundError as error:
            raise self._error("forgets each session that it opens", session) from error

    def allow_retry(self) -> None:
        """Let a server that hung be tried again at once."""
        if self._session:
            self._session.hung_at = None

    async def close(self) -> None:
        if self._session:
            await self._session.end()

    async def _started(self) -> tuple[_Session, "Client"]:
        if self._session and self._session.over.is_set():
            await asyncio.wait([self._session.task])
        if self._session is None or (self._session.task.done() and not self._session.hung_lately):
            self._session = _Session(self.server, self.context, self._temp, self._logins)
        session = self._session
        await session.settled.wait()
        if session.client is None:
            raise await self._login_error() if session.needs_login else self._failure_to_start(session)
        return session, session.client

    async def _login_error(self) -> ServerError:
        self.has_lapsed, command = (
            await self._logins.has(self.server),
            f"`blitz mcp login {self.server.name}`",
        )
        if self.has_lapsed:
            return self._error(f"needs a new login, since the last has lapsed. Run {command}")
        return self._error(f"needs a login. Run {command}, or give it a key in `headers`")

    def _failure_to_start(self, session: _Session) -> ServerError:
        entry = self.server.entry
        has_exited = entry.command and session.fault in ("", "Connection closed")
        advice = []
        if has_exited and not (entry.cwd or self.server.plugin_root):
            advice.append(_OUTSIDE_CHECKOUT)
        if self.context.confines(self.server):
            advice.append(_IN_SANDBOX)
        why = "it exited" if has_exited else session.fault
        return self._error(f"did not start: {why}", session, " ".join(advice))

    async def _send(self, session: _Session, request: Awaitable[Answer], seconds: float) -> Answer:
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
            if _needs_login(error):
                raise await self._login_error() from None
            if isinstance(error, ConnectionClosedError) or session.over.is_set():
                await session.end()
                advice = "It is started again for the next call. Check before you repeat this one."
                raise self._error("went away, and the outcome is unknown", session, advice) from None
            what = "answered" if isinstance(error, MCPError) else "gave an answer that can't be read"
            raise self._error(f"{what}: {_cause(error)}") from None
        finally:
            self.pending -= 1

    def _error(self, what: str, session: _Session | None = None, advice: str = "") -> ServerError:
        redact = self.server.redact
        lines = _STACK_FRAME.sub("", redact(session.tail.text if session else "")).splitlines()
        said = list(dict.fromkeys(filter(str.strip, lines)))
        tail = "\n".join(f"  {line}" for line in said[-_TAIL_LINES:])[-_TAIL_CHARS:]
        first = f"The MCP server {self.server.name} {one_line(redact(what), 1000).rstrip('.')}."
        return ServerError(sendable("\n".join(filter(None, [first, tail, advice]))))


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _cause(error: BaseException) -> str:
    return str(error := _innermost(error)) or type(error).__name__


def _needs_login(error: BaseException) -> bool:
    from blitzd.mcp.transports import AuthorizationRequiredError

    return isinstance(_innermost(error), AuthorizationRequiredError)
