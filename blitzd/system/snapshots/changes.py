"""The words of snapshots: a file's state, a change from one to another, and all that a call changed."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Self, TypeVar

LINK = stat.S_IFLNK | 0o777
NO_FOLDER = 0
"""The mode of a folder that is not there."""


class SnapshotError(Exception):
    """A snapshot can't be taken or used. The message says why, in a few words."""


class GoneError(Exception):
    """Something that was kept has since made room for newer things."""


@dataclass(frozen=True)
class State:
    mode: int
    """As in `st_mode`, with the type: a regular file or a link."""
    content: str
    """Git's blob id. For a large file or a build's, which would be slow to hash: its size and time."""
    copy: str = field(default="", compare=False)
    """For the latter, the name of the archive's copy, if it has one."""

    @classmethod
    def unhashed(cls, found: os.stat_result, copy: str = "") -> Self:
        return cls(found.st_mode, f"{found.st_size}-{found.st_mtime_ns}", copy)

    @property
    def is_hashed(self) -> bool:
        return "-" not in self.content

    @property
    def stored_as(self) -> str:
        return self.content if self.is_hashed else self.copy


class Change(NamedTuple):
    path: str
    """Relative to the checkout, or absolute for a git directory outside it."""
    before: State | None
    """None where there is no file."""
    after: State | None
    is_ignored: bool = False
    """By git, or it is git's own. Programs change such files, so a later change is no reason to refuse."""
    is_shared: bool = False
    """Someone else went on to edit it during the call."""


class GitChange(NamedTuple):
    name: str
    """A ref, HEAD, or `index:` and a path."""
    before: str
    """Empty where there is none."""
    after: str


_AnyChange = TypeVar("_AnyChange", Change, GitChange)


@dataclass(frozen=True)
class Snapshot:
    files: Sequence[Change] = ()
    folders: dict[str, int] = field(default_factory=dict)
    """The earlier mode of each that was made, removed or given another."""
    git: Sequence[GitChange] = ()
    pack: str = ""
    """The archive's blob with the commits that no ref leads to any more."""
    present_folders: dict[str, int] = field(default_factory=dict)
    """Only in the steps of an undo: the modes that `folders` take the place of."""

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
    """The nearest first."""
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
