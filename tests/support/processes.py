"""Knowing whether a command lives, without its pid and without polling."""

import asyncio
import os


class Lifeline:
    """A command that holds a named pipe open for as long as it or its child lives."""

    command = "echo said so far; exec 3>lifeline; echo up >&3; sleep 999 & wait"

    def __init__(self, workspace):
        os.mkfifo(workspace / "lifeline")
        self._path = workspace / "lifeline"

    async def held(self):
        self._pipe = await asyncio.to_thread(os.open, self._path, os.O_RDONLY)
        await asyncio.to_thread(os.read, self._pipe, 3)

    def is_released(self):
        os.set_blocking(self._pipe, False)
        try:
            return os.read(self._pipe, 1) == b""
        except BlockingIOError:
            return False
