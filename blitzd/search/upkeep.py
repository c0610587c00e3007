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
from blitzd.search import passages
from blitzd.search.changes import EVERYTHING, Changes
from blitzd.store.recollection import SHELF, Recollection
from blitzd.store.search_index import SearchIndex
from blitzd.system.walking import walk

MOST_FILES = 500_000

_SLICE_SECONDS = 0.25


@dataclass(frozen=True)
class Territory:
    """What one index covers."""

    root: Path
    past: Recollection
    shunned: frozenset[str]
    """Paths from the root that hold Blitz's own state, or credentials."""


class Upkeep:
    def __init__(self, index: SearchIndex, territory: Territory) -> None:
        self._index = index
        self._territory = territory
        self._changes = Changes(territory.root)
        self._suspects: set[str] = set()
        self._breathed = time.monotonic()
        self.unread: dict[str, None] = {}
        """The files that are new or changed. The last is read first."""
        self.is_overfull = False

    def notice(self) -> None:
        """Take note of all that has changed until now, for `catch_up`."""
        self._suspects |= {SHELF, *self._changes.take()}

    async def catch_up(self) -> None:
        while self._suspects or self.unread:
            if suspects := self._suspects:
                self._suspects = set()
                await self._recollect()
                await self._survey(suspects - {SHELF})
            else:
                name, _ = self.unread.popitem()
                self._index.put(name, *await passages.read(self._territory.root, name))
            await self._breathe()
        self._index.commit()

    async def _recollect(self) -> None:
        past = self._territory.past
        known, present = self._index.stamps(SHELF), past.stamps()
        for name in known.keys() - present.keys():
            self._index.remove(name)
        for name, stamp in present.items() - known.items():
            self._index.put(name, stamp, past.passages(name))
            await self._breathe()

    async def _survey(self, suspects: set[str]) -> None:
        if not suspects:
            return
        known = {name: stamp for each in suspects for name, stamp in self._index.stamps(each).items()}
        self.unread = {name: None for name in self.unread if not _is_within(name, suspects)}
        self.is_overfull &= EVERYTHING not in suspects
        changed = []
        for number, (name, status) in enumerate(self._files(suspects)):
            if number == MOST_FILES:
                self.is_overfull = True
                break
            if known.pop(name, None) != passages.stamp_of(name, status):
                changed.append(name)
            await self._breathe()
        for name in known:
            self._index.remove(name)
            await self._breathe()
        # While a large workspace is being read, what is near its top tells the most. PDFs are slow.
        changed.sort(key=lambda name: (passages.kind_of(name) is SearchKind.PDF, name.count("/")))
        self.unread |= dict.fromkeys(reversed(changed))

    def _files(self, suspects: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        root, shunned = self._territory.root, self._territory.shunned
        on_the_way = {above for each in suspects for above in _lineage(each)}

        def enter(folder: str) -> bool:
            name = folder.rstrip("/")
            if name in shunned:
                return False
            if is_suspect := _is_within(name, suspects):
                self._changes.watch(folder)
            return is_suspect or name in on_the_way

        enter("")
        with suppress(OSError):
            for entry in walk(root, root, enter):
                if not entry.is_folder and entry.path not in shunned and _is_within(entry.path, suspects):
                    with suppress(OSError):
                        if stat.S_ISREG((status := os.lstat(f"{root}/{entry.path}")).st_mode):
                            yield entry.path, status

    async def _breathe(self) -> None:
        """Now and then, keep what is done and let a search be answered."""
        if time.monotonic() - self._breathed > _SLICE_SECONDS:
            self._index.commit()
            await asyncio.sleep(0.001)
            self._breathed = time.monotonic()


def _is_within(name: str, suspects: set[str]) -> bool:
    return EVERYTHING in suspects or not suspects.isdisjoint(_lineage(name))


def _lineage(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]
