"""Every /command, and what becomes of a line that a person sends."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from blitz.errors import UsageError
from blitz.text import SEE_COMMANDS, slash_command
from blitzctl.session import Prompt, Sent, SessionHandle
from blitzctl.slash.changes import CHANGE_COMMANDS
from blitzctl.slash.choices import CHOICE_COMMANDS
from blitzctl.slash.command import Command, Output, table
from blitzctl.slash.project import PROJECT_COMMANDS
from blitzctl.slash.sessions import SESSION_COMMANDS
from blitzctl.slash.set_up import SET_UP_COMMANDS
from blitzctl.slash.skills import own_commands
from blitzctl.slash.work import WORK_COMMANDS

COMMANDS = [
    *CHOICE_COMMANDS,
    *WORK_COMMANDS,
    *CHANGE_COMMANDS,
    *SESSION_COMMANDS,
    *PROJECT_COMMANDS,
    *SET_UP_COMMANDS,
]


def with_help(commands: Sequence[Command], footer: str = "") -> list[Command]:
    """`commands`, plus a /help that lists them."""

    async def help_(session: SessionHandle, _: str) -> Output:
        every = {each.name: each for each in (*listed, *await own_commands(session, listed))}.values()
        rows = ([f"/{command.name} {command.arguments}", command.about] for command in every)
        return Output(f"{table(['Command', 'Does'], rows)}\n\n{footer}".strip())

    listed = [*commands, Command("help", "", "List these commands", help_)]
    return listed


def command_name(line: str) -> str | None:
    """The name of the /command on the line, or None if the line is a message."""
    found = slash_command(line)
    return found[0].lower() if found else None


async def submit(session: SessionHandle, typed: Prompt, commands: Sequence[Command]) -> Output:
    """Run the typed line as one of `commands`, or else send it. The daemon knows the user's own."""
    name, arguments = slash_command(typed.text) or ("", "")
    by_name = {command.name: command for command in commands}
    command = by_name.get(name.lower())
    if not command or (
        command.gives_way and any(each.name == command.name for each in await own_commands(session, ()))
    ):
        return Output(sent=await _send(session, typed, get_close_matches(name.lower(), by_name, 1)))
    output = await command.run(session, arguments)
    if output.prompt is None:
        return output
    data = "\n\n".join(filter(None, [output.prompt.input, typed.input]))
    return replace(output, sent=await session.send(replace(output.prompt, input=data, uploads=typed.uploads)))


async def _send(session: SessionHandle, typed: Prompt, near: Sequence[str]) -> Sent:
    try:
        return await session.send(typed)
    except UsageError as error:
        remedy = f"Did you mean /{near[0]}?" if near else "See /help."
        raise UsageError(str(error).replace(SEE_COMMANDS, remedy)) from None
