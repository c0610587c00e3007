"""The SQLite file: one writer that commits in groups, and two readers."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import aiosqlite

from blitz.errors import BlitzError
from blitzd.store import backups, faults
from blitzd.store.opening import PATIENCE_SECONDS, prepare

Statement = tuple[str, Sequence[object]]

SHRINK = "PRAGMA shrink_memory"

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
# Long enough for a reply, the gate's decision and the start of its call to share one sync.
_LINGER_SECONDS = 0.003


class Writer:
    """The one connection that writes. Each transaction is a single call into its own thread."""

    def __init__(self, path: Path, busy_timeout: float) -> None:
        """Opens the file, so call it in a thread."""
        self._thread = ThreadPoolExecutor(1, "writer")
        self._connection = sqlite3.connect(
            path, isolation_level=None, timeout=busy_timeout, check_same_thread=False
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


class _CommitFuture(asyncio.Future[None]):
    """Awaiting this future starts the commit at once, with no wait for more writes to join it."""

    def __init__(self, commit_now: Callable[[], None]) -> None:
        super().__init__()
        self._commit_now = commit_now

    def __await__(self) -> Generator[Any, None, None]:
        self._commit_now()
        return super().__await__()


class Database:
    def __init__(
        self, path: Path, writer: Writer, reader: aiosqlite.Connection, peeker: sqlite3.Connection
    ) -> None:
        self.path = path
        self._writer = writer
        self._reader = reader
        self._peeker = peeker
        self._queued: list[Statement] = []
        self._futures: list[_CommitFuture] = []
        self._lingering: asyncio.TimerHandle | None = None
        self._committing: asyncio.Task[None] | None = None
        self._waits_out_stalls = True
        self.stall: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Resolved with the cause and the remedy while writes are stalled. Replaced when they resume."""
        self.broken: asyncio.Future[BlitzError] = asyncio.get_running_loop().create_future()
        """Set when no write can succeed any more. Memory is ahead of the disk, so the daemon must exit."""

    @classmethod
    async def open(cls, path: Path) -> Self:
        await asyncio.to_thread(prepare, path)
        async with AsyncExitStack() as stack:
            writer = await asyncio.to_thread(Writer, path, _RETRY_SECONDS)
            stack.push_async_callback(writer.close)
            reader = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None))
            peeker = sqlite3.connect(path, isolation_level=None)
            stack.pop_all()
        return cls(path, writer, reader, peeker)

    def wind_down(self) -> None:
        """The daemon is stopping, so from now on a stall fails the writes that it holds up."""
        self._waits_out_stalls = False

    async def close(self) -> None:
        self.wind_down()
        self._commit_now()
        if self._committing:
            await self._committing
        self._peeker.close()
        await self._reader.close()
        await self._writer.close()

    async def shrink(self) -> None:
        """Empty each connection's cache of pages."""
        self.peek(SHRINK)
        await self.read(SHRINK)
        await self._writer.shrink()

    async def read(self, sql: str, *parameters: object) -> list[Any]:
        """The rows of a query, which sees all that is committed and nothing else."""
        with self._noticing_damage():
            return list(await self._reader.execute_fetchall(sql, parameters))

    def peek(self, sql: str, *parameters: object) -> list[Any]:
        """As `read`, but on the event loop. For a few indexed rows, that is faster than using a thread."""
        with self.scan(sql, *parameters) as rows:
            return list(rows)

    @contextmanager
    def scan(self, sql: str, *parameters: object) -> Iterator[Iterator[Any]]:
        """As `peek`, a row at a time. The block must not await, or other peeks would miss new commits."""
        with self._noticing_damage(), closing(self._peeker.execute(sql, parameters)) as rows:
            yield rows

    def write(self, *statements: Statement) -> asyncio.Future[None]:
        """Queue statements, to be committed in order.

        The future is set once they are on disk, however long a full disk or a lock holds them up.
        Cancelling it does not undo them. Until it is awaited, the commit waits briefly for more writes.
        """
        if not (self._lingering or self._committing):
            self._lingering = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._commit_now)
        self._queued += statements
        self._futures.append(_CommitFuture(self._commit_now))
        return self._futures[-1]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """What is written inside the block commits together, and no other task runs meanwhile.

        Both hold only because the block does not await, so it raises if the block did.
        """
        awaited: list[bool] = []
        alarm = asyncio.get_running_loop().call_soon(awaited.append, True)
        try:
            yield
        finally:
            alarm.cancel()
        if awaited:
            raise RuntimeError("a transaction awaited, so its writes may have been committed apart")

    async def flush(self) -> None:
        """Wait until all that has been queued is on disk."""
        await self.write()

    def _commit_now(self) -> None:
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
            self._committing = asyncio.create_task(self._commit_queued())

    async def _commit_queued(self) -> None:
        while futures := self._futures:
            statements, self._queued, self._futures = self._queued, [], []
            if statements:
                await self._persist(statements)
            for stored in (each for each in futures if not each.cancelled()):
                if self.broken.done():
                    stored.set_exception(self.broken.result())
                else:
                    stored.set_result(None)
        self._committing = None

    async def _persist(self, statements: list[Statement]) -> None:
        began = time.monotonic()
        while not self.broken.done():
            try:
                await self._writer.commit(statements)
            except Exception as error:
                if not (obstacle := faults.obstacle(error, self.path)):
                    self._mark_broken(error)
                elif time.monotonic() - began > PATIENCE_SECONDS:
                    self._report_stall(obstacle)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if self.stall.done():
                    logger.info("writes go on")
                    self.stall = asyncio.get_running_loop().create_future()
                return

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if faults.is_damage(error):
                raise self._mark_broken(error) from error
            raise

    def _report_stall(self, obstacle: str) -> None:
        if not self.stall.done():
            logger.warning("writes are held up: %s", obstacle)
            self.stall.set_result(obstacle)
        if not self._waits_out_stalls and not self.broken.done():
            self.broken.set_result(
                BlitzError(f"{obstacle} The daemon has stopped. Runs go on from their last stored step.")
            )

    def _mark_broken(self, error: Exception) -> BlitzError:
        if not self.broken.done():
            logger.error("the database failed", exc_info=error)
            self.broken.set_result(
                backups.set_aside(self.path)
                if faults.is_damage(error)
                else BlitzError(f"can't write to {self.path}: {error}. Mend that, then start Blitz again.")
            )
        return self.broken.result()
