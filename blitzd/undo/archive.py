"""What undo stores: the old content of files, within a limit."""

import os
import secrets
import stat
import threading
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from pathlib import Path

from blitzd.fs.cloning import clone
from blitzd.undo.changes import (
    GoneError,
    Snapshot,
    State,
    blob_id,
    is_built,
    is_object,
)
from blitzd.undo.tree import Tree, is_file, mode_of

MAX_HASHED_BYTES = 4 * 2**20
_MAX_HASHED_IN_FORMAT_4 = 32 * 2**20

Signature = tuple[int, ...] | None
"""A file's mode, inode, size and mtime, to tell that it changed. None where there is no file."""

BLOCK_BYTES = 4096
"""About what a file takes on disk beyond its content."""

_SLACK = 16


class Archive:
    """Stores the content that undo needs, within a size limit. Every method may block.

    A small file is one compressed blob, named by its hash. Any other file is a hard link if it is being
    deleted, and else a copy, which shares its blocks where the file system can.
    """

    def __init__(self, folder: Path) -> None:
        self._main, self._spare = folder / "archive", folder / "spare"
        self._added = 0
        """About how many bytes were written since the last trim."""
        self._trimmed_to: int | None = None
        self._trimming = threading.Lock()
        self._holds = 0

    def keep(self, content: bytes, *, spare: bool = False, sync: bool = False) -> str:
        """Store a blob and return its id. A `spare` blob is the first to go when room is needed."""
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
        self, tree: Tree, path: str, info: os.stat_result, *, link: bool, spare: bool
    ) -> tuple[State, int]:
        """The kept file's state and the disk bytes used. Only `link` a file that nothing will write again."""
        name, is_linked = self._name_for(info)
        if is_linked and not link:
            self.unshare(tree, path, info)
        if is_linked:
            self.renew(name, spare=spare)
            return State.unhashed(info, name), 0
        draft, took = self._draft(spare), 0
        try:
            if not (link and tree.link_out(path, draft)):
                with tree.opened(path) as source:
                    took = 0 if clone(source, draft) else disk_bytes(info)
                os.utime(draft, ns=(info.st_atime_ns, info.st_mtime_ns))
            draft.replace(draft.with_name(name))
        finally:
            draft.unlink(missing_ok=True)
        self._added += disk_bytes(info)
        return State.unhashed(info, name), took

    def unshare(self, tree: Tree, path: str, info: os.stat_result) -> bool:
        """Before a write in place: if the archive has a link to this file, make that a copy."""
        name, is_linked = self._name_for(info)
        if kept := is_linked and self._find(name):
            draft = self._draft(kept.parent == self._spare)
            try:
                with tree.opened(path) as source:
                    clone(source, draft)
                os.utime(draft, ns=(info.st_atime_ns, info.st_mtime_ns))
                draft.replace(kept)
            finally:
                draft.unlink(missing_ok=True)
        return bool(is_linked)

    def renew(self, name: str, *, spare: bool) -> bool:
        """Mark an entry as recently used and, unless `spare`, as needed. False if the entry is gone."""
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
        folders = filter(Path.is_dir, (self._main, self._spare))
        return {name for folder in folders for name in os.listdir(folder)}  # noqa: PTH208

    def read(self, blob: str) -> bytes:
        with suppress(FileNotFoundError, zlib.error):
            content = zlib.decompress((self._find(blob) or self._main / blob).read_bytes())
            if blob_id(content) == blob:
                return content
        raise GoneError

    def keep_bundle(self, contents: Sequence[bytes]) -> list[str]:
        """Store small files as one spare blob, which is quicker than one each. Returns each `State.copy`."""
        blob = self.keep(b"".join(contents), spare=True)
        return [f"{blob}:{start}:{end}" for start, end in pairwise(accumulate(map(len, contents), initial=0))]

    def content_of(self, state: State) -> bytes:
        """For a hashed state. Raises GoneError."""
        if not state.copy:
            return self.read(state.content)
        blob, start, end = state.copy.split(":")
        return self.read(blob)[int(start) : int(end)]

    def file_of(self, state: State, *, is_immutable: bool = False) -> Path:
        """The path of a state's copy. Raises GoneError if the copy is trimmed, or changed through a link."""
        path = self._find(state.copy) if state.copy else None
        if path and (is_immutable or State.unhashed(path.lstat()).content == state.content):
            return path
        raise GoneError

    def keep_snapshot(self, snapshot: Snapshot) -> str:
        return self.keep(snapshot.encode())

    def read_snapshot(self, blob: str) -> Snapshot:
        return Snapshot.decode(self.read(blob))

    @contextmanager
    def untrimmed(self) -> Iterator[None]:
        """Put off trims, for work that can pin what it stores only at its end."""
        with self._trimming:
            self._holds += 1
        try:
            yield
        finally:
            with self._trimming:
                self._holds -= 1

    def trim(self, limit: int, needed: Callable[[], Container[str]]) -> None:
        """Delete spare entries and then the oldest, until the rest fit in `limit`.

        Measuring is slow, so a trim leaves some room free, and the next waits until that room may be used up.
        """
        slack = limit // _SLACK
        with self._trimming:
            if self._holds or (self._added < slack and limit == self._trimmed_to):
                return
            self._added, self._trimmed_to, room = 0, limit, limit - slack
            pinned = needed()
            for folder in (self._main, self._spare):
                files = sorted(
                    _files_in(folder), key=lambda file: (file[0] not in pinned, -file[1].st_ctime_ns)
                )
                for name, info in files:
                    # A link to a file that is still in use takes no room.
                    room -= disk_bytes(info) if info.st_nlink == 1 else 0
                    if room < 0 and name not in pinned:
                        (folder / name).unlink(missing_ok=True)

    def _name_for(self, info: os.stat_result) -> tuple[str, bool]:
        """The name of the archive's link to a file and True, or a free name and False. Inodes get reused."""
        names = (f"{State.unhashed(info).content}-{info.st_ino}-{number}" for number in count())
        while path := self._find(name := next(names)):
            if os.path.samestat(path.lstat(), info):
                return name, True
        return name, False

    def _find(self, name: str) -> Path | None:
        return next((path for path in (self._main / name, self._spare / name) if os.path.lexists(path)), None)

    def _draft(self, spare: bool) -> Path:
        folder = self._spare if spare else self._main
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder / f"draft{secrets.token_hex(6)}"


