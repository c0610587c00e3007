"""A connection to the daemon, which it starts if need be and outlives."""

import time
from collections.abc import Iterator
from typing import Any, Self, TypeVar

from blitz import transport

# isort: split
import grpc
from google.protobuf.message import Message

from blitz.paths import Home
from blitz.v1.daemon_service_pb2_grpc import DaemonServiceStub
from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.session_service_pb2 import GetSessionRequest
from blitzctl.launcher import is_listening
from blitzctl.link import CHANNEL_OPTIONS, Link, locate
from blitzctl.resuming import Outage, cursor_for, is_ambiguous, pinned, refuse_unless_repeatable
from blitzctl.services import Services

Sent = TypeVar("Sent", bound=Message)
Received = TypeVar("Received")


class Client(Services[grpc.Channel]):
    """The services, and two ways to call them that raise `blitz.errors` in place of gRPC's.

    run = client.call(client.runs.GetRun, GetRunRequest(id="run-1")).run
    """

    def __init__(self, home: Home | None = None, *, autostart: bool = True) -> None:
        """With no home: the daemon at $BLITZ_SOCKET if that is set, else the one for $BLITZ_HOME."""
        self.home, self.socket, self.is_local = locate(home)
        channel = grpc.insecure_channel(transport.address(self.socket), CHANNEL_OPTIONS)
        greeter = DaemonServiceStub(channel)
        link = Link(self.home, self.socket, greeter, is_local=self.is_local, autostart=autostart)
        super().__init__(channel, link)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Runs go on. Calls and streams that are under way raise UnavailableError."""
        self._mark_closed()
        self._channel.close()

    def is_up(self) -> bool:
        return is_listening(self.socket)

    def call(self, method: "grpc.UnaryUnaryMultiCallable[Sent, Received]", request: Sent) -> Received:
        """If the daemon goes away before it answers, a request that is safe to repeat is sent again."""
        request, outage = self._pinned(request), Outage()
        while True:
            self.link.reach(outage)
            try:
                return method(request)
            except grpc.RpcError as error:
                self.link.note_drop(error)
                refuse_unless_repeatable(request)
                time.sleep(outage.pause())

    def stream(
        self,
        method: "grpc.UnaryStreamMultiCallable[Sent, Received]",
        request: Sent,
        *,
        timeout: float | None = None,
    ) -> Iterator[Received]:
        """If the daemon goes away, the stream goes on with the next one from where it was.

        If it has not ended within `timeout` seconds, it raises TimeoutError.
        """
        cursor, outage = cursor_for(self._pinned(request)), Outage(timeout)
        while (rest := cursor.rest()) is not None:
            self.link.reach(outage)
            responses, opened = method(rest, timeout=outage.time_left()), time.monotonic()
            try:
                for run in cursor.unaccounted_runs():
                    yield from cursor.account_for(self.call(self.runs.GetRun, GetRunRequest(id=run)).run)
                for response in responses:
                    outage.end()
                    yield from cursor.take(response)
                break
            except grpc.RpcError as error:
                time.sleep(self._pause_after(error, cursor, outage, opened))
            finally:
                responses.cancel()
        yield from cursor.finish()

    def _pinned(self, request: Any) -> Any:
        if not is_ambiguous(request):
            return request
        return pinned(request, self.call(self.sessions.GetSession, GetSessionRequest(id=request.id)).session)
