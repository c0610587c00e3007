"""The worktrees that Blitz has made and not removed."""

from typing import NamedTuple

from blitz.v1.types_pb2 import Checkout, Run
from blitzd.store.database import Database
from blitzd.store.feed import Feed

_SELECT = "SELECT path, workspace, name, branch, base, run FROM worktrees"
# The row is made anew, since its rowid orders the list. A result holds for as long as its command does.
_RECORD = """
    INSERT OR REPLACE INTO worktrees
    SELECT ?1, ?2, ?3, ?4, ?5, ?6, 0, coalesce(?7, check_command, ''),
        coalesce(check_tree, ''), coalesce(check_passed, 0), coalesce(check_output, '')
    FROM (SELECT 1) LEFT JOIN worktrees ON path = ?1 AND coalesce(?7, check_command) = check_command
"""


class Entry(NamedTuple):
    checkout: Checkout
    run: str
    """The latest to work in it."""


class CheckResult(NamedTuple):
    command: str = ""
    """Empty if the worktree has no check."""
    tree: str = ""
    """The git tree that it ran on. Empty if none is known."""
    passed: bool = False
    output: str = ""
    """The end of a failure's."""


class WorktreeTable:
    def __init__(self, database: Database, feed: Feed) -> None:
        self._database = database
        self._feed = feed

    async def all(self) -> list[Entry]:
        """The last to be worked in comes first."""
        return await self._entries(f"{_SELECT} ORDER BY rowid DESC")

    async def at(self, path: str) -> Entry | None:
        return next(iter(await self._entries(f"{_SELECT} WHERE path = ?", path)), None)

    async def record(self, checkout: Checkout, run: str, check: str | None = None) -> None:
        """With no `check` command, it keeps the one that it has."""
        row = (checkout.path, checkout.workspace, checkout.name, checkout.branch, checkout.base, run, check)
        await self._database.write((_RECORD, row))

    async def check(self, path: str) -> CheckResult:
        sql = "SELECT check_command, check_tree, check_passed, check_output FROM worktrees WHERE path = ?"
        for command, tree, passed, output in await self._database.read(sql, path):
            return CheckResult(command or "", tree, bool(passed), output)
        return CheckResult()

    async def record_check(self, path: str, result: CheckResult) -> None:
        columns = "check_command = ?, check_tree = ?, check_passed = ?, check_output = ?"
        await self._database.write((f"UPDATE worktrees SET {columns} WHERE path = ?", (*result, path)))

    async def fill_in_checks(self) -> None:
        """The part of a migration that SQL can't do, since a run's record is a protobuf message."""
        sql = "SELECT path, record FROM worktrees LEFT JOIN runs ON id = run WHERE check_command IS NULL"
        for path, record in await self._database.read(sql):
            await self.record_check(path, CheckResult(Run.FromString(record or b"").check.command))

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
