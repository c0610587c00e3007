"""The daemon's service stubs, and the blocking client, which starts the daemon and reconnects to it."""

import time
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from blitz import transport  # noqa: F401
from blitzctl.connection.launcher import is_listening
from blitzctl.connection.link import Link, stall_of
from blitzctl.connection.reconnecting import Cursor, Outage

# isort: split
import grpc
from google.protobuf.message import Message

from blitz.paths import Home
from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.session_service_pb2 import GetSessionRequest
from blitzctl.connection.reconnecting import cursor_for, is_ambiguous, pinned, refuse_unless_repeatable

if TYPE_CHECKING:
    import grpc

    from blitz.v1.agent_service_pb2_grpc import AgentServiceAsyncStub, AgentServiceStub
    from blitz.v1.artifact_service_pb2_grpc import ArtifactServiceAsyncStub, ArtifactServiceStub
    from blitz.v1.batch_service_pb2_grpc import BatchServiceAsyncStub, BatchServiceStub
    from blitz.v1.context_service_pb2_grpc import ContextServiceAsyncStub, ContextServiceStub
    from blitz.v1.daemon_service_pb2_grpc import DaemonServiceAsyncStub, DaemonServiceStub
    from blitz.v1.landing_service_pb2_grpc import LandingServiceAsyncStub, LandingServiceStub
    from blitz.v1.mcp_service_pb2_grpc import McpServiceAsyncStub, McpServiceStub
    from blitz.v1.memory_service_pb2_grpc import MemoryServiceAsyncStub, MemoryServiceStub
    from blitz.v1.model_service_pb2_grpc import ModelServiceAsyncStub, ModelServiceStub
    from blitz.v1.permission_service_pb2_grpc import PermissionServiceAsyncStub, PermissionServiceStub
    from blitz.v1.plugin_service_pb2_grpc import PluginServiceAsyncStub, PluginServiceStub
    from blitz.v1.request_service_pb2_grpc import RequestServiceAsyncStub, RequestServiceStub
    from blitz.v1.run_service_pb2_grpc import RunServiceAsyncStub, RunServiceStub
    from blitz.v1.search_service_pb2_grpc import SearchServiceAsyncStub, SearchServiceStub
    from blitz.v1.session_service_pb2_grpc import SessionServiceAsyncStub, SessionServiceStub
    from blitz.v1.settings_service_pb2_grpc import SettingsServiceAsyncStub, SettingsServiceStub
    from blitz.v1.skill_service_pb2_grpc import SkillServiceAsyncStub, SkillServiceStub
    from blitz.v1.spend_service_pb2_grpc import SpendServiceAsyncStub, SpendServiceStub
    from blitz.v1.tool_service_pb2_grpc import ToolServiceAsyncStub, ToolServiceStub
    from blitz.v1.undo_service_pb2_grpc import UndoServiceAsyncStub, UndoServiceStub
    from blitz.v1.worker_service_pb2_grpc import WorkerServiceAsyncStub, WorkerServiceStub
    from blitz.v1.worktree_service_pb2_grpc import WorktreeServiceAsyncStub, WorktreeServiceStub


Channel = TypeVar("Channel")
Stub = TypeVar("Stub")
AsyncStub = TypeVar("AsyncStub")
Sent = TypeVar("Sent", bound=Message)
Received = TypeVar("Received")


class _Service(Generic[Stub, AsyncStub]):
    """A stub that loads on first use, since a command needs few. Its type follows the kind of channel."""

    def __init__(self, service: str) -> None:
        self._service = service

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: "Services[grpc.Channel]", owner: type) -> Stub: ...
    @overload
    def __get__(self, client: "Services[grpc.aio.Channel]", owner: type) -> AsyncStub: ...
    def __get__(self, client: "Services[Any] | None", owner: type) -> Any:
        if client is None:
            return self
        return vars(client).setdefault(self._name, client._stub(self._service))


