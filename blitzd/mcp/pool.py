"""The connections that are open. Runs that would start the very same server share it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from blitz.paths import Home
from blitzd.mcp.connection import Connection
from blitzd.mcp.definitions import EDITOR
from blitzd.mcp.server import Server
from blitzd.mcp.site import ServerContext
from blitzd.sandbox.servers import ServerPool


class McpPool:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._connections = ServerPool[Connection]()

    @contextmanager
    def lend(
        self, servers: Sequence[Server], site: ServerContext, idle_seconds: float
    ) -> Iterator[list[Connection]]:
        """None is started yet. Each is ended once nobody has had it for so long."""
        # They last, so that npx and uvx find what they have downloaded there.
        temps = self._home.workspace(site.workspace) / "mcp"
        with ExitStack() as loans:
            lent = []
            for server in servers:
                make = partial(Connection, server, site, temps / server.name)
                lent.append(loans.enter_context(self._connections.lend(site.key(server), make, idle_seconds)))
            yield lent

    def keep_only(self, servers: Sequence[Server], workspace: Path) -> None:
        """End the workspace's unused servers whose definitions have changed, or whose worktrees have gone."""

        def is_outdated(connection: Connection) -> bool:
            server, site = connection.server, connection.site
            has_changed = server.source != EDITOR and server not in servers
            return site.workspace == workspace and (has_changed or not site.root.exists())

        self._connections.drop_unused(is_outdated)

    def is_running(self, server: Server, workspace: Path) -> bool:
        return any(
            each.server == server and each.site.workspace == workspace and each.is_running
            for each in self._connections.held.values()
        )

    async def close(self) -> None:
        await self._connections.close()
