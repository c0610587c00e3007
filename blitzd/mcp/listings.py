"""Asking an MCP server which tools it has, and whether it has resources."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from blitz.text import one_line, sendable
from blitzd.mcp.connection import Connection, ServerError
from blitzd.mcp.names import full_name
from blitzd.mcp.schemas import fitted_schema
from blitzd.mcp.server import Server

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import Tool

_MAX_PAGES = 50
_MAX_TOOLS = 1000
_MAX_DESCRIPTION_CHARS = 2000


@dataclass(frozen=True)
class ListedTool:
    name: str
    """The server's own name for the tool."""
    full_name: str
    description: str
    parameters: str
    is_read_only: bool


@dataclass(frozen=True)
class ServerListing:
    tools: Sequence[ListedTool] = ()
    """Sorted by name, so that their order does not depend on the server's."""
    has_resources: bool = False
    warnings: list[str] = field(default_factory=list)
    failure: str = ""


@dataclass(frozen=True)
class _Answer:
    tools: Sequence["Tool"]
    has_resources: bool
    is_cut: bool = False


_latest: WeakKeyDictionary[Connection, ServerListing] = WeakKeyDictionary()


async def fetch_listing(connection: Connection) -> ServerListing:
    """List a server's tools, starting it if need be. It is asked each time, since its tools may change."""
    if connection.pending and connection in _latest:
        # Many servers answer nothing while they work on another run's call.
        return _latest[connection]
    try:
        answer = await _ask(connection)
    except ServerError as error:
        return ServerListing(failure=str(error))
    server = connection.server
    tools, warnings = await asyncio.to_thread(_fitted, server, answer.tools)
    if answer.is_cut:
        warnings.append(f"The MCP server {server.name} lists too many tools; the rest are left out.")
    _latest[connection] = offer = ServerListing(tools, answer.has_resources, warnings)
    return offer


async def _ask(connection: Connection) -> _Answer:
    was_running, seconds = connection.is_running, connection.server.entry.startup_timeout
    try:
        return await connection.ask(_read_pages, seconds)
    except ServerError:
        if connection.pending or not was_running:
            raise
    # The running server has hung, or is remote and was restarted, so connect again.
    await connection.close()
    return await connection.ask(_read_pages, seconds)


async def _read_pages(client: "Client") -> _Answer:
    has_resources = client.server_capabilities.resources is not None
    # A server that declares neither tools nor resources is still asked, since some declare nothing.
    if has_resources and client.server_capabilities.tools is None:
        return _Answer([], has_resources)
    tools: list[Tool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        cursor = page.next_cursor
        if not cursor or len(tools) >= _MAX_TOOLS:
            break
    return _Answer(tools[:_MAX_TOOLS], has_resources, is_cut=bool(cursor) or len(tools) > _MAX_TOOLS)


def _fitted(server: Server, listed: Sequence["Tool"]) -> tuple[list[ListedTool], list[str]]:
    tools: dict[str, ListedTool] = {}
    left_out = []
    for name, tool in sorted({tool.name: tool for tool in listed}.items()):
        try:
            parameters = fitted_schema(server.redact(json.dumps(tool.input_schema)))
        except ValueError as error:
            left_out.append(f"{one_line(name, 60)} ({error})")
            continue
        description = server.redact(tool.description or tool.title or name).strip()[:_MAX_DESCRIPTION_CHARS]
        is_read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        full = full_name(server.name, name, tools)
        tools[full.lower()] = ListedTool(name, full, sendable(description), parameters, is_read_only)
    warning = f"Left out of the MCP server {server.name}: {one_line(sendable(', '.join(left_out)), 600)}."
    return list(tools.values()), [warning] if left_out else []
