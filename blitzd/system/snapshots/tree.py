"""The files of a checkout, reached without following any link. Every method may block."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

MAX_FILE_BYTES = 32 * 2**20
LINK = stat.S_IFLNK | 0o777

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class Tree:
    root: Path

    def stat(self, path: str) -> os.stat_result | None:
        try:
            with self._beside(path) as (folder, name):
                return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise

    def read(self, path: str) -> tuple[int, bytes] | None:
        """The mode and content of a file or link; None for anything else. OSError if it is too large."""
        found = self.stat(path)
        if found is None or not is_file(found):
            return None
        if found.st_size > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
        with self._beside(path) as (folder, name):
            if stat.S_ISLNK(found.st_mode):
                return LINK, os.fsencode(os.readlink(name, dir_fd=folder))
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with os.fdopen(descriptor, "rb") as file:
                return found.st_mode, file.read()

    def write(self, path: str, mode: int, content: bytes) -> None:
        draft = f".blitz-{secrets.token_hex(6)}.tmp"
        with self._beside(path, create=True) as (folder, name):
            try:
                _create(folder, draft, mode, content)
                with suppress(OSError):
                    os.rmdir(name, dir_fd=folder)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def remove(self, path: str) -> None:
        """Delete a file, and the folders that this leaves empty."""
        with self._beside(path) as (folder, name):
            os.unlink(name, dir_fd=folder)
        with suppress(OSError):
            for above in folders_above(path):
                with self._beside(above) as (folder, name):
                    os.rmdir(name, dir_fd=folder)

    @contextmanager
    def _beside(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds a path, and the name in it."""
        *steps, name = path.split("/")
        folder = os.open(self.root, _FOLDER)
        try:
            for step in steps:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=folder)
                above, folder = folder, os.open(step, _FOLDER, dir_fd=folder)
                os.close(above)
            yield folder, name
        finally:
            os.close(folder)


def is_file(found: os.stat_result) -> bool:
    return stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)


def folders_above(path: str) -> list[str]:
    """The nearest first."""
    return [str(above) for above in PurePosixPath(path).parents[:-1]]


def _create(folder: int, name: str, mode: int, content: bytes) -> None:
    if stat.S_ISLNK(mode):
        os.symlink(content, name, dir_fd=folder)
        return
    with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        file.write(content)
        file.flush()
        os.fchmod(file.fileno(), stat.S_IMODE(mode))
        os.fsync(file.fileno())
