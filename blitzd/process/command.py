"""Running commands, each from its start until the last of its processes has gone."""

import asyncio
import math
import os
import resource
from asyncio.subprocess import DEVNULL
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from blitzd.core.concurrency import uncancellable
from blitzd.process.output import Capture, Spool
from blitzd.process.tree import marked
from blitzd.process.watchdog import Breach, Watchdog

# Time for the likes of `> >(tee log)`, which end by themselves just after the shell.
_SETTLE_SECONDS = 0.1

# macOS refuses a soft limit over this, whatever the hard one is.
DAEMON_OPEN_FILES = 10240
# select() can't take a higher descriptor, and programs that use it count on the limit to keep those away.
_SELECT_LIMIT = 1024


class Process(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def returncode(self) -> int | None: ...

    async def wait(self) -> int: ...


@dataclass(frozen=True)
class Prestarted:
    """A `Process` that was started before its command was known, and so has a pipe of its own for output."""

    process: Process
    output: int
    """The pipe's read end."""

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def returncode(self) -> int | None:
        return self.process.returncode

    async def wait(self) -> int:
        return await self.process.wait()


class Launch(Protocol):
    """How a command becomes a process: as it is, or in the sandbox."""

    @property
    def own_processes(self) -> int:
        """How many helper processes run beside the command's own, until those are gone."""

    async def start(self, output: int, mark: str) -> Process:
        """With `output` as stdout and stderr, and the variable `mark` set. Raises OSError."""

    async def finish(self, status: int | None) -> int | None:
        """Clean up once all the processes are gone, and return the command's exit code."""

    def explain(self, output: str, *, failed: bool) -> list[str]:
        """Notes for the model, if the output suggests that the command failed for how it was launched."""


@dataclass(frozen=True)
class PlainLaunch:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    keep: Sequence[int] = ()
    """File descriptors that the command inherits."""
    own_processes = 0

    async def start(self, output: int, mark: str) -> Process:
        return await spawn(self.argv, self.cwd, {**self.env, mark: "1"}, output, output, self.keep)

    async def finish(self, status: int | None) -> int | None:
        return status

    def explain(self, output: str, *, failed: bool) -> list[str]:
        return []


class Command:
    """A running command. It starts at once, in its own session, with no input and stderr merged into stdout.

    Children that outlive the program are ended. With `background`, the command lasts as long as they do.
    """

    def __init__(
        self, line: str, launch: Launch, spool: Spool, watchdog: Watchdog, *, background: bool
    ) -> None:
        self.line = line
        self.launch = launch
        self.output = Capture(spool)
        self.exit_code: int | None = None
        """Negative for a signal."""
        self.stopped = False
        self.left_children = False
        self._wait_for_children = math.inf if background else _SETTLE_SECONDS
        self._watchdog = watchdog
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._run_watched(launch))

    @property
    def running(self) -> bool:
        return not self._task.done()

    @property
    def breach(self) -> Breach | None:
        """The limit that ended the command, if any."""
        return None if self.running else self._watchdog.breach

    async def wait(self, seconds: float) -> None:
        """Wait until the command ends, or for `seconds`. Raises OSError if it could not start."""
        await asyncio.wait([self._task], timeout=seconds)
        if not self.running:
            self._task.result()

    async def wait_for_output(self, seconds: float) -> None:
        await _first_of(self.wait(seconds), self.output.news.wait())

    async def stop(self) -> None:
        """Return when all its processes are gone, even if the caller is cancelled meanwhile."""
        if self.running:
            self._stop.set()
            await uncancellable(asyncio.wait([self._task]))

    async def _run_watched(self, launch: Launch) -> None:
        async with self._watchdog:
            await self._run(launch)

    async def _run(self, launch: Launch) -> None:
        processes = self._watchdog.processes
        process, pipe = await _start(launch, processes.mark)
        processes.follow(process.pid)
        reading = asyncio.create_task(self.output.read(pipe))
        watching = asyncio.create_task(self._watchdog.watch())
        exited = gone = False

        async def run_its_course() -> None:
            nonlocal exited, gone
            await process.wait()
            gone = await processes.gone_within(self._wait_for_children)
            exited = True
            self.left_children = processes.size > launch.own_processes

        try:
            await _first_of(run_its_course(), self._stop.wait())
        finally:
            if not gone:
                self.stopped = not exited
                await uncancellable(processes.end())
            watching.cancel()
            processes.forget()
            self.output.finish()
            await reading
            if process.returncode is None:
                await asyncio.wait([asyncio.ensure_future(process.wait())], timeout=1)
            self.exit_code = await uncancellable(launch.finish(process.returncode))


async def spawn(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdout: int, stderr: int, keep: Sequence[int] = ()
) -> asyncio.subprocess.Process:
    """Start a process in its own session, so with no terminal. It inherits the descriptors in `keep`."""
    return await asyncio.create_subprocess_exec(
        *argv,
        cwd=cwd,
        env=marked(env),
        stdin=DEVNULL,
        stdout=stdout,
        stderr=stderr,
        pass_fds=keep,
        start_new_session=True,
    )


async def _start(launch: Launch, mark: str) -> tuple[Process, int]:
    # Our own pipe: with one of asyncio's, `wait` would last as long as any child holds it open.
    read_end, write_end = os.pipe()
    try:
        process = await launch.start(write_end, mark)
    except BaseException:
        os.close(read_end)
        raise
    finally:
        os.close(write_end)
    if isinstance(process, Prestarted):
        os.close(read_end)
        return process, process.output
    return process, read_end


async def _first_of(*waits: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        task.result()


class Processes:
    """A session's background commands."""

    def __init__(self) -> None:
        self._commands: dict[str, Command] = {}

    @property
    def running(self) -> int:
        return sum(command.running for command in self._commands.values())

    @property
    def by_id(self) -> Mapping[str, Command]:
        """Includes commands that have ended, since their last output may be unread."""
        return self._commands

    def add(self, command: Command) -> str:
        process_id = f"proc-{len(self._commands) + 1}"
        self._commands[process_id] = command
        return process_id

    async def close(self) -> None:
        """End every process, and return when they are gone. More can be added afterwards."""
        await uncancellable(asyncio.gather(*(command.stop() for command in self._commands.values())))


class OpenFilesLimit:
    """The limit on open files: a high one for the daemon, and the usual one for commands."""

    def __init__(self) -> None:
        self._for_commands: int | None = None

    def raise_for_daemon(self) -> None:
        """Each run holds sockets, pipes and namespaces, and launchd starts the daemon with 256."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = DAEMON_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, DAEMON_OPEN_FILES)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                self._for_commands = min(max(soft, _SELECT_LIMIT), wanted)

    def lowered_for(self, argv: Sequence[str]) -> list[str]:
        """`argv`, which begins with bash, made to run under the limit for commands."""
        if self._for_commands is None:
            return list(argv)
        # A shell does it, because Python code between fork and exec is unsafe beside threads.
        return [argv[0], "-pc", f'ulimit -Sn {self._for_commands}; exec "$@"', "blitz", *argv]


open_files = OpenFilesLimit()
"""Global, because the limit belongs to the whole daemon process."""
