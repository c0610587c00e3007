"""The connections that are open. Runs that would start the very same server share it."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from blitz.paths import Home
from blitzd.mcp.connection import Connection
from blitzd.mcp.definitions import EDITOR
from blitzd.mcp.server import Server
from blitzd.mcp.site import Site


class McpPool:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._connections: dict[str, Connection] = {}
        self._users: Counter[str] = Counter()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @contextmanager
    def lend(self, servers: Sequence[Server], site: Site, idle_seconds: float) -> Iterator[list[Connection]]:
        """None is started yet. Each is ended once nobody has had it for so long."""
        keys = [site.key(server) for server in servers]
        for key, server in zip(keys, servers, strict=True):
            if key not in self._connections:
                # It lasts, so that npx and uvx find what they have downloaded there.
                temp = self._home.workspace(site.workspace) / "mcp" / server.name
                self._connections[key] = Connection(server, site, temp)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._users[key] += 1
        try:
            yield [self._connections[key] for key in keys]
        finally:
            self._users -= Counter(keys)
            for key in keys:
                if key in self._connections and not self._users[key]:
                    self._timers[key] = asyncio.get_running_loop().call_later(idle_seconds, self._drop, key)

    def keep_only(self, servers: Sequence[Server], workspace: Path) -> None:
        """End the workspace's unused servers whose definitions have changed, or whose worktrees have gone."""
        for key, connection in list(self._connections.items()):
            server, site = connection.server, connection.site
            if site.workspace != workspace or self._users[key]:
                continue
            if (server.source != EDITOR and server not in servers) or not site.root.exists():
                self._drop(key)

    def is_running(self, server: Server, workspace: Path) -> bool:
        return any(
            each.server == server and each.site.workspace == workspace and each.is_running
            for each in self._connections.values()
        )

    async def close(self) -> None:
        for key in list(self._connections):
            self._drop(key)
        await asyncio.gather(*self._closing)

    def _drop(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        task = asyncio.create_task(self._connections.pop(key).close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
