"""A session's background processes."""

import asyncio
from collections.abc import Mapping

from blitzd.system.command import Command
from blitzd.system.waiting import to_the_end


class Processes:
    def __init__(self) -> None:
        self._commands: dict[str, Command] = {}

    @property
    def running(self) -> int:
        return sum(command.running for command in self._commands.values())

    @property
    def by_id(self) -> Mapping[str, Command]:
        """Those that have ended too, since their last output may be unread."""
        return self._commands

    def add(self, command: Command) -> str:
        process_id = f"proc-{len(self._commands) + 1}"
        self._commands[process_id] = command
        return process_id

    async def close(self) -> None:
        """End every process, and return when they are gone. More can be added afterwards."""
        await to_the_end(asyncio.gather(*(command.stop() for command in self._commands.values())))
