"""Parsed files, cached until they change."""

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
_BYTES_PER_ENTRY = 2048
# Some file systems keep times so coarsely that a second edit this soon would not change them.
_SETTLED_NS = 2 * 10**9


@dataclass(frozen=True)
class BrokenFile:
    """A file that does not load."""

    name: str
    path: Path
    error: str


@dataclass(frozen=True)
class _CacheEntry(Generic[Parsed]):
    stamp: tuple[int, ...] | None
    content: bytes
    parsed: Parsed


class FileCache(Generic[Parsed]):
    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[Path, object], _CacheEntry[Parsed]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def load(self, path: Path, parse: Callable[[bytes, Path], Parsed]) -> Parsed | BrokenFile:
        stamp = _stamp(path)
        entry = self._entries.get((path, parse))
        if not (entry and stamp and entry.stamp == stamp):
            try:
                content = read_bytes(path)
            except UnreadableError as error:
                return BrokenFile(as_name(sendable(path.stem)), path, str(error))
            parsed = entry.parsed if entry and entry.content == content else parse(content, path)
            entry = _CacheEntry(stamp, content, parsed)
        self._store((path, parse), entry)
        return entry.parsed

    def _store(self, key: tuple[Path, object], entry: _CacheEntry[Parsed]) -> None:
        with self._lock:
            if earlier := self._entries.pop(key, None):
                self._bytes -= _size(earlier)
            self._entries[key] = entry
            self._bytes += _size(entry)
            while self._bytes > _MAX_BYTES:
                self._bytes -= _size(self._entries.popitem(last=False)[1])


def _size(entry: _CacheEntry[Parsed]) -> int:
    return _BYTES_PER_ENTRY + len(entry.content)


def _stamp(path: Path) -> tuple[int, ...] | None:
    """The stat fields that change when the file does. None if the file is missing or too new to tell."""
    try:
        found = path.stat()
    except OSError:
        return None
    settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NS
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if settled else None
