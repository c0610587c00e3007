"""The commands that the daemon itself runs in the sandbox: checks, set-up, git's hooks and inline shell."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from typing import Literal

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import CommandFinished, CommandStarted, MessageQueued
from blitz.v1.types_pb2 import Check
from blitz.words import Access, Reason, Sender, State
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.interfaces import StepControl
from blitzd.fs.files import open_regular
from blitzd.fs.paths import real, small_text
from blitzd.sandbox.workdir import Workdir
from blitzd.settings.schema import Settings
from blitzd.store.journal import RunLog
from blitzd.tools.base import Interrupted
from blitzd.tools.shell import run_to_end
from blitzd.worktrees.proofs.reports import RunnerReport, read_report

Purpose = Literal["check", "setup", "hook", "inline"]
RunLogged = Callable[[str, Callable[[], Awaitable[CommandFinished]]], Awaitable[CommandFinished]]
"""Runs a check, given its command and how to run it, and logs that if there is a log."""

DEFAULT_ATTEMPTS = 3
_MAX_REPORT_BYTES = 32 * 2**20
_PYTEST_SETTINGS = ("pyproject.toml", "pytest.ini", ".pytest.ini", "pytest.toml", "setup.cfg", "tox.ini")
_SPILLED = re.compile(r"The whole output is in (.+); use grep")

_TRAILER = re.compile(r"\[(exit \d+\]|Sandbox: |Timed out|killed by)|npm error (A complete log|Log files)")


async def run_command(
    workdir: Workdir, purpose: Purpose, line: str, seconds: float, access: Access, *, read_only: bool = False
) -> CommandFinished:
    await asyncio.to_thread(workdir.secrets.refresh)
    try:
        result = await run_to_end(workdir, line, seconds, access=access, read_only=read_only)
    except (ToolError, OSError) as error:
        return CommandFinished(
            purpose=purpose, command=line, brief="could not start", output=sendable(str(error))
        )
    output = sendable(await asyncio.to_thread(workdir.secrets.for_model, result.text))
    return CommandFinished(
        purpose=purpose, command=line, passed=not result.failed, brief=result.brief, output=output
    )


async def run_check(workdir: Workdir, line: str, settings: Settings) -> tuple[CommandFinished, RunnerReport]:
    """Run the user's check, and read what it says of each test."""
    sandbox, name = workdir.sandbox, f"blitz-report-{token_hex(4)}.xml"
    folder = sandbox.session.temp if sandbox else workdir.outputs.folder
    report, env = folder / name, dict(workdir.env)
    if settings.checks.report:
        report = workdir.root / settings.checks.report
    elif settings.checks.prove and not await asyncio.to_thread(_has_own_report, workdir, line):
        # Pytest names the tests that pass only if it is asked to.
        seen_as = sandbox.backend.temp_inside(folder) if sandbox else folder
        env["PYTEST_ADDOPTS"] = (
            f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={seen_as / name}')}"
        )
    stale = _stamp(report)
    ran = await run_command(
        replace(workdir, env=env), "check", line, settings.tools.check_timeout, Access.SANDBOX
    )

    def read() -> RunnerReport:
        spilled = _SPILLED.search(ran.output)
        whole = _read_within(Path(spilled[1]), workdir.outputs.folder) if spilled else b""
        within = workdir.root if settings.checks.report else folder
        written = _read_within(report, within) if _stamp(report) != stale else b""
        if not settings.checks.report:
            with suppress(OSError):
                report.unlink()
        return read_report(whole.decode(errors="replace") or ran.output, written, str(workdir.root))

    return ran, await asyncio.to_thread(read)


def _has_own_report(workdir: Workdir, line: str) -> bool:
    """Whether the project has pytest write its report somewhere, or has turned that off."""
    settings = (small_text(workdir.root / name) for name in _PYTEST_SETTINGS)
    texts = (line, workdir.env.get("PYTEST_ADDOPTS", ""), *settings)
    return any(re.search("--junit-?xml|no:junitxml", text) for text in texts)


def _stamp(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_ctime_ns
    return None


def _read_within(file: Path, folder: Path) -> bytes:
    """Empty for a file that is missing, or that a link leads out of the folder."""
    with suppress(OSError, ValueError):
        if real(file).is_relative_to(real(folder)):
            with open_regular(file) as opened:
                return opened.read(_MAX_REPORT_BYTES)
    return b""


async def run_logged(
    log: RunLog,
    steps: StepControl,
    purpose: Purpose,
    shown: str,
    run: Callable[[], Awaitable[CommandFinished]],
) -> CommandFinished:
    """Run a command and log its start and end. If the daemon parks the run, the next daemon repeats it."""
    async with steps.step():
        await log.append(CommandStarted(purpose=purpose, command=shown))
        try:
            ran = await run()
        except Interrupted as cut:
            if not steps.parking:
                output = sendable(cut.result.text)
                log.append(
                    CommandFinished(purpose=purpose, command=shown, brief="interrupted", output=output)
                )
            raise asyncio.CancelledError from None
        log.append(ran)
        return ran


def is_missing_program(ran: CommandFinished) -> bool:
    return ran.brief == "exit 127"


def failure_summary(ran: CommandFinished) -> str:
    lines = [line for line in ran.output.splitlines() if line.strip() and not _TRAILER.match(line)]
    return f"({ran.brief}): {one_line(lines[-1], 200)}" if lines else f"({ran.brief})."


def failure_feedback(check: Check | None, ran: CommandFinished, failures: int) -> MessageQueued:
    """The message that tells the agent of a failed check or hook. Raises RunEndError after too many."""
    is_hook = ran.purpose == "hook"
    if failures > (check.attempts if check and check.HasField("attempts") else DEFAULT_ATTEMPTS):
        what = f"the project's {ran.command} hook" if is_hook else f"the check `{one_line(ran.command, 80)}`"
        raise RunEndError(State.FAILED, Reason.CHECK, f"{what} failed {failure_summary(ran)}")
    if is_hook:
        failure = f"the project's {ran.command} hook refuses your work. Mend that, without changing the hook"
    else:
        failure = (
            f"the user's check, `{ran.command}`, failed. Find the cause and mend it, "
            "without weakening the check or its tests"
        )
    return MessageQueued(
        sender=Sender.BLITZ, text=f"You are not finished: {failure}. Its output:\n\n{ran.output}"
    )
