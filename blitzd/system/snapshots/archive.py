"""The content that undo needs, and keeping that within its limit. Every method may block.

A small file is one compressed blob, named by its hash. Any other is a hard link if the file is being
deleted, and else a copy, which shares its blocks where the file system can.
"""

import os
import secrets
import threading
import zlib
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from blitzd.system.cloning import clone
from blitzd.system.snapshots.changes import GoneError, Snapshot, State, blob_id
from blitzd.system.snapshots.tree import Tree

BLOCK_BYTES = 4096
"""About what a file takes on disk beyond its content."""

_SLACK = 16


class Archive:
    def __init__(self, folder: Path) -> None:
        self._main, self._spare = folder / "archive", folder / "spare"
        self._added = 0
        """About how many bytes were written since the last trim."""
        self._trimmed_to: int | None = None
        self._trimming = threading.Lock()

    def keep(self, content: bytes, *, spare: bool = False, sync: bool = False) -> str:
        """`spare`: it is the first to go when room is needed."""
        blob = blob_id(content)
        if not sync and self.renew(blob, spare=spare):
            return blob
        draft = self._draft(spare)
        with draft.open("wb") as file:
            self._added += file.write(zlib.compress(content, 1)) + BLOCK_BYTES
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(draft.with_name(blob))
        return blob

    def keep_file(
        self, tree: Tree, path: str, found: os.stat_result, *, link: bool, spare: bool
    ) -> tuple[State, int]:
        """With how many bytes of the disk that took up. Only `link` a file that nothing will write again."""
        name, is_linked = self._name_for(found)
        if is_linked and not link:
            self.unshare(tree, path, found)
        if is_linked:
            self.renew(name, spare=spare)
            return State.unhashed(found, name), 0
        draft, took = self._draft(spare), 0
        try:
            if not (link and tree.link_out(path, draft)):
                with tree.opened(path) as source:
                    took = 0 if clone(source, draft) else disk_bytes(found)
                os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))
            draft.replace(draft.with_name(name))
        finally:
            draft.unlink(missing_ok=True)
        self._added += disk_bytes(found)
        return State.unhashed(found, name), took

    def unshare(self, tree: Tree, path: str, found: os.stat_result) -> bool:
        """Before a write in place: if the archive has a link to this file, make that a copy."""
        name, is_linked = self._name_for(found)
        if kept := is_linked and self._find(name):
            draft = self._draft(kept.parent == self._spare)
            try:
                with tree.opened(path) as source:
                    clone(source, draft)
                os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))
                draft.replace(kept)
            finally:
                draft.unlink(missing_ok=True)
        return bool(is_linked)

    def renew(self, name: str, *, spare: bool) -> bool:
        """Count what is stored under this name as new, and if not `spare` as needed. False if it is gone."""
        if (path := self._find(name)) is None:
            return False
        with suppress(FileNotFoundError):
            if not spare and path.parent == self._spare:
                self._main.mkdir(mode=0o700, exist_ok=True)
                path.replace(self._main / name)
            elif "-" not in name:
                os.utime(path)
            return True
        return False

    def names(self) -> set[str]:
        """Of all that is stored."""
        shelves = filter(Path.is_dir, (self._main, self._spare))
        return {name for shelf in shelves for name in os.listdir(shelf)}  # noqa: PTH208

    def read(self, blob: str) -> bytes:
        with suppress(FileNotFoundError, zlib.error):
            content = zlib.decompress((self._find(blob) or self._main / blob).read_bytes())
            if blob_id(content) == blob:
                return content
        raise GoneError

    def file_of(self, state: State, *, is_immutable: bool = False) -> Path:
        """Raises GoneError, also if a write through another link has changed it."""
        path = self._find(state.copy) if state.copy else None
        if path and (is_immutable or State.unhashed(path.lstat()).content == state.content):
            return path
        raise GoneError

    def keep_snapshot(self, snapshot: Snapshot) -> str:
        """Its id, for the log."""
        return self.keep(snapshot.encode())

    def read_snapshot(self, blob: str) -> Snapshot:
        return Snapshot.decode(self.read(blob))

    def trim(self, limit: int, pinned: Container[str]) -> None:
        """Delete the spare and then the oldest, until the rest fit.

        Measuring is slow, so this leaves some room free and does nothing until that may be used up.
        """
        slack = limit // _SLACK
        with self._trimming:
            if self._added < slack and limit == self._trimmed_to:
                return
            self._added, self._trimmed_to, room = 0, limit, limit - slack
            for folder in (self._main, self._spare):
                files = sorted(
                    _files_in(folder), key=lambda file: (file[0] not in pinned, -file[1].st_ctime_ns)
                )
                for name, found in files:
                    # A link to a file that is still in use takes no room.
                    room -= disk_bytes(found) if found.st_nlink == 1 else 0
                    if room < 0 and name not in pinned:
                        (folder / name).unlink(missing_ok=True)

    def _name_for(self, found: os.stat_result) -> tuple[str, bool]:
        """That of a link to this file, or else a free one, and which it is. Inodes are used again."""
        names = (f"{State.unhashed(found).content}-{found.st_ino}-{number}" for number in count())
        while path := self._find(name := next(names)):
            if os.path.samestat(path.lstat(), found):
                return name, True
        return name, False

    def _find(self, name: str) -> Path | None:
        return next((path for path in (self._main / name, self._spare / name) if os.path.lexists(path)), None)

    def _draft(self, spare: bool) -> Path:
        folder = self._spare if spare else self._main
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder / f"draft{secrets.token_hex(6)}"


def disk_bytes(found: os.stat_result) -> int:
    return max(found.st_blocks * 512, BLOCK_BYTES)


def _files_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield entry.name, entry.stat(follow_symlinks=False)
