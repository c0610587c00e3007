"""Making the daemon's processes findable by its successor: by a mark, and by pid and start time.

A child that inherits the daemon's environment has the mark already.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

MARK = "BLITZ_DAEMON"
GIT_SUFFIX = "+git"
PROCESS_ERRORS = (psutil.Error, OSError, SystemError)
"""What reading a process can raise. On macOS psutil raises SystemError for one that is ending."""


def marked(env: Mapping[str, str], *, git: bool = False) -> dict[str, str]:
    """`env` for a child that must not outlive the daemon. The daemon's own `git` gets time to finish."""
    mark = os.environ.get(MARK)
    if not mark:
        return dict(env)
    return {**env, MARK: mark + GIT_SUFFIX if git else mark}


def birth(process: psutil.Process) -> int:
    """When it started, in hundredths of a second that no change of the clock moves."""
    # Linux counts from the boot, whose time psutil works out from the wall clock.
    return round((process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)) * 100)


class Register:
    """An empty file named PID-BIRTH for each process. None is synced: they all end with the machine."""

    def __init__(self) -> None:
        self.folder: Path | None = None

    def enter(self, pid: int) -> Path | None:
        with suppress(*PROCESS_ERRORS):
            if self.folder:
                entry = self.folder / f"{pid}-{birth(psutil.Process(pid))}"
                entry.touch()
                return entry
        return None


register = Register()
"""One for the process, as its children are."""
