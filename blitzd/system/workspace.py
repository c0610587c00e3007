"""The shell that a call came from, and its workspace."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from blitz.errors import UsageError
from blitz.paths import find_workspace
from blitz.text import sendable
from blitz.v1 import types_pb2


@dataclass(frozen=True)
class Shell:
    directory: Path
    workspace: Path
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, caller: types_pb2.Caller) -> Self:
        if not Path(caller.directory).is_absolute():
            raise UsageError("caller.directory must be an absolute path.")
        directory = Path(os.path.realpath(sendable(caller.directory)))
        if not os.path.isdir(directory):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
            raise UsageError(f"{caller.directory} is not a folder. Name one that exists.")
        if sendable(str(directory)) != str(directory):
            raise UsageError(f"the path of {caller.directory} is not UTF-8. Rename that folder.")
        # A script that sends no environment still expects its commands to be found.
        basics = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        return cls(directory, find_workspace(directory), {**basics, **caller.env})

    @property
    def user_home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    def path(self, typed: str) -> Path:
        """The path that the caller means by `typed`."""
        if typed == "~" or typed.startswith("~/"):
            return self.user_home / typed[2:]
        return self.directory / typed
