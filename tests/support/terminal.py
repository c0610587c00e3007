"""A command in a real pseudo-terminal."""

import asyncio
import io

import pexpect
import pyte

from tests.support.blitz import BIN


class Terminal:
    def __init__(self, blitz, *args, env=None, shell=False, size=(24, 100)):
        self._screen = pyte.HistoryScreen(size[1], size[0], history=100_000)
        self._stream = pyte.Stream(self._screen)
        self._fed = 0
        self._seen = io.StringIO()
        self._child = pexpect.spawn(
            "/bin/sh" if shell else str(BIN / "blitz"),
            ["-c", *args] if shell else list(args),
            env={**blitz.env, **(env or {})},
            cwd=blitz.workspace,
            encoding="utf-8",
            dimensions=size,
            timeout=None,
        )
        self._child.delaybeforesend = None
        self._child.logfile_read = self._seen

    @property
    def seen(self):
        return self._seen.getvalue()

    async def expect(self, *texts):
        for text in texts:
            await asyncio.to_thread(self._child.expect_exact, text)

    @property
    def lines(self):
        """What a person could read of all that was read so far: the scrollback, then the screen."""
        screen, columns, seen = self._screen, self._screen.columns, self.seen
        self._stream.feed(seen[self._fed :])
        self._fed = len(seen)
        scrolled = ["".join(row[x].data for x in range(columns)) for row in screen.history.top]
        return [line.rstrip() for line in [*scrolled, *screen.display]]

    async def shows(self, *texts):
        """Wait until all are to be read at once. Unlike `expect`, it sees text that was drawn in pieces."""
        while not all(text in "\n".join(self.lines) for text in texts):
            try:
                await asyncio.to_thread(self._child.expect, r"(?s).+", 30)
            except (pexpect.TIMEOUT, pexpect.EOF):
                raise AssertionError("\n".join([f"{texts} never showed in:", *self.lines])) from None

    def type(self, keys):
        self._child.send(keys)

    async def exit_code(self):
        await asyncio.to_thread(self._child.expect, pexpect.EOF)
        return await asyncio.to_thread(self._child.wait)

    def close(self):
        """As closing the window does."""
        self._child.close(force=True)
