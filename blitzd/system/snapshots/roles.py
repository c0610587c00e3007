"""What a path is to undo: a person's file, a build's, or one of git's own."""

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Self

from blitzd.system.git_folders import git_folders
from blitzd.system.paths import real

_INSTALLED = (
    r"node_modules|__pycache__|\.venv|\.tox|\.nox|\.gradle|\.next|\.turbo|\.build|\.dart_tool|\.terraform"
    r"|\.(pytest|mypy|ruff)_cache|site-packages"
)
_CACHE = re.compile(rf"(^|/)({_INSTALLED}|target/(debug|release))(/|$)")
_BUILT = re.compile(rf"(^|/)({_INSTALLED}|target|build|dist|coverage)/")
_TRANSIENT = re.compile(
    r".*\.lock|(.*/)?(tmp_\w+|\.tmp-[^/]*)|packed-refs\.new|gc\.(pid|log)|(FETCH|ORIG)_HEAD|COMMIT_EDITMSG"
)
_REFS = re.compile(r"HEAD|packed-refs|refs/.*|reftable/.*|logs/refs/stash")
_ONLY_GROWS = re.compile(r"config|(objects|lfs|logs)/.*|sharedindex\..*")


class Role(Enum):
    FILE = auto()
    REFS = auto()
    """Undo goes by the refs that git reads from these, since it can store the same refs in many ways."""
    INDEX = auto()
    STORE = auto()
    """Git's objects and logs. Undo brings back what was deleted, and takes nothing away."""
    TRANSIENT = auto()


@dataclass(frozen=True)
class Roles:
    root: Path
    own: Path | None
    """The checkout's git directory. None outside a repository."""
    common: Path | None

    @classmethod
    def of(cls, root: Path, *, had_git_folder: bool = False) -> Self:
        """`had_git_folder`: take it for a repository even if a command has deleted its `.git`."""
        with suppress(OSError):
            own, common = map(real, git_folders(root))
            if own.is_dir():
                return cls(root, own, common)
        return cls(root, root / ".git", root / ".git") if had_git_folder else cls(root, None, None)

    def name_of(self, path: str) -> str | None:
        """As a `Change` has it. None for a path that is neither the checkout's nor its repository's."""
        if path.startswith(top := f"{self.root}/".replace("//", "/")):
            return path[len(top) :]
        return path if self.common and path.startswith(f"{self.common}/") else None

    def in_git(self, name: str) -> str | None:
        """The name within the repository's git directory."""
        if not name.startswith(self._git_prefixes):
            return None
        return next((name[len(prefix) :] for prefix in self._git_prefixes if name.startswith(prefix)), None)

    def role(self, name: str) -> Role:
        if (inner := self.in_git(name)) is None:
            return Role.TRANSIENT if name.endswith(".lock") and is_gits(name) else Role.FILE
        is_own = name.startswith(self._git_prefixes[0])
        plain = inner.removesuffix(".lock")
        if _REFS.fullmatch(plain) and (is_own or plain != "HEAD"):
            return Role.REFS
        if plain == "index" and is_own:
            return Role.INDEX
        if _TRANSIENT.fullmatch(inner):
            return Role.TRANSIENT
        return Role.STORE if _ONLY_GROWS.fullmatch(inner) else Role.FILE

    @cached_property
    def _git_prefixes(self) -> tuple[str, ...]:
        folders = filter(None, (self.own, self.common))
        return tuple(
            f"{each.relative_to(self.root) if each.is_relative_to(self.root) else each}/" for each in folders
        )


def is_cache(name: str) -> bool:
    """Installed packages and tools' caches, which nobody writes by hand."""
    return bool(_CACHE.search(name))


def is_built(name: str) -> bool:
    """In such a cache, or in a folder where builds put their output. These are the first to make room."""
    return bool(_BUILT.search(name)) and not is_gits(name)


def output_folder(name: str) -> str:
    """The folder for whose name this file counts as built."""
    return name[: found.end()] if (found := _BUILT.search(name)) else ""


def is_object(name: str) -> bool:
    """Git never writes one of these in place."""
    return bool(re.search(r"\.git/(.*/)?objects/(pack/pack-|[0-9a-f]{2}/)", name))


def is_gits(name: str) -> bool:
    """In the git directory of the checkout or of a repository inside it."""
    return name.startswith("/") or "/.git/" in f"/{name}"
