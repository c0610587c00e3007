"""Sorting the entries of one folder of a program that Blitz does not know. Call it in a thread.

A program such as `~/.fly/bin/fly` may need any file beside `bin`, and makes its login readable by the owner
alone. Under a strict umask such as 077 every file is like that, so there only code can be told from a login.
"""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import filterfalse, islice
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.file_kinds import MAGIC_BYTES, is_code, is_compiled, is_data, is_packed
from blitzd.fs.files import start_of
from blitzd.fs.paths import has_any, small_text
from blitzd.sandbox.home import PARTS_OF_INSTALLATION, SIGNS_OF_ENVIRONMENT

# These are open whatever the modes in them.
_PACKAGES = {"node_modules", "site-packages"}
# Under a strict umask these parts of an installation are open whole, since no mode in them tells anything.
_CODE_FOLDERS = {*PARTS_OF_INSTALLATION.split(), "dist", "skills"}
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
_WORTH_SNIFFING_BYTES = 64 * 1024


class Inherited(NamedTuple):
    """What holds for a subfolder, by its own mode and by the folders above it."""

    has_strict_umask: bool
    is_private: bool


class _Treatment(Enum):
    CODE = auto()
    OPEN = auto()
    CLOSE = auto()
    ENTER = auto()


class Contents(NamedTuple):
    """The names of a folder's entries."""

    code: list[str]
    opened: list[str]
    """The other entries that are open."""
    closed: list[str]
    subfolders: dict[str, Inherited]
    """Those that are neither open nor closed as a whole."""
    modes: dict[str, int]
    """Of all but the code."""
    data_sizes: dict[str, int]
    """Of the open files that masking reads."""

    @property
    def size(self) -> int:
        return len(self.code) + len(self.modes)

    def closing_data_from(self, size: float) -> "Contents":
        if not (large := {name for name, each in self.data_sizes.items() if each >= size}):
            return self
        opened = [name for name in self.opened if name not in large]
        return self._replace(opened=opened, closed=[*self.closed, *sorted(large)])

    def has_same_modes(self, folder: str) -> bool:
        try:
            return all(os.lstat(f"{folder}/{name}").st_mode == mode for name, mode in self.modes.items())
        except OSError:
            return False


@dataclass(frozen=True)
class _Folder:
    path: str
    is_top: bool
    is_installation: bool
    has_strict_umask: bool
    hides_all: bool
    """Whether its entries are private whatever their modes."""
    runtime_parts: set[str]

    def is_private(self, mode: int) -> bool:
        return self.hides_all or _is_private(mode)

    def treatment(self, name: str, mode: int) -> _Treatment:
        if name in self.runtime_parts:
            return _Treatment.CODE
        if stat.S_ISDIR(mode):
            return self._of_subfolder(name, mode)
        if stat.S_ISREG(mode):
            return self._of_file(name, mode)
        # A link shows nothing by itself. A socket with a rule of its own would count as opened by the user.
        return _Treatment.OPEN if stat.S_ISLNK(mode) else _Treatment.CLOSE

    def _of_subfolder(self, name: str, mode: int) -> _Treatment:
        if name in _PACKAGES or (self.has_strict_umask and self.is_installation and name in _CODE_FOLDERS):
            return _Treatment.CODE
        if self.has_strict_umask and name == ".git":
            return _Treatment.OPEN
        is_state = self.is_top and _is_private(mode) and (not self.has_strict_umask or _STATE.fullmatch(name))
        return _Treatment.CLOSE if is_state else _Treatment.ENTER

    def _of_file(self, name: str, mode: int) -> _Treatment:
        path = f"{self.path}/{name}"
        # A script that is private by choice may set a token.
        is_source = is_code(name) and (self.has_strict_umask or not _is_private(mode))
        if is_source or is_compiled(name) or _is_executable(path, mode):
            return _Treatment.CODE
        if not self.is_private(mode):
            return _Treatment.OPEN
        is_open = self.has_strict_umask and _is_harmless(path, in_installation=self.is_installation)
        return _Treatment.OPEN if is_open else _Treatment.CLOSE


def is_runtime(folder: Path) -> bool:
    return any(has_any(folder, signs) for signs in _RUNTIMES)


def contents_of(path: str, inherited: Inherited | None, limit: int) -> Contents:
    """Of at most `limit` entries. The program's own folder inherits nothing. Raises OSError."""
    stats = _stats(path, limit)
    modes = {name: each.st_mode for name, each in stats.items()}
    folder, found = _folder(path, inherited, modes), Contents([], [], [], {}, {}, {})
    lists = {_Treatment.CODE: found.code, _Treatment.OPEN: found.opened, _Treatment.CLOSE: found.closed}
    for name, mode in sorted(modes.items()):
        treatment = folder.treatment(name, mode)
        if treatment is _Treatment.OPEN and _is_searched(f"{path}/{name}", stats[name]):
            found.data_sizes[name] = stats[name].st_size
        if treatment is _Treatment.ENTER:
            found.subfolders[name] = Inherited(folder.has_strict_umask, folder.is_private(mode))
        else:
            lists[treatment].append(name)
        if treatment is not _Treatment.CODE:
            found.modes[name] = mode
    return found


def _folder(path: str, inherited: Inherited | None, modes: dict[str, int]) -> _Folder:
    # No program makes its `bin`, or all of its executables, private by choice.
    if stat.S_ISDIR(modes.get("bin", 0)):
        is_strict = _is_private(modes["bin"])
    elif inherited:
        is_strict = inherited.has_strict_umask
    else:
        programs = [mode for mode in modes.values() if stat.S_ISREG(mode) and mode & stat.S_IXUSR]
        is_strict = all(map(_is_private, programs or filterfalse(stat.S_ISLNK, modes.values())))
    is_installation = not inherited or "bin" in modes or "package.json" in modes
    return _Folder(
        path,
        is_top=not inherited,
        is_installation=is_installation,
        has_strict_umask=is_strict,
        # An installer often unpacks into a temporary folder, which is private, and then renames it.
        hides_all=bool(inherited and inherited.is_private) and not is_installation,
        runtime_parts=_runtime_parts(Path(path), is_strict=is_strict) if "bin" in modes else set(),
    )


def _is_harmless(path: str, *, in_installation: bool) -> bool:
    name = path.rpartition("/")[2]
    if _MAY_BE_CERTIFICATE.fullmatch(name):
        return "BEGIN CERTIFICATE" in (text := small_text(Path(path))) and "PRIVATE KEY" not in text
    return bool(_BESIDE_A_PROGRAM.fullmatch(name)) or (name == "env" and in_installation)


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
    return path.split("/")[-2] == "bin" or start_of(path, MAGIC_BYTES).startswith(_EXECUTABLE_STARTS)


def _is_searched(path: str, info: os.stat_result) -> bool:
    is_data_file = stat.S_ISREG(info.st_mode) and is_data(path.rpartition("/")[2])
    return is_data_file and (
        info.st_size < _WORTH_SNIFFING_BYTES or not is_packed(start_of(path, MAGIC_BYTES))
    )


def _stats(folder: str, limit: int) -> dict[str, os.stat_result]:
    stats = {}
    with os.scandir(folder) as entries:
        for entry in islice(entries, limit):
            with suppress(FileNotFoundError):
                stats[entry.name] = entry.stat(follow_symlinks=False)
    return stats
