"""The one connection that writes. It has a thread, to which a whole transaction is one trip."""

import asyncio
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

Statement = tuple[str, Sequence[object]]

SHRINK = "PRAGMA shrink_memory"


class Writer:
    def __init__(self, path: Path, patience_seconds: float) -> None:
        """This blocks."""
        self._thread = ThreadPoolExecutor(1, "writer")
        self._connection = sqlite3.connect(
            path, isolation_level=None, timeout=patience_seconds, check_same_thread=False
        )
        self._connection.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;")

    async def commit(self, statements: Sequence[Statement]) -> None:
        await asyncio.wrap_future(self._thread.submit(self._commit, statements))

    async def shrink(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._connection.executescript, SHRINK))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._connection.close))
        self._thread.shutdown()

    def _commit(self, statements: Sequence[Statement]) -> None:
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            for sql, same in groupby(statements, key=lambda statement: statement[0]):
                connection.executemany(sql, [parameters for _, parameters in same])
