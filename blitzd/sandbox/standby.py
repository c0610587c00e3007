"""Setting up the next command's sandbox ahead of time, which is most of what a short command costs.

A standby is a finished sandbox in which a shell waits for its line. A command gets one only if a sandbox
made at that moment would be the same. If the daemon dies, the shell reads no line, and exits.
"""

import asyncio
import json
import os
import re
import signal
import socket
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from blitzd.core.concurrency import uncancellable
from blitzd.fs.paths import inside_any
from blitzd.process.command import Prestarted, Process, open_files
from blitzd.sandbox.bubblewrap import Bubblewrap
from blitzd.sandbox.mounts import mount_steps, outside_sockets
from blitzd.sandbox.policy import OfflineNetwork, SandboxJob
from blitzd.sandbox.traps import Traps

# Bash reads a socket byte by byte, so a longer line would start sooner in a new sandbox.
_MAX_LINE_BYTES = 8192
_IDLE_SECONDS = 300
# The shell announces itself on stderr, a socket, and reads the mark and the line from it, each up to a NUL.
_READ = 'TMOUT= LC_ALL=C IFS= read -rd ""'
_WAIT = (
    rf'printf "\0" >&2; exec <&2 2>/dev/null; {_READ} BLITZ_MARK && {_READ} BLITZ_LINE && '
    'export "$BLITZ_MARK=1" && exec "$@" "$BLITZ_LINE" </dev/null 2>&1'
)
_MOUNTING = ("--bind", "--ro-bind", "--tmpfs")
_ESCAPED = re.compile(rb"\\([0-7]{3})")


@dataclass(frozen=True)
class _Plan:
    """All that makes one sandbox differ from another."""

    shell: str
    options: list[str]
    offline: OfflineNetwork | None
    is_trapped: bool
    mount_points: frozenset[bytes]
    inodes: dict[str, tuple[int, int]]
    """Of what is mounted, and of what it is mounted on."""
    host_mounts: bytes
    may_create: bool
    """It covers a path in a writable folder. Were that path deleted first, bubblewrap would recreate it."""

    @classmethod
    def of(cls, backend: Bubblewrap, job: SandboxJob) -> "_Plan":
        """Reads the disk. Raises OSError."""
        steps = mount_steps(job.layout, job.env, outside_sockets(job.layout, job.env))
        mounts = [step[1:] for step in steps if step[0] in _MOUNTING]
        writable = [Path(step[1]) for step in steps if step[0] == "--bind" and step[1] == step[2]]
        covered = [Path(mount[-1]) for mount in mounts if len(mount) == 1 or mount[0] == os.devnull]
        found = {path: os.lstat(path) for path in {path for mount in mounts for path in mount}}
        return cls(
            job.argv[0],
            backend.options(job, steps),
            job.offline,
            job.traps is not None,
            frozenset(os.fsencode(mount[-1]) for mount in mounts),
            {path: (info.st_dev, info.st_ino) for path, info in found.items()},
            Path("/proc/self/mountinfo").read_bytes(),
            any(inside_any(path, writable) for path in covered),
        )


@dataclass(frozen=True)
class _Standby:
    plan: _Plan
    process: Process
    init: int
    """The pid of the sandbox's first process."""
    channel: socket.socket
    output: int
    traps: Traps | None

    @classmethod
    async def set_up(cls, backend: Bubblewrap, job: SandboxJob, plan: _Plan) -> "_Standby | None":
        """None if that fails. The next command then starts a sandbox itself, and reports the cause."""
        argv = open_files.lowered_for([plan.shell, "-pc", _WAIT, "blitz", plan.shell, "-c", "--"])
        job = replace(job, traps=Traps(None) if job.traps else None)
        # A network that has been closed meanwhile raises ValueError.
        with suppress(OSError, ValueError), ExitStack() as on_failure, tempfile.TemporaryFile() as info:
            read_end, write_end = os.pipe()
            on_failure.callback(os.close, read_end)
            try:
                process, channel = await backend.spawn(job, plan.options, argv, {}, write_end, info.fileno())
            finally:
                os.close(write_end)
            on_failure.callback(channel.close)
            info.seek(0)
            standby = cls(plan, process, json.load(info)["child-pid"], channel, read_end, job.traps)
            on_failure.pop_all()
            return standby
        return None

    def has_every_mount(self) -> bool:
        """The kernel drops a mount, and so a guard, when the file under it is replaced from outside."""
        rows = Path(f"/proc/{self.init}/mountinfo").read_bytes().split(b"\n")[:-1]
        points = {_ESCAPED.sub(lambda code: bytes([int(code[1], 8)]), row.split(b" ")[4]) for row in rows}
        return self.process.returncode is None and self.plan.mount_points <= points

    def run(self, line: str, mark: str, traps: Traps | None) -> Prestarted:
        """Raises OSError, and then nothing has run."""
        if self.traps and traps:
            self.traps.stand_in_for(traps)
        self.channel.sendall(os.fsencode(f"{mark}\0{line}\0"))
        self.channel.close()
        return Prestarted(self.process, self.output)

    async def close(self) -> None:
        self.channel.close()
        os.close(self.output)
        await asyncio.wait([asyncio.ensure_future(self.process.wait())], timeout=1)
        if self.process.returncode is None:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)


class Standbys:
    """A session's standbys: one for commands that may write, and one for those that only read."""

    def __init__(self) -> None:
        self._waiting: dict[bool, asyncio.Task[_Standby | None]] = {}
        """Replaced by `close`."""
        self._idle: asyncio.Task[None] | None = None

    async def run(
        self, backend: Bubblewrap, job: SandboxJob, line: str, mark: str, *, read_only: bool
    ) -> Prestarted | None:
        """Run `line` in a standby if one fits, and begin to set up the next."""
        if len(os.fsencode(line)) > _MAX_LINE_BYTES:
            return None
        waiting = self._waiting
        try:
            plan = await asyncio.to_thread(_Plan.of, backend, job)
        except OSError:
            return None
        if waiting is not self._waiting:
            return None
        task = waiting.pop(read_only, None)
        if not plan.may_create:
            waiting[read_only] = asyncio.create_task(_Standby.set_up(backend, job, plan))
            self._stop_counting()
            self._idle = asyncio.create_task(self._close_when_idle())
        if task and (standby := await task):
            with suppress(OSError):
                if standby.plan == plan and standby.has_every_mount():
                    return standby.run(line, mark, job.traps)
            await standby.close()
        return None

    async def close(self) -> None:
        async def end(task: asyncio.Task[_Standby | None]) -> None:
            if standby := await task:
                await standby.close()

        self._stop_counting()
        tasks, self._waiting = self._waiting.values(), {}
        await uncancellable(asyncio.gather(*map(end, tasks)))

    async def _close_when_idle(self) -> None:
        """A standby keeps the workspace's volume busy."""
        await asyncio.sleep(_IDLE_SECONDS)
        await self.close()

    def _stop_counting(self) -> None:
        if self._idle and self._idle is not asyncio.current_task():
            self._idle.cancel()
