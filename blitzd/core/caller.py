"""The directory and environment that a call came from, and its workspace."""

import errno
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from blitz.errors import UsageError
from blitz.paths import find_workspace
from blitz.text import sendable
from blitz.v1 import types_pb2


@dataclass(frozen=True)
class Caller:
    directory: Path
    workspace: Path
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, caller: types_pb2.Caller) -> Self:
        if not Path(caller.directory).is_absolute():
            raise UsageError("caller.directory must be an absolute path.")
        directory = Path(os.path.realpath(sendable(caller.directory)))
        if not os.path.isdir(directory):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
            require_access(directory)
            raise UsageError(f"{caller.directory} is not a folder. Name one that exists.")
        if sendable(str(directory)) != str(directory):
            raise UsageError(f"the path of {caller.directory} is not UTF-8. Rename that folder.")
        # A script that sends no environment still expects its commands to be found.
        basics = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        try:
            workspace = find_workspace(directory)
        except PermissionError as error:
            raise _no_access(directory, error) from None
        return cls(directory, workspace, {**basics, **caller.env})

    @property
    def user_home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    def path(self, typed: str) -> Path:
        """The path that the caller means by `typed`."""
        if typed == "~" or typed.startswith("~/"):
            return self.user_home / typed[2:]
        return self.directory / typed


def require_access(folder: Path) -> None:
    """Raises UsageError if the daemon may not list `folder`. macOS may block this while it asks the user."""
    try:
        os.scandir(folder).close()
    except PermissionError as error:
        raise _no_access(folder, error) from None
    except (OSError, ValueError):
        return


def _no_access(folder: Path, error: PermissionError) -> UsageError:
    # A folder's mode gives EACCES. EPERM is macOS's privacy protection.
    if sys.platform != "darwin" or error.errno != errno.EPERM:
        return UsageError(f"the daemon can't read {folder}: {error.strerror}. Check its permissions.")
    return UsageError(
        f"macOS keeps the daemon out of {folder}: a program that launchd starts lacks your terminal's access "
        f"to Documents, Desktop and Downloads. Add {os.path.realpath(sys.executable)} in System Settings > "
        "Privacy & Security > Full Disk Access and run `blitz daemon restart`, or move the project elsewhere."
    )
