"""Telling whether a file or folder has changed, without reading it. Call it in a thread."""

import os
import time
from collections.abc import Hashable
from pathlib import Path

COARSEST_TICK_SECONDS = 3
"""File times move in ticks, so a change just after a look may leave the time as it was."""
_USUAL_TICK_NS = 20_000_000
# Some shared file systems never update a folder's times.
_REMEMBERED_SECONDS = 300

Stamp = tuple[int, int, int]
"""The inode, the time of the last change, and the size."""


def stamp_of(path: str | Path) -> Stamp | None:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size


def is_settled(stamp: Stamp | None) -> bool:
    """Whether any later change will give another stamp."""
    return stamp is not None and time.time_ns() - stamp[1] > COARSEST_TICK_SECONDS * 10**9


def cache_key(stamp: Stamp | None) -> Hashable | None:
    """For what is read from a path with this stamp. None if that must not be remembered."""
    return (stamp, int(time.monotonic() / _REMEMBERED_SECONDS)) if is_settled(stamp) else None


def has_changed(path: str, stamps: dict[str, Stamp | None]) -> bool:
    """Whether the path exists and differs from its entry in `stamps`, which this updates."""
    stamp, before = stamp_of(path), stamps.get(path)
    stamps[path] = stamp if stamp and abs(time.time_ns() - stamp[1]) >= _USUAL_TICK_NS else None
    return stamp is not None and stamp != before
