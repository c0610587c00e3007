"""Where git keeps a checkout's records and settings, read from disk. Call these in a thread.

Asking git would cost a process for each submodule, before each command.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from blitzd.fs.files import open_regular
from blitzd.fs.paths import real, small_text

CONFIG_VARIABLES = (
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
)
"""What git needs to find the user's settings. No secret is among them."""

_MAX_FILES = 50
_LINE = re.compile(
    r"""^[ \t]* (?: \[ (?P<section>[\w-]+) (?:"(?:\\.|[^"\\\n])*"|[^]"\n])* \] [ \t]* )?
    (?: (?P<key>[\w-]+) [ \t]* =? (?P<value> (?:"(?:\\.|[^"\\\n])*"|\\.|[^"\#;\n])* ) )?""",
    re.VERBOSE | re.MULTILINE,
)


def git_folders(root: Path) -> tuple[Path, Path]:
    """The checkout's own git folder, and the one that its repository's worktrees share. Raises OSError."""
    own = root / ".git"
    if own.is_file():
        own = root / _line_of(own).removeprefix("gitdir: ")
    return own, own / _line_of(own / "commondir") if (own / "commondir").is_file() else own


def exclude_file(root: Path) -> Path:
    try:
        _, common = git_folders(root)
    except OSError:
        common = root / ".git"
    return common / "info/exclude"


def _line_of(path: Path) -> str:
    with open_regular(path) as file:
        return os.fsdecode(file.readline(8192).partition(b"\0")[0].rstrip(b"\r\n"))


class GitConfig:
    """Every value in some config files and in all that they include, whatever an include's condition."""

    def __init__(self, files: Iterable[Path], home: Path) -> None:
        self.files = list(files)
        self._home = home
        self._values: dict[str, list[str]] = {}
        for file in self.files:
            for name, value in _entries(small_text(file)):
                self._values.setdefault(name, []).append(value)
                if name in ("include.path", "includeif.path") and len(self.files) < _MAX_FILES:
                    self.files.append(self._path(value, real(file.parent)))

    def has(self, name: str) -> bool:
        return name in self._values

    def paths(self, name: str, base: Path) -> list[Path]:
        """`name` is in lower case, and has no subsection."""
        return [self._path(value, base) for value in self._values.get(name, []) if value]

    def _path(self, value: str, base: Path) -> Path:
        value = value.removeprefix(":(optional)")
        return self._home / value[2:] if value.startswith("~/") else base / value


def global_config_files(home: Path, env: Mapping[str, str]) -> list[Path]:
    """The system's and the user's config files, which apply to every repository."""
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    named = [Path(env[name]) for name in ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL") if name in env]
    return [Path("/etc/gitconfig"), home / ".gitconfig", config / "git/config", *named]


def _entries(text: str) -> Iterable[tuple[str, str]]:
    section = ""
    for match in _LINE.finditer(text.removeprefix("\ufeff").replace("\\\n", "")):
        section = match["section"] or section
        if match["key"]:
            yield f"{section}.{match['key']}".lower(), re.sub(r'"|\\(.)', r"\1", match["value"].strip())
