"""Undoing, after a command, what no mount can prevent in a git folder.

This runs outside the sandbox while other commands may be moving things, so it follows no link.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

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


def restore_link(link: Path, target: Path) -> None:
    with contextlib.suppress(OSError):
        if link.readlink() == target:
            return
    remove(link)
    with contextlib.suppress(OSError), _opened(link.parent) as parent:
        os.symlink(target, link.name, dir_fd=parent)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        descriptor = None
        for name in folder.parts:
            descriptor = os.open(name, _FOLDER, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        assert descriptor is not None
        yield descriptor
