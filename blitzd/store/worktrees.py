"""The worktrees that Blitz has made and not removed."""

from typing import NamedTuple

from blitz.v1.types_pb2 import Checkout
from blitzd.store.database import Database
from blitzd.store.feed import Feed

_SELECT = "SELECT path, workspace, name, branch, base, run FROM worktrees"


class Entry(NamedTuple):
    checkout: Checkout
    run: str
    """The latest to work in it."""


class WorktreeTable:
    def __init__(self, database: Database, feed: Feed) -> None:
        self._database = database
        self._feed = feed

    async def all(self) -> list[Entry]:
        """The last to be worked in comes first."""
        return await self._entries(f"{_SELECT} ORDER BY rowid DESC")

    async def at(self, path: str) -> Entry | None:
        return next(iter(await self._entries(f"{_SELECT} WHERE path = ?", path)), None)

    async def record(self, checkout: Checkout, run: str) -> None:
        row = (checkout.path, checkout.workspace, checkout.name, checkout.branch, checkout.base, run)
        await self._database.write(("INSERT OR REPLACE INTO worktrees VALUES (?, ?, ?, ?, ?, ?, 0)", row))

    async def settle(self, path: str, settled: bool) -> None:
        await self._database.write(("UPDATE worktrees SET settled = ? WHERE path = ?", (settled, path)))
        self._feed.wake_lists()

    async def forget(self, path: str) -> None:
        await self._database.write(("DELETE FROM worktrees WHERE path = ?", (path,)))
        self._feed.wake_lists()

    async def _entries(self, sql: str, *parameters: object) -> list[Entry]:
        return [
            Entry(Checkout(path=path, workspace=workspace, name=name, branch=branch, base=base), run)
            for path, workspace, name, branch, base, run in await self._database.read(sql, *parameters)
        ]
