"""Sorting the entries of one folder of a program that Blitz does not know. Call it in a thread.

A program such as `~/.fly/bin/fly` may need any file beside `bin`, and makes its login readable by the owner
alone. Under a strict umask such as 077 every file is like that, so there only code can be told from a login.
"""

import os
import re
import stat
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.code_files import is_code
from blitzd.fs.files import open_regular
from blitzd.fs.paths import has_any, small_text
from blitzd.sandbox.home import PARTS_OF_INSTALLATION, SIGNS_OF_ENVIRONMENT

# These are open whatever the modes in them.
_PACKAGES = {"node_modules", "site-packages"}
# In an installation, these are open whole if they are private, since the modes in them then tell nothing.
_CODE_FOLDERS = {*PARTS_OF_INSTALLATION.split(), "dist", "skills"}
_SIGNS_OF_INSTALLATION = "bin package.json"
_BESIDE_A_PROGRAM = re.compile(r"(?i)release|\.?version|.+\.(lock|crt|cer)")
_MAY_BE_CERTIFICATE = re.compile(r"(?i).+\.pem|[\da-f]{8}\.\d")
# Folders for what a program keeps of its user's. A script in one, such as a hook, is the user's too.
_STATE = re.compile(
    r"(?i)\.?(account|auth|config|credential|history|key|log|profile|secret|session|ssh|state|token|user)s?"
)
# The signs of a Python or conda environment, a JDK, Maven and Go -> the other entries that each needs.
_RUNTIMES = {
    SIGNS_OF_ENVIRONMENT: "conda-meta envs etc pkgs ssl",
    "lib/modules": "conf jmods",
    "bin/m2.conf": "conf",
    "pkg/tool": "api go.env pkg src",
}
_SETTINGS_OF_RUNTIME = {"conf", "etc"}
# A script, ELF and Mach-O.
_EXECUTABLE_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Place(Enum):
    TOP = auto()
    """The program's own folder. Many programs make that private, so its mode tells nothing."""
    PUBLIC = auto()
    PRIVATE = auto()
    """Only the owner may enter it, or a folder above it."""


class Contents(NamedTuple):
    """The names of a folder's entries."""

    code: list[str]
    opened: list[str]
    """The other entries that are open."""
    closed: list[str]
    subfolders: dict[str, Place]
    """Those that are neither open nor closed as a whole."""
    modes: dict[str, int]
    """Of all but the code."""

    @property
    def size(self) -> int:
        return len(self.code) + len(self.modes)

    def has_same_modes(self, folder: str) -> bool:
        try:
            return all(os.lstat(f"{folder}/{name}").st_mode == mode for name, mode in self.modes.items())
        except OSError:
            return False


def is_runtime(folder: Path) -> bool:
    return any(has_any(folder, signs) for signs in _RUNTIMES)


def contents_of(folder: str, place: Place, limit: int) -> Contents:
    """Of at most `limit` entries. Raises OSError."""
    modes = _modes(folder, limit)
    # An installer often unpacks into a temporary folder, which is private, and then renames it.
    is_installation = place is Place.TOP or has_any(Path(folder), _SIGNS_OF_INSTALLATION)
    hides_all = place is Place.PRIVATE and not is_installation
    # A link shows nothing by itself.
    private = {name: hides_all or _is_private(mode) for name, mode in modes.items() if not stat.S_ISLNK(mode)}
    is_strict = place is not Place.PUBLIC and all(private.values())
    needed = _runtime_parts(Path(folder), is_strict=is_strict) if "bin" in modes else ()
    found = Contents([], [], [], {}, {})
    for name, mode in sorted(modes.items()):
        path, is_private = f"{folder}/{name}", private.get(name, False)
        # Private, and not just by the umask.
        is_marked = is_private and not is_strict
        if stat.S_ISDIR(mode):
            is_program = name in _PACKAGES or (is_installation and is_private and name in _CODE_FOLDERS)
        else:
            is_program = stat.S_ISREG(mode) and (
                (is_code(name) and not is_marked) or _is_executable(path, mode)
            )
        if is_program or name in needed:
            found.code.append(name)
            continue
        found.modes[name] = mode
        if name == ".git":
            (found.closed if is_marked else found.opened).append(name)
        elif not stat.S_ISDIR(mode):
            is_open = not is_private or (is_strict and _is_harmless(path, beside_bin="bin" in modes))
            # A path with a rule of its own counts as opened by the user, and a socket would then answer.
            (found.opened if is_open and not stat.S_ISSOCK(mode) else found.closed).append(name)
        elif is_private and _holds_state(path, is_marked_at_top=is_marked and place is Place.TOP):
            found.closed.append(name)
        else:
            found.subfolders[name] = Place.PRIVATE if is_private else Place.PUBLIC
    return found


def _is_harmless(path: str, *, beside_bin: bool) -> bool:
    name = path.rpartition("/")[2]
    if _MAY_BE_CERTIFICATE.fullmatch(name):
        return "BEGIN CERTIFICATE" in (text := small_text(Path(path))) and "PRIVATE KEY" not in text
    return bool(_BESIDE_A_PROGRAM.fullmatch(name)) or (name == "env" and beside_bin)


def _holds_state(folder: str, *, is_marked_at_top: bool) -> bool:
    is_named = bool(_STATE.fullmatch(folder.rpartition("/")[2]))
    return is_named or (is_marked_at_top and not has_any(Path(folder), _SIGNS_OF_INSTALLATION))


def _runtime_parts(folder: Path, *, is_strict: bool) -> set[str]:
    """The entries that are open whole, if the folder is a runtime's."""
    own = [parts for signs, parts in _RUNTIMES.items() if has_any(folder, signs)]
    parts = set(" ".join([*own, PARTS_OF_INSTALLATION]).split()) if own else set()
    return parts if is_strict else parts - _SETTINGS_OF_RUNTIME


def _is_private(mode: int) -> bool:
    return not mode & (stat.S_IRWXG | stat.S_IRWXO)


def _is_executable(path: str, mode: int) -> bool:
    """After `chmod -R 700`, a login has the mode of a program."""
    if not mode & stat.S_IXUSR:
        return False
    with suppress(OSError), open_regular(Path(path)) as file:
        return file.read(4).startswith(_EXECUTABLE_STARTS)
    return False


def _modes(folder: str, limit: int) -> dict[str, int]:
    modes = {}
    with os.scandir(folder) as entries:
        for entry in islice(entries, limit):
            with suppress(FileNotFoundError):
                modes[entry.name] = entry.stat(follow_symlinks=False).st_mode
    return modes
