"""Changing files in a folder that sandboxed commands can write.

This runs outside the sandbox while other commands may be moving things, so it follows no link.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from blitzd.core.drafts import draft_beside

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def unlock(folder: Path) -> None:
    """A command may have taken the owner's rights away, to keep what it planted from being removed."""
    # Python raises the other two where the system can't change a mode without following a link.
    with contextlib.suppress(OSError, NotImplementedError, ValueError), _opened(folder.parent) as parent:
        mode = os.lstat(folder.name, dir_fd=parent).st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder.name, mode | stat.S_IRWXU, dir_fd=parent, follow_symlinks=False)


def remove(path: Path) -> None:
    with contextlib.suppress(OSError), _opened(path.parent) as parent:
        if stat.S_ISDIR(os.lstat(path.name, dir_fd=parent).st_mode):
            shutil.rmtree(path.name, dir_fd=parent)
        else:
            os.unlink(path.name, dir_fd=parent)


def read(path: Path) -> bytes:
    """Raises OSError for all but a plain file."""
    with _opened(path.parent) as parent:
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with os.fdopen(descriptor, "rb") as file:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{path} is not a plain file")
        return file.read()


def write(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Put a new file in the place of whatever is at `path`, making the folders above it. Raises OSError."""
    with _opened(path.parent, make=True) as parent, draft_beside(path) as beside:
        draft = beside.name
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        try:
            os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        except IsADirectoryError:
            shutil.rmtree(path.name, dir_fd=parent)
            os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)


def link(path: Path, target: Path) -> None:
    """Make `path` a link to `target`, unless it is one."""
    with contextlib.suppress(OSError):
        if path.readlink() == target:
            return
    remove(path)
    with contextlib.suppress(OSError), _opened(path.parent, make=True) as parent:
        os.symlink(target, path.name, dir_fd=parent)


@contextlib.contextmanager
def _opened(folder: Path, *, make: bool = False) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        descriptor = None
        for name in folder.parts:
            if make and descriptor is not None:
                with contextlib.suppress(OSError):
                    os.mkdir(name, dir_fd=descriptor)
            descriptor = os.open(name, _FOLDER, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        assert descriptor is not None
        yield descriptor
