"""Starts the daemon again when it dies: `python -I -S supervisor.py LOCK PRESENCE STOPPED COMMAND...`.

It lives as long as the daemon, so it imports next to nothing, and nothing of Blitz.
"""

# ruff: noqa: PTH110, PTH112, PTH120, PTH123, SIM105

import fcntl
import os
import signal
import sys
import time

NO_RESTART = 2
"""The daemon's exit code when a restart would not mend its error."""
TEMPORARY_FAILURE = 75
"""The daemon's exit code for trouble that may pass, such as a full disk."""
MAX_FAILED_STARTS = 20
"""Well over the three crashes that it takes to give up on a run that causes them."""
READY = b'"status": "OK"'

_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_STEADY_SECONDS = 30
_STEP_SECONDS = 0.05
_MAX_PAUSE_AFTER_KILL = 0.5
_MAX_PAUSE = 30


def supervise(lock: str, presence: str, stopped: str, command: list[str]) -> None:
    """`presence` is a file that the supervisor keeps locked, so that clients can tell it is alive."""
    # Not SIG_IGN, which every command would inherit.
    signal.signal(signal.SIGHUP, lambda *_: None)
    fcntl.flock(os.open(presence, os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_SH)
    kills = crashes = failed_starts = 0
    while True:
        earlier, began = _holder(lock), time.monotonic()
        pid, output = _start(command)
        ready = READY in output
        if ready:
            _tell_client(output)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        killed = code < 0 and -code not in _CRASH_SIGNALS
        if ready:
            failed_starts = 0
            if time.monotonic() - began > _STEADY_SECONDS:
                kills = crashes = 0
        elif not killed:
            _tell_client(output or f"exit status {code}".encode())
            if code != TEMPORARY_FAILURE:
                failed_starts += 1
        if code in (0, NO_RESTART) or failed_starts == MAX_FAILED_STARTS:
            return
        if killed:
            pause = _pause(kills, _MAX_PAUSE_AFTER_KILL)
            kills += 1
        else:
            pause = _pause(crashes, _MAX_PAUSE)
            crashes += 1
        if not _still_wanted_after(pause, lock, stopped, ("", earlier, str(pid))):
            return


def _start(command: list[str]) -> tuple[int, bytes]:
    """Start the daemon. Returns its pid, and all its output until it is ready or dead."""
    ours, theirs = os.pipe()
    outputs = [(os.POSIX_SPAWN_DUP2, theirs, 1), (os.POSIX_SPAWN_DUP2, theirs, 2)]
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=outputs)
    os.close(theirs)
    with os.fdopen(ours, "rb") as pipe:
        return pid, pipe.read()


def _tell_client(output: bytes) -> None:
    """Write to the client that started us and close its pipe, which it waits on. Later output is lost."""
    try:
        os.write(1, output)
    except OSError:
        pass  # It has gone.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    os.close(nowhere)


def _pause(deaths: int, longest: float) -> float:
    """Seconds before a restart: none after the first death, then one step, which doubles each time."""
    return min(_STEP_SECONDS * (1 << min(deaths - 1, 15)), longest) if deaths else 0


def _still_wanted_after(seconds: float, lock: str, stopped: str, known: tuple[str | None, ...]) -> bool:
    """Wait, and say whether to restart: not after a stop, nor if another supervisor's daemon has the lock."""
    deadline = time.monotonic() + seconds
    while _holder(lock) in known and not os.path.exists(stopped) and os.path.isdir(os.path.dirname(lock)):
        if time.monotonic() >= deadline:
            return True
        time.sleep(_STEP_SECONDS)
    return False


def _holder(lock: str) -> str | None:
    try:
        with open(lock) as file:
            return file.read().strip()
    except OSError:
        return None


if __name__ == "__main__":
    supervise(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])
