"""A language server's command, environment and sandbox."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.words import Access
from blitzd.fs.paths import find_program
from blitzd.lsp.languages import Language
from blitzd.process.command import Launch, PlainLaunch
from blitzd.process.watchdog import DEFAULT_LIMITS, ResourceLimits
from blitzd.sandbox.backend import Backend
from blitzd.sandbox.policy import SandboxPolicy
from blitzd.sandbox.private import PrivateFolders
from blitzd.sandbox.sandbox import Sandbox, SandboxedLaunch, SandboxSession
from blitzd.sandbox.servers import PipeFds, with_pipes, without_terminal_variables
from blitzd.sandbox.workdir import Workdir

# Pointed at the temp folder, since the workspace and the usual caches are read-only to a server.
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "GOCACHE", "CARGO_TARGET_DIR")


@dataclass(frozen=True)
class ServerSpec:
    language: Language
    argv: Sequence[str]
    root: Path
    env: Mapping[str, str] = field(repr=False)
    policy: tuple[Backend, SandboxPolicy] | None
    starts_freely: bool
    """Sandboxed, and not the project's own program. Starting any other server is gated like a command."""
    limits: ResourceLimits = DEFAULT_LIMITS

    @classmethod
    def of(cls, language: Language, workdir: Workdir) -> "ServerSpec | None":
        """None if no server of the language is installed."""
        if not (argv := language.command(workdir.env, workdir.root)):
            return None
        program = Path(argv[0])
        is_the_users = all(
            not program.is_relative_to(top) and find_program(program.name, [str(program.parent)], top)
            for top in (workdir.root, workdir.origin or workdir.root)
        )
        policy = None
        if sandbox := workdir.sandbox:
            # Runs share a server, so it can't read any one run's own folders.
            own = (workdir.outputs.folder, *workdir.readable)
            readable = [path for path in sandbox.policy.readable if path not in own]
            # The user's own server may have its scripts and libraries in any of their folders.
            private = PrivateFolders() if is_the_users else sandbox.policy.private
            policy = (
                sandbox.backend,
                replace(sandbox.policy, readable=readable, network="off", private=private),
            )
        env = without_terminal_variables(workdir.env)
        return cls(language, argv, workdir.root, env, policy, bool(policy) and is_the_users, workdir.limits)

    @property
    def program(self) -> str:
        return Path(self.argv[0]).name

    @property
    def key(self) -> str:
        """The same for all runs that would start the very same server. Raises OSError."""
        # A worktree may have been removed, and made again at the same path.
        parts = [self, sorted(self.env.items()), self.root.stat().st_ino]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def launch(self, sandbox_session: SandboxSession, pipes: PipeFds) -> Launch:
        argv = with_pipes(self.argv, self.root, pipes, self.env, self.root)
        if not self.policy:
            return PlainLaunch(argv, self.root, self.env, pipes)
        sandbox = Sandbox(*self.policy, sandbox_session)
        temp = sandbox.backend.temp_inside(sandbox_session.temp)
        env = {**self.env, **{name: str(temp / name.lower()) for name in _CACHE_VARIABLES}}
        return SandboxedLaunch(sandbox, argv, env, Access.SANDBOX, read_only=True, keep=pipes)
