"""The user's own commands, which the daemon runs in the sandbox: checks and set-up."""

import asyncio
from typing import Literal

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import CommandFinished, CommandStarted, MessageQueued
from blitz.v1.types_pb2 import Check
from blitz.words import Access, Reason, Sender, State
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.pace import Pace
from blitzd.store.journal import RunLog
from blitzd.system.place import Place
from blitzd.tools.base import Interrupted
from blitzd.tools.shell import run_to_end

Purpose = Literal["check", "setup"]

DEFAULT_ATTEMPTS = 3


async def run_command(
    place: Place, purpose: Purpose, line: str, seconds: float, access: Access
) -> CommandFinished:
    try:
        result = await run_to_end(place, line, seconds, access=access)
    except (ToolError, OSError) as error:
        return CommandFinished(
            purpose=purpose, command=line, brief="could not start", output=sendable(str(error))
        )
    output = sendable(result.text)
    return CommandFinished(
        purpose=purpose, command=line, passed=not result.failed, brief=result.brief, output=output
    )


async def run_logged(
    log: RunLog, pace: Pace, place: Place, purpose: Purpose, line: str, seconds: float
) -> CommandFinished:
    """One that the daemon's end cuts off is run again by the next."""
    async with pace.step():
        await log.append(CommandStarted(purpose=purpose, command=line))
        try:
            ran = await run_command(
                place, purpose, line, seconds, Access.NETWORK if purpose == "setup" else Access.SANDBOX
            )
        except Interrupted as cut:
            if not pace.parking:
                output = sendable(cut.result.text)
                log.append(CommandFinished(purpose=purpose, command=line, brief="interrupted", output=output))
            raise asyncio.CancelledError from None
        log.append(ran)
        return ran


def last_words(ran: CommandFinished) -> str:
    lines = [line for line in ran.output.splitlines() if line.strip() and line != f"[{ran.brief}]"]
    return f"({ran.brief}): {one_line(lines[-1], 200)}" if lines else f"({ran.brief})."


def answer_to_failure(check: Check, ran: CommandFinished, failures: int) -> MessageQueued:
    """What goes back to the agent. Ends the run once that has been done often enough."""
    if failures > (check.attempts if check.HasField("attempts") else DEFAULT_ATTEMPTS):
        raise RunEndError(
            State.FAILED, Reason.CHECK, f"the check `{one_line(check.command, 80)}` failed {last_words(ran)}"
        )
    text = (
        f"You are not finished: the user's check, `{check.command}`, failed. Find the cause and mend it, "
        f"without weakening the check or its tests. Its output:\n\n{ran.output}"
    )
    return MessageQueued(sender=Sender.BLITZ, text=text)
