"""Where snapshots are on disk, and keeping that within its limit. Every method may block."""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path

from blitzd.system.snapshots.archive import Archive
from blitzd.system.snapshots.shadow import Shadow

_SLACK = 16


class Storage:
    def __init__(self, folder: Path) -> None:
        self.archive = Archive(folder / "archive")
        self._checkouts = folder / "checkouts"
        self._shadows: dict[Path, Shadow] = {}
        self._added_to_forgotten = 0
        self._lock = threading.Lock()
        self._trimmed_to: int | None = None

    def shadow_of(self, root: Path) -> Shadow:
        return self._shadow(self._checkouts / hashlib.sha256(bytes(root)).hexdigest()[:16])

    def trim(self, limit: int) -> None:
        """Measuring is slow, so this leaves some room free and does nothing until that may be used up."""
        slack = limit // _SLACK
        added = self.archive.added + sum(shadow.added for shadow in self._shadows.copy().values())
        if added + self._added_to_forgotten < slack and limit == self._trimmed_to:
            return
        self._trimmed_to, self._added_to_forgotten, used = limit, 0, 0
        for folder in sorted(self._checkouts.glob("*"), key=_last_use, reverse=True):
            shadow = self._shadow(folder)
            size = shadow.size()
            if used + size <= limit // 2 or not shadow.discard():
                used += size
        self.archive.trim(limit - slack - min(used, limit // 2))

    def forget_shadows(self) -> None:
        """Their folders stay. None may be in use, since a new Shadow clears out the indexes of calls."""
        with self._lock:
            self._added_to_forgotten += sum(shadow.added for shadow in self._shadows.values())
            self._shadows.clear()

    def _shadow(self, folder: Path) -> Shadow:
        with self._lock:
            if folder not in self._shadows:
                self._shadows[folder] = Shadow(folder)
            return self._shadows[folder]


def _last_use(folder: Path) -> int:
    with suppress(FileNotFoundError):
        return folder.stat().st_mtime_ns
    return 0
