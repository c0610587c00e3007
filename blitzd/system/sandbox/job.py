"""What a backend is given to run."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from blitzd.system.sandbox.layout import Layout
from blitzd.system.sandbox.traps import Traps


@dataclass(frozen=True)
class OfflineNetwork:
    listener: socket.socket
    """On its loopback, for the proxy."""
    namespaces: Mapping[str, BinaryIO]
    """By the name of nsenter's option. They last as long as they are open or in use."""
    forwarded: Sequence[socket.socket] = ()
    """On its loopback, each at a port that is to lead to the same one on the machine's."""

    def close(self) -> None:
        for listener in (self.listener, *self.forwarded):
            listener.close()
        for namespace in self.namespaces.values():
            namespace.close()


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    """It begins with a shell."""
    env: Mapping[str, str]
    layout: Layout
    offline: OfflineNetwork | None
    """None for the host's network."""
    keep: Sequence[int] = ()
    """Descriptors that it inherits."""
    traps: Traps | None = None
