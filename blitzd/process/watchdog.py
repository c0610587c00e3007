"""Stopping a command that takes too much memory, too many processes or too much of the disk.

It polls, since the kernel's own limits don't serve. A cgroup takes a delegation that few daemons have,
RLIMIT_NPROC counts all of a user's processes and spares root, and RLIMIT_AS breaks runtimes that reserve
address space.
"""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import psutil

from blitzd.core.concurrency import uncancellable
from blitzd.process import usage
from blitzd.process.tree import ProcessTree
from blitzd.process.usage import TempFolder, free_bytes
from blitzd.settings import schema

LOW_DISK_BYTES = 2 * 2**30
MAX_THREADS_PER_PROCESS = 8
"""On average, for each of `max_processes`. Threads use up the same ids as processes."""

_FIRST_PAUSE_SECONDS = 0.1
_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 1.0
_PAUSE_PER_CPU_SECOND = 20
# A server may sit unchanged for hours.
_QUIET_AFTER_SECONDS = 30
# With a folder that is over its limit already, a command must still be able to clean it.
_TEMP_ALLOWANCE_BYTES = 2**20
_OOM_SCORE_ADJ = "500"


@dataclass(frozen=True)
class ResourceLimits:
    memory_mib: int
    processes: int
    temp_mib: int

    @classmethod
    def of(cls, settings: schema.Sandbox) -> "ResourceLimits":
        return cls(settings.max_memory_mib, settings.max_processes, settings.max_temp_mib)


DEFAULT_LIMITS = ResourceLimits.of(schema.Sandbox())


@dataclass(frozen=True)
class Breach:
    brief: str
    explanation: str
    """For the model."""


@dataclass
class SharedTemp:
    """A session's temp folder, and the watchdogs of the commands that now use it, oldest first."""

    folder: TempFolder
    users: list["Watchdog"] = field(default_factory=list)
    last_good_size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def culprit(self, size: int) -> "Watchdog":
        """The command to blame: one already caught, or whose writes account for the growth, or else a guess.

        An ended command's writes can't be read, so the guess prefers one that just ended to the newest.
        """
        growth = max(size - self.last_good_size, 0)

        def suspicion(user: Watchdog) -> tuple[bool, int, bool]:
            written = user.recent_writes()
            return user.filled_temp, written if written and written * 4 > growth else 0, written is None

        return max(reversed(list(self.users)), key=suspicion)


_temps: WeakKeyDictionary[object, SharedTemp] = WeakKeyDictionary()


def shared_temp(session: object, path: Path) -> SharedTemp:
    """The session's `SharedTemp`, which lasts as long as `session`."""
    return _temps.setdefault(session, SharedTemp(TempFolder(path)))


