"""Parsed files, kept until they change."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from blitz.text import sendable
from blitzd.library.front_matter import UnreadableError, as_name, read_bytes

Parsed = TypeVar("Parsed")

_MAX_BYTES = 32 * 2**20
_BYTES_AN_ENTRY = 2048
# Some file systems keep times so coarsely that a second edit this soon would leave the same stamp.
_SETTLED_NS = 2 * 10**9


@dataclass(frozen=True)
class Broken:
    """A file that does not load."""

    name: str
    path: Path
    error: str


@dataclass(frozen=True)
class _Kept(Generic[Parsed]):
    stamp: tuple[int, ...] | None
    content: bytes
    parsed: Parsed


class FileCache(Generic[Parsed]):
    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Path, object], _Kept[Parsed]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def load(self, path: Path, parse: Callable[[bytes, Path], Parsed]) -> Parsed | Broken:
        stamp = _stamp(path)
        kept = self._kept.get((path, parse))
        if not (kept and stamp and kept.stamp == stamp):
            try:
                content = read_bytes(path)
            except UnreadableError as error:
                return Broken(as_name(sendable(path.stem)), path, str(error))
            parsed = kept.parsed if kept and kept.content == content else parse(content, path)
            kept = _Kept(stamp, content, parsed)
        self._keep((path, parse), kept)
        return kept.parsed

    def _keep(self, key: tuple[Path, object], kept: _Kept[Parsed]) -> None:
        with self._lock:
            if earlier := self._kept.pop(key, None):
                self._bytes -= _size(earlier)
            self._kept[key] = kept
            self._bytes += _size(kept)
            while self._bytes > _MAX_BYTES:
                self._bytes -= _size(self._kept.popitem(last=False)[1])


def _size(kept: _Kept[Parsed]) -> int:
    return _BYTES_AN_ENTRY + len(kept.content)


def _stamp(path: Path) -> tuple[int, ...] | None:
    """What changes when the file does. None if that can't be relied on."""
    try:
        found = path.stat()
    except OSError:
        return None
    settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NS
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if settled else None
