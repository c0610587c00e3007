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
_LAST_OUTPUT_SECONDS = 0.2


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
    """It ends with its shell. What that leaves running goes on, and its later output is thrown away."""
    starting = asyncio.get_running_loop().subprocess_exec(
        _Output,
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
    try:
        process, output = await starting
    except (OSError, ValueError) as error:
        raise BlitzError(f"can't run that in {folder}: {getattr(error, 'strerror', error)}.") from None
    try:
        await asyncio.wait([output.exited], timeout=_MAX_SECONDS)
    finally:
        if (code := process.get_returncode()) is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
    await asyncio.wait([output.closed], timeout=_LAST_OUTPUT_SECONDS)
    brief = f"timed out after {format_duration(_MAX_SECONDS)}" if code is None else f"exit {code}"
    text = sendable(output.kept.decode(errors="replace"))
    return CommandFinished(command=sendable(line), passed=code == 0, brief=brief, output=text)


class _Output(asyncio.SubprocessProtocol):
    """The start and the end of what a process prints."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.exited, self.closed = asyncio.Future[None](), asyncio.Future[None]()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.kept += data
        del self.kept[_KEPT_BYTES:-_KEPT_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)