class Services(Generic[Channel]):
    agents: "_Service[AgentServiceStub, AgentServiceAsyncStub]" = _Service("Agent")
    artifacts: "_Service[ArtifactServiceStub, ArtifactServiceAsyncStub]" = _Service("Artifact")
    batches: "_Service[BatchServiceStub, BatchServiceAsyncStub]" = _Service("Batch")
    context: "_Service[ContextServiceStub, ContextServiceAsyncStub]" = _Service("Context")
    daemon: "_Service[DaemonServiceStub, DaemonServiceAsyncStub]" = _Service("Daemon")
    landings: "_Service[LandingServiceStub, LandingServiceAsyncStub]" = _Service("Landing")
    mcp: "_Service[McpServiceStub, McpServiceAsyncStub]" = _Service("Mcp")
    memory: "_Service[MemoryServiceStub, MemoryServiceAsyncStub]" = _Service("Memory")
    models: "_Service[ModelServiceStub, ModelServiceAsyncStub]" = _Service("Model")
    permissions: "_Service[PermissionServiceStub, PermissionServiceAsyncStub]" = _Service("Permission")
    plugins: "_Service[PluginServiceStub, PluginServiceAsyncStub]" = _Service("Plugin")
    requests: "_Service[RequestServiceStub, RequestServiceAsyncStub]" = _Service("Request")
    runs: "_Service[RunServiceStub, RunServiceAsyncStub]" = _Service("Run")
    search: "_Service[SearchServiceStub, SearchServiceAsyncStub]" = _Service("Search")
    sessions: "_Service[SessionServiceStub, SessionServiceAsyncStub]" = _Service("Session")
    settings: "_Service[SettingsServiceStub, SettingsServiceAsyncStub]" = _Service("Settings")
    skills: "_Service[SkillServiceStub, SkillServiceAsyncStub]" = _Service("Skill")
    spend: "_Service[SpendServiceStub, SpendServiceAsyncStub]" = _Service("Spend")
    tools: "_Service[ToolServiceStub, ToolServiceAsyncStub]" = _Service("Tool")
    undo: "_Service[UndoServiceStub, UndoServiceAsyncStub]" = _Service("Undo")
    workers: "_Service[WorkerServiceStub, WorkerServiceAsyncStub]" = _Service("Worker")
    worktrees: "_Service[WorktreeServiceStub, WorktreeServiceAsyncStub]" = _Service("Worktree")

    def __init__(self, channel: Channel, link: Link) -> None:
        self._channel = channel
        self.link = link
        self.home, self.socket, self.is_local = link.home, link.socket, link.is_local

    def is_up(self) -> bool:
        return is_listening(self.socket)

    def _stub(self, service: str) -> Any:
        module = import_module(f"blitz.v1.{service.lower()}_service_pb2_grpc")
        with self.link.closing:
            self.link.refuse_if_closed()
            return getattr(module, f"{service}ServiceStub")(self._channel)

    def _pause_after(self, error: "grpc.RpcError", cursor: Cursor, outage: Outage, opened: float) -> float:
        """Seconds until a broken stream is opened again. Raises if it should not be."""
        if cursor.is_watch and (stall := stall_of(error)):
            if stall != cursor.last_stall:
                cursor.last_stall = stall
                self.link.warn(stall)
            return 0
        self.link.note_drop(error)
        return outage.pause(held=time.monotonic() - opened)


class Client(Services[grpc.Channel]):
    """The gRPC stubs, with `call` and `stream`, which reconnect and raise `blitz.errors`.

    run = client.call(client.runs.GetRun, GetRunRequest(id="run-1")).run
    """

    def __init__(self, home: Home | None = None, *, autostart: bool = True) -> None:
        """Without `home`, connect to $BLITZ_SOCKET if that is set, else to the daemon of $BLITZ_HOME."""
        link = Link(home, autostart=autostart)
        super().__init__(link.channel, link)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Runs go on. Calls and streams that are under way raise UnavailableError."""
        self.link.close()

    def call(self, method: "grpc.UnaryUnaryMultiCallable[Sent, Received]", request: Sent) -> Received:
        """If the daemon goes away before it answers, a request that is safe to repeat is sent again."""
        request, outage = self._pinned(request), Outage()
        while True:
            self.link.reach(outage)
            try:
                with self.link.unless_closed():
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
            with self.link.unless_closed():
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
