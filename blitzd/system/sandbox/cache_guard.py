"""Letting a command add to the package caches that all projects share, and change nothing that is in them."""

import ctypes
import os
import re
import stat
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blitzd.system.sandbox.traps import Act, RefusedWriteError, WriteObserver

_CLOCK_OF_FILES = 5
"""Linux's CLOCK_REALTIME_COARSE."""
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")

# Each of these is searched for in a path within its cache, with a slash in front.
_UNPACKED = re.compile(r"^/((src|checkouts)/[^/]+/[^/]+|archive-v\d+/[^/]+|.*?[^/]@v\d[^/]*)(?=/)")
"""A package's own folder, where even a new file would change what is built."""
_HARMLESS = re.compile(r"/\.lock$|/__pycache__(/|$)")
_SCRATCH = re.compile(
    r"lock$|\.(lck|tmp|part|partial|log|lastUpdated)$|/(\.?te?mp|\.tmp[^/]*|\.locks|[^/]*-SNAPSHOT)/"
    r"|^/(db|cache/vcs|gen|v\d+/(projects|links)|(builds|environments|git|sdists)-v\d+)/|-(wal|shm|journal)$"
)
_BOOKKEEPING = re.compile(
    r"^/((?!content)[a-z-]+-v\d+|(v\d+/)?index|http|selfcheck|repositories|repo|metadata)/"
    r"|/(list|latest|trim\.txt|testexpire\.txt|README|CACHEDIR\.TAG|\w+_cache_v\d|[0-9a-f]{64}-a)$"
    r"|/(maven-metadata[^/]*|_remote\.repositories|resolver-status\.properties)$"
    r"|(index|registry|telemetry|metadata)\.(json|db)$|\.npm$"
)
"""What a package manager writes again as it goes."""


@dataclass(frozen=True)
class CacheGuard:
    """A `WriteObserver` for one command. Other changes are passed on to `rest`."""

    folders: Sequence[str]
    rest: WriteObserver | None
    _since: int = field(default_factory=lambda: time.clock_gettime_ns(_CLOCK_OF_FILES))

    def before(self, act: Act, path: str, target: str = "") -> None:
        self._check(act, path)
        if target:
            self._check(act if act is Act.EXCHANGE else Act.WRITE, target)
        if self.rest:
            self.rest.before(act, path, target)

    def settle(self) -> bool:
        return self.rest is not None and self.rest.settle()

    def _check(self, act: Act, path: str) -> None:
        folder = next((each for each in self.folders if path.startswith(f"{each}/")), None)
        if folder and self._would_change(act, folder, path):
            raise RefusedWriteError(
                f"{path} is in a package cache that all of the user's projects share. A command can add "
                "packages there, and can't change or delete any. To patch one, copy it into the project."
            )

    def _would_change(self, act: Act, folder: str, path: str) -> bool:
        name, found = path[len(folder) :], _stat(path)
        if _HARMLESS.search(name) or (found and act in (Act.LINK, Act.MKDIR)):
            return False
        if package := _UNPACKED.search(name):
            return self._is_old(folder + package[0]) or self._is_old(path)
        if _SCRATCH.search(name) or (act in (Act.WRITE, Act.CHMOD) and _BOOKKEEPING.search(name)):
            return False
        if found and stat.S_ISDIR(found.st_mode):
            return act in (Act.MOVE, Act.EXCHANGE) and any(
                self._would_change(act, folder, str(each)) for each in Path(path).iterdir()
            )
        return self._is_old(path)

    def _is_old(self, path: str) -> bool:
        # The time of the last change also moves with a `touch` or a new link.
        return (found := _stat(path)) is not None and (_birth_ns(path) or found.st_ctime_ns) < self._since


def _birth_ns(path: str) -> int:
    """0 where the C library or the file system does not tell."""
    found = ctypes.create_string_buffer(_STATX.size)
    statx = getattr(ctypes.CDLL(None), "statx", None)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
        return 0
    known, seconds, nanoseconds = _STATX.unpack(found.raw)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else 0


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
