"""Reaching a daemon: waiting for it or starting it, greeting it, and replacing one that is older."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from blitz import __version__, transport

# isort: split
import grpc

from blitz.errors import BlitzError, ConflictError, StalledError, UnavailableError, UsageError, error_type
from blitz.paths import Home
from blitz.v1 import daemon_service_pb2 as pb
from blitz.v1.daemon_service_pb2_grpc import DaemonServiceStub
from blitzctl.connection import launcher
from blitzctl.connection.reconnecting import Outage
from blitzctl.render.text import warn

Sent = TypeVar("Sent")
Received = TypeVar("Received")

CHANNEL_OPTIONS = [
    *transport.OPTIONS,
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    # Otherwise a new channel would inherit the last one's reconnect backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # Otherwise the flow-control window would grow, and megabytes pile up for a stalled reader.
    ("grpc.http2.bdp_probe", 0),
]

_RPC_TIMEOUT_SECONDS = 20
# A daemon greets within milliseconds, so after this long the user is told that it doesn't.
_SLOW_GREETING_SECONDS = 5
_DROPS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)


def stall_of(error: grpc.RpcError) -> str | None:
    """Why the daemon can't store anything for now, if that is the error."""
    return error.details() if error.code().name == StalledError.status else None


def _translated(error: grpc.RpcError, *, is_local: bool) -> BlitzError:
    if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
        return error_type(error.code().name)(error.details())
    remedy = "Run `blitz daemon restart`" if is_local else "Upgrade Blitz where it runs, restart it there"
    return BlitzError(
        f"the daemon is too old for {__version__}. {remedy}, and `blitz resume` any run that this stops."
    )


def _is_drop(error: grpc.RpcError) -> bool:
    return error.code() in _DROPS or (error.details() or "").startswith("Stream removed")


