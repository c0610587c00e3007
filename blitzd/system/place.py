"""Where a run works, and which paths it may touch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from blitz.text import sendable
from blitz.words import Reason, State
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.kit import Kit
from blitzd.system.masking.secrets import Secrets
from blitzd.system.outputs import Outputs
from blitzd.system.processes import Processes
from blitzd.system.programs import find_program
from blitzd.system.sandbox.sandbox import Sandbox
from blitzd.system.watchdog import DEFAULT_LIMITS, ResourceLimits
from blitzd.system.worktrees.link import WorktreeLink


@dataclass(frozen=True)
class Place:
    root: Path
    """The workspace, with links resolved. Paths are relative to it, and commands start in it."""
    env: Mapping[str, str]
    """The environment of commands, already scrubbed."""
    outputs: Outputs
    processes: Processes
    """The session's. They outlive the run."""
    seen: Mapping[str, str]
    """The digest of each file as the agent last saw it, by relative path."""
    shell_timeout: float
    sandbox: Sandbox | None = None
    origin: Path | None = None
    """The repository's own checkout, which `root` may be a worktree of."""
    readable: Sequence[Path] = ()
    """The real folders of the run's skills and custom tools."""
    kit: Kit = field(default_factory=Kit)
    worktree: WorktreeLink | None = None
    """Set if `root` is a checkout that Blitz made."""
    limits: ResourceLimits = DEFAULT_LIMITS

    @property
    def secrets(self) -> Secrets:
        return self.outputs.secrets

    def resolve(self, path: str) -> Path:
        """The real path of something to read: in the workspace, the session's long outputs, or `readable`."""
        real = _real(self._absolute(path))
        if not any(map(real.is_relative_to, (self.root, *self.readable, _real(self.outputs.folder)))):
            raise self._outside(path)
        return real

    def resolve_writable(self, path: str, *, follow: bool = True) -> Path:
        """The real path of something to write. Without `follow`, a link stands for itself."""
        given = self._absolute(path)
        real = _real(given) if follow or given.name == ".." else _real(given.parent) / given.name
        if not real.is_relative_to(self.root):
            raise self._outside(path)
        # The path as given counts too, because `.git` may be a link to a folder of another name.
        for form in (real, Path(os.path.normpath(given))):
            if ".git" in self.relative(form).casefold().split("/"):
                raise ToolError(f"{path} is inside .git, which file tools never write. Use a git command.")
        return real

    def relative(self, path: Path) -> str:
        """A path as the model and people see it. One outside the workspace stays absolute."""
        return sendable(str(path.relative_to(self.root) if path.is_relative_to(self.root) else path))

    def top(self, folder: Path) -> Path:
        """Where the ignore rules for a resolved folder begin."""
        return self.root if folder.is_relative_to(self.root) else folder

    def program(self, name: str) -> str | None:
        """A program on the caller's PATH for Blitz's own use, so never one that an agent could write."""
        return find_program(name, os.get_exec_path(self.env), self.root)

    @cached_property
    def bash(self) -> str:
        return self.program("bash") or "/bin/bash"

    def _absolute(self, path: str) -> Path:
        if path.startswith("~/") and "HOME" in self.env:
            path = self.env["HOME"] + path[1:]
        absolute = self.root
        for name in Path(sendable(path)).parts:
            absolute /= _name_on_disk(absolute, name) if "\ufffd" in name else name
        if "\0" in path:
            raise ToolError("A path can't hold a NUL character.")
        return absolute

    def _outside(self, path: str) -> ToolError:
        real = _real(self._absolute(path))
        if self.origin and self.origin != self.root and real.is_relative_to(self.origin):
            right = self.root / real.relative_to(self.origin)
            return ToolError(f"{path} is in the main checkout, and you work in a worktree. Use {right}.")
        return ToolError(f"{path} leads outside the workspace, {self.root}. Use a path inside it.")


def require_root(root: Path) -> None:
    if not root.is_dir():
        raise RunEndError(
            State.FAILED, Reason.SETUP, f"{root}, where it worked, is gone. Restore it, then resume."
        )


def _real(path: Path) -> Path:
    # At a cycle of links `realpath` stops resolving, but still applies any `..` that follows.
    real = os.path.realpath(path)
    if os.path.realpath(real) != real:
        raise ToolError(f"{path} goes through a cycle of links.")
    return Path(real)


def _name_on_disk(folder: Path, shown: str) -> str:
    """A name that isn't UTF-8 is shown with U+FFFD, and comes back that way."""
    names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    alike = [name for name in names if sendable(name) == shown]
    return alike[0] if len(alike) == 1 else shown
