"""What a session's commands share."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from blitzd.system.sandbox.backend import Backend
from blitzd.system.sandbox.hosts import HostListProxy
from blitzd.system.sandbox.job import OfflineNetwork
from blitzd.system.sandbox.proxy import PortForwarder
from blitzd.system.sandbox.traps import WriteObserver


class SandboxSession:
    """A session's temp folder and its offline network, each made on first need."""

    def __init__(self, temp: Path) -> None:
        self.temp = temp
        self.proxy = HostListProxy()
        self.observer: WriteObserver | None = None
        """It is told of what commands are about to change, where the system can trap that."""
        self.users_commits: set[str] = set()
        """Tips of history that the user made, or fetched. See `Switch`."""
        self._forwarders: list[PortForwarder] = []
        self._offline: OfflineNetwork | None = None
        self._ports: Sequence[int] = ()
        self._turn = asyncio.Lock()

    async def offline(self, backend: Backend, ports: Sequence[int] = ()) -> OfflineNetwork:
        """Other ports than last time take a new network."""
        async with self._turn:
            if tuple(ports) != self._ports:
                await self._close()
            if self._offline is None:
                self._offline, self._ports = await backend.go_offline(ports), tuple(ports)
                await self.proxy.serve(self._offline.listener)
                for listener in self._offline.forwarded:
                    self._forwarders.append(PortForwarder(listener.getsockname()[1]))
                    await self._forwarders[-1].serve(listener)
            return self._offline

    async def close(self) -> None:
        """It can be used again, with a new network. The temp folder stays."""
        async with self._turn:
            await self._close()

    async def _close(self) -> None:
        if self._offline:
            for server in (self.proxy, *self._forwarders):
                await server.close()
            self._offline.close()
            self._offline, self._forwarders = None, []
