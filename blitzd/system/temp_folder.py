"""The size of a session's temp folder, and clearing it of what a runaway command wrote. All of it blocks."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from blitzd.system import nofollow
from blitzd.system.paths import real
from blitzd.system.usage import BLOCK_BYTES

# An empty file takes an inode, and a disk can run out of those too.
_MIN_ENTRY_BYTES = 4096
_FEW_ENTRIES = 200
# About 50 times what it takes to look at one.
_REST_SECONDS_PER_ENTRY = 0.0003


class TempFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes = self._entries = self._free = 0
        self._walked = 0.0

    def size(self, limit: int) -> int:
        """Exact if over `limit`. A folder of many files is walked only if it may be, or now and then."""
        free = free_bytes(self.path)
        # It has grown by no more than the disk has lost, unless something else was deleted meanwhile.
        may_be_over = self._bytes + max(self._free - free, 0) > limit
        has_rested = time.monotonic() - self._walked > self._entries * _REST_SECONDS_PER_ENTRY
        if may_be_over or has_rested or self._entries < _FEW_ENTRIES:
            sizes = [_size(found) for _, found in self._walk()]
            self._bytes, self._entries, self._free = sum(sizes), len(sizes), free
            self._walked = time.monotonic()
        return self._bytes

    def written_since(self, moment: float) -> int:
        return sum(size for size, _ in self._files_since(moment))

    def clear_since(self, moment: float, limit: int) -> None:
        """Delete the bulk of what was written since `moment`, largest first, and get back under `limit`.

        The small files that this spares may be another command's.
        """
        files = sorted(self._files_since(moment), reverse=True)
        excess = max(sum(size for size, _ in files) * 9 // 10, self.size(0) - limit)
        for size, name in files:
            if excess <= 0:
                break
            nofollow.unlock(Path(name).parent)
            nofollow.remove(Path(name))
            excess -= size

    def _files_since(self, moment: float) -> list[tuple[int, str]]:
        # Not mtime, which tar and cp set back. Folders stay: another sandbox may have a mount on one.
        return [
            (_size(found), name)
            for name, found in self._walk()
            if found.st_ctime >= moment and stat.S_ISREG(found.st_mode)
        ]

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        folders = [str(real(self.path))]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with suppress(OSError):
                        found = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(found.st_mode):
                            folders.append(entry.path)
                        yield entry.path, found


def free_bytes(path: Path) -> int:
    """On the disk where `path` is, or would be made."""
    try:
        return shutil.disk_usage(path).free
    except OSError:
        return free_bytes(path.parent) if path != path.parent else 0


def _size(found: os.stat_result) -> int:
    names = max(found.st_nlink, 1) if stat.S_ISREG(found.st_mode) else 1
    return max(found.st_blocks * BLOCK_BYTES // names, _MIN_ENTRY_BYTES)
