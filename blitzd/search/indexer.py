"""The process that keeps one index and answers from it, so that the daemon's GIL and memory are spared.

It ends when the daemon hangs up, when it has been idle for a while, and at any fault.
"""

import asyncio
import socket
import sqlite3
import time
import zlib
from contextlib import closing, suppress
from pathlib import Path

from blitz.errors import BlitzError
from blitzd.core.search import SearchKind
from blitzd.search.messages import Ranking, RankRequest, SnippetRequest, receive, send
from blitzd.search.passages import reads_pdfs
from blitzd.search.snippets import best_line
from blitzd.search.updater import MAX_FILES, Coverage, Updater
from blitzd.store import faults
from blitzd.store.code_terms import Query
from blitzd.store.search_index import SearchIndex, discard


class Indexer:
    def __init__(self, index: SearchIndex, coverage: Coverage, tasks: asyncio.TaskGroup) -> None:
        self._index = index
        self._updater = Updater(index, coverage)
        self._tasks = tasks
        self._work = self._start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, idle: float) -> None:
        while True:
            receiving = self._tasks.create_task(receive(reader))
            await asyncio.wait([receiving, self._work], return_when=asyncio.FIRST_COMPLETED)
            request = await asyncio.wait_for(receiving, idle)
            send(
                writer,
                await self._rank(request) if isinstance(request, RankRequest) else self._snippets(request),
            )

    def _start(self) -> asyncio.Task[None]:
        return self._tasks.create_task(self._updater.catch_up())

    async def _rank(self, request: RankRequest) -> Ranking:
        self._updater.notice()
        if self._work.done():
            self._work = self._start()
        await asyncio.wait([self._work], timeout=max(0, request.deadline - time.monotonic()))
        matches = self._index.ranked(Query.of(request.query), request.kinds, request.most)
        is_exhausted, warnings = len(matches) < request.most, []
        if not self._work.done():
            left = f", with {len(self._updater.unread):,} files to go" if self._updater.unread else ""
            warnings.append(f"Indexing goes on{left}, so results may be missing. Search again soon.")
        if self._updater.is_overfull:
            warnings.append(f"Only {MAX_FILES:,} files are searched. List the needless ones in .gitignore.")
        # Warn only when the results fell short of the limit, and not at every search.
        misses_pdfs = is_exhausted and SearchKind.PDF in request.kinds and not reads_pdfs()
        if misses_pdfs and self._index.holds(SearchKind.PDF):
            warnings.append("PDFs are found only by their paths. Install the extra `documents`.")
        current = [match for match in matches if match.name not in self._updater.unread]
        is_complete = self._work.done() and not self._updater.is_overfull
        return Ranking(current, warnings, is_complete, is_exhausted)

    def _snippets(self, request: SnippetRequest) -> list[tuple[int, str] | None]:
        query = Query.of(request.query)
        return [
            None if text is None else best_line(text, query)
            for text in map(self._index.text, request.matches)
        ]


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    path: Path
    path, coverage, idle = await receive(reader)
    try:
        with closing(SearchIndex(path)) as index:
            async with asyncio.TaskGroup() as tasks:
                await Indexer(index, coverage, tasks).serve(reader, writer, idle)
    except* (sqlite3.Error, zlib.error, UnicodeDecodeError) as group:
        if obstacle := faults.obstacle(group.exceptions[0], path):
            send(writer, BlitzError(obstacle))
        else:
            # The index is damaged. The daemon retries with a new indexer, which rebuilds it.
            discard(path)
    except* (EOFError, ConnectionError, TimeoutError):
        pass


async def main() -> None:
    with suppress(EOFError):
        await _serve(*await asyncio.open_connection(sock=socket.socket(fileno=0)))


if __name__ == "__main__":
    asyncio.run(main())
