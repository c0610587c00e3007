"""The daemon's end of one indexer, which is started whenever it is needed."""

import asyncio
import socket
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from blitz.errors import BlitzError
from blitzd.search import folders
from blitzd.search.messages import RankRequest, SnippetRequest, receive, send
from blitzd.search.updater import Coverage

IDLE_SECONDS = 120

_GRACE_SECONDS = 1
# One indexer may just have exited for being idle, and the next may find the index damaged.
_MAX_ATTEMPTS = 3


class IndexerClient:
    def __init__(self, folder: Path, coverage: Coverage) -> None:
        self._folder = folder
        self._coverage = coverage
        self._lock = asyncio.Lock()
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    async def ask(self, request: RankRequest | SnippetRequest) -> Any:
        # Shielded, or a cancelled caller would leave its answer in the socket for the next caller.
        answer = await asyncio.shield(self._tracked(asyncio.create_task(self._exchange(request))))
        if isinstance(answer, BlitzError):
            raise answer
        return answer

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._hang_up()

    def _tracked(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _exchange(self, request: RankRequest | SnippetRequest) -> Any:
        async with self._lock:
            for _ in range(_MAX_ATTEMPTS):
                try:
                    reader, writer = self._streams or await self._start()
                except OSError as error:
                    return BlitzError(f"can't keep an index in {self._folder}: {error.strerror}. Mend that.")
                with suppress(EOFError, ConnectionError):
                    send(writer, request)
                    return await receive(reader)
                await self._hang_up()
        return BlitzError(f"the search index keeps failing. Delete {self._folder}, and search again.")

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        path = await asyncio.to_thread(folders.claim, self._folder, self._coverage.root)
        ours, theirs = socket.socketpair()
        with theirs:
            self._streams = await asyncio.open_connection(sock=ours)
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "blitzd.search.indexer"),
                stdin=theirs.fileno(),
                stdout=DEVNULL,
                start_new_session=True,
            )
        send(self._streams[1], (path, self._coverage, IDLE_SECONDS))
        self._tracked(asyncio.create_task(self._clean_up_after(self._process)))
        return self._streams

    async def _clean_up_after(self, process: asyncio.subprocess.Process) -> None:
        await process.wait()
        async with self._lock:
            if process is self._process:
                await self._hang_up()
        await asyncio.to_thread(folders.sweep, self._folder.parent)

    async def _hang_up(self) -> None:
        if self._streams:
            self._streams[1].close()
        if process := self._process:
            try:
                await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
            except TimeoutError:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        self._streams = self._process = None
