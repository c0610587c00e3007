"""The /commands and !commands of the page's message box. They are the chat's."""

import asyncio
from dataclasses import replace
from typing import Any

from blitz.text import sendable, slash_command
from blitz.v1.worktree_service_pb2 import ListWorktreesRequest
from blitzctl.connection.aio import AsyncClient
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.changes import own_worktree
from blitzctl.slash.command import Output
from blitzctl.slash.registry import COMMANDS, submit, with_help
from blitzctl.slash.set_up import list_rules
from blitzctl.slash.shell import run_shell, shell_line
from blitzctl.slash.skills import own_commands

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
# The page merges and lands only beside the diff.
_SHOWN_FIRST = ("merge", "land")

_running: set[asyncio.Task[None]] = set()


async def submit_line(session: SessionHandle, typed: str) -> dict[str, Any]:
    """What to show, with the session that the page should now be in. Or else the run to `review`."""
    text, output = sendable(typed), Output()
    name, arguments = slash_command(text) or ("", "")
    if line := shell_line(text):
        # A phone that falls asleep drops the page's connection, and must not cut a command short.
        running = asyncio.create_task(_run_apart(session, line))
        _running.add(running)
        running.add_done_callback(_running.discard)
        await asyncio.shield(running)
    elif (name := name.lower()) in _SHOWN_FIRST and not any(
        each.name == name for each in await own_commands(session, ())
    ):
        return {"review": await _run_to_review(session, name, arguments)}
    else:
        output = await submit(session, Prompt(text), _COMMANDS)
    if session.id is None:
        await session.create()
    return {"session": session.id, "markdown": output.markdown, "diff": output.diff, "refill": output.refill}


async def _run_apart(session: SessionHandle, line: str) -> None:
    async with AsyncClient(autostart=False) as client:
        await run_shell(SessionHandle(client, session.caller, session.id), line)


async def _run_to_review(session: SessionHandle, verb: str, name: str) -> str:
    request = ListWorktreesRequest(caller=session.caller, name=name or await own_worktree(session, verb))
    return (await session.client.call(session.client.worktrees.ListWorktrees, request)).worktrees[0].run
