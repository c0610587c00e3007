"""Reading a command's output as it comes."""

import asyncio
import os
from collections.abc import Callable

from blitzd.system.outputs import Spool
from blitzd.system.terminal import PlainText

_CHUNK_BYTES = 64 * 1024
_LITTLE_BYTES = 4096
_LARGEST_PIPE = 1024 * 1024


class Capture:
    def __init__(self, spool: Spool) -> None:
        self.news = asyncio.Event()
        """Set while there is output that nobody has taken."""
        self._spool = spool
        self._plain = PlainText()
        self._turn = asyncio.Lock()
        self._wake = asyncio.Event()
        self._finishing = False
        self._bytes = 0

    async def read(self, pipe: int) -> None:
        """Read until the pipe ends or `finish` is called, and close it."""
        os.set_blocking(pipe, False)
        try:
            while True:
                await self._readable(pipe)
                last = self._finishing
                try:
                    data = os.read(pipe, _LARGEST_PIPE if last else _CHUNK_BYTES)
                except BlockingIOError:
                    data = None
                if data:
                    await self._keep(data)
                if last or data == b"":
                    await self._keep(b"")
                    return
        finally:
            os.close(pipe)

    def finish(self) -> None:
        """Read only what is in the pipe by now: a process out of reach may hold it open for ever."""
        self._finishing = True
        self._wake.set()

    async def take(self) -> str:
        """The output since the last call, cut to the size of a result."""
        async with self._turn:
            if self._plain.holds_text:
                await self._write(self._plain.flush, 0)
            self.news.clear()
            return self._spool.take()

    async def _readable(self, pipe: int) -> None:
        if self._finishing:
            return
        loop = asyncio.get_running_loop()
        self._wake.clear()
        loop.add_reader(pipe, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            loop.remove_reader(pipe)

    async def _keep(self, data: bytes) -> None:
        async with self._turn:
            await self._write(lambda: self._plain.feed(data), len(data))
            if self._spool.has_news or self._plain.holds_text:
                self.news.set()

    async def _write(self, text: Callable[[], str], more_bytes: int) -> None:
        """Most commands print little, which reaches no file and takes less time than a change of thread."""
        self._bytes += more_bytes
        if self._bytes <= _LITTLE_BYTES:
            self._spool.write(text())
        else:
            await asyncio.to_thread(lambda: self._spool.write(text()))