class Watchdog:
    """Watches one command. Enter it before the command starts, and leave once its processes are gone."""

    def __init__(self, limits: ResourceLimits, home: Path, temp: SharedTemp | None) -> None:
        """`home` is a path on the daemon's own disk. Only a sandboxed command has a `temp`."""
        self.processes = ProcessTree(limits.processes + (2 if temp else 0))  # The sandbox's own two.
        self.breach: Breach | None = None
        self._limits, self._home, self._temp = limits, home, temp
        self._began = time.time()
        self._expendable: set[int] = set()
        self.filled_temp = False
        self._last_seen: tuple[usage.Usage, int] | None = None
        self._last_change = time.monotonic()
        self._written = 0
        """Bytes written, as of the last check that found the temp folder within its limit."""
        self._before_low_disk: tuple[int, int] | None = None
        """(bytes free, bytes written) at the first check, or at the last that found enough free space."""

    async def __aenter__(self) -> None:
        if self._temp:
            self._temp.users.append(self)

    async def __aexit__(self, *error: object) -> None:
        """Check once more, since a command can fill the temp folder and exit between two checks."""
        if self.processes.overflowed:
            self.breach = self.breach or self._too_many_processes()
        if self._temp:
            await uncancellable(asyncio.to_thread(self._leave, self._temp))

    async def watch(self) -> None:
        """Return only once it has killed the command."""
        pause = _FIRST_PAUSE_SECONDS
        while not self.breach:
            await asyncio.sleep(pause)
            cost = await asyncio.to_thread(self._check)
            pause = min(max(_PAUSE_SECONDS, cost * _PAUSE_PER_CPU_SECOND), _MAX_PAUSE_SECONDS)
            if time.monotonic() - self._last_change > _QUIET_AFTER_SECONDS:
                pause = _MAX_PAUSE_SECONDS
        await self.processes.kill()

    def recent_writes(self) -> int | None:
        """Bytes written since the temp folder was last within its limit. None if the command has ended."""
        if self.processes.leader is None:
            return 0
        members = self.processes.living()
        return usage.bytes_written(members) - self._written if members else None

    def _leave(self, temp: SharedTemp) -> None:
        with temp.lock:
            try:
                self.breach = self.breach or self._check_temp(temp, 0, 0)
                if self.filled_temp:
                    temp.folder.clear_since(self._began, self._limits.temp_mib << 20)
            finally:
                temp.users.remove(self)

    def _check(self) -> float:
        """Check the limits once. Returns the CPU time that the check took."""
        began = time.thread_time()
        if breach := self._find_breach():
            self.breach = self.breach or breach
        return time.thread_time() - began

    def _find_breach(self) -> Breach | None:
        members, limits = self.processes.living(), self._limits
        if self.processes.overflowed:
            return self._too_many_processes()
        self._make_expendable(members)
        used = usage.measure(members, sandboxed=self._temp is not None)
        if used.threads > (max_threads := limits.processes * MAX_THREADS_PER_PROCESS):
            return _over("process", f"it had more than {max_threads:,} threads", "max_processes")
        max_bytes = limits.memory_mib << 20
        if used.memory > max_bytes and usage.exact_memory(members, used) > max_bytes:
            return _over("memory", f"it used more than {limits.memory_mib:,} MiB of memory", "max_memory_mib")
        written = usage.bytes_written(members)
        if (used, written) != self._last_seen:
            self._last_seen, self._last_change = (used, written), time.monotonic()
        if self._temp:
            with self._temp.lock:
                # A cancelled `watch` leaves its thread running.
                if self in self._temp.users and (
                    breach := self._check_temp(self._temp, used.deleted_files, written)
                ):
                    return breach
        return self._check_disk(written)

    def _too_many_processes(self) -> Breach:
        return _over("process", f"it had more than {self._limits.processes:,} processes", "max_processes")

    def _check_temp(self, temp: SharedTemp, deleted: int, written: int) -> Breach | None:
        limit, free = self._limits.temp_mib << 20, free_bytes(temp.folder.path)
        # On a disk that is nearly full, the folder may take no more than it leaves.
        room = min(limit, free) if free < LOW_DISK_BYTES else limit
        size = temp.folder.size(room - deleted) + deleted
        if size <= room:
            temp.last_good_size, self._written = size, written
            return None
        # Deleted files are known to be this command's.
        if size - deleted > room and temp.culprit(size) is not self:
            return None
        if deleted + temp.folder.written_since(self._began) <= _TEMP_ALLOWANCE_BYTES:
            return None
        self.filled_temp = size - deleted > room
        cleared = " The large files that it wrote in $TMPDIR were deleted." if self.filled_temp else ""
        if size <= limit:
            return _disk_full(free, cleared)
        what = f"$TMPDIR held more than {self._limits.temp_mib:,} MiB"
        return _over("temp space", what, "max_temp_mib", cleared)

    def _check_disk(self, written: int) -> Breach | None:
        """Catches other writes: to the workspace or, outside the sandbox, to the machine's temp folder."""
        free = free_bytes(self._home)
        if free >= LOW_DISK_BYTES or self._before_low_disk is None:
            self._before_low_disk = free, written
        lost, own = self._before_low_disk[0] - free, written - self._before_low_disk[1]
        return _disk_full(free) if lost > free and own * 2 > lost else None

    def _make_expendable(self, members: Sequence[psutil.Process]) -> None:
        """If memory runs out anyway, Linux kills `members` before the daemon or the user's programs."""
        pids = {process.pid for process in members}
        for pid in pids - self._expendable:
            with suppress(OSError), Path(f"/proc/{pid}/oom_score_adj").open("r+") as file:
                if int(file.read()) < int(_OOM_SCORE_ADJ):
                    file.seek(0)
                    file.write(_OOM_SCORE_ADJ)
        self._expendable = pids


def _over(limit: str, what: str, setting: str, aftermath: str = "") -> Breach:
    advice = f"If it truly needs more, the user can raise the setting sandbox.{setting}."
    return Breach(f"over the {limit} limit", f"Stopped by the {limit} limit: {what}.{aftermath} {advice}")


def _disk_full(free: int, aftermath: str = "") -> Breach:
    what = f"Stopped because it was filling the disk, which had {free >> 20:,} MiB left."
    return Breach("filling the disk", f"{what}{aftermath} Free some space before you try again.")
