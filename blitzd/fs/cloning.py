"""Copying a file so that it shares the original's blocks, where the file system can. Call it in a thread."""

import ctypes
import errno
import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path

_FICLONE = 0x40049409
_AT_FDCWD = -2
_CHUNK_BYTES = 1024 * 1024


def clone(source: int, copy: Path) -> bool:
    """Make `copy` from an open file. Says whether the two share their blocks."""
    if sys.platform == "darwin" and ctypes.CDLL(None).fclonefileat(source, _AT_FDCWD, bytes(copy), 0) == 0:
        return True
    descriptor = os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        return copy_into(source, descriptor)
    finally:
        os.close(descriptor)


def copy_into(source: int, target: int) -> bool:
    """Copy into a new file, skipping holes. Returns whether the two share their blocks."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source)
            return True
    size, at = os.fstat(source).st_size, 0
    with open(target, "wb", closefd=False) as file:
        while (at := _next_data(source, at, size)) < size and (chunk := os.pread(source, _CHUNK_BYTES, at)):
            file.seek(at)
            at += file.write(chunk)
        file.truncate(size)
    return False


def _next_data(source: int, at: int, size: int) -> int:
    try:
        return os.lseek(source, at, os.SEEK_DATA)
    except OSError as error:
        return size if error.errno == errno.ENXIO else at
