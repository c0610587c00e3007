"""Telling a program that Blitz does not know from the logins in its folder. Call it in a thread.

A program such as `~/.fly/bin/fly` may need any file beside `bin`, and makes its login readable by the owner
alone. Under a strict umask such as 077 every file is like that, so there only the program itself is opened.
"""

import os
import re
import stat
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.paths import has_any, kind
from blitzd.sandbox.home import PARTS_OF_INSTALLATION, SIGNS_OF_ENVIRONMENT

_PROGRAM_FOLDERS = {*PARTS_OF_INSTALLATION.split(), "node_modules", "site-packages", "dist", "skills", ".git"}
_PROGRAM_FILE = re.compile(
    r".+\.([cm]?js|pyc?|rb|pl|lua|el|php|(ba|z|fi)?sh|so(\.\d+)*|dylib|dll|jar|wasm|node|pak)"
    r"|package\.json|pyvenv\.cfg|pyproject\.toml"
)
_BESIDE_A_PROGRAM = re.compile(
    r"(?i)env|release|\.?version|.+\.(lock|crt|cer)|(?!.*key).*(ca|cert|root).*\.pem"
)
# Folders for what a program keeps of its user's. A script in one, such as a hook, does not make it code.
_STATE = re.compile(
    r"(?i)\.?(account|auth|config|credential|history|key|log|profile|secret|session|ssh|state|token|user)s?"
)
# The signs of a Python or conda environment, a JDK, Maven and Go -> the other entries that each needs.
_RUNTIMES = {
    SIGNS_OF_ENVIRONMENT: "conda-meta envs etc pkgs ssl",
    "lib/modules": "conf jmods",
    "bin/m2.conf": "conf",
    "pkg/tool": "api go.env",
}
# Each path that is opened or closed costs a mount, and `likely_logins` runs before each command.
_MAX_PARTS = 500
_MAX_FOLDERS = 40
_MAX_ENTRIES = 100
_MANY_LOGINS = 10


class _Entry(NamedTuple):
    name: str
    path: str
    mode: int

    @property
    def is_private(self) -> bool:
        return not (stat.S_ISLNK(self.mode) or self.mode & (stat.S_IRWXG | stat.S_IRWXO))

    @property
    def is_executable(self) -> bool:
        return stat.S_ISREG(self.mode) and bool(self.mode & stat.S_IXUSR)

    @property
    def is_program(self) -> bool:
        if stat.S_ISDIR(self.mode):
            return self.name in _PROGRAM_FOLDERS
        return self.is_executable or bool(_PROGRAM_FILE.fullmatch(self.name))


def has_strict_umask(folder: Path) -> bool:
    entries = (each for each in _listing(str(folder)) if not stat.S_ISLNK(each.mode))
    return kind(folder) == stat.S_IFDIR and all(each.is_private for each in entries)


def is_runtime(folder: Path) -> bool:
    return any(has_any(folder, signs) for signs in _RUNTIMES)


def program_parts(folder: Path) -> list[Path]:
    """The entries to open, if modes tell nothing. Links are among them, as they show nothing themselves."""
    needed = " ".join(parts for signs, parts in _RUNTIMES.items() if has_any(folder, signs)).split()
    parts = (
        each
        for each in _listing(str(folder))
        if stat.S_ISLNK(each.mode)
        or each.name in needed
        or _BESIDE_A_PROGRAM.fullmatch(each.name)
        or (not _STATE.fullmatch(each.name) and _holds_program(each))
    )
    return [Path(each.path) for each in islice(parts, _MAX_PARTS)]


def likely_logins(folder: Path) -> list[Path]:
    """The entries to close: those that only their owner may read, less any programs."""
    top = _listing(str(folder))
    found = [each for each in top if each.is_private and not each.is_executable]
    pending = deque(_subfolders(top, private_too=False))
    for _ in range(_MAX_FOLDERS):
        if not pending:
            break
        entries = _listing((parent := pending.popleft()).path, _MAX_ENTRIES)
        # An installer often unpacks into a temporary folder, which is private, and then renames it.
        logins = (each for each in entries if each.is_private and not _holds_program(each))
        if len(private := list(islice(logins, _MANY_LOGINS))) == _MANY_LOGINS:
            found.append(parent)
        else:
            found += private
            pending += _subfolders(entries, private_too=False)
    return [Path(each.path) for each in found]


def _holds_program(entry: _Entry) -> bool:
    level = [entry]
    while level and not any(each.is_program for each in level):
        below = (each for folder in _subfolders(level) for each in _listing(folder.path, _MAX_ENTRIES))
        level = list(islice(below, _MAX_ENTRIES))
    return bool(level)


def _subfolders(entries: list[_Entry], *, private_too: bool = True) -> list[_Entry]:
    folders = (each for each in entries if stat.S_ISDIR(each.mode) and not each.is_program)
    return [each for each in folders if private_too or not each.is_private]


def _listing(folder: str, limit: int | None = None) -> list[_Entry]:
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, limit):
            with suppress(OSError):
                found.append(_Entry(entry.name, entry.path, entry.stat(follow_symlinks=False).st_mode))
    return sorted(found)
