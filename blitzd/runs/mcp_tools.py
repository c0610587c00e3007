"""The tools of a run's MCP servers, and asking for a login that has lapsed."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from blitz.v1.events_pb2 import MessageQueued, ToolStarted
from blitz.words import Sender, Verdict
from blitzd.core.interfaces import Preview
from blitzd.mcp.access import McpToolAccess
from blitzd.mcp.connection import Connection
from blitzd.mcp.listings import ServerListing, fetch_listing
from blitzd.mcp.logins import login_name
from blitzd.mcp.names import PREFIX, resource_name
from blitzd.mcp.pool import McpPool
from blitzd.policy.run_policy import server_context
from blitzd.runs.inbox import Inbox, InboxPerson
from blitzd.runs.lifecycle import LiveRun
from blitzd.sandbox.workdir import Workdir, require_root
from blitzd.tools.base import Tool
from blitzd.tools.mcp import MCP_RESOURCES, resource_tool, server_tool


@dataclass
class LapsedLogins:
    """A `Preparation`. A background run waits in the inbox until the person logs in again, or says no."""

    run: LiveRun
    inbox: Inbox
    connections: Sequence[Connection] = ()
    _given_up: set[Connection] = field(default_factory=set)

    @property
    def is_due(self) -> bool:
        return bool(self._lapsed())

    async def prepare(self) -> None:
        for connection in self._lapsed():
            if await self._renewed(connection):
                text = f"The user has logged in to {connection.server.name} again. Repeat what failed."
                self.run.log.append(MessageQueued(sender=Sender.BLITZ, text=text))

    async def listing(self, connection: Connection, first: ServerListing) -> ServerListing:
        """The listing after a new login, if the first failed for want of one."""
        is_renewed = connection in self._lapsed() and await self._renewed(connection)
        return await fetch_listing(connection) if is_renewed else first

    def _lapsed(self) -> list[Connection]:
        may_wait = self.run.node.root.run.background and not self.run.spec.no_input
        return [
            each for each in self.connections if may_wait and each.has_lapsed and each not in self._given_up
        ]

    async def _renewed(self, connection: Connection) -> bool:
        server = connection.server
        asked = ToolStarted(
            call=login_name(server), tool="login", summary=f"The login to {server.name} has lapsed"
        )
        why = f"the login to {server.name} has lapsed. Log in, or deny this to go on without that server"
        person = InboxPerson(self.inbox, self.run, asked)
        decision = await person.approve(Preview(f"blitz mcp login {server.name}", "command"), why, [])
        if decision.verdict == Verdict.ALLOW and not (await fetch_listing(connection)).failure:
            return True
        self._given_up.add(connection)
        return False


@dataclass(frozen=True)
class McpTools:
    logins: LapsedLogins
    tools: Sequence[type[Tool]] = ()
    warnings: Sequence[str] = ()


@asynccontextmanager
async def mcp_tools(pool: McpPool, inbox: Inbox, run: LiveRun, workdir: Workdir) -> AsyncIterator[McpTools]:
    """Servers start inside the run, so that no caller waits for one."""
    config = run.config
    holding, caller = McpToolAccess(config.agent, config.mandate), config.caller
    pool.keep_only(config.servers, caller.workspace)
    servers = list(filter(holding.needs, config.servers))
    if not servers:
        yield McpTools(LapsedLogins(run, inbox))
        return
    require_root(workdir.root)
    policy = await config.policy.around(workdir.root)
    server_setup = server_context(policy, replace(caller, env=workdir.env), config.settings, config.servers)
    server_setup = replace(server_setup, caller_env=caller.env)
    with pool.lend(servers, server_setup, config.settings.mcp.idle_timeout) as connections:
        logins = LapsedLogins(run, inbox, connections)
        listings = zip(connections, await asyncio.gather(*map(fetch_listing, connections)), strict=True)
        offers = {connection: await logins.listing(connection, first) for connection, first in listings}
        tools = await asyncio.to_thread(lambda: list(_held(holding, offers)))
        warnings = [each for offer in offers.values() for each in (offer.failure, *offer.warnings) if each]
        yield McpTools(logins, tools, warnings)


def _held(holding: McpToolAccess, offers: dict[Connection, ServerListing]) -> Iterator[type[Tool]]:
    for kind in MCP_RESOURCES:
        connections = [
            each
            for each, offer in offers.items()
            if offer.has_resources and holding.holds(each.server, resource_name(each.server.name, kind.name))
        ]
        if connections:
            yield resource_tool(kind, connections)
    for connection, offer in offers.items():
        server = connection.server
        for tool in offer.tools:
            if holding.holds(server, tool.full_name, f"{PREFIX}{server.name}__{tool.name}"):
                yield server_tool(connection, tool)
