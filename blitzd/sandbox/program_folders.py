"""Sorting the entries of one folder of a program that Blitz does not know. Call it in a thread.

A program such as `~/.fly/bin/fly` may need any file beside `bin`, and makes its login readable by the owner
alone. Under a strict umask such as 077 every file is like that, so there only code can be told from a login.
"""

import os
import re
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.code_files import is_code
from blitzd.fs.files import open_regular
from blitzd.fs.paths import has_any
from blitzd.sandbox.home import PARTS_OF_INSTALLATION, SIGNS_OF_ENVIRONMENT

# These are open whatever the modes in them.
_PACKAGES = {"node_modules", "site-packages", ".git"}
# These are open whole if they are private, since the modes in them then tell nothing.
_CODE_FOLDERS = {*PARTS_OF_INSTALLATION.split(), "dist", "skills"}
_BESIDE_A_PROGRAM = re.compile(
    r"(?i)env|release|\.?version|.+\.(lock|crt|cer)|(?!.*key).*(ca|cert|root).*\.pem"
)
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


class Contents(NamedTuple):
    """The names of a folder's entries."""

    opened: list[str]
    closed: list[str]
    subfolders: dict[str, bool]
    """Those that are neither open nor closed as a whole -> whether only the owner may enter."""
    has_code: bool

    @property
    def size(self) -> int:
        return len(self.opened) + len(self.closed) + len(self.subfolders)


def is_runtime(folder: Path) -> bool:
    return any(has_any(folder, signs) for signs in _RUNTIMES)


def contents_of(folder: str, limit: int) -> Contents:
    """Of at most `limit` entries. Raises OSError."""
    modes = _modes(folder, limit)
    is_strict = all(_is_private(mode) for mode in modes.values() if not stat.S_ISLNK(mode))
    needed = _runtime_parts(Path(folder), is_strict=is_strict) if "bin" in modes else ()
    code, opened, closed, subfolders = [], [], [], {}
    for name, mode in sorted(modes.items()):
        path, is_private = f"{folder}/{name}", _is_private(mode)
        if name in needed:
            code.append(name)
        elif stat.S_ISDIR(mode):
            if name in _PACKAGES or (is_private and name in _CODE_FOLDERS):
                code.append(name)
            elif is_private and _STATE.fullmatch(name):
                closed.append(name)
            else:
                subfolders[name] = is_private
        elif ((is_strict or not is_private) and is_code(name)) or _is_executable(path, mode):
            code.append(name)
        elif not is_private or (is_strict and _BESIDE_A_PROGRAM.fullmatch(name)):
            opened.append(name)
        else:
            closed.append(name)
    return Contents([*code, *opened], closed, subfolders, has_code=bool(code))


def _runtime_parts(folder: Path, *, is_strict: bool) -> set[str]:
    """The entries that are open whole, if the folder is a runtime's."""
    own = [parts for signs, parts in _RUNTIMES.items() if has_any(folder, signs)]
    parts = set(" ".join([*own, PARTS_OF_INSTALLATION]).split()) if own else set()
    return parts if is_strict else parts - _SETTINGS_OF_RUNTIME


def _is_private(mode: int) -> bool:
    """A link is not, as it shows nothing by itself."""
    return not (stat.S_ISLNK(mode) or mode & (stat.S_IRWXG | stat.S_IRWXO))


def _is_executable(path: str, mode: int) -> bool:
    """After `chmod -R 700`, a login has the mode of a program."""
    if not (stat.S_ISREG(mode) and mode & stat.S_IXUSR):
        return False
    if not _is_private(mode):
        return True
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
