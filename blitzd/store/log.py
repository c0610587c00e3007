"""The store as a whole: ids, and the journals of sessions."""

from pathlib import Path
from typing import Literal, Self

from blitz.errors import NotFoundError
from blitz.paths import Home
from blitzd.store.database import Database
from blitzd.store.feed import Feed
from blitzd.store.journal import Fold, Journal
from blitzd.store.queries import Queries


class Store:
    def __init__(self, database: Database, counters: dict[str, int]) -> None:
        self.database = database
        self.queries = Queries(database)
        self.feed = Feed()
        self._counters = counters

    @classmethod
    async def open(cls, path: Path) -> Self:
        database = await Database.open(path)
        try:
            counters = dict(await database.read("SELECT kind, last FROM counters"))
        except BaseException:
            await database.close()
            raise
        # A database that is new, or restored from a backup, does not know of every session's folder.
        counters["s"] = max(counters.get("s", 0), _last_folder(Home(path.parent)))
        return cls(database, counters)

    def new_id(self, kind: Literal["s", "run", "task", "req", "note", "art"]) -> str:
        """The next id of a kind. The count is stored no later than anything that uses it."""
        self._counters[kind] = number = self._counters.get(kind, 0) + 1
        self.database.write(("INSERT OR REPLACE INTO counters VALUES (?, ?)", (kind, number)))
        return f"{kind}-{number}"

    def new_journal(self, folds: list[Fold]) -> Journal:
        return Journal(self.new_id("s"), self.database, self.feed, folds)

    async def load_journal(self, session: str, folds: list[Fold]) -> Journal:
        # An earlier journal of this session may have left writes in the queue.
        await self.database.write()
        journal = Journal(session, self.database, self.feed, folds)
        async for event in self.queries.whole_log(session):
            journal.fold(event)
        if not journal.seq:
            raise NotFoundError(f"{session} has been deleted. See `blitz sessions list`.")
        return journal

    async def delete_session(self, session: str) -> None:
        await self.database.write(("DELETE FROM sessions WHERE id = ?", (session,)))
        self.feed.committed(session)


def _last_folder(home: Home) -> int:
    numbers = (folder.name.removeprefix("s-") for folder in home.session("s-1").parent.glob("s-*"))
    return max((int(number) for number in numbers if number.isdecimal()), default=0)
