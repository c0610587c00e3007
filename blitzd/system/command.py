"""One running command, from its start until the last of its processes is gone."""

import asyncio
import math
import os
from asyncio.subprocess import DEVNULL
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from blitzd.system.capture import Capture
from blitzd.system.outputs import Spool
from blitzd.system.process_marks import marked
from blitzd.system.waiting import to_the_end
from blitzd.system.watchdog import Breach, Watchdog

# Time for the likes of `> >(tee log)`, which end by themselves just after the shell.
_SETTLE_SECONDS = 0.1


class Process(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def returncode(self) -> int | None: ...

    async def wait(self) -> int: ...


class Launch(Protocol):
    """How a command becomes a process: as it is, or in the sandbox."""

    @property
    def own_processes(self) -> int:
        """How many it keeps beside the command's, until those are gone."""

    async def start(self, output: int, mark: str) -> Process:
        """With `output` as stdout and stderr, and the variable `mark` set. Raises OSError."""

    async def finish(self, status: int | None) -> int | None:
        """Clean up once all the processes are gone, and return the command's exit code."""

    def explain(self, output: str, *, failed: bool) -> list[str]:
        """Notes for the model, if the output of a failure points at the way it was launched."""


@dataclass(frozen=True)
class Unconfined:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    keep: Sequence[int] = ()
    """Descriptors that it inherits."""
    own_processes = 0

    async def start(self, output: int, mark: str) -> Process:
        return await spawn(self.argv, self.cwd, {**self.env, mark: "1"}, output, output, self.keep)

    async def finish(self, status: int | None) -> int | None:
        return status

    def explain(self, output: str, *, failed: bool) -> list[str]:
        return []


class Command:
    """Starts at once, in a session of its own, with no input and with stderr merged into stdout.

    What the program leaves running is ended when it exits; in the `background`, that counts as the command.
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
        self._patience = math.inf if background else _SETTLE_SECONDS
        self._watchdog = watchdog
        self._stop = asyncio.Event()
        self._life = asyncio.create_task(self._live(launch))

    @property
    def running(self) -> bool:
        return not self._life.done()

    @property
    def breach(self) -> Breach | None:
        """The limit that ended it, if one did."""
        return None if self.running else self._watchdog.breach

    async def wait(self, seconds: float) -> None:
        """Until it ends, or for `seconds`. Raises OSError if it could not start."""
        await asyncio.wait([self._life], timeout=seconds)
        if not self.running:
            self._life.result()

    async def wait_for_output(self, seconds: float) -> None:
        await _first_of(self.wait(seconds), self.output.news.wait())

    async def stop(self) -> None:
        """Return when all its processes are gone, even if the caller is cancelled meanwhile."""
        if self.running:
            self._stop.set()
            await to_the_end(asyncio.wait([self._life]))

    async def _live(self, launch: Launch) -> None:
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
            gone = await processes.gone_within(self._patience)
            exited = True
            self.left_children = processes.size > launch.own_processes

        try:
            await _first_of(run_its_course(), self._stop.wait())
        finally:
            if not gone:
                self.stopped = not exited
                await to_the_end(processes.end())
            watching.cancel()
            processes.forget()
            self.output.finish()
            await reading
            if process.returncode is None:
                await asyncio.wait([asyncio.ensure_future(process.wait())], timeout=1)
            self.exit_code = await to_the_end(launch.finish(process.returncode))


async def spawn(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdout: int, stderr: int, keep: Sequence[int] = ()
) -> asyncio.subprocess.Process:
    """In a session of its own, so that it has no terminal. It inherits the descriptors in `keep`."""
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
    # A pipe of our own, because with asyncio's `wait` would last as long as any child holds it.
    read_end, write_end = os.pipe()
    try:
        process = await launch.start(write_end, mark)
    except BaseException:
        os.close(read_end)
        raise
    finally:
        os.close(write_end)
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