class Link:
    def __init__(self, home: Home | None, *, autostart: bool) -> None:
        forwarded = None if home else os.environ.get("BLITZ_SOCKET")
        self.home = home or Home.from_env()
        self.socket = Path(forwarded).absolute() if forwarded else self.home.socket
        self.is_local = not forwarded
        """The socket is the home's own, and not $BLITZ_SOCKET."""
        self.channel = grpc.insecure_channel(transport.address(self.socket), CHANNEL_OPTIONS)
        self.closed = False
        self.closing = threading.Lock()
        """Held to make a stub, which registers methods with the channel. gRPC crashes if that is closed."""
        self.warn: Callable[[str], None] = warn
        """Called with the reason for a daemon's stall, which a watch waits out."""
        self.announce: Callable[[str], None] = lambda news: print(news, file=sys.stderr)
        """Called with a message when an older daemon is replaced."""
        self.env: Mapping[str, str] = {}
        """Variables to search, besides os.environ, for the API keys that a new daemon asks for."""
        self._daemon = DaemonServiceStub(self.channel)
        self._autostart = self._may_replace = autostart and self.is_local
        self._greeted: tuple[int, int] | None = None
        self._has_greeted = self._told_of_silence = False
        self._attached = False
        """This link reached a daemon before any `blitz daemon stop`, so it must not undo that stop."""

    def close(self) -> None:
        with self.closing:
            self.closed = True
        self.channel.close()

    def reach(self, outage: Outage) -> None:
        """Block until a daemon is listening and has been greeted."""
        while not self.attempt(outage):
            time.sleep(outage.pause())

    def attempt(self, outage: Outage) -> bool:
        """One try at `reach`. It blocks while it starts or replaces a daemon."""
        self.refuse_if_closed()
        try:
            with self.unless_closed():
                return self._try_to_reach(outage)
        except grpc.RpcError as error:
            self.note_drop(error)
        return False

    @contextmanager
    def unless_closed(self) -> Iterator[None]:
        """gRPC refuses a call with a ValueError if another thread has just closed the channel."""
        try:
            yield
        except ValueError:
            self.refuse_if_closed()
            raise

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise UnavailableError("the connection to the daemon is closed.") from None

    def note_drop(self, error: grpc.RpcError) -> None:
        """Record a lost connection. Any other error is raised, as one of `blitz.errors`."""
        if not _is_drop(error):
            raise _translated(error, is_local=self.is_local) from None
        self._greeted = None

    def stop(self) -> list[str]:
        """Stop the daemon, wait until it is gone, and return the runs that this parked."""
        self._refuse_if_remote()
        if not self.home.lock.exists():
            return []
        with launcher.start_lock(self.home):
            # Tells a supervisor that is between two daemons not to start the next.
            self.home.stopped.touch()
            return self._shut_down(restart=False)

    def restart(self, start: Callable[[], None] | None = None) -> None:
        """Shut the daemon down and start another: by `start`, or as any client would."""
        self._refuse_if_remote()
        with launcher.start_lock(self.home):
            found = self._running_status()
            if found and _is_older(__version__, found.version):
                raise ConflictError(
                    f"the daemon is version {found.version}, and this command only {__version__}. "
                    "Use the newer Blitz, or run `blitz daemon stop` first."
                )
            self._shut_down(restart=True)
            try:
                if start:
                    return start()
            except BlitzError:
                if found:
                    launcher.start_daemon(self.home, through_unit=False)
                raise
            return launcher.start_daemon(self.home)

    def _try_to_reach(self, outage: Outage) -> bool:
        if not (launcher.is_listening(self.socket) or self._bring_up(outage)):
            return False
        # gRPC reconnects silently, so a new daemon is detected by its new socket file.
        try:
            found = self.socket.stat()
        except FileNotFoundError:
            return False
        stamp = found.st_ino, found.st_mtime_ns
        if self._greeted == stamp:
            return True
        greeting, self._has_greeted = self._greet(), True
        self._attached |= not self.home.stopped.exists()
        if self._may_replace and _is_older(greeting.version, __version__):
            self._replace()
            return False
        if greeting.wanted_keys:
            self._offer_keys(set(greeting.wanted_keys))
        self._greeted = stamp
        return True

    def _bring_up(self, outage: Outage) -> bool:
        """Start a daemon if allowed. Otherwise return False to keep waiting, or raise if none will come."""
        home = self.home
        if self._autostart:
            with launcher.start_lock(home):
                launcher.start_daemon(home, unless_stopped=self._attached)
            return True
        if not self.is_local:
            if not outage.began:
                raise UnavailableError(
                    f"no daemon listens on {self.socket}. Check BLITZ_SOCKET, or unset it."
                )
        elif outage.began:
            launcher.refuse_if_stopped(home)
        elif not (launcher.is_alive(home) or launcher.is_supervised(home)):
            raise UnavailableError("the daemon is not running. Start it with `blitz daemon start`.")
        return False

    def _greet(self) -> pb.GreetResponse:
        try:
            return self._answer(self._daemon.Greet, pb.GreetRequest(version=__version__))
        except grpc.RpcError as error:
            # A forwarded socket listens even when nothing is at its other end.
            if not (self.is_local or self._has_greeted) and _is_drop(error):
                raise UnavailableError(
                    f"what listens on {self.socket} does not answer as a daemon of Blitz. Check that "
                    "BLITZ_SOCKET names the right socket, and that the daemon runs at its other end."
                ) from None
            raise

    def _answer(self, method: "grpc.UnaryUnaryMultiCallable[Sent, Received]", request: Sent) -> Received:
        """Make a call that a healthy daemon answers at once, and tell the user if this one does not."""
        if self._told_of_silence or not self.is_local:
            return method(request, timeout=_RPC_TIMEOUT_SECONDS)
        try:
            return method(request, timeout=_SLOW_GREETING_SECONDS)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                self._told_of_silence = True
                pid = launcher.daemon_pid(self.home)
                self.warn(
                    f"The daemon, process {pid}, does not answer. Waiting for it. "
                    f"If it is stuck, run `kill -9 {pid}`: its runs go on in the next one."
                )
            raise

    def _offer_keys(self, wanted: set[str]) -> None:
        from blitz.fingerprints import fingerprint

        values = [*os.environ.values(), *self.env.values()]
        if keys := {value for value in values if fingerprint(value) in wanted}:
            self._daemon.OfferKeys(pb.OfferKeysRequest(keys=keys), timeout=_RPC_TIMEOUT_SECONDS)

    def _replace(self) -> None:
        # Held throughout, so that no older client starts its own in between.
        with launcher.start_lock(self.home):
            for through_unit in (True, False):
                found = self._running_status()
                if found is None or not _is_older(found.version, __version__):
                    return
                self.announce(
                    f"Replacing the daemon, version {found.version}, with {__version__}."
                    if through_unit
                    else "The installed unit runs an older Blitz. To fix that: blitz daemon install"
                )
                self._shut_down(restart=True)
                launcher.start_daemon(self.home, through_unit=through_unit)
        # The daemon is now as new as this install can make it.
        self._may_replace = False

    def _running_status(self) -> pb.GetStatusResponse | None:
        """That of the daemon that holds the home's lock, once it answers. None if there is none.

        Every version answers this and `Shutdown`, so any can be stopped.
        """
        outage = Outage()
        while launcher.is_alive(self.home):
            try:
                if launcher.is_listening(self.socket):
                    return self._answer(self._daemon.GetStatus, pb.GetStatusRequest())
            except grpc.RpcError as error:
                if not _is_drop(error):
                    raise UnavailableError(
                        f"the daemon does not say its status ({error.details()}). "
                        f"End it with `kill {launcher.daemon_pid(self.home)}`, and try again."
                    ) from None
            time.sleep(outage.pause())
        return None

    def _shut_down(self, *, restart: bool) -> list[str]:
        outage = Outage()
        while found := self._running_status():
            try:
                parked = self._daemon.Shutdown(
                    pb.ShutdownRequest(restart=restart), timeout=_RPC_TIMEOUT_SECONDS
                ).runs
            except grpc.RpcError:
                time.sleep(outage.pause())
                continue
            launcher.wait_until_gone(self.home, found.pid)
            return list(parked)
        return []

    def _refuse_if_remote(self) -> None:
        if not self.is_local:
            raise UsageError("BLITZ_SOCKET names a daemon elsewhere. Manage it there, or unset the variable.")


def _is_older(version: str, than: str) -> bool:
    if version == than:
        return False
    # Slow to load, and rarely needed.
    from packaging.version import Version

    return Version(version) < Version(than)
