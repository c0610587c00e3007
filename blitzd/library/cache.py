"""Parsed files, kept until they change."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from blitzd.library.agents import Agent, UnreadableError
from blitzd.library.definition import likely_name, parse_agent
from blitzd.library.front_matter import decode, has_front_matter, read_bytes

Parsed = TypeVar("Parsed")

_MAX_BYTES = 32 * 2**20
_BYTES_AN_ENTRY = 2048
# Some file systems keep times so coarsely that a second edit this soon would leave the same stamp.
_SETTLED_NS = 2 * 10**9
_NOTES = {"readme", "license", "changelog", "contributing", "agents", "claude"}


@dataclass(frozen=True)
class Broken:
    name: str
    path: Path
    error: str


@dataclass(frozen=True)
class _Kept(Generic[Parsed]):
    stamp: tuple[int, ...] | None
    content: bytes
    parsed: Parsed


def parse_file(content: bytes, path: Path, *, foreign: bool) -> Agent | Broken | None:
    """None for a README or the like."""
    text = ""
    is_note = path.name.lower().partition(".")[0] in _NOTES
    try:
        text = decode(content, str(path))
        return None if is_note and not has_front_matter(text) else parse_agent(text, path, foreign=foreign)
    except UnreadableError as error:
        return None if is_note and not text else Broken(likely_name(text, path), path, str(error))


def parse_own(content: bytes, path: Path) -> Agent | Broken | None:
    return parse_file(content, path, foreign=False)


def parse_foreign(content: bytes, path: Path) -> Agent | Broken | None:
    return parse_file(content, path, foreign=True)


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
                return Broken(likely_name("", path), path, str(error))
            same = kept is not None and kept.content == content
            kept = _Kept(stamp, content, kept.parsed if kept and same else parse(content, path))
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
    try:
        found = path.stat()
    except OSError:
        return None
    settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NS
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if settled else None
