"""Finding the daemon's process, starting it, and waiting for it to exit."""

import fcntl
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, UnavailableError, UsageError, error_type
from blitz.paths import Home
from blitz.transport import own_environment

_MAX_WAIT_SECONDS = 60
_RETRY_SECONDS = 0.05
# How long a supervisor or service manager gets to bring up a daemon, before a client starts its own.
_HEAD_START_SECONDS = 5


def is_listening(path: Path) -> bool:
    """Probe the socket directly, since gRPC's reconnects back off for seconds."""
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(str(path))
        except OSError:
            return False
    # Calls carry the caller's API keys, so never talk to another user's socket.
    if path.stat().st_uid != os.getuid():
        raise UsageError(f"{path} belongs to another user. Remove it, or set another BLITZ_HOME.")
    return True


@contextmanager
def start_lock(home: Home) -> Iterator[None]:
    """The lock that lets one client at a time start, stop or replace the daemon."""
    home.prepare()
    with (home.root / "start.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def start_daemon(home: Home, *, unless_stopped: bool = False, through_unit: bool = True) -> None:
    """Returns once a daemon is listening, whoever started it. Call it with the start lock held."""
    last_seen = time.monotonic()
    deadline = last_seen + _MAX_WAIT_SECONDS
    managed = False
    while not is_listening(home.socket):
        now = time.monotonic()
        if unless_stopped:
            refuse_if_stopped(home)
        if now > deadline:
            raise UnavailableError(f"a daemon holds {home.lock} but does not answer. See {home.log}.")
        if is_alive(home):
            last_seen = now  # A daemon is starting or shutting down.
        elif (managed or is_supervised(home)) and now - last_seen < _HEAD_START_SECONDS:
            pass  # A supervisor or service manager is about to start one.
        elif through_unit:
            through_unit = False
            managed = _start_unit(home)
            if managed:
                last_seen = time.monotonic()
            continue
        else:
            _spawn(home)
            continue
        time.sleep(_RETRY_SECONDS)


def refuse_if_stopped(home: Home) -> None:
    if home.stopped.exists():
        raise UnavailableError(
            "the daemon was stopped, and its runs are parked. They go on after `blitz daemon start`."
        )


def _start_unit(home: Home) -> bool:
    """Start the daemon through systemd or launchd. False if this home has no unit, or that fails."""
    from blitzctl.connection.units import unit_for_this_system

    unit = unit_for_this_system()
    # On failure the caller starts a daemon on demand, which can report why it fails.
    with suppress(BlitzError):
        if unit.serves(home):
            unit.start()
            return True
    return False


def wait_until_gone(home: Home, pid: int) -> None:
    """Wait until the daemon `pid` has released the home's lock, which another daemon may take at once."""
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while is_alive(home) and daemon_pid(home) == str(pid):
        if time.monotonic() > deadline:
            raise UnavailableError(f"the daemon is still shutting down. See {home.log}.")
        time.sleep(_RETRY_SECONDS)


def _spawn(home: Home) -> None:
    import json

    try:
        # This returns when the daemon closes the pipe: once it listens, or has given up.
        output = subprocess.run(
            [sys.executable, "-P", "-m", "blitzd", "--on-demand"],
            env={**own_environment(), "BLITZ_HOME": str(home.root)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            timeout=_MAX_WAIT_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"the daemon is taking too long to start. See {home.log}.") from None
    last = output.decode(errors="replace").strip().rpartition("\n")[2]
    if not last:
        return  # The supervisor was killed, or has left the home to another daemon.
    try:
        report = json.loads(last)
    except ValueError:
        raise UnavailableError(f"the daemon could not start ({last}). See {home.log}.") from None
    if report["status"] not in ("OK", ConflictError.status):
        raise error_type(report["status"])(report["message"])


def daemon_pid(home: Home) -> str:
    """What the daemon that last held the home wrote into its lock."""
    return home.lock.read_text().strip() if home.lock.exists() else ""


def is_alive(home: Home) -> bool:
    return _is_held(home.lock, fcntl.LOCK_SH)


def is_supervised(home: Home) -> bool:
    return _is_held(home.supervisor_lock, fcntl.LOCK_EX)


def _is_held(path: Path, probe: int) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, probe | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
