"""How a language server becomes a process."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.words import Access
from blitzd.lsp.languages import Language
from blitzd.system.command import Launch, Unconfined
from blitzd.system.piped import Ends, with_pipes
from blitzd.system.place import Place
from blitzd.system.programs import find_program
from blitzd.system.sandbox.backend import Backend
from blitzd.system.sandbox.confined import Confined
from blitzd.system.sandbox.private import PrivateFolders
from blitzd.system.sandbox.sandbox import Sandbox
from blitzd.system.sandbox.session import SandboxSession
from blitzd.system.sandbox.walls import Walls
from blitzd.system.server_pool import of_any_terminal
from blitzd.system.watchdog import DEFAULT_LIMITS, ResourceLimits

# Where compilers write, which is otherwise in the workspace or in a cache that is read-only here.
_SCRATCH = ("XDG_CACHE_HOME", "GOCACHE", "CARGO_TARGET_DIR")


@dataclass(frozen=True)
class ServerSpec:
    language: Language
    argv: Sequence[str]
    root: Path
    env: Mapping[str, str] = field(repr=False)
    confinement: tuple[Backend, Walls] | None
    starts_freely: bool
    """It is confined, and is not the project's own program. Starting any other is judged as a command."""
    limits: ResourceLimits = DEFAULT_LIMITS

    @classmethod
    def of(cls, language: Language, place: Place) -> "ServerSpec | None":
        """None if no server of the language is installed."""
        if not (argv := language.command(place.env, place.root)):
            return None
        program = Path(argv[0])
        is_the_users = all(
            not program.is_relative_to(top) and find_program(program.name, [str(program.parent)], top)
            for top in (place.root, place.origin or place.root)
        )
        confinement = None
        if box := place.sandbox:
            # Runs share a server, so it is shown nothing that belongs to one of them.
            own = (place.outputs.folder, *place.readable)
            readable = [path for path in box.walls.readable if path not in own]
            # The user's own server may have its scripts and libraries in any of their folders.
            private = PrivateFolders() if is_the_users else box.walls.private
            confinement = box.backend, replace(box.walls, readable=readable, network="off", private=private)
        env = of_any_terminal(place.env)
        return cls(
            language, argv, place.root, env, confinement, bool(confinement) and is_the_users, place.limits
        )

    @property
    def program(self) -> str:
        return Path(self.argv[0]).name

    @property
    def key(self) -> str:
        """The same for all runs that would start the very same server. Raises OSError."""
        # A worktree may have been removed, and made again at the same path.
        parts = [self, sorted(self.env.items()), self.root.stat().st_ino]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def launch(self, sandbox_session: SandboxSession, pipes: Ends) -> Launch:
        argv = with_pipes(self.argv, self.root, pipes, self.env, self.root)
        if not self.confinement:
            return Unconfined(argv, self.root, self.env, pipes)
        sandbox = Sandbox(*self.confinement, sandbox_session)
        temp = sandbox.backend.temp_inside(sandbox_session.temp)
        env = {**self.env, **{name: str(temp / name.lower()) for name in _SCRATCH}}
        return Confined(sandbox, argv, env, Access.SANDBOX, read_only=True, keep=pipes)
