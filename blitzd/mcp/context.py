"""The checkout, sandbox and environment that a run gives its servers."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitzd.mcp.server import Server
from blitzd.process.watchdog import DEFAULT_LIMITS, ResourceLimits
from blitzd.sandbox.backend import Backend
from blitzd.sandbox.policy import SandboxPolicy
from blitzd.sandbox.private import PrivateFolders
from blitzd.sandbox.servers import without_terminal_variables


@dataclass(frozen=True)
class ServerContext:
    workspace: Path
    sandbox_policy: SandboxPolicy
    """The run's policy. Its `workspace` is the run's checkout, which may be a worktree."""
    backend: Backend | None
    command_env: Mapping[str, str] = field(repr=False)
    caller_env: Mapping[str, str] = field(repr=False)
    """Read for the proxy and certificate variables."""
    limits: ResourceLimits = DEFAULT_LIMITS

    @property
    def root(self) -> Path:
        return self.sandbox_policy.workspace

    @property
    def server_policy(self) -> SandboxPolicy:
        """The policy without private folders: the user chose the server, whose files may be anywhere."""
        return replace(self.sandbox_policy, private=PrivateFolders())

    @property
    def env(self) -> dict[str, str]:
        return without_terminal_variables(self.command_env)

    def confines(self, server: Server) -> bool:
        return bool(self.backend and server.entry.command and server.entry.sandbox)

    def key(self, server: Server) -> str:
        """The pool's key, equal for all runs that would start an identical server. Raises OSError."""
        parts: list[object] = [
            self.workspace,
            server.name,
            server.plugin_root,
            server.entry.model_dump(),
            sorted(self.env.items()),
        ]
        if server.entry.command:
            # A worktree may have been removed, and made again at the same path.
            parts += [
                self.root,
                self.root.stat().st_ino,
                self.confines(server) and self.server_policy,
                self.limits,
            ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()
