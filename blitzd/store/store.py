"""The store as a whole: ids, and the journals of sessions."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter

from blitz.errors import NotFoundError
from blitz.paths import Home
from blitzd.store.database import Database
from blitzd.store.feed import Feed
from blitzd.store.journal import Journal
from blitzd.store.queries import Queries
from blitzd.store.tables import LiveRuns

IdKind = Literal["s", "run", "task", "merge", "batch", "pr", "req", "note", "art"]

_COUNTS = TypeAdapter(dict[str, int])


class Ids:
    """The counter for each kind of id, kept in the database and copied to a file that outlives it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._copy = database.path.with_suffix(".ids")
        self._counts: dict[str, int] = {}

    @classmethod
    async def load(cls, database: Database) -> Self:
        """Take the highest known counts, since a new or restored database has not seen every id."""
        ids = cls(database)
        with suppress(OSError, ValueError):
            ids._counts = _COUNTS.validate_json(ids._copy.read_bytes())
        stored = await database.read("SELECT kind, last FROM counters")
        for kind, last in [*stored, ("s", _last_session_number(Home(database.path.parent)))]:
            ids._counts[kind] = max(last, ids._counts.get(kind, 0))
        return ids

    def new(self, kind: IdKind) -> str:
        """The next id. Its counter is committed no later than any row that uses the id."""
        self._counts[kind] = number = self._counts.get(kind, 0) + 1
        stored = self._database.write(("INSERT OR REPLACE INTO counters VALUES (?, ?)", (kind, number)))
        stored.add_done_callback(partial(self._write_copy, _COUNTS.dump_json(self._counts)))
        return f"{kind}-{number}"

    def _write_copy(self, counts: bytes, stored: asyncio.Future[None]) -> None:
        if stored.cancelled() or stored.exception():
            return
        # Overwritten in place with no fsync, so it needs no free space and doesn't wait for the disk.
        with suppress(OSError), os.fdopen(os.open(self._copy, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(counts)
            file.truncate()


def _last_session_number(home: Home) -> int:
    numbers = (folder.name.removeprefix("s-") for folder in home.session("s-1").parent.glob("s-*"))
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


class Store:
    def __init__(self, database: Database, ids: Ids) -> None:
        self.database = database
        self.queries = Queries(database)
        self.feed = Feed()
        self.live_runs = LiveRuns(database)
        self._ids = ids

    @classmethod
    async def open(cls, path: Path) -> Self:
        database = await Database.open(path)
        try:
            ids = await Ids.load(database)
        except BaseException:
            await database.close()
            raise
        return cls(database, ids)

    def new_id(self, kind: IdKind) -> str:
        return self._ids.new(kind)

    def journal(self, session: str) -> Journal:
        """An empty journal. For a session that is stored, add its folds and then `replay` it."""
        return Journal(session, self.database, self.feed)

    async def replay(self, journal: Journal) -> None:
        # An earlier journal of this session may have left writes in the queue.
        await self.database.flush()
        async for event in self.queries.whole_log(journal.session):
            journal.fold(event)
        if not journal.seq:
            raise NotFoundError(f"{journal.session} has been deleted. See `blitz sessions list`.")

    async def delete_session(self, session: str) -> None:
        await self.database.write(("DELETE FROM sessions WHERE id = ?", (session,)))
        self.feed.committed(session)
