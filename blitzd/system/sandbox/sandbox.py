"""The sandbox of one run."""

from dataclasses import dataclass

from blitz.words import Access
from blitzd.system.sandbox.backend import Backend
from blitzd.system.sandbox.session import SandboxSession
from blitzd.system.sandbox.walls import Walls


@dataclass(frozen=True)
class Sandbox:
    backend: Backend
    walls: Walls
    session: SandboxSession

    def online(self, access: Access) -> bool:
        """Whether a command inside has the host's network."""
        return self.walls.network == "on" or (self.walls.network == "ask" and access is Access.NETWORK)
