"""`mcp__SERVER__TOOL`, `list_mcp_resources` and `read_mcp_resource`."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, model_validator

from blitz.text import count, one_line
from blitz.v1.events_pb2 import SystemChanged, ToolSpec
from blitzd.core.effects import Effect, UseServer
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.mcp.access import RESOURCE_TOOLS
from blitzd.mcp.connection import Connection, ServerError
from blitzd.mcp.content import Content
from blitzd.mcp.listings import ListedTool
from blitzd.mcp.names import PREFIX, is_mcp, resource_name
from blitzd.tools.base import Result, Tool, ToolConfig, ToolContext

if TYPE_CHECKING:
    from mcp import Client


class ServerCall(Tool):
    """A call of a server's own tool. The server checks the arguments."""

    takes_raw_arguments = True

    connection: ClassVar[Connection]
    offered: ClassVar[ListedTool]

    arguments: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _whole(cls, arguments: Any) -> dict[str, Any]:
        return {"arguments": arguments}

    @classmethod
    def spec(cls) -> ToolSpec:
        tool = cls.offered
        return ToolSpec(
            name=cls.name, description=tool.description, parameters=tool.parameters, deferrable=True
        )

    def summary(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)

    def effects(self, context: ToolContext) -> list[Effect]:
        server, tool = self.connection.server.name, self.offered
        shown_as = tool.full_name.removeprefix(f"{PREFIX}{server}__")
        return [UseServer(server, tool.name, tool.is_read_only, shown_as=shown_as)]

    async def preview(self, context: ToolContext) -> Preview:
        arguments = json.dumps(self.arguments, ensure_ascii=False, indent=2)
        return Preview(f"{self.connection.server.name}/{self.offered.name} {arguments}", "command")

    def is_repeatable(self, context: ToolContext) -> bool:
        # Only the server claims that the tool is read-only.
        return False

    async def run(self, context: ToolContext) -> Result:
        answer = await self.connection.ask(
            lambda client: client.call_tool(self.offered.name, self.arguments),
            self.connection.server.entry.timeout,
        )
        content = Content()
        await asyncio.to_thread(content.add_result, answer)
        return _result(self.connection, content, failed=bool(answer.is_error))


class ResourceCall(Tool):
    read_only = True
    is_delegable = False

    connections: ClassVar[Mapping[str, Connection]] = {}
    """The servers whose resources the agent may use this tool on."""

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        if cls.connections:
            return None
        return "a run gets it from an MCP server with resources; see `blitz mcp list`"

    def _connection(self, server: str) -> Connection:
        if server not in self.connections:
            raise ToolError(
                f"There is no server {one_line(server, 60)!r}. Use: {', '.join(self.connections)}."
            )
        return self.connections[server]


class ListMcpResources(ResourceCall):
    """List the resources of MCP servers, a page at a time."""

    name = "list_mcp_resources"

    server: str | None = Field(None, description="Default: all")
    cursor: str | None = Field(None, description="From that server's last page")

    def summary(self) -> str:
        return self.server or "all servers"

    def effects(self, context: ToolContext) -> list[Effect]:
        return [UseServer(each.server.name, self.name, reads=True, only_lists=True) for each in self._asked()]

    async def run(self, context: ToolContext) -> Result:
        pages = await asyncio.gather(*map(self._page, self._asked()))
        lines = [line for page in pages for line in page]
        return Result("\n".join(lines), count(sum(line.startswith("- ") for line in lines), "resource"))

    def _asked(self) -> list[Connection]:
        if self.cursor and not self.server and len(self.connections) > 1:
            raise ToolError("Name the server that the cursor came from.")
        return [self._connection(self.server)] if self.server else list(self.connections.values())

    async def _page(self, connection: Connection) -> list[str]:
        server = connection.server
        try:
            lines = await connection.ask(self._lines, server.entry.timeout)
        except ServerError as error:
            lines = [str(error)]
        return [f"# Server {server.name}", *map(server.redact, lines or ["It has none."])]

    async def _lines(self, client: "Client") -> list[str]:
        from blitzd.mcp.transports import MCPError

        page = await client.list_resources(cursor=self.cursor or None)
        found = [(each.uri, each.description or each.name) for each in page.resources]
        try:
            templates = [] if self.cursor else (await client.list_resource_templates()).resource_templates
        except MCPError:
            # A server need not support templates.
            templates = []
        found += [(each.uri_template, f"(template) {each.description or each.name}") for each in templates]
        more = [f"There are more. Pass cursor: {json.dumps(page.next_cursor)}"] if page.next_cursor else []
        return [*(f"- {uri}  {one_line(about, 200)}" for uri, about in found), *more]


class ReadMcpResource(ResourceCall):
    """Read one resource of an MCP server."""

    name = "read_mcp_resource"

    server: str
    uri: str

    def summary(self) -> str:
        return f"{self.server} {self.uri}"

    def effects(self, context: ToolContext) -> list[Effect]:
        return [UseServer(self._connection(self.server).server.name, self.name, reads=True)]

    async def run(self, context: ToolContext) -> Result:
        connection, content = self._connection(self.server), Content()
        answer = await connection.ask(
            lambda client: client.read_resource(self.uri), connection.server.entry.timeout
        )
        await asyncio.to_thread(content.add_resources, answer.contents)
        return _result(connection, content)


MCP_RESOURCES: list[type[Tool]] = [ListMcpResources, ReadMcpResource]


def server_tool(on: Connection, tool: ListedTool) -> type[Tool]:
    class Call(ServerCall):
        name = tool.full_name
        read_only = tool.is_read_only
        connection = on
        offered = tool

    return Call


def resource_tool(kind: type[Tool], on: Sequence[Connection]) -> type[Tool]:
    connections = {each.server.name: each for each in on}
    return type(
        kind.__name__, (kind,), {"__module__": __name__, "__doc__": kind.__doc__, "connections": connections}
    )


def delegable_resource_names(tools: Sequence[type[Tool]]) -> list[str]:
    """The names under which a mandate passes on the MCP resource tools in `tools`."""
    held = (tool for tool in tools if issubclass(tool, ResourceCall))
    return [resource_name(server, tool.name) for tool in held for server in tool.connections]


def without_servers(system: SystemChanged) -> SystemChanged:
    own = (spec for spec in system.tools if not (is_mcp(spec.name) or spec.name in RESOURCE_TOOLS))
    return SystemChanged(prompt=system.prompt, tools=own)


def _result(connection: Connection, content: Content, *, failed: bool = False) -> Result:
    text = connection.server.redact(content.text)
    return Result(text, one_line(text, 80), failed, media=content.media)
