"""The files of a checkout, reached without following any link. Every method may block."""

import errno
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from blitzd.fs.cloning import copy_into
from blitzd.fs.files import draft_beside
from blitzd.undo.changes import LINK, NO_FOLDER

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_ENTER = stat.S_IRUSR | stat.S_IXUSR
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class Tree:
    """A path is relative to the root, or absolute."""

    root: Path

    def stat(self, path: str) -> os.stat_result | None:
        try:
            with self._open_parent(path) as (folder, name):
                return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise

    def folder_mode(self, path: str) -> int:
        with suppress(OSError):
            if (info := self.stat(path)) and stat.S_ISDIR(info.st_mode):
                return info.st_mode
        return NO_FOLDER

    @contextmanager
    def made_readable(self, folders: Iterable[str]) -> Iterator[dict[str, int]]:
        """Make readable for a while the folders that their owner can't enter. Yields their true modes."""
        closed: dict[str, int] = {}
        try:
            for name in sorted(folders):
                with suppress(OSError):
                    if is_unreadable(mode := self.folder_mode(name)):
                        self.make_folder(name, mode | _ENTER)
                        closed[name] = mode
            yield closed
        finally:
            for name, mode in reversed(closed.items()):
                with suppress(OSError):
                    self.make_folder(name, mode)

    def read(self, path: str, info: os.stat_result) -> bytes:
        """A file's content, or where a link leads."""
        if stat.S_ISLNK(info.st_mode):
            with self._open_parent(path) as (folder, name):
                return os.fsencode(os.readlink(name, dir_fd=folder))
        with self.opened(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
            return file.read()

    def read_neighbours(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """The content of regular files that are all in one folder. Leaves out those that can't be read."""
        if not paths:
            return
        with suppress(OSError), self._open_parent(paths[0]) as (folder, _):
            for path in paths:
                with (
                    suppress(OSError),
                    io.FileIO(os.open(path.rpartition("/")[2], _READ, dir_fd=folder)) as file,
                ):
                    yield path, file.readall()

    @contextmanager
    def opened(self, path: str) -> Iterator[int]:
        with self._open_parent(path) as (folder, name):
            descriptor = os.open(name, _READ, dir_fd=folder)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def walk(
        self, path: str, skips: Callable[[str], bool] = lambda _: False
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Everything below a folder ("" is the root). A folder for which `skips` is true is not entered."""
        for entry, info in self.stats_in(path).items():
            yield (name := f"{path}/{entry}" if path else entry), info
            if stat.S_ISDIR(info.st_mode) and not skips(name):
                yield from self.walk(name, skips)

    def stats_in(self, path: str) -> dict[str, os.stat_result]:
        """A folder's entries by their bare names. Empty if it can't be read."""
        stats = {}
        with suppress(OSError):
            folder = os.open(self.root / path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                for name in os.listdir(folder):  # noqa: PTH208
                    try:
                        stats[name] = os.lstat(name, dir_fd=folder)
                    except OSError:
                        continue
            finally:
                os.close(folder)
        return stats

    def link_out(self, path: str, link: Path) -> bool:
        """Hard-link a file to `link`. False where the file system or the file's owner does not allow that."""
        with suppress(OSError), self._open_parent(path) as (folder, name):
            os.link(name, link, src_dir_fd=folder, follow_symlinks=False)
            return True
        return False

    def write(self, path: str, mode: int, content: bytes) -> None:
        with self._replacing(path) as (folder, draft):
            if stat.S_ISLNK(mode):
                os.symlink(content, draft, dir_fd=folder)
                return
            with os.fdopen(_new_file(folder, draft), "wb") as file:
                file.write(content)
                file.flush()
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
                os.fsync(file.fileno())

    def write_from(self, path: str, mode: int, source: Path, *, link: bool) -> None:
        """Replace a file with a copy of `source`, or a hard link to it. The file gets the source's mtime."""
        with self._replacing(path) as (folder, draft):
            with suppress(OSError):
                if link and source.stat().st_nlink == 1:
                    source.chmod(stat.S_IMODE(mode))
                    os.link(source, draft, dst_dir_fd=folder)
                    return
            with source.open("rb") as original, os.fdopen(_new_file(folder, draft), "wb") as file:
                info = os.fstat(original.fileno())
                copy_into(original.fileno(), file.fileno())
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
                os.utime(file.fileno(), ns=(info.st_atime_ns, info.st_mtime_ns))

    def make_folder(self, path: str, mode: int) -> None:
        with self._open_parent(path, create=True) as (folder, name):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            if stat.S_ISDIR(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)

    def remove(self, path: str) -> None:
        with self._open_parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def remove_folder(self, path: str) -> None:
        with self._open_parent(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)

    @contextmanager
    def _replacing(self, path: str) -> Iterator[tuple[int, str]]:
        """Yields the parent's descriptor and a name for a draft in it. The draft then replaces `path`."""
        with self._open_parent(path, create=True) as (folder, name), draft_beside(self.root / path) as draft:
            yield folder, draft.name
            if (info := self.stat(path)) and stat.S_ISDIR(info.st_mode):
                for empty, _ in reversed(list(self.walk(path))):
                    self.remove_folder(empty)
                os.rmdir(name, dir_fd=folder)
            os.replace(draft.name, name, src_dir_fd=folder, dst_dir_fd=folder)

    @contextmanager
    def _open_parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Yields the descriptor of a path's parent folder, and the path's last name."""
        *steps, name = path.lstrip("/").split("/")
        folder = os.open("/" if path.startswith("/") else self.root, _FOLDER)
        try:
            for step in steps:
                if create:
                    with suppress(OSError):
                        os.mkdir(step, dir_fd=folder)
                above, folder = folder, os.open(step, _FOLDER, dir_fd=folder)
                os.close(above)
            yield folder, name
        finally:
            os.close(folder)


def is_file(info: os.stat_result) -> bool:
    return stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)


def is_unreadable(mode: int) -> bool:
    return stat.S_ISDIR(mode) and mode & _ENTER != _ENTER


def mode_of(info: os.stat_result) -> int:
    return LINK if stat.S_ISLNK(info.st_mode) else info.st_mode


def _new_file(folder: int, name: str) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
