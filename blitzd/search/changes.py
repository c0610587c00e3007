"""Which paths of a workspace may have changed since the last look.

This uses inotify directly. The kernel has queued an event by the time a write returns, and says when it
has dropped some. watchfiles passes events on later, from a thread, and is silent about those that were lost.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from blitzd.fs.git_folders import exclude_file

EVERYTHING = ""

# From <sys/inotify.h>: MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF and
# MOVE_SELF; then ONLYDIR and DONT_FOLLOW.
_EVENTS = 0xFCE | 0x3000000
_OVERFLOW, _UNWATCHED = 0x4000, 0x8000
_HEADER = struct.Struct("iIII")
# On other file systems, such as network ones, a file can change without the kernel's knowledge.
_LOCAL = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


class Changes:
    """Watches a workspace's folders. Where that is not possible, `take` always returns EVERYTHING."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._last_unwatched_state: object = None
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._inotify_fd = -1
        if sys.platform == "linux" and _is_local(root):
            self._inotify_fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, folder: str) -> None:
        """Call it before listing the folder, so that no change falls between the two."""
        if self._inotify_fd < 0:
            return
        watch = self._libc.inotify_add_watch(self._inotify_fd, bytes(self._root / folder), _EVENTS)
        if watch >= 0:
            self._folders[watch] = folder
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
            # The user's watches have run out, and other programs need them too.
            os.close(self._inotify_fd)
            self._inotify_fd = -1

    def take(self) -> set[str]:
        """The paths that changed since the last call. Each also stands for everything below it."""
        changed = set(self._drain()) if self._inotify_fd >= 0 else {EVERYTHING}
        before, self._last_unwatched_state = self._last_unwatched_state, self._unwatched_state()
        return {EVERYTHING} if EVERYTHING in changed or before != self._last_unwatched_state else changed

    def _unwatched_state(self) -> list[object]:
        state: list[object] = []
        with suppress(OSError):
            state.append(self._root.stat().st_ino)
            excludes = exclude_file(self._root).stat()
            state += [excludes.st_ctime_ns, excludes.st_size]
        return state

    def _drain(self) -> Iterator[str]:
        with suppress(BlockingIOError):
            while events := os.read(self._inotify_fd, 2**16):
                end = 0
                while end < len(events):
                    watch, mask, _, size = _HEADER.unpack_from(events, end)
                    end += _HEADER.size + size
                    name = os.fsdecode(events[end - size : end].rstrip(b"\0"))
                    if mask & _OVERFLOW:
                        yield EVERYTHING
                    elif (folder := self._folders.get(watch)) is not None:
                        yield folder.rstrip("/") if name in ("", ".gitignore") else folder + name
                    if mask & _UNWATCHED:
                        self._folders.pop(watch, None)


def _is_local(root: Path) -> bool:
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    own = next((types[above] for above in (root, *root.parents) if above in types), "")
    return {own, *(kind for point, kind in types.items() if point.is_relative_to(root))} <= _LOCAL
