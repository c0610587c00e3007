"""Ending what the last daemon of this home left running."""

import logging
import os
import secrets
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from blitz.paths import Home
from blitzd.process.tree import GIT_SUFFIX, MARK, PROCESS_ERRORS, birth, is_alive, register

logger = logging.getLogger(__name__)

_GIT_SECONDS = 5.0
_TERM_SECONDS = 2.0
_KILL_SECONDS = 5.0
_GENERATIONS = 8
# In hundredths of a second. This soon after a process began, its pid can't have been reused.
_SAME_SESSION_WITHIN = 3000


def take_over(home: Home) -> None:
    """End the last daemon's processes, then mark this daemon's children. Call it with the lock held."""
    os.environ.pop(MARK, None)
    # Records from before a reboot, or copied from another home, would name unrelated processes.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8] if sys.platform == "linux" else ""
    prefix = f"{boot}-{home.root.stat().st_ino}-"
    for folder in list(home.processes.glob("*")):
        if folder.name.startswith(prefix):
            _reap(_Orphans(folder))
        shutil.rmtree(folder, ignore_errors=True)
    os.environ[MARK] = mark = prefix + secrets.token_hex(6)
    register.folder = home.processes / mark
    try:
        register.folder.mkdir(parents=True)
    except OSError as error:
        logger.warning("can't record processes, so a crash would leave them running: %s", error)


class _Orphans:
    """The processes with a dead daemon's mark or in its register, their sessions and their children."""

    def __init__(self, folder: Path) -> None:
        self._mark = folder.name
        entries = (entry.name.partition("-") for entry in folder.glob("[0-9]*-[0-9]*"))
        self._births = {int(pid): int(born) for pid, _, born in entries}
        self._spared = {os.getpid(), os.getppid()}
        self._found: set[psutil.Process] = set()
        self.gits: set[psutil.Process] = set()
        """The dead daemon's own git processes, which get time to finish."""

    def living(self) -> list[psutil.Process]:
        # Each scan finds one more generation, and any process that was in `exec` during the last scan.
        self._scan()
        for _ in range(_GENERATIONS):
            if not self._scan():
                break
        return [process for process in self._found if is_alive(process)]

    def _scan(self) -> bool:
        """Scan all processes. Returns whether more orphans were found."""
        known = {process.pid for process in self._found if process.is_running()}
        before = len(self._found)
        for pid in sorted(set(psutil.pids()) - known - self._spared):
            with suppress(*PROCESS_ERRORS):
                process = psutil.Process(pid)
                mark = _mark_of(process)
                if self._belongs(process, mark, known) and not _is_a_daemon(process):
                    self._found.add(process)
                    known.add(pid)
                    if mark == self._mark + GIT_SUFFIX:
                        self.gits.add(process)
        return len(self._found) > before

    def _belongs(self, process: psutil.Process, mark: str | None, known: set[int]) -> bool:
        if mark:
            return mark.removesuffix(GIT_SUFFIX) == self._mark
        session = os.getsid(process.pid)
        if process.ppid() in known or session in known:
            return True
        if process.pid in self._births:
            return birth(process) == self._births[process.pid]
        # The process's session leader was in the register, and has exited.
        return (
            session in self._births
            and not _exists(session)
            and 0 <= birth(process) - self._births[session] < _SAME_SESSION_WITHIN
        )


def _reap(orphans: _Orphans) -> None:
    began = time.monotonic()
    asked: dict[psutil.Process, float] = {}
    while living := orphans.living():
        now = time.monotonic()
        if now - began > _GIT_SECONDS + _TERM_SECONDS + _KILL_SECONDS:
            logger.warning("can't end %s of the last daemon", ", ".join(str(each.pid) for each in living))
            return
        for process in living:
            if process in orphans.gits and now - began < _GIT_SECONDS:
                continue
            with suppress(*PROCESS_ERRORS):
                if process not in asked:
                    # SIGTERM comes first so that git, for one, can remove its lock files.
                    asked[process] = now
                    process.terminate()
                    process.resume()
                elif now - asked[process] > _TERM_SECONDS:
                    process.send_signal(signal.SIGKILL)
        time.sleep(0.01)
    if asked:
        logger.info("ended %d of the last daemon's processes", len(asked))


def _mark_of(process: psutil.Process) -> str | None:
    try:
        return process.environ().get(MARK)
    except (psutil.AccessDenied, SystemError):
        return None


def _exists(pid: int) -> bool:
    try:
        return is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


def _is_a_daemon(process: psutil.Process) -> bool:
    """Whether it is a blitzd or a supervisor, which a command may have started for any home."""
    try:
        program, *words = process.cmdline() or [""]
    except (psutil.AccessDenied, SystemError):
        return False
    script = next((word for word in words if not word.startswith("-")), "")
    is_python = "python" in Path(program).name.lower()
    return is_python and f"/{script}".endswith(("/blitzd", "/blitzd/daemon/supervisor.py"))
