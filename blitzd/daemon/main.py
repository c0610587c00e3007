"""The `blitzd` program: one process for each BLITZ_HOME."""

import faulthandler
import fcntl
import gc
import json
import logging
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from typing import NoReturn

import click

from blitz import __version__
from blitz.errors import BlitzError, ConflictError, UnavailableError
from blitz.paths import Home
from blitzd.daemon import supervisor

logger = logging.getLogger(__name__)

# A client that tests whether the lock is held holds it for a moment itself, so the daemon retries.
_LOCK_SECONDS = 0.5


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="blitzd %(version)s")
@click.option(
    "--on-demand",
    is_flag=True,
    help="As clients start it: detach, restart after a crash, and leave when idle.",
)
@click.option("--supervised", is_flag=True, hidden=True)
def main(on_demand: bool, supervised: bool) -> None:
    """Run the Blitz daemon in the foreground.

    You rarely need to: any `blitz` command starts it. State is kept in $BLITZ_HOME, or ~/.blitz.
    """
    home = Home.from_env()
    daemon = _Daemon(home, supervised)
    try:
        home.prepare()
        if on_demand:
            _become_supervisor(home)
        daemon.run()
    except BlitzError as error:
        logger.info("blitzd exits: %s", error)
        daemon.forget_starts()
        if on_demand or supervised:
            _tell_client(error.status, str(error))
        else:
            click.echo(f"error: {error}", err=True)
        _exit_now(daemon.exit_code(error))
    except Exception as error:
        logger.critical("blitzd crashed", exc_info=error)
        daemon.note_crash(error)
        if on_demand or supervised:
            # The traceback goes to the log alone, and a waiting client quotes this line.
            click.echo(f"{type(error).__name__}: {error}")
        _exit_now(1)


def _become_supervisor(home: Home) -> NoReturn:
    # Fork, so that the supervisor is no child of the client, which may live on or be killed with its tree.
    if os.fork():
        os._exit(0)
    os.setsid()
    home.stopped.unlink(missing_ok=True)
    files = map(str, (home.lock, home.supervisor_lock, home.stopped))
    daemon = [sys.executable, "-P", "-m", "blitzd", "--supervised"]
    os.execv(sys.executable, [sys.executable, "-I", "-S", supervisor.__file__, *files, *daemon])


class _Daemon:
    """One daemon process, from taking the lock on BLITZ_HOME until it exits."""

    def __init__(self, home: Home, supervised: bool) -> None:
        self._home = home
        self._supervised = supervised
        self._notify_socket = os.environ.pop("NOTIFY_SOCKET", None)
        self._under_launchd = os.environ.get("XPC_SERVICE_NAME") == "dev.blitz.blitzd"
        self._starts = home.root / "starts"
        """A file with one byte for each start in a row that died silently under systemd or launchd."""
        self._ready = False
        self._crash_file: int | None = None

    def run(self) -> None:
        home = self._home
        if self._supervised or self._notify_socket:
            # To systemd a death by SIGHUP is a clean exit. Not SIG_IGN, which commands would inherit.
            signal.signal(signal.SIGHUP, lambda *_: None)
        # gRPC would silently take over a live socket, so the lock comes first.
        _lock(home)
        self._crash_file = os.open(home.crash, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600)
        faulthandler.enable(self._crash_file)
        _start_logging(home, to_stderr=not self._supervised)
        os.chdir("/")
        if self._supervised:
            _hide_pipe()
        elif self._notify_socket or self._under_launchd:
            self._count_start()

        # Imports make no garbage, so collecting during them only slows the start.
        gc.disable()
        # Imported late: the transport must be set up before grpc loads, and a supervisor needs neither.
        import asyncio

        import blitz.transport  # noqa: F401
        from blitzd.daemon.reaping import take_over
        from blitzd.process.command import open_files

        open_files.raise_for_daemon()
        take_over(home)

        from blitzd.daemon.server import serve

        if self._supervised and home.stopped.exists():
            raise ConflictError("the daemon was stopped as it started.")
        if crash := home.crash.read_text(errors="replace").strip():
            logger.error("the last blitzd crashed: %s", crash)
        os.ftruncate(self._crash_file, 0)
        _tune_python()
        asyncio.run(serve(home, on_demand=self._supervised, on_ready=self._on_ready, after_crash=bool(crash)))

    def note_crash(self, error: Exception) -> None:
        if self._crash_file is not None:
            with suppress(OSError):
                os.write(self._crash_file, f"{type(error).__name__}\n".encode())

    def exit_code(self, error: BlitzError) -> int:
        """The exit code that tells the supervisor or service manager whether a restart could help."""
        is_temporary = self._ready or isinstance(error, UnavailableError)
        if self._supervised or self._notify_socket:
            return supervisor.TEMPORARY_FAILURE if is_temporary else supervisor.NO_RESTART
        # launchd knows only success and failure.
        return 0 if self._under_launchd and not is_temporary else error.exit_code

    def forget_starts(self) -> None:
        # A daemon that never got the lock must not erase the count of the daemon that holds it.
        if self._crash_file is not None:
            with suppress(OSError):
                self._starts.unlink()

    def _count_start(self) -> None:
        """Stop a crash loop. A service manager's limit would also count kills, and starts during a stall."""
        with suppress(OSError), self._starts.open("ab", buffering=0) as file:
            if (failed := file.tell()) >= supervisor.MAX_FAILED_STARTS:
                raise ConflictError(
                    f"the daemon died as it started, {failed} times in a row. See {self._home.log}."
                )
            file.write(b".")

    def _on_ready(self) -> None:
        self._ready = True
        self.forget_starts()
        if self._supervised:
            _detach()
        elif self._notify_socket:
            _tell_systemd(self._notify_socket)


