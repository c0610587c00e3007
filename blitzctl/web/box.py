"""The /commands and !commands of the page's message box. They are the chat's."""

from dataclasses import replace
from typing import Any

from blitz.text import sendable
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import Output
from blitzctl.slash.registry import COMMANDS, submit, with_help
from blitzctl.slash.set_up import list_rules
from blitzctl.slash.shell import run_shell, shell_line

# The page changes no settings.
_COMMANDS = with_help(
    [
        replace(each, arguments="", about="List the rules", run=list_rules)
        if each.name == "permissions"
        else each
        for each in COMMANDS
    ],
    "!COMMAND runs a command of yours, and @PATH attaches a file.",
)


async def submit_line(session: SessionHandle, typed: str) -> dict[str, Any]:
    """What to show, and the session that the page should now be in."""
    text, output = sendable(typed), Output()
    if line := shell_line(text):
        await run_shell(session, line)
    else:
        output = await submit(session, Prompt(text), _COMMANDS)
    if session.id is None:
        await session.create()
    return {"session": session.id, "markdown": output.markdown, "diff": output.diff, "refill": output.refill}
