"""The folder that a run works in: which paths it may touch, and how its commands start."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from blitz.text import sendable
from blitz.words import Access, Reason, State
from blitzd.core.errors import RunEndError, ToolError
from blitzd.fs.paths import find_program
from blitzd.masking.secrets import Secrets
from blitzd.process.command import Command, Launch, PlainLaunch, Processes, open_files
from blitzd.process.output import Outputs
from blitzd.process.watchdog import DEFAULT_LIMITS, ResourceLimits, Watchdog, shared_temp
from blitzd.sandbox.git import SwitchRequest
from blitzd.sandbox.sandbox import Sandbox, SandboxedLaunch

# Linux takes at most 128 KiB in one argument.
_LINE_BYTES = 127 * 1024


class WorktreeHooks(Protocol):
    """What a worktree must do around the commands and edits in it."""

    def wrap(self, launch: Launch, *, unseal: bool) -> Launch:
        """`unseal`: git may use the agent's own config during the command."""
        ...

    def note_written(self, files: Sequence[Path]) -> None: ...


@dataclass(frozen=True)
class Workdir:
    root: Path
    """The workspace, with links resolved. Paths are relative to it, and commands start in it."""
    env: Mapping[str, str]
    """The environment of commands, already scrubbed."""
    outputs: Outputs
    processes: Processes
    """The session's background processes, which outlive the run."""
    seen: Mapping[str, str]
    """The digest of each file as the agent last saw it, by relative path."""
    shell_timeout: float
    sandbox: Sandbox | None = None
    origin: Path | None = None
    """The repository's own checkout, which `root` may be a worktree of."""
    readable: Sequence[Path] = ()
    """The real folders of the run's skills and custom tools."""
    worktree: WorktreeHooks | None = None
    """Set if `root` is a checkout that Blitz made."""
    limits: ResourceLimits = DEFAULT_LIMITS
    added: Sequence[Path] = ()
    """The real folders that the run works in besides `root`."""

    @property
    def secrets(self) -> Secrets:
        return self.outputs.secrets

    def holds(self, path: Path) -> bool:
        """Whether the run works on this real path. An added folder does not open a worktree's origin."""
        if path.is_relative_to(self.root):
            return True
        return any(map(path.is_relative_to, self.added)) and not path.is_relative_to(self.origin or self.root)

    def resolve(self, path: str) -> Path:
        """The real path of something to read: in the workspace, the session's long outputs, or `readable`."""
        real = _real(self._absolute(path))
        if not (
            self.holds(real) or any(map(real.is_relative_to, (*self.readable, _real(self.outputs.folder))))
        ):
            raise self._outside(path)
        return real

    def resolve_writable(self, path: str, *, follow: bool = True) -> Path:
        """The real path of something to write. Without `follow`, a link stands for itself."""
        given = self._absolute(path)
        real = _real(given) if follow or given.name == ".." else _real(given.parent) / given.name
        if not self.holds(real):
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
        """The folder where ignore rules begin, for the resolved `folder`."""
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
    """The real name for `shown`. A name that isn't UTF-8 is shown with U+FFFD, and comes back that way."""
    names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    alike = [name for name in names if sendable(name) == shown]
    return alike[0] if len(alike) == 1 else shown


def check_line(line: str) -> None:
    """Raise ToolError for a command line that no shell can be given."""
    try:
        encoded = os.fsencode(line)
    except UnicodeEncodeError:
        raise ToolError("The command is not valid Unicode. Write such bytes with printf.") from None
    if b"\0" in encoded:
        raise ToolError("A command can't hold a NUL character. Write it with printf '\\0'.")
    if len(encoded) > _LINE_BYTES:
        raise ToolError(
            f"The command is longer than {_LINE_BYTES >> 10} KiB. "
            "Write it, or its data, to a file with create_file, and run that."
        )


def start_command(
    workdir: Workdir,
    line: str,
    limits: ResourceLimits,
    *,
    access: Access = Access.SANDBOX,
    read_only: bool = False,
    background: bool = False,
    switching: SwitchRequest | None = None,
    keep: Sequence[int] = (),
    is_one_of_many: bool = False,
) -> Command:
    """Start an agent's command line. Wait for the result, stop it, or add it to `workdir.processes`.

    In the sandbox, a `read_only` command can write only the temp folder.
    It inherits the descriptors in `keep`. With `is_one_of_many`, a sandbox is set up for the next one.
    """
    check_line(line)
    # No other shell will do: the gate has judged the line as bash reads it.
    argv, worktree = open_files.lowered_for([workdir.bash, "-c", "--", line]), workdir.worktree
    launch: Launch = PlainLaunch(argv, workdir.root, workdir.env, keep)
    temp = None
    if workdir.sandbox and access is not Access.HOST:
        temp = shared_temp(workdir.sandbox.session, workdir.sandbox.session.temp)
        launch = SandboxedLaunch(
            workdir.sandbox,
            argv,
            workdir.env,
            access,
            read_only=read_only,
            keep=keep,
            agents_repository=bool(worktree),
            switching=switching,
            line=line if is_one_of_many else None,
        )
    if worktree:
        launch = worktree.wrap(launch, unseal=access is not Access.HOST and not background)
    watchdog = Watchdog(limits, workdir.outputs.folder, temp)
    return Command(line, launch, workdir.outputs.spool(line), watchdog, background=background)