def disk_bytes(info: os.stat_result) -> int:
    return max(info.st_blocks * 512, BLOCK_BYTES)


def _files_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield entry.name, entry.stat(follow_symlinks=False)


def signature(info: os.stat_result | None) -> Signature:
    return (info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns) if info and is_file(info) else None


@dataclass(frozen=True)
class FileStates:
    """Reads, keeps and restores the states of a checkout's files. Every method may block."""

    tree: Tree
    archive: Archive

    def now(self, path: str, info: os.stat_result | None) -> State | None:
        """A file's present state. Small content is kept as spare, for a three-way undo after later edits."""
        if info is None or not is_file(info):
            return None
        if not is_hashed(path, info):
            return State.unhashed(info)
        return State(mode_of(info), self.archive.keep(self.tree.read(path, info), spare=True))

    def keep(
        self, path: str, info: os.stat_result, *, link: bool, spare: bool, sync: bool = False
    ) -> tuple[State, int]:
        """Archive a file. Returns its state and the disk bytes used. Raises OSError."""
        if is_hashed(path, info):
            blob = self.archive.keep(self.tree.read(path, info), spare=spare, sync=sync)
            return State(mode_of(info), blob), disk_bytes(info)
        # Another link may yet be written through, unless it is from a package manager's store.
        link = is_object(path) or (link and (info.st_nlink == 1 or is_built(path)))
        return self.archive.keep_file(self.tree, path, info, link=link, spare=spare)

    def is_now(self, path: str, state: State | None) -> bool:
        info = self.tree.stat(path)
        if info is None or not is_file(info) or state is None:
            return state is None and (info is None or not is_file(info))
        if not state.is_hashed:
            return State.unhashed(info) == state
        is_alike = mode_of(info) == state.mode and info.st_size <= _MAX_HASHED_IN_FORMAT_4
        return is_alike and blob_id(self.tree.read(path, info)) == state.content

    def can_restore(self, path: str, state: State) -> bool:
        try:
            _ = self.archive.content_of(state) if state.is_hashed else self._copy_of(path, state)
        except GoneError:
            return False
        return True

    def put(self, path: str, state: State | None) -> None:
        if state is None:
            self.tree.remove(path)
        elif state.is_hashed:
            self.tree.write(path, state.mode, self.archive.content_of(state))
        else:
            self.tree.write_from(path, state.mode, self._copy_of(path, state), link=True)

    def _copy_of(self, path: str, state: State) -> Path:
        # Git updates an object's mtime whenever it would write the object again.
        return self.archive.file_of(state, is_immutable=is_object(path))


def is_hashed(path: str, info: os.stat_result) -> bool:
    """Whether a file is kept by its content's hash, and not as a copy or a link."""
    if stat.S_ISLNK(info.st_mode):
        return True
    is_small = info.st_size <= MAX_HASHED_BYTES and bool(info.st_mode & stat.S_IRUSR)
    return is_small and not is_built(path) and not is_object(path)
