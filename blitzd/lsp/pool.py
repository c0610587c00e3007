"""The language servers that are running. Runs that would start the very same server share it."""

from contextlib import AbstractContextManager
from pathlib import Path

from blitz.paths import Home
from blitzd.lsp.launching import ServerSpec
from blitzd.lsp.server import Server
from blitzd.sandbox.servers import ServerPool


class LspPool:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._servers = ServerPool[Server]()

    def lend(self, spec: ServerSpec, workspace: Path) -> AbstractContextManager[Server]:
        """The server, which may not have started yet. `workspace` is the user's checkout."""
        self._servers.drop_unused(lambda server: not server.spec.root.exists())
        # This folder persists, so that a restarted server finds its index and build output.
        temp = self._home.workspace(workspace) / "lsp" / spec.program
        return self._servers.lend(spec.key, lambda: Server(spec, temp), spec.language.entry.idle_timeout)

    def is_running(self, spec: ServerSpec) -> bool:
        server = self._servers.held.get(spec.key)
        return bool(server and server.is_running)

    def serves(self, root: Path) -> bool:
        return any(each.is_running and each.spec.root == root for each in self._servers.held.values())

    async def close(self) -> None:
        await self._servers.close()
