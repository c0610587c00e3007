"""A command in a real pseudo-terminal."""

import asyncio
import io

import pexpect

from tests.support.blitz import BIN


class Terminal:
    def __init__(self, blitz, *args, env=None, shell=False):
        self._seen = io.StringIO()
        self._child = pexpect.spawn(
            "/bin/sh" if shell else str(BIN / "blitz"),
            ["-c", *args] if shell else list(args),
            env={**blitz.env, **(env or {})},
            cwd=blitz.workspace,
            encoding="utf-8",
            dimensions=(24, 100),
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

    def type(self, keys):
        self._child.send(keys)

    async def exit_code(self):
        await asyncio.to_thread(self._child.expect, pexpect.EOF)
        return await asyncio.to_thread(self._child.wait)

    def close(self):
        """As closing the window does."""
        self._child.close(force=True)
