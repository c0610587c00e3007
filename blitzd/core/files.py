"""Reading and writing files without harming them or hanging on them."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO

from blitzd.core.drafts import draft_beside

_SNIFF_BYTES = 8192


def digest(content: bytes) -> str:
    """The `FileVersion.digest` of a file with this content."""
    return hashlib.sha256(content).hexdigest()


def open_regular(path: Path | str) -> BinaryIO:
    """Open a file to read. Raises OSError for a folder, and for a pipe or device, which could block."""
    mode = os.stat(path).st_mode  # noqa: PTH116
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Is a folder" if stat.S_ISDIR(mode) else "Not a regular file", str(path))
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def is_binary(start: bytes) -> bool:
    """Git's test, given the start of a file."""
    return b"\0" in start[:_SNIFF_BYTES]


def holds_text(path: Path | str) -> bool:
    with open_regular(path) as file:
        return not is_binary(file.read(_SNIFF_BYTES))


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Give `path` this content, keeping its mode, owner and links. Its folder must exist.

    Readers see the old content or the new, except where only writing in place can keep all of that.
    `mode` is for a new file.
    """
    path = Path(os.path.realpath(path))
    try:
        old = path.stat()
    except FileNotFoundError:
        _replace(path, content, None, mode)
        return
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    # A rename needs no right to the file itself, so it would go through a read-only one.
    if old.st_nlink == 1 and os.access(path, os.W_OK):
        with contextlib.suppress(PermissionError):
            _replace(path, content, old, 0o600)
            return
    _overwrite(path, content)


def _replace(path: Path, content: bytes, old: os.stat_result | None, mode: int) -> None:
    with draft_beside(path) as draft:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if old:
                os.fchown(descriptor, old.st_uid, old.st_gid)
                shutil.copystat(path, draft)
                os.utime(draft)
            os.fsync(descriptor)
        draft.replace(path)


def _overwrite(path: Path, content: bytes) -> None:
    # Not truncated first, so that a full disk leaves room to put the old content back.
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())
