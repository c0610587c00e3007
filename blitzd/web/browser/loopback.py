"""Connecting to servers in the sandbox, which on Linux has a loopback interface of its own."""

import asyncio
import contextlib
import os
import socket
import sys
from asyncio import StreamReader, StreamWriter
from pathlib import Path
from subprocess import DEVNULL

from blitzd.process.command import spawn
from blitzd.sandbox.policy import OfflineNetwork

_BATCH = 24
# A socket stays in the network namespace where it was made, so a helper in there makes them for us.
_HAND_OVER = f"""
import socket, sys
made = [socket.socket(int(sys.argv[1])) for _ in range({_BATCH})]
socket.send_fds(socket.socket(fileno=1), [b"."], [each.fileno() for each in made])
"""


class SandboxLoopback:
    def __init__(self, network: OfflineNetwork, nsenter: str) -> None:
        self.network = network
        self._nsenter = nsenter
        self._spare: dict[int, list[socket.socket]] = {socket.AF_INET: [], socket.AF_INET6: []}
        self._lock = asyncio.Lock()

    async def connect(self, port: int) -> tuple[StreamReader, StreamWriter] | None:
        """Connect to a port inside the sandbox. None if nothing listens there."""
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with contextlib.suppress(OSError), contextlib.ExitStack() as unless_connected:
                made = unless_connected.enter_context(await self._socket(family))
                await asyncio.get_running_loop().sock_connect(made, (address, port))
                unless_connected.pop_all()
                return await asyncio.open_connection(sock=made)
        return None

    def close(self) -> None:
        for spare in self._spare.values():
            while spare:
                spare.pop().close()

    async def _socket(self, family: int) -> socket.socket:
        async with self._lock:
            if not (self._spare[family] or self.network.namespaces["net"].closed):
                self._spare[family] = await self._batch(family)
            if not self._spare[family]:
                raise OSError("the sandbox's network gave no socket")
            return self._spare[family].pop()

    async def _batch(self, family: int) -> list[socket.socket]:
        namespaces = {name: file.fileno() for name, file in self.network.namespaces.items()}
        joins = [f"--{name}=/proc/self/fd/{descriptor}" for name, descriptor in namespaces.items()]
        helper = [sys.executable, "-I", "-S", "-c", _HAND_OVER, str(int(family))]
        argv = [self._nsenter, "--preserve-credentials", *joins, "--", *helper]
        libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            process = await spawn(
                argv, Path("/"), libraries, theirs.fileno(), DEVNULL, [*namespaces.values()]
            )
            await process.wait()
            ours.setblocking(False)
            made = [socket.socket(fileno=each) for each in socket.recv_fds(ours, 1, _BATCH)[1]]
        for each in made:
            each.set_inheritable(False)
            each.setblocking(False)
        return made
