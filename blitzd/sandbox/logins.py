"""What may be a login in the open folder of a program that Blitz does not know. Call it in a thread.

A program such as `~/.fly/bin/fly` may need any file beside `bin`, and makes its login readable by the owner
alone. Under a umask of 077 every file is like that, so there only the parts of the program stay open.
"""

import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from blitzd.fs.paths import has_any
from blitzd.sandbox.home import PARTS_OF_INSTALLATION, SIGNS_OF_ENVIRONMENT

_PROGRAM_FOLDERS = {*PARTS_OF_INSTALLATION.split(), "node_modules", "site-packages", "dist", ".git"}
_ENVIRONMENT_FOLDERS = {"conda-meta", "envs", "etc", "pkgs", "ssl"}
_PROGRAM_FILE = re.compile(
    r".+\.([cm]?js|pyc?|rb|pl|lua|el|php|(ba|z|fi)?sh|so(\.\d+)*|dylib|dll|jar|wasm|node|pak|lock)"
    r"|package\.json|pyvenv\.cfg|pyproject\.toml|env|\.?version",
    re.IGNORECASE,
)
# This runs before each command, so below the top it looks at only so many entries, the shallowest first.
_MAX_ENTRIES = 300

_Entry = tuple[os.DirEntry[str], int]
"""With its mode."""


def likely_logins(folder: Path) -> list[Path]:
    top = _listing(str(folder))
    if all(_is_owners_only(mode) for _, mode in top):
        needed = _ENVIRONMENT_FOLDERS if has_any(folder, SIGNS_OF_ENVIRONMENT) else ()
        return [Path(each) for each, mode in top if not (each.name in needed or _is_program(each, mode))]
    found = [each for each, mode in top if _is_owners_only(mode) and not _is_executable(mode)]
    # An installer often unpacks into a temporary folder, which is the owner's alone, and then renames it.
    deeper = islice(_below(top, owners_too=False), _MAX_ENTRIES)
    found += [each for each, mode in deeper if _is_owners_only(mode) and not _is_program(each, mode)]
    return list(map(Path, found))


def _is_program(entry: os.DirEntry[str], mode: int) -> bool:
    """Whether it is, or holds, something to run."""
    return any(
        each.name in _PROGRAM_FOLDERS
        if stat.S_ISDIR(its_mode)
        else _is_executable(its_mode) or _PROGRAM_FILE.fullmatch(each.name)
        for each, its_mode in _with_contents((entry, mode))
    )


def _with_contents(entry: _Entry) -> Iterator[_Entry]:
    yield entry
    yield from islice(_below([entry], owners_too=True), _MAX_ENTRIES)


def _below(top: list[_Entry], *, owners_too: bool) -> Iterator[_Entry]:
    pending = deque(top)
    while pending:
        entry, mode = pending.popleft()
        is_wanted = entry.name not in _PROGRAM_FOLDERS and (owners_too or not _is_owners_only(mode))
        if stat.S_ISDIR(mode) and is_wanted:
            pending += (found := _listing(entry.path, _MAX_ENTRIES))
            yield from found


def _listing(folder: str, limit: int | None = None) -> list[_Entry]:
    """In order, and without links, which show nothing by themselves."""
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, limit):
            with suppress(OSError):
                found += [] if entry.is_symlink() else [(entry, entry.stat().st_mode)]
    return sorted(found, key=lambda each: each[0].name)


def _is_owners_only(mode: int) -> bool:
    return not mode & (stat.S_IRWXG | stat.S_IRWXO)


def _is_executable(mode: int) -> bool:
    return stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)
