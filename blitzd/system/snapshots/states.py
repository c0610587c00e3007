"""Taking a file's state, and keeping its content so that it can be brought back. Every method may block."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from blitzd.system.snapshots.archive import Archive, disk_bytes
from blitzd.system.snapshots.changes import GoneError, State, blob_id
from blitzd.system.snapshots.roles import is_built, is_object
from blitzd.system.snapshots.tree import Tree, is_file, mode_of

MAX_HASHED_BYTES = 4 * 2**20
_MAX_HASHED_IN_FORMAT_4 = 32 * 2**20

Signature = tuple[int, ...] | None
"""What changes with a file's content or mode. None where there is no file."""


def signature(found: os.stat_result | None) -> Signature:
    return (
        (found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns) if found and is_file(found) else None
    )


@dataclass(frozen=True)
class States:
    tree: Tree
    archive: Archive

    def now(self, path: str, found: os.stat_result | None) -> State | None:
        """Small content is kept as spare, for taking a change out of a file that someone goes on to edit."""
        if found is None or not is_file(found):
            return None
        if not self._is_hashed(path, found):
            return State.unhashed(found)
        return State(mode_of(found), self.archive.keep(self.tree.read(path, found), spare=True))

    def keep(
        self, path: str, found: os.stat_result, *, link: bool, spare: bool, sync: bool = False
    ) -> tuple[State, int]:
        """With how many bytes of the disk that took up. Raises OSError."""
        if self._is_hashed(path, found):
            blob = self.archive.keep(self.tree.read(path, found), spare=spare, sync=sync)
            return State(mode_of(found), blob), disk_bytes(found)
        # Another link may yet be written through, unless it is from a package manager's store.
        link = is_object(path) or (link and (found.st_nlink == 1 or is_built(path)))
        return self.archive.keep_file(self.tree, path, found, link=link, spare=spare)

    def is_now(self, path: str, state: State | None) -> bool:
        found = self.tree.stat(path)
        if found is None or not is_file(found) or state is None:
            return state is None and (found is None or not is_file(found))
        if not state.is_hashed:
            return State.unhashed(found) == state
        is_alike = mode_of(found) == state.mode and found.st_size <= _MAX_HASHED_IN_FORMAT_4
        return is_alike and blob_id(self.tree.read(path, found)) == state.content

    def can_restore(self, path: str, state: State) -> bool:
        try:
            _ = self.archive.read(state.content) if state.is_hashed else self._copy_of(path, state)
        except GoneError:
            return False
        return True

    def put(self, path: str, state: State | None) -> None:
        if state is None:
            self.tree.remove(path)
        elif state.is_hashed:
            self.tree.write(path, state.mode, self.archive.read(state.content))
        else:
            self.tree.write_from(path, state.mode, self._copy_of(path, state), link=True)

    def _copy_of(self, path: str, state: State) -> Path:
        # Git gives an object a new time whenever it would write it again.
        return self.archive.file_of(state, is_immutable=is_object(path))

    def _is_hashed(self, path: str, found: os.stat_result) -> bool:
        if stat.S_ISLNK(found.st_mode):
            return True
        is_small = found.st_size <= MAX_HASHED_BYTES and bool(found.st_mode & stat.S_IRUSR)
        return is_small and not is_built(path) and not is_object(path)
