"""Finding, starting and outwaiting the daemon's process."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from blitz.errors import ConflictError, UnavailableError, UsageError, error_type
from blitz.paths import Home
from blitz.transport import own_environment

_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 0.05


def is_listening(path: Path) -> bool:
    """Asked without gRPC, whose reconnects back off for seconds."""
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(str(path))
        except OSError:
            return False
    # Calls carry the caller's keys.
    if path.stat().st_uid != os.getuid():
        raise UsageError(f"{path} belongs to another user. Remove it, or set another BLITZ_HOME.")
    return True


def start_daemon(home: Home) -> None:
    """Returns once a daemon is listening, whoever started it."""
    home.prepare()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    # Of many clients that find no daemon, one starts it and the rest wait here.
    with _locked(home.root / "start.lock"):
        while not is_listening(home.socket):
            if time.monotonic() > deadline:
                raise UnavailableError(f"a daemon holds {home.lock} but does not answer. See {home.log}.")
            if _is_alive(home):
                time.sleep(_RETRY_SECONDS)  # It is on its way up, or out.
            else:
                _spawn(home)


def wait_until_gone(home: Home, pid: int) -> None:
    """Returns once that daemon has let go of its home, which another may take at once."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _is_alive(home) and home.lock.read_text().strip() == str(pid):
        if time.monotonic() > deadline:
            raise UnavailableError(f"the daemon is still shutting down. See {home.log}.")
        time.sleep(_RETRY_SECONDS)


def _spawn(home: Home) -> None:
    try:
        # This returns when the daemon lets go of the pipe: once it listens, or has given up.
        said = subprocess.run(
            [sys.executable, "-P", "-m", "blitzd", "--on-demand"],
            env={**own_environment(), "BLITZ_HOME": str(home.root)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            timeout=_PATIENCE_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"the daemon is taking too long to start. See {home.log}.") from None
    last = said.decode(errors="replace").strip().rpartition("\n")[2]
    try:
        report = json.loads(last)
    except ValueError:
        raise UnavailableError(f"the daemon could not start ({last}). See {home.log}.") from None
    if report["status"] not in ("OK", ConflictError.status):
        raise error_type(report["status"])(report["message"])


def _is_alive(home: Home) -> bool:
    try:
        with _locked(home.lock, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True


@contextmanager
def _locked(path: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, how)
        yield
