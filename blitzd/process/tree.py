"""Marking the daemon's processes, and finding and ending all that a command started."""

import asyncio
import contextlib
import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

MARK = "BLITZ_DAEMON"
GIT_SUFFIX = "+git"
PROCESS_ERRORS = (psutil.Error, OSError, SystemError)
"""What reading a process can raise. On macOS psutil raises SystemError for one that is ending."""

_GRACE_SECONDS = 2.0
_KILL_SECONDS = 5.0
_SWEEPS = 4


def marked(env: Mapping[str, str], *, git: bool = False) -> dict[str, str]:
    """`env` with the mark by which the next daemon finds leftover children. `git` gets time to finish."""
    mark = os.environ.get(MARK)
    if not mark:
        return dict(env)
    return {**env, MARK: mark + GIT_SUFFIX if git else mark}


def birth(process: psutil.Process) -> int:
    """The process's start time, in hundredths of a second, unaffected by changes of the clock."""
    # Linux counts from the boot, whose time psutil works out from the wall clock.
    return round((process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)) * 100)


class ProcessRegister:
    """An empty file named PID-BIRTH for each child, for the next daemon. No fsync: a reboot ends them all."""

    def __init__(self) -> None:
        self.folder: Path | None = None

    def enter(self, pid: int) -> Path | None:
        with suppress(*PROCESS_ERRORS):
            if self.folder:
                entry = self.folder / f"{pid}-{birth(psutil.Process(pid))}"
                entry.touch()
                return entry
        return None


register = ProcessRegister()
"""Global, because children belong to the whole daemon process."""


class ProcessTree:
    """The processes of one command. Make it before the command starts, with `mark` in its environment.

    A member is in the leader's session, is a member's child, or has inherited the mark.
    """

    def __init__(self, max_size: int = sys.maxsize) -> None:
        self.overflowed = False
        """Whether the tree ever had more than `max_size` processes. A scan stops adding members past that."""
        self._max_size = max_size
        self.mark = f"BLITZ_COMMAND_{secrets.token_hex(6).upper()}"
        self.leader: int | None = None
        self._leader_ended = False
        # Only processes newer than the command are examined, and each of them once.
        self._unrelated = set(psutil.pids())
        self._members: dict[int, psutil.Process] = {}
        # Children that no member has reaped. They aren't members, but each uses up a pid.
        self._zombies: set[int] = set()
        self._entries: dict[int, Path | None] = {}
        # A cancelled wait leaves its thread running.
        self._lock = threading.Lock()

    def follow(self, leader: int) -> None:
        self.leader = leader
        if leader in self._unrelated:
            # It was started ahead of the command, and so were its first children.
            self._unrelated -= {pid for pid in self._unrelated if _session_of(pid) == leader}
        self._entries[leader] = register.enter(leader)

    def forget(self) -> None:
        """Take the processes off the register. Call it once they are gone."""
        for pid in list(self._entries):
            self._unregister(pid)

    def _unregister(self, pid: int) -> None:
        if entry := self._entries.pop(pid, None):
            with contextlib.suppress(OSError):
                entry.unlink()

    @property
    def size(self) -> int:
        """As of the last call of `living`."""
        return len(self._members)

    @property
    def members(self) -> list[psutil.Process]:
        """As of the last call of `living`."""
        return list(self._members.values())

    async def gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        pause = 0.002
        while await asyncio.to_thread(self.living):
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 2, 0.5)
        return True

    async def end(self) -> None:
        """Terminate the processes. Returns once all are gone, or have proved beyond this user's signals."""
        # SIGTERM comes first so that git, for one, can remove its lock files.
        await asyncio.to_thread(self._signal, signal.SIGTERM)
        if not await self.gone_within(_GRACE_SECONDS):
            await self.kill()

    async def kill(self) -> None:
        """Like `end`, with no grace period."""
        deadline = time.monotonic() + _KILL_SECONDS
        while time.monotonic() < deadline:
            self._kill_groups()
            await asyncio.to_thread(self._signal, signal.SIGKILL)
            if await self.gone_within(0.05):
                return

    def _kill_groups(self) -> None:
        """No fork outruns a signal to its group. The leader's group has a sandbox's init, which ends all."""
        leaders = {self.leader, *self._members}
        for process in self.members:
            with contextlib.suppress(*PROCESS_ERRORS):
                if (group := os.getpgid(process.pid)) in leaders and process.is_running():
                    leaders.remove(group)
                    os.killpg(group, signal.SIGKILL)

    def _signal(self, number: signal.Signals) -> None:
        for process in self.living():
            with contextlib.suppress(*PROCESS_ERRORS):
                process.send_signal(number)

    def living(self) -> list[psutil.Process]:
        """Scan the machine's processes for the current members. Call it in a thread."""
        with self._lock:
            # A process may fork and exit between the listing and its examination.
            for _ in range(_SWEEPS):
                if not self._sweep():
                    break
            return list(self._members.values())

    def _sweep(self) -> bool:
        """Bring the members up to date, and say whether any process came or went."""
        pids = set(psutil.pids())
        self._unrelated &= pids
        self._zombies &= pids
        if self._leader_ended and self.leader in pids:
            # The pid has been reused, and now names an unrelated session.
            self.leader = None
        self._leader_ended |= self.leader not in pids
        ended = [pid for pid, process in self._members.items() if not is_alive(process)]
        for pid in ended:
            del self._members[pid]
            if pid != self.leader:
                self._unregister(pid)
            self._unrelated.add(pid)
            self._zombies |= {pid} & pids
        newcomers = pids - self._unrelated - self._members.keys()
        for pid in sorted(newcomers):
            if len(self._members) > self._max_size:
                # A fork bomb makes them faster than they can be examined.
                break
            self._examine(pid)
        self.overflowed |= len(self._members) + len(self._zombies) > self._max_size
        return bool(newcomers or ended)

    def _examine(self, pid: int) -> None:
        with contextlib.suppress(*PROCESS_ERRORS):
            process = psutil.Process(pid)
            if not is_alive(process):
                if process.ppid() in self._members:
                    self._zombies.add(pid)
            elif os.getsid(pid) == self.leader or process.ppid() in self._members or self._marked(process):
                self._members[pid] = process
                self._entries[pid] = self._entries.get(pid) or register.enter(pid)
                return
        self._unrelated.add(pid)

    def _marked(self, process: psutil.Process) -> bool:
        # In the middle of `exec`, a process shows an empty environment.
        for _ in range(20):
            busy = process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
            environment = process.environ()
            if environment or not busy:
                return self.mark in environment
            time.sleep(0.002)
        return False


def _session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except PROCESS_ERRORS:
        return False
