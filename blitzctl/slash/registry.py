"""Every /command, and reading a line as one."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from blitz.errors import UsageError
from blitzctl.slash.choosing import CHOOSING
from blitzctl.slash.command import Answer, Command, table
from blitzctl.slash.moving import MOVING
from blitzctl.slash.seat import Seat
from blitzctl.slash.skills import skill_commands
from blitzctl.slash.summoning import SUMMONING
from blitzctl.slash.working import WORKING

COMMANDS = [*CHOOSING, *WORKING, *MOVING, *SUMMONING]

# A path, such as /usr/bin, is no command.
_LINE = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)


def with_help(commands: Sequence[Command]) -> list[Command]:
    """Those of one client, and a /help that lists them."""

    def help_(seat: Seat, _: str) -> Answer:
        return Answer(table(["Command", "Does"], ([f"/{c.name} {c.arguments}", c.about] for c in listed)))

    listed = [*commands, Command("help", "", "List these commands", help_)]
    return listed


def is_command(line: str) -> bool:
    return _LINE.fullmatch(line.rstrip()) is not None


def perform(seat: Seat, line: str, commands: Sequence[Command]) -> Answer | None:
    """None if the line is no command, and so a message."""
    if (found := _LINE.fullmatch(line.rstrip())) is None:
        return None
    by_name = {command.name: command for command in commands}
    if found[1].lower() not in by_name:
        by_name |= {command.name: command for command in skill_commands(seat, commands)}
    if command := by_name.get(found[1].lower()):
        return command.run(seat, found[2] or "")
    near = get_close_matches(found[1].lower(), by_name, 1)
    remedy = f"Did you mean /{near[0]}?" if near else "See /help."
    raise UsageError(f"no command /{found[1]}. {remedy} To send it as a message, put a space before it.")
