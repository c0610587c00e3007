"""The SQLite file: one writer that commits in groups, and one reader."""

import asyncio
import logging
import sqlite3
from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import aiosqlite

from blitz.errors import BlitzError
from blitzd.store.schema import MIGRATIONS

logger = logging.getLogger(__name__)

Statement = tuple[str, Sequence[object]]


class Database:
    def __init__(self, path: Path, writer: aiosqlite.Connection, reader: aiosqlite.Connection) -> None:
        self._path = path
        self._writer = writer
        self._reader = reader
        self._queued: list[Statement] = []
        self._next_commit: asyncio.Future[None] | None = None
        self._committing: asyncio.Task[None] | None = None
        self.broken: asyncio.Future[BlitzError] = asyncio.get_running_loop().create_future()
        """Set when a write fails. Memory is then ahead of the disk, so the daemon must exit."""

    @classmethod
    async def open(cls, path: Path) -> Self:
        try:
            async with AsyncExitStack() as stack:
                writer = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None))
                await _prepare(writer, path)
                reader = await aiosqlite.connect(path, isolation_level=None)
                stack.pop_all()
        except sqlite3.Error as error:
            raise BlitzError(f"can't open {path}: {error}. To start afresh, move it aside.") from error
        return cls(path, writer, reader)

    async def close(self) -> None:
        if self._committing:
            await self._committing
        await self._reader.close()
        await self._writer.close()

    async def read(self, sql: str, *parameters: object) -> list[Any]:
        """The rows of a query, which sees all that is committed and nothing else."""
        return list(await self._reader.execute_fetchall(sql, parameters))

    def write(self, *statements: Statement) -> asyncio.Future[None]:
        """Queue statements, to be committed in order. Those queued with no await between commit as one.

        The future is set once they are on disk. Cancelling it does not take them back.
        """
        self._queued += statements
        if self._next_commit is None:
            self._next_commit = asyncio.get_running_loop().create_future()
        if self._committing is None:
            self._committing = asyncio.create_task(self._commit_queued())
        return asyncio.shield(self._next_commit)

    async def _commit_queued(self) -> None:
        while committed := self._next_commit:
            statements, self._queued, self._next_commit = self._queued, [], None
            if statements and not self.broken.done():
                await self._commit(statements)
            if self.broken.done():
                committed.set_exception(self.broken.result())
            else:
                committed.set_result(None)
        self._committing = None

    async def _commit(self, statements: list[Statement]) -> None:
        try:
            await self._writer.execute("BEGIN IMMEDIATE")
            for sql, same in groupby(statements, key=lambda statement: statement[0]):
                await self._writer.executemany(sql, [parameters for _, parameters in same])
            await self._writer.execute("COMMIT")
        except Exception as error:
            logger.exception("a commit failed")
            self.broken.set_result(
                BlitzError(f"can't write to {self._path}: {error}. Mend that, then resume your runs.")
            )


async def _prepare(connection: aiosqlite.Connection, path: Path) -> None:
    [(version,)] = await connection.execute_fetchall("PRAGMA user_version")
    if version > len(MIGRATIONS):
        raise BlitzError(f"{path} was written by a newer Blitz. Upgrade Blitz to open it.")
    await connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
    )
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        await connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
