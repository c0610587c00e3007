"""`run_shell_command` and `manage_background_process`."""

import asyncio
import re
import signal
from dataclasses import replace
from typing import Literal

from pydantic import Field

from blitz.text import format_duration, one_line
from blitz.words import Access
from blitzd.core.effects import Effect, Execute
from blitzd.core.errors import ToolError
from blitzd.policy.shell.git import switching_in
from blitzd.process.command import Command, Processes
from blitzd.sandbox.workdir import Workdir, check_line, start_command
from blitzd.tools.base import Interrupted, Result, Tool, ToolContext

_FIRST_OUTPUT_SECONDS = 1.0
_MORE_OUTPUT_SECONDS = 0.2
_MAX_WAIT_SECONDS = 600
# Scanning output this short for sandbox hints takes less time than switching threads.
_SHORT_OUTPUT = 4096
_WAITS = re.compile(r"\b(sleep|wait)\b")
_TIMED_OUT = "timed out"
_INTERRUPTED = "[It was interrupted, and its outcome is unknown. Check before you repeat it.]"
_LEFT_CHILDREN = "[Processes that it left running were ended. To keep one, run it with background: true.]"


class RunShellCommand(Tool):
    """Run a bash command, with no input or terminal. Each call starts afresh in the workspace. Use the file
    tools to read, search and edit."""

    name = "run_shell_command"
    core = True
    in_plan_mode = "read-only"

    command: str
    timeout_seconds: float | None = Field(
        default=None, gt=0, description="Raise it for slow builds and tests"
    )
    background: bool = Field(default=False, description="For servers and watchers")
    access: Literal["sandbox", "network", "host"] = Field(
        default="sandbox",
        description="network: to install or fetch. host: no sandbox; a last resort, which asks a person",
    )

    def summary(self) -> str:
        return self.command

    def effects(self, context: ToolContext) -> list[Effect]:
        check_line(self.command)
        return [Execute(self.command, Access(self.access))]

    def overlaps_if_read_only(self) -> bool:
        # Calls that follow a `sleep` or `wait` are meant to run after it.
        return not (self.background or _WAITS.search(self.command))

    def is_repeatable(self, context: ToolContext) -> bool:
        # A repeated wait would start from zero. The model can judge whether it is still wanted.
        return context.read_only and self.overlaps_if_read_only()

    async def run(self, context: ToolContext) -> Result:
        workdir, access = context.workdir, Access(self.access)
        if self.background:
            command = start_command(
                workdir,
                self.command,
                workdir.limits,
                access=access,
                read_only=context.read_only,
                background=True,
            )
            process = workdir.processes.add(command)
            return replace(await _new_output(process, command, _FIRST_OUTPUT_SECONDS), process=process)
        seconds = self.timeout_seconds or workdir.shell_timeout
        result = await run_to_end(
            workdir, self.command, seconds, access=access, read_only=context.read_only, is_one_of_many=True
        )
        advice = "\n[Raise timeout_seconds, or use background.]" if result.brief == _TIMED_OUT else ""
        return replace(result, text=result.text + advice)


async def run_to_end(
    workdir: Workdir,
    line: str,
    seconds: float,
    *,
    access: Access,
    read_only: bool = False,
    is_one_of_many: bool = False,
) -> Result:
    """Run a command in the foreground. If cancelled, raises Interrupted once its processes are gone."""
    command = start_command(
        workdir,
        line,
        workdir.limits,
        access=access,
        read_only=read_only,
        switching=switching_in(line),
        is_one_of_many=is_one_of_many,
    )
    try:
        await command.wait(seconds)
    except asyncio.CancelledError:
        await command.stop()
        so_far = (await command.output.take()).rstrip()
        raise Interrupted(
            Result(f"{so_far}\n{_INTERRUPTED}".lstrip(), "interrupted"), completed=False
        ) from None
    await command.stop()
    output = (await command.output.take()).rstrip() or "[No output.]"
    if breach := command.breach:
        return Result(f"{output}\n[{breach.explanation}]", breach.brief, failed=True)
    failed = command.stopped or command.exit_code != 0
    hints = await _sandbox_hints(command, output, failed)
    if command.stopped:
        note = f"[Timed out after {format_duration(seconds)}.]"
        return Result("\n".join([output, *hints, note]), _TIMED_OUT, failed=True)
    left = [_LEFT_CHILDREN] if command.left_children else []
    return Result("\n".join([output, *hints, *left, f"[{_state(command)}]"]), _state(command), failed=failed)


class ManageBackgroundProcess(Tool):
    """List the processes started with `background`, read one's new output, or stop one."""

    name = "manage_background_process"

    action: Literal["list", "read", "stop"]
    id: str | None = Field(default=None, description="Like proc-1")
    wait_seconds: float | None = Field(
        default=None, ge=0, description="For read: wait up to this long for new output or the end"
    )

    def summary(self) -> str:
        return f"{self.action} {self.id or ''}".strip()

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        processes = context.workdir.processes
        if self.action == "list":
            return Result(_listing(processes), f"{processes.running} running")
        if self.id is None or self.id not in processes.by_id:
            problem = f"There is no process {self.id}" if self.id else "Say which process, with id"
            raise ToolError(f"{problem}.\n{_listing(processes)}")
        command = processes.by_id[self.id]
        if self.action == "stop":
            await command.stop()
        return await _new_output(self.id, command, min(self.wait_seconds or 0, _MAX_WAIT_SECONDS))


async def _new_output(process_id: str, command: Command, seconds: float) -> Result:
    await command.wait_for_output(seconds)
    # Output comes in bursts, and an error is often followed by the end.
    await command.wait(min(seconds, _MORE_OUTPUT_SECONDS))
    # The state is taken first, so that an end is never reported ahead of the last output.
    state, failed = _state(command), bool(command.exit_code) and not command.stopped
    breach = command.breach
    output = (await command.output.take()).rstrip() or "[No new output.]"
    hints = [f"[{breach.explanation}]"] if breach else await _sandbox_hints(command, output, failed)
    failed |= breach is not None
    text = "\n".join([output, *hints, f"[{process_id}: {state}]"])
    return Result(text, f"{process_id}: {state}", failed=failed, polled=seconds > 0 and state == "running")


async def _sandbox_hints(command: Command, output: str, failed: bool) -> list[str]:
    if not failed and len(output) <= _SHORT_OUTPUT:
        return command.launch.explain(output, failed=failed)
    return await asyncio.to_thread(command.launch.explain, output, failed=failed)


def _listing(processes: Processes) -> str:
    rows = (f"{key} ({_state(each)}): {one_line(each.line, 100)}" for key, each in processes.by_id.items())
    return "\n".join(rows) or "There are no background processes."


def _state(command: Command) -> str:
    if command.running:
        return "running"
    if command.breach:
        return command.breach.brief
    if command.stopped:
        return "stopped"
    if command.exit_code is None:
        return "could not start"
    if command.exit_code < 0:
        return f"killed by signal {-command.exit_code}, {signal.strsignal(-command.exit_code)}"
    return f"exit {command.exit_code}"
