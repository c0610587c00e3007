"""The `blitzd` program: one process for each BLITZ_HOME."""

import asyncio
import fcntl
import json
import logging
import os
import socket
import sys
from logging.handlers import RotatingFileHandler

import click

from blitz import __version__
from blitz.errors import BlitzError, ConflictError
from blitz.paths import Home

logger = logging.getLogger(__name__)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="blitzd %(version)s")
@click.option("--on-demand", is_flag=True, help="As clients start it: detach, and leave when idle.")
def main(on_demand: bool) -> None:
    """Run the Blitz daemon in the foreground.

    You rarely need to: any `blitz` command starts it. State is kept in $BLITZ_HOME, or ~/.blitz.
    """
    # Forked so that it is no child of the client, which may live on, or be ended with all its children.
    if on_demand and os.fork():
        os._exit(0)
    try:
        _run(Home.from_env(), on_demand)
    except BlitzError as error:
        logger.info("blitzd exits: %s", error)
        if on_demand:
            _tell_client(error.status, str(error))
        else:
            click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)
    except Exception as error:
        if on_demand:
            # The traceback goes to the log alone, and a waiting client quotes this line.
            click.echo(f"{type(error).__name__}: {error}")
        raise


def _run(home: Home, on_demand: bool) -> None:
    home.prepare()
    # gRPC would silently take over a live socket, so the lock comes first.
    _lock(home)
    _start_logging(home, to_stderr=not on_demand)
    os.chdir("/")

    # Imported late: the transport must be set up before grpc loads, and both after the fork.
    import blitz.transport  # noqa: F401
    from blitzd.server import serve

    asyncio.run(serve(home, on_demand=on_demand, on_ready=_detach if on_demand else _tell_systemd))


def _lock(home: Home) -> None:
    """The descriptor is never closed, so the lock lasts exactly as long as the process."""
    descriptor = os.open(home.lock, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConflictError(
            f"a daemon is already running for {home.root}. See `blitz daemon status`."
        ) from None
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"{os.getpid()}\n".encode())


def _start_logging(home: Home, *, to_stderr: bool) -> None:
    home.log.parent.mkdir(exist_ok=True)
    handlers: list[logging.Handler] = [
        RotatingFileHandler(home.log, maxBytes=5 * 2**20, backupCount=3, encoding="utf-8", errors="replace")
    ]
    if to_stderr:
        handlers.append(logging.StreamHandler())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: logger.critical("blitzd crashed", exc_info=error)


def _tell_client(status: str, message: str = "") -> None:
    click.echo(json.dumps({"status": status, "message": message}))


def _detach() -> None:
    try:
        _tell_client("OK")
    except BrokenPipeError:
        logger.info("the client that started blitzd has gone")
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
        os.dup2(nowhere.fileno(), sys.stderr.fileno())


def _tell_systemd() -> None:
    if address := os.environ.pop("NOTIFY_SOCKET", None):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)
