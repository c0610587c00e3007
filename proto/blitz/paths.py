"""Where Blitz keeps things. Clients and the daemon must agree on these."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blitz.errors import UsageError

# sockaddr_un holds 104 bytes on macOS and 108 on Linux.
_MAX_SOCKET_PATH = 100


@dataclass(frozen=True)
class Home:
    """The folder that `$BLITZ_HOME` names."""

    root: Path

    @classmethod
    def from_env(cls) -> Self:
        return cls(Path(os.environ.get("BLITZ_HOME") or "~/.blitz").expanduser().resolve())

    @property
    def config(self) -> Path:
        return self.root / "config.toml"

    @property
    def database(self) -> Path:
        return self.root / "blitz.db"

    @property
    def log(self) -> Path:
        return self.root / "logs" / "blitzd.log"

    @property
    def lock(self) -> Path:
        """Locked by the daemon for as long as it lives, and holds its pid."""
        return self.root / "blitzd.lock"

    @property
    def supervisor_lock(self) -> Path:
        """A supervisor holds a shared lock on it for as long as it lives."""
        return self.root / "supervisor.lock"

    @property
    def crash(self) -> Path:
        """Empty unless the last daemon died of a fault of its own."""
        return self.root / "crash"

    @property
    def processes(self) -> Path:
        """Records of the daemon's child processes, so that the next daemon can kill any orphans."""
        return self.root / "processes"

    @property
    def stopped(self) -> Path:
        """Exists from `blitz daemon stop` to the next start, so that attached clients don't undo the stop."""
        return self.root / "stopped"

    @property
    def socket(self) -> Path:
        """The daemon's socket. It is alone in its folder, so that a sandbox can hide it."""
        usual = self.root / "run" / "blitzd.sock"
        if len(bytes(usual)) <= _MAX_SOCKET_PATH:
            return usual
        # Not $TMPDIR, which differs between the shells of one user.
        return Path("/tmp") / f"blitz-{os.getuid()}-{_digest(self.root)}" / "blitzd.sock"

    @property
    def public_url(self) -> Path:
        """Holds the address that `blitz ui --public-url` was last given. Its paired devices are beside it."""
        return self.root / "ui" / "public-url"

    def session(self, session_id: str) -> Path:
        return self.root / "sessions" / session_id

    def workspace(self, workspace: Path) -> Path:
        """The user's own state for one workspace."""
        return self.root / "workspaces" / f"{workspace.name[:40]}-{_digest(workspace)}"

    def prepare(self) -> None:
        """Create the home and the socket's folder, and make sure that both are ours alone."""
        make_private(self.root)
        make_private(self.socket.parent)


def find_workspace(directory: Path) -> Path:
    """The git root above `directory`, or else the directory itself."""
    return next((above for above in (directory, *directory.parents) if (above / ".git").exists()), directory)


def make_private(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
            raise UsageError(f"{folder} is not a folder of your own. Remove it, or set another BLITZ_HOME.")
        if stat.S_IMODE(found.st_mode) != 0o700:
            folder.chmod(0o700)
    except OSError as error:
        raise UsageError(f"can't use {folder}: {error.strerror}. Set BLITZ_HOME to a folder.") from error


def _digest(path: Path) -> str:
    # Few commands need hashlib, and it is slow to load.
    import hashlib

    return hashlib.sha256(bytes(path)).hexdigest()[:12]
