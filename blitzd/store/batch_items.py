"""Which run has each item of a batch, so that a later batch does not start it again."""

from typing import NamedTuple

from blitzd.store.database import Database


class StartedItem(NamedTuple):
    run: str
    state: str | None
    """An `ItemState`, once a batch has seen the run done. It stands in for a run that is deleted."""


class BatchItems:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, workspace: str, key: str) -> StartedItem | None:
        sql = "SELECT run, state FROM batch_items WHERE (workspace, key) = (?, ?)"
        return next(map(StartedItem._make, await self._database.read(sql, workspace, key)), None)

    async def put(self, workspace: str, key: str, item: StartedItem) -> None:
        await self._database.write(
            ("INSERT OR REPLACE INTO batch_items VALUES (?, ?, ?, ?)", (workspace, key, *item))
        )
