"""Opening the SDK's client on each transport. The SDK takes a second to import: see `connection.py`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.session import ClientRequestContext
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types import Implementation, ListRootsResult, Root, jsonrpc_message_adapter
from pydantic import FileUrl

from blitz import __version__
from blitzd.mcp.context import ServerContext
from blitzd.mcp.logins import Logins
from blitzd.mcp.process import launch
from blitzd.mcp.server import Server
from blitzd.models.direct_route.network import proxy_for, tls_context, tls_files_of
from blitzd.sandbox.servers import MAX_MESSAGE_BYTES, OutputTail, Pipes, piped

__all__ = [
    "AuthorizationRequiredError",
    "ConnectionClosedError",
    "MCPError",
    "SessionNotFoundError",
    "opened",
]

# These libraries log URLs and servers' messages, and either may hold a secret.
for _name in ("mcp", "client", "httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


# How a server that has only the older SSE transport answers the newer one's first request.
_NOT_STREAMABLE = (400, 404, 405)


@asynccontextmanager
async def opened(
    server: Server,
    server_context: ServerContext,
    temp: Path,
    logins: Logins,
    tail: OutputTail,
    lost: asyncio.Event,
) -> AsyncIterator[Client]:
    """A connected client. `lost` is set if the server's output ends, or the server forgets the session."""
    entry, statuses = server.entry, list[int]()

    async def roots(context: ClientRequestContext) -> ListRootsResult:
        return ListRootsResult(
            roots=[Root(uri=FileUrl(server_context.root.as_uri()), name=server_context.workspace.name)]
        )

    async def connect(*, is_sse: bool) -> Client:
        if entry.command:
            pipes = await closing.enter_async_context(
                piped(partial(launch, server, server_context), temp, tail, server_context.limits)
            )
            transport = _stdio(pipes, tail, lost)
        else:
            http = await asyncio.to_thread(_http_client, server, server_context, logins, tail, lost, statuses)
            if is_sse:
                transport = sse_client(
                    entry.url,
                    httpx_client_factory=lambda *_, **__: http,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                )
            else:
                await closing.enter_async_context(http)
                transport = streamable_http_client(
                    entry.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES
                )
        client = Client(
            transport,
            client_info=Implementation(name="blitz", version=__version__),
            mode="legacy" if is_sse else "auto",
            # A server with a URL is shared between checkouts, and must not be told local paths.
            list_roots_callback=roots if entry.command else None,
            validate_tool_results=False,
            cache=None,
        )
        return await closing.enter_async_context(client)

    async with AsyncExitStack() as closing:
        try:
            client = await connect(is_sse=entry.type == "sse")
        except Exception as error:
            if entry.type == "sse" or not statuses or statuses[-1] not in _NOT_STREAMABLE:
                raise
            try:
                client = await connect(is_sse=True)
            except Exception:
                if statuses[-1] in _NOT_STREAMABLE:
                    raise error from None
                raise
        yield client


def _http_client(
    server: Server,
    server_context: ServerContext,
    logins: Logins,
    tail: OutputTail,
    lost: asyncio.Event,
    statuses: list[int],
) -> httpx2.AsyncClient:
    has_key = server.entry.has_key

    async def note_refusal(response: httpx2.Response) -> None:
        request = response.request
        statuses.append(response.status_code)
        # The protocol says 404 for a session that is gone, but many a restarted server says 400.
        if (response.status_code, request.method) == (400, "POST") and "mcp-session-id" in request.headers:
            lost.set()
        # The SDK's error leaves the status out. 400 and 405 occur in normal use, and 401 before a refresh.
        if response.is_error and response.status_code not in (400, 405, *([] if has_key else [401])):
            advice = " Check its key in `headers`." if response.status_code == 401 else ""
            tail.add(f"HTTP {response.status_code} {response.reason_phrase}.{advice}\n".encode())

    return httpx2.AsyncClient(
        headers=dict(server.entry.headers),
        timeout=httpx2.Timeout(server.entry.startup_timeout, read=None),
        auth=None if has_key else logins.auth(server, server_context.caller_env),
        trust_env=False,
        proxy=proxy_for(server.entry.url, server_context.caller_env),
        verify=tls_context(tls_files_of(server_context.caller_env)),
        event_hooks={"response": [note_refusal]},
    )


@asynccontextmanager
async def _stdio(pipes: Pipes, tail: OutputTail, lost: asyncio.Event) -> AsyncIterator[Any]:
    """The stdio transport. The SDK's would start the process itself, unsandboxed and unregistered."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        try:
            while line := await pipes.stdout.readline():
                try:
                    message = jsonrpc_message_adapter.validate_json(
                        line.decode(errors="replace"), by_name=False
                    )
                except ValueError:
                    tail.add(line)
                else:
                    await deliver.send(SessionMessage(message))
        except ValueError:
            tail.add(f"\nIt sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB.".encode())
        finally:
            deliver.close()
            lost.set()

    async def write() -> None:
        async for each in to_send:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            if not pipes.stdin.is_closing():
                pipes.stdin.write(f"{line}\n".encode())

    tasks = [asyncio.create_task(read()), asyncio.create_task(write())]
    with deliver, incoming, outgoing, to_send:
        try:
            yield incoming, outgoing
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
