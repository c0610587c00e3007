"""The open MCP connections. Runs that would start an identical server share one connection."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from blitz.paths import Home
from blitzd.mcp.connection import Connection
from blitzd.mcp.context import ServerContext
from blitzd.mcp.definitions import EDITOR
from blitzd.mcp.logins import Logins
from blitzd.mcp.server import Server
from blitzd.sandbox.servers import ServerPool
from blitzd.settings.keys import KeyStore


class McpPool:
    def __init__(self, home: Home, keys: KeyStore) -> None:
        self._home = home
        self.logins = Logins(home, keys)
        self._connections = ServerPool[Connection]()

    @contextmanager
    def lend(
        self, servers: Sequence[Server], context: ServerContext, idle_seconds: float
    ) -> Iterator[list[Connection]]:
        """A connection to each server, started on first use, and closed once unused for `idle_seconds`."""
        # These temp folders persist, so that npx and uvx find what they have downloaded there.
        temps = self._home.workspace(context.workspace) / "mcp"
        with ExitStack() as stack:
            connections = []
            for server in servers:
                make = partial(Connection, server, context, temps / server.name, self.logins)
                connections.append(
                    stack.enter_context(self._connections.lend(context.key(server), make, idle_seconds))
                )
            yield connections

    def keep_only(self, servers: Sequence[Server], workspace: Path) -> None:
        """End the workspace's unused servers whose definitions have changed, or whose worktrees have gone."""

        def is_outdated(connection: Connection) -> bool:
            server, context = connection.server, connection.context
            has_changed = server.source != EDITOR and server not in servers
            return context.workspace == workspace and (has_changed or not context.root.exists())

        self._connections.drop_unused(is_outdated)

    def is_running(self, server: Server, workspace: Path) -> bool:
        return any(
            each.server == server and each.context.workspace == workspace and each.is_running
            for each in self._connections.held.values()
        )

    async def close(self) -> None:
        await self._connections.close()
