"""A connection to the daemon, which it starts if need be."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TypeVar

from blitz import transport

# isort: split
import grpc

from blitz.errors import BlitzError, UnavailableError, UsageError, error_type
from blitz.paths import Home
from blitz.v1.agent_service_pb2_grpc import AgentServiceStub
from blitz.v1.daemon_service_pb2 import GetStatusRequest, ShutdownRequest
from blitz.v1.daemon_service_pb2_grpc import DaemonServiceStub
from blitz.v1.model_service_pb2_grpc import ModelServiceStub
from blitz.v1.permission_service_pb2_grpc import PermissionServiceStub
from blitz.v1.request_service_pb2_grpc import RequestServiceStub
from blitz.v1.run_service_pb2_grpc import RunServiceStub
from blitz.v1.session_service_pb2_grpc import SessionServiceStub
from blitz.v1.settings_service_pb2_grpc import SettingsServiceStub
from blitz.v1.spend_service_pb2_grpc import SpendServiceStub
from blitz.v1.undo_service_pb2_grpc import UndoServiceStub
from blitz.v1.worktree_service_pb2_grpc import WorktreeServiceStub
from blitzctl.launcher import is_listening, start_daemon, wait_until_gone

Sent = TypeVar("Sent")
Received = TypeVar("Received")

_OPTIONS = [
    *transport.OPTIONS,
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    # Or a new channel would inherit the last one's wait to reconnect.
    ("grpc.use_local_subchannel_pool", 1),
    # Or the window would grow, and megabytes pile up for a reader that has stalled.
    ("grpc.http2.bdp_probe", 0),
]


class Client:
    """The services, and two ways to call them that raise `blitz.errors` in place of gRPC's.

    run = client.call(client.runs.GetRun, GetRunRequest(id="run-1")).run
    """

    def __init__(self, home: Home | None = None, *, autostart: bool = True) -> None:
        """With no home: the daemon at $BLITZ_SOCKET if that is set, else the one for $BLITZ_HOME."""
        forwarded = None if home else os.environ.get("BLITZ_SOCKET")
        self.home = home or Home.from_env()
        self.socket = Path(forwarded).absolute() if forwarded else self.home.socket
        self.is_local = not forwarded
        self.autostart = autostart and self.is_local
        self._channel = channel = grpc.insecure_channel(transport.address(self.socket), _OPTIONS)
        self.agents = AgentServiceStub(channel)
        self.daemon = DaemonServiceStub(channel)
        self.models = ModelServiceStub(channel)
        self.permissions = PermissionServiceStub(channel)
        self.requests = RequestServiceStub(channel)
        self.runs = RunServiceStub(channel)
        self.sessions = SessionServiceStub(channel)
        self.settings = SettingsServiceStub(channel)
        self.spend = SpendServiceStub(channel)
        self.undo = UndoServiceStub(channel)
        self.worktrees = WorktreeServiceStub(channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._channel.close()

    def is_up(self) -> bool:
        return is_listening(self.socket)

    def shut_down(self) -> list[str]:
        """Stop the daemon, wait until it is gone, and return the runs that this stopped."""
        if not self.is_local:
            raise UsageError("BLITZ_SOCKET names a daemon elsewhere. Manage it there, or unset the variable.")
        if not self.is_up():
            return []
        pid = self.call(self.daemon.GetStatus, GetStatusRequest()).pid
        stopped = self.call(self.daemon.Shutdown, ShutdownRequest()).runs
        wait_until_gone(self.home, pid)
        return list(stopped)

    def call(self, method: "grpc.UnaryUnaryMultiCallable[Sent, Received]", request: Sent) -> Received:
        """A request with an idempotency key is sent again if the daemon goes away before it answers."""
        self._reach()
        try:
            return method(request)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAVAILABLE or not getattr(request, "idempotency_key", ""):
                raise _translated(error) from None
        self._reach()
        try:
            return method(request, wait_for_ready=True, timeout=60)
        except grpc.RpcError as error:
            raise _translated(error) from None

    def stream(
        self, method: "grpc.UnaryStreamMultiCallable[Sent, Received]", request: Sent
    ) -> Iterator[Received]:
        self._reach()
        responses = method(request)
        try:
            yield from responses
        except grpc.RpcError as error:
            raise _translated(error) from None
        finally:
            responses.cancel()

    def _reach(self) -> None:
        if self.is_up():
            return
        if self.autostart:
            start_daemon(self.home)
        elif self.is_local:
            raise UnavailableError("the daemon is not running. Start it with `blitz daemon start`.")
        else:
            raise UnavailableError(f"no daemon listens on {self.socket}. Check BLITZ_SOCKET, or unset it.")


def _translated(error: grpc.RpcError) -> BlitzError:
    match code := error.code():
        case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.CANCELLED | grpc.StatusCode.DEADLINE_EXCEEDED:
            return UnavailableError("the daemon went away. See `blitz agents` for what became of its runs.")
        case grpc.StatusCode.UNIMPLEMENTED:
            return BlitzError("the daemon is older than this command. Run `blitz daemon restart`.")
    return error_type(code.name)(error.details())
