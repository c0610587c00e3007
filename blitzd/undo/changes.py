"""The types of snapshots: what a path is, a file's state, and a change from one state to another."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self, TypeVar

from blitzd.fs.git_folders import git_folders
from blitzd.fs.paths import real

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

LINK = stat.S_IFLNK | 0o777
NO_FOLDER = 0
"""The mode of a folder that is not there."""


class Role(Enum):
    FILE = auto()
    REFS = auto()
    """Ref files. Undo goes by the refs that git reads, since git can store the same refs in many ways."""
    INDEX = auto()
    STORE = auto()
    """Git's objects and logs. Undo brings back what was deleted, and takes nothing away."""
    TRANSIENT = auto()


@dataclass(frozen=True)
class Roles:
    """Tells what a path is to undo: an ordinary file, or one of git's own."""

    root: Path
    own: Path | None
    """The checkout's git directory. None outside a repository."""
    common: Path | None
    added: Sequence[Path] = ()
    """The run's other folders."""

    @classmethod
    def of(cls, root: Path, added: Sequence[Path] = (), *, had_git_folder: bool = False) -> Self:
        """`had_git_folder`: treat `root` as a repository even if a command has deleted its `.git`."""
        with suppress(OSError):
            own, common = map(real, git_folders(root))
            if own.is_dir():
                return cls(root, own, common, added)
        git = root / ".git" if had_git_folder else None
        return cls(root, git, git, added)

    def name_of(self, path: str) -> str | None:
        """An absolute path as `Change.path` spells it. None for one that undo does not cover."""
        if path.startswith(top := f"{self.root}/".replace("//", "/")):
            return path[len(top) :]
        if self.common and path.startswith(f"{self.common}/"):
            return path
        is_in_added = path != str(self.root) and any(path.startswith(f"{each}/") for each in self.added)
        return os.path.relpath(path, self.root) if is_in_added else None

    def in_git(self, name: str) -> str | None:
        """The name within the repository's git directory."""
        if not name.startswith(self._git_prefixes):
            return None
        return next((name[len(prefix) :] for prefix in self._git_prefixes if name.startswith(prefix)), None)

    def role(self, name: str) -> Role:
        if (inner := self.in_git(name)) is None:
            return Role.TRANSIENT if name.endswith(".lock") and in_git_dir(name) else Role.FILE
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
    """Whether a file is in a cache or a build's output folder. The archive drops such files first."""
    return bool(_BUILT.search(name)) and not in_git_dir(name)


def output_folder(name: str) -> str:
    """The folder that makes a file count as built, such as `web/dist/`. Empty if there is none."""
    return name[: match.end()] if (match := _BUILT.search(name)) else ""


def in_added_folder(name: str) -> bool:
    return name.startswith("../")


def is_object(name: str) -> bool:
    """Whether a file is a loose git object or a pack, which git never writes in place."""
    return bool(re.search(r"\.git/(.*/)?objects/(pack/pack-|[0-9a-f]{2}/)", name))


def in_git_dir(name: str) -> bool:
    """Whether a file is in the git directory of the checkout or of a repository inside it."""
    return name.startswith("/") or "/.git/" in f"/{name}"


class SnapshotError(Exception):
    """A snapshot can't be taken or used. The message says why, in a few words."""


class GoneError(Exception):
    """The content has been trimmed from the archive."""


@dataclass(frozen=True)
class State:
    mode: int
    """As in `st_mode`, with the type: a regular file or a link."""
    content: str
    """Git's blob id. For a large or built file, which would be slow to hash: its size and mtime."""
    copy: str = field(default="", compare=False)
    """For an unhashed file, the name of the archive's copy, if there is one. For a hashed file that shares a
    blob with others, `BLOB:START:END`."""

    @classmethod
    def unhashed(cls, info: os.stat_result, copy: str = "") -> Self:
        return cls(info.st_mode, f"{info.st_size}-{info.st_mtime_ns}", copy)

    @property
    def is_hashed(self) -> bool:
        return "-" not in self.content

    @property
    def stored_as(self) -> str:
        return self.copy.partition(":")[0] or (self.content if self.is_hashed else "")


class Change(NamedTuple):
    path: str
    """Relative to the checkout, even in an added folder, or absolute for a git directory outside it."""
    before: State | None
    """None where there is no file."""
    after: State | None
    is_ignored: bool = False
    """Git ignores or owns the file. Programs change such files, so a later change does not stop an undo."""
    is_shared: bool = False
    """Someone else went on to edit the file during the call."""


class GitChange(NamedTuple):
    name: str
    """A ref, HEAD, or `index:` and a path."""
    before: str
    """Empty where the ref or the index entry did not exist."""
    after: str


_AnyChange = TypeVar("_AnyChange", Change, GitChange)


@dataclass(frozen=True)
class Snapshot:
    files: Sequence[Change] = ()
    folders: dict[str, int] = field(default_factory=dict)
    """Folder -> its earlier mode, for each folder that was made, removed or given another mode."""
    git: Sequence[GitChange] = ()
    pack: str = ""
    """The archive's blob with the commits that no ref leads to any more."""
    present_folders: dict[str, int] = field(default_factory=dict)
    """Only in the steps of an undo: folder -> its mode before the undo."""

    def __bool__(self) -> bool:
        return bool(self.files or self.folders or self.git)

    def for_redo(self) -> "Snapshot":
        """What these steps of an undo have changed."""
        return Snapshot(self.files, self.present_folders, self.git)

    def encode(self) -> bytes:
        files = [
            [each.path, encode_state(each.before), encode_state(each.after), *each[3:]] for each in self.files
        ]
        return json.dumps({**vars(self), "files": files}).encode()

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        parts = json.loads(stored)
        # Up to format 4, a snapshot is its list of files.
        parts = {"files": parts} if isinstance(parts, list) else parts
        files = [
            Change(path, decode_state(old), decode_state(new), *more)
            for path, old, new, *more in parts["files"]
        ]
        git = [GitChange(*each) for each in parts.get("git", ())]
        if "folders" not in parts:
            made = (above for each in files if each.before is None for above in folders_above(each.path))
            parts["folders"] = dict.fromkeys(made, NO_FOLDER)
        return cls(files, parts["folders"], git, parts.get("pack", ""), parts.get("present_folders", {}))


def folders_above(path: str) -> list[str]:
    """A path's parent folders, the nearest first."""
    return [str(above) for above in PurePosixPath(path).parents[:-1]]


def encode_state(state: State | None) -> list[object] | None:
    return [state.mode, state.content, state.copy] if state else None


def decode_state(stored: Sequence[Any] | None) -> State | None:
    return State(*stored) if stored else None


def blob_id(content: bytes) -> str:
    """Git's name for this content."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def joined_by_name(changes: Iterable[_AnyChange]) -> dict[str, list[_AnyChange]]:
    """Each file's or ref's changes in order, joined wherever nobody else changed it between them."""
    by_name: dict[str, list[_AnyChange]] = {}
    for change in changes:
        earlier = by_name.setdefault(change[0], [])
        if earlier and earlier[-1].after == change.before:
            change = change._replace(before=earlier.pop().before)
        if change.before != change.after:
            earlier.append(change)
    return {name: each for name, each in by_name.items() if each}
