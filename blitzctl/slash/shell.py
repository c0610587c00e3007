"""`!COMMAND`: the person's own command, run with their rights and added to the conversation."""

import asyncio
import os
import signal
from contextlib import suppress
from subprocess import DEVNULL, PIPE, STDOUT

from blitz.errors import BlitzError
from blitz.text import format_duration, sendable
from blitz.v1.events_pb2 import CommandFinished
from blitz.v1.session_service_pb2 import AddCommandRequest
from blitzctl.connection.caller import new_key
from blitzctl.session import SessionHandle

_MAX_SECONDS = 600
_KEPT_BYTES = 2**17
_MAX_BYTES = 2**26


def shell_line(text: str) -> str:
    """The command that the text stands for, if it starts with a !. A Markdown picture is no command."""
    return text[1:].strip() if text.startswith("!") and not text.startswith(("![", "!!")) else ""


async def run_shell(session: SessionHandle, line: str) -> None:
    """Cancelling it ends the command, and adds nothing."""
    if session.id is None:
        await session.create()
    ran = await _run(line, await _folder(session), dict(session.caller.env))
    request = AddCommandRequest(
        caller=session.caller, id=session.id or "", command=ran, idempotency_key=new_key()
    )
    await session.client.call(session.client.sessions.AddCommand, request)


async def _folder(session: SessionHandle) -> str:
    """The session's worktree or workspace, or the caller's folder if that is inside it."""
    runs, here = await session.own_runs(), os.path.realpath(session.caller.directory)
    root = runs[0].worktree if runs and runs[0].worktree else (await session.get()).workspace
    return here if f"{here}/".startswith(f"{root}/") else root


async def _run(line: str, folder: str, env: dict[str, str]) -> CommandFinished:
    try:
        process = await asyncio.create_subprocess_exec(
            env.get("SHELL") or "/bin/sh",
            "-c",
            line,
            cwd=folder,
            env=env,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise BlitzError(f"can't run that in {folder}: {getattr(error, 'strerror', error)}.") from None
    assert process.stdout
    kept, size, brief = bytearray(), 0, ""
    try:
        async with asyncio.timeout(_MAX_SECONDS):
            while (size < _MAX_BYTES) and (chunk := await process.stdout.read(2**16)):
                kept += chunk
                size += len(chunk)
                del kept[_KEPT_BYTES:-_KEPT_BYTES]
            brief = f"exit {await process.wait()}" if size < _MAX_BYTES else "ended after 64 MiB of output"
    except TimeoutError:
        brief = f"timed out after {format_duration(_MAX_SECONDS)}"
    finally:
        if not brief.startswith("exit"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    return CommandFinished(
        command=sendable(line),
        passed=brief == "exit 0",
        brief=brief,
        output=sendable(kept.decode(errors="replace")),
    )
