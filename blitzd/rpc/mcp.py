"""McpService."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from blitz.errors import NotFoundError, UsageError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1 import mcp_service_pb2 as pb
from blitz.v1 import types_pb2
from blitz.v1.mcp_service_pb2_grpc import McpServiceServicer
from blitz.v1.types_pb2 import Choices
from blitz.words import Layer
from blitzd.core.caller import Caller
from blitzd.mcp.definitions import Definitions, check_entry, read_definitions
from blitzd.mcp.listings import ServerListing, fetch_listing
from blitzd.mcp.logins import login_name
from blitzd.mcp.names import is_same_server, server_name
from blitzd.mcp.pool import McpPool
from blitzd.mcp.server import Server
from blitzd.policy.run_policy import load_policy, server_context
from blitzd.rpc.calls import Context
from blitzd.rpc.settings import settings_of
from blitzd.runs.inbox import Inbox
from blitzd.settings.editing import add_server, remove_server
from blitzd.settings.layers import LayeredSettings, settings_file, settings_files

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth


@dataclass(frozen=True)
class McpService(McpServiceServicer):
    home: Home
    pool: McpPool
    inbox: Inbox

    async def ListMcpServers(
        self, request: pb.ListMcpServersRequest, context: Context
    ) -> pb.ListMcpServersResponse:
        caller, (layered, found) = Caller.of(request.caller), await self._read(request.caller)
        servers = [each for each in found.servers if request.name.lower() in ("", each.name.lower())]
        offers = (
            await self._check(servers, found.servers, caller, layered)
            if request.check
            else [ServerListing()] * len(servers)
        )
        listed = [
            await self._listed(server, offer, caller) for server, offer in zip(servers, offers, strict=True)
        ]
        listed += [
            pb.McpServer(name=each.name, source=each.source, state=each.status, error=each.why or None)
            for each in found.unused
            if request.name.lower() in ("", each.name.lower())
        ]
        if request.name and not listed:
            raise _no_server(request.name)
        warnings = [
            *layered.warnings,
            *found.warnings,
            *(each for offer in offers for each in offer.warnings),
        ]
        return pb.ListMcpServersResponse(
            servers=sorted(listed, key=lambda each: each.name), warnings=warnings
        )

    async def AddMcpServer(
        self, request: pb.AddMcpServerRequest, context: Context
    ) -> pb.AddMcpServerResponse:
        path = settings_file(self.home, Caller.of(request.caller).workspace, request.layer or Layer.USER)
        if (name := server_name(request.name)) != request.name:
            raise UsageError(f"a server's name is up to 32 letters, digits, - and single _. Try {name}.")
        try:
            check_entry(entry := json.loads(request.definition))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{name} was not added: {error}.") from None
        await asyncio.to_thread(add_server, path, name, entry, partial(is_same_server, name))
        layered, found = await self._read(request.caller)
        hiding = [each.source for each in found.servers if each.name == name and each.source != str(path)]
        hidden = [f"It was written to {path}, but here {source} decides." for source in hiding]
        return pb.AddMcpServerResponse(
            name=name, source=str(path), warnings=[*layered.warnings, *found.warnings, *hidden]
        )

    async def DeleteMcpServer(
        self, request: pb.DeleteMcpServerRequest, context: Context
    ) -> pb.DeleteMcpServerResponse:
        workspace, name = Caller.of(request.caller).workspace, request.name
        layers = [request.layer] if request.layer else list(settings_files(self.home, workspace))
        paths = [settings_file(self.home, workspace, layer) for layer in layers]
        is_it = partial(is_same_server, name)
        sources = [str(path) for path in paths if await asyncio.to_thread(remove_server, path, is_it)]
        _, found = await self._read(request.caller)
        self.pool.keep_only(found.servers, workspace)
        if sources:
            return pb.DeleteMcpServerResponse(name=name, sources=sources)
        elsewhere = [
            each.source for group in (found.servers, found.unused) for each in group if is_it(each.name)
        ]
        if elsewhere:
            raise UsageError(
                f"{name} comes from {elsewhere[0]}. Remove it there, or turn it off: "
                f"blitz config set --workspace mcp.servers.{name}.enabled false"
            )
        raise _no_server(name)

    async def LoginMcpServer(
        self, request: pb.LoginMcpServerRequest, context: Context
    ) -> AsyncIterator[pb.LoginMcpServerResponse]:
        server, auth = await self._auth(request.caller, request.name)
        if server.entry.has_key:
            raise UsageError(f"{server.name} has a key of its own in {server.source}. Remove that to log in.")
        from blitzd.mcp.oauth import log_in

        urls = asyncio.Queue[str]()
        login = asyncio.create_task(log_in(server, auth, urls.put))
        login.add_done_callback(lambda _: urls.put_nowait(""))
        try:
            if url := await urls.get():
                yield pb.LoginMcpServerResponse(url=url)
            await login
        finally:
            login.cancel()
        self.inbox.approve_all(login_name(server))

    async def LogoutMcpServer(
        self, request: pb.LogoutMcpServerRequest, context: Context
    ) -> pb.LogoutMcpServerResponse:
        server, auth = await self._auth(request.caller, request.name)
        if not await self.pool.logins.has(server):
            raise NotFoundError(f"you are not logged in to {server.name}.")
        # Revoking is a courtesy. The tokens go even if the server or the keyring can't be reached.
        with suppress(Exception):
            await auth.delete_tokens()
        with suppress(NotFoundError):
            await self.pool.logins.keys.delete(login_name(server))
        return pb.LogoutMcpServerResponse(name=server.name)

    async def _auth(self, caller: types_pb2.Caller, name: str) -> tuple[Server, "UserAuth"]:
        _, found = await self._read(caller)
        if not (server := next((each for each in found.servers if is_same_server(name, each.name)), None)):
            unused = (each for each in found.unused if is_same_server(name, each.name))
            errors = (UsageError(f"{each.name} is {each.status}. See `blitz mcp list`.") for each in unused)
            raise next(errors, _no_server(name))
        if not server.entry.url:
            raise UsageError(f"{server.name} is a command, and only a server with a URL takes a login.")
        try:
            return server, await asyncio.to_thread(self.pool.logins.auth, server, Caller.of(caller).env)
        except ValueError as error:
            raise UsageError(f"{server.name} can't take a login: {server.redact(str(error))}.") from None

    async def _read(self, caller: types_pb2.Caller) -> tuple[LayeredSettings, Definitions]:
        layered = await settings_of(caller, self.home)
        return layered, await asyncio.to_thread(read_definitions, self.home, Caller.of(caller), layered)

    async def _check(
        self, servers: list[Server], every: list[Server], caller: Caller, layered: LayeredSettings
    ) -> list[ServerListing]:
        policy = await load_policy(caller, layered, Choices(), self.home)
        server_setup = server_context(policy, caller, layered.settings, every)
        with self.pool.lend(servers, server_setup, layered.settings.mcp.idle_timeout) as connections:
            for connection in connections:
                connection.allow_retry()
            return await asyncio.gather(*map(fetch_listing, connections))

    async def _listed(self, server: Server, offer: ServerListing, caller: Caller) -> pb.McpServer:
        entry, is_running = server.entry, self.pool.is_running(server, caller.workspace)
        return pb.McpServer(
            name=server.name,
            source=server.source,
            state="failed" if offer.failure else "running" if is_running else "idle",
            transport="stdio" if entry.command else "sse" if entry.type == "sse" else "http",
            target=server.target,
            agents=entry.agents,
            error=offer.failure or None,
            logged_in=await self.pool.logins.has(server),
            tools=[
                pb.McpTool(
                    name=tool.full_name,
                    description=one_line(tool.description, 300),
                    read_only=tool.is_read_only,
                )
                for tool in offer.tools
            ],
        )


def _no_server(name: str) -> NotFoundError:
    return NotFoundError(f"no MCP server {one_line(name, 60)}. See `blitz mcp list`.")
