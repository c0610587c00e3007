"""Every /command, and what becomes of a line that a person sends."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from blitz.errors import UsageError
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.choices import CHOICE_COMMANDS
from blitzctl.slash.command import Command, Output, table
from blitzctl.slash.project import PROJECT_COMMANDS
from blitzctl.slash.sessions import SESSION_COMMANDS
from blitzctl.slash.skills import skill_commands
from blitzctl.slash.work import WORK_COMMANDS

COMMANDS = [*CHOICE_COMMANDS, *WORK_COMMANDS, *SESSION_COMMANDS, *PROJECT_COMMANDS]

# A path, such as /usr/bin, is no command.
_LINE = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)


def with_help(commands: Sequence[Command], footer: str = "") -> list[Command]:
    """`commands`, plus a /help that lists them."""

    async def help_(session: SessionHandle, _: str) -> Output:
        rows = ([f"/{command.name} {command.arguments}", command.about] for command in listed)
        return Output(f"{table(['Command', 'Does'], rows)}\n\n{footer}".strip())

    listed = [*commands, Command("help", "", "List these commands", help_)]
    return listed


def command_name(line: str) -> str | None:
    """The name of the /command on the line, or None if the line is a message."""
    found = _LINE.fullmatch(line.rstrip())
    return found[1].lower() if found else None


async def submit(session: SessionHandle, typed: Prompt, commands: Sequence[Command]) -> Output:
    """Run the typed line as a /command, or else send it as a message."""
    if (found := _LINE.fullmatch(typed.text.rstrip())) is None:
        return Output(sent=await session.send(typed))
    command = await _find(session, found[1], commands)
    output = await command.run(session, found[2] or "")
    if output.prompt is None:
        return output
    data = "\n\n".join(filter(None, [output.prompt.input, typed.input]))
    return replace(output, sent=await session.send(replace(output.prompt, input=data, uploads=typed.uploads)))


async def _find(session: SessionHandle, name: str, commands: Sequence[Command]) -> Command:
    by_name = {command.name: command for command in commands}
    if name.lower() not in by_name:
        by_name |= {command.name: command for command in await skill_commands(session, commands)}
    if command := by_name.get(name.lower()):
        return command
    near = get_close_matches(name.lower(), by_name, 1)
    remedy = f"Did you mean /{near[0]}?" if near else "See /help."
    raise UsageError(f"no command /{name}. {remedy} To send it as a message, put a space before it.")