def _tune_python() -> None:
    import asyncio

    # Imported modules live for good, so collections need not walk them.
    gc.freeze()
    gc.enable()
    if sys.version_info < (3, 12) and sys.platform == "linux":
        # Saves a thread for each child process. Later Pythons choose this watcher by themselves.
        # A build for old systems, such as conda's, lacks pidfd_open.
        with suppress(OSError, AttributeError):
            os.close(os.pidfd_open(os.getpid()))
            asyncio.set_child_watcher(asyncio.PidfdChildWatcher())


def _exit_now(code: int) -> NoReturn:
    # A thread that the failure left behind would keep the process, and so the lock, for ever.
    os._exit(code)


def _lock(home: Home) -> None:
    """Take the daemon's lock. The descriptor is never closed, so the lock lasts as long as the process."""
    descriptor = os.open(home.lock, os.O_CREAT | os.O_RDWR, 0o600)
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if time.monotonic() > deadline:
            raise ConflictError(f"a daemon is already running for {home.root}. See `blitz daemon status`.")
        time.sleep(0.01)
    # The pid is written over the old pid, which takes no new room on a full disk.
    os.ftruncate(descriptor, os.write(descriptor, f"{os.getpid()}\n".encode()))


def _start_logging(home: Home, *, to_stderr: bool) -> None:
    home.log.parent.mkdir(exist_ok=True)
    handlers: list[logging.Handler] = [
        RotatingFileHandler(home.log, maxBytes=5 * 2**20, backupCount=3, encoding="utf-8", errors="replace")
    ]
    if to_stderr:
        handlers.append(logging.StreamHandler())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.captureWarnings(True)


def _tell_client(status: str, message: str = "") -> None:
    with suppress(BrokenPipeError):
        click.echo(json.dumps({"status": status, "message": message}))


def _hide_pipe() -> None:
    """Keep children from inheriting our stdout, since the supervisor reads that pipe until it closes."""
    sys.stdout = os.fdopen(os.dup(1), "w")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    os.close(nowhere)


def _detach() -> None:
    _tell_client("OK")
    os.dup2(1, sys.stdout.fileno(), inheritable=False)


def _tell_systemd(address: str) -> None:
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        # NOTIFY_SOCKET may be a leftover in the shell that started us.
        logger.warning("can't tell systemd at %s that blitzd is ready: %s", address, error)
