"""Bringing an index up to date with its workspace."""

import asyncio
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from blitzd.core.search import SearchKind
from blitzd.fs.walking import walk
from blitzd.search import passages
from blitzd.search.changes import EVERYTHING, Changes
from blitzd.store.search_history import HISTORY_PREFIX, SearchHistory
from blitzd.store.search_index import SearchIndex

MAX_FILES = 500_000

_SLICE_SECONDS = 0.25


@dataclass(frozen=True)
class Coverage:
    """What one index covers."""

    root: Path
    history: SearchHistory
    excluded: frozenset[str]
    """Paths from the root that hold Blitz's own state, or credentials."""


class Updater:
    def __init__(self, index: SearchIndex, coverage: Coverage) -> None:
        self._index = index
        self._coverage = coverage
        self._changes = Changes(coverage.root)
        self._stale: set[str] = set()
        """Paths under which something may have changed."""
        self._yielded_at = time.monotonic()
        self.unread: dict[str, None] = {}
        """New or changed files that are not indexed yet, as an ordered set. The last is read first."""
        self.is_overfull = False

    def notice(self) -> None:
        """Take note of all that has changed until now, for `catch_up`."""
        self._stale |= {HISTORY_PREFIX, *self._changes.take()}

    async def catch_up(self) -> None:
        while self._stale or self.unread:
            if stale := self._stale:
                self._stale = set()
                await self._index_history()
                await self._find_changed(stale - {HISTORY_PREFIX})
            else:
                name, _ = self.unread.popitem()
                self._index.put(name, *await passages.read(self._coverage.root, name))
            await self._yield_if_due()
        self._index.commit()

    async def _index_history(self) -> None:
        history = self._coverage.history
        known, present = self._index.stamps(HISTORY_PREFIX), history.stamps()
        for name in known.keys() - present.keys():
            self._index.remove(name)
        for name, stamp in present.items() - known.items():
            self._index.put(name, stamp, history.passages(name))
            await self._yield_if_due()

    async def _find_changed(self, stale: set[str]) -> None:
        if not stale:
            return
        known = {name: stamp for each in stale for name, stamp in self._index.stamps(each).items()}
        self.unread = {name: None for name in self.unread if not _is_within(name, stale)}
        if EVERYTHING in stale:
            self.is_overfull = False
        changed = []
        for number, (name, status) in enumerate(self._files(stale)):
            if number == MAX_FILES:
                self.is_overfull = True
                break
            if known.pop(name, None) != passages.stamp_of(name, status):
                changed.append(name)
            await self._yield_if_due()
        for name in known:
            self._index.remove(name)
            await self._yield_if_due()
        # Index shallow files first, since they say the most about a workspace, and slow PDFs last.
        changed.sort(key=lambda name: (passages.kind_of(name) is SearchKind.PDF, name.count("/")))
        self.unread |= dict.fromkeys(reversed(changed))

    def _files(self, stale: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        root, excluded = self._coverage.root, self._coverage.excluded
        ancestors = {above for each in stale for above in _with_parents(each)}

        def enter(folder: str) -> bool:
            name = folder.rstrip("/")
            if name in excluded:
                return False
            if is_stale := _is_within(name, stale):
                self._changes.watch(folder)
            return is_stale or name in ancestors

        enter("")
        with suppress(OSError):
            for entry in walk(root, root, enter):
                if not entry.is_folder and entry.path not in excluded and _is_within(entry.path, stale):
                    with suppress(OSError):
                        if stat.S_ISREG((status := os.lstat(f"{root}/{entry.path}")).st_mode):
                            yield entry.path, status

    async def _yield_if_due(self) -> None:
        """Every _SLICE_SECONDS, commit and let a search be answered."""
        if time.monotonic() - self._yielded_at > _SLICE_SECONDS:
            self._index.commit()
            await asyncio.sleep(0.001)
            self._yielded_at = time.monotonic()


def _is_within(name: str, stale: set[str]) -> bool:
    return EVERYTHING in stale or not stale.isdisjoint(_with_parents(name))


def _with_parents(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]
