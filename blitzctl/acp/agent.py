"""The methods that an editor calls."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from acp import PROTOCOL_VERSION, Agent, RequestError, run_agent, schema, stdio_streams
from acp import Client as Editor
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from blitz import __version__
from blitz.errors import BlitzError, NotFoundError, UsageError
from blitz.text import one_line, sendable
from blitz.v1 import session_service_pb2 as pb
from blitz.v1.types_pb2 import Caller, Session
from blitzctl.acp.blocks import read_prompt
from blitzctl.acp.options import choices_for
from blitzctl.acp.servers import server_variables
from blitzctl.acp.session import OpenSession
from blitzctl.acp.view import View
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.caller import new_key, this_caller

Params = ParamSpec("Params")
Result = TypeVar("Result")
Servers = Sequence[Any] | None

_CODES = {
    UsageError: RequestError.invalid_params().code,
    NotFoundError: RequestError.resource_not_found().code,
}
_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(embedded_context=True, image=True, audio=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    # No session/close: the protocol would have it stop the session's run.
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        fork=schema.SessionForkCapabilities(),
    ),
)


async def serve() -> None:
    """Serve the protocol on stdin and stdout until the editor closes stdin."""
    reader, writer = await stdio_streams(limit=DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    bridge = Bridge()
    with redirect_stdout(sys.stderr):
        try:
            # The SDK refuses by itself each method that the bridge lacks.
            await run_agent(cast(Agent, bridge), writer, reader, use_unstable_protocol=True)
        finally:
            await bridge.close()


def _request(method: Callable[Params, Awaitable[Result]]) -> Callable[Params, Coroutine[Any, Any, Result]]:
    """Decorate a Bridge method: require `initialize` first, and map Blitz's errors to protocol errors."""

    @wraps(method)
    async def handle(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        if not cast(Bridge, args[0]).is_initialized:
            raise RequestError(RequestError.invalid_request().code, "send initialize first.")
        try:
            return await method(*args, **kwargs)
        except BlitzError as error:
            code = _CODES.get(type(error), RequestError.internal_error().code)
            names_session = isinstance(error, NotFoundError) and "session_id" in kwargs
            data = {"sessionId": kwargs["session_id"]} if names_session else None
            raise RequestError(code, sendable(str(error)), data) from None

    return handle


class Bridge:
    _editor: Editor

    def __init__(self) -> None:
        self._sessions: dict[str, OpenSession] = {}
        self._has_forms = False
        self.is_initialized = False

    def on_connect(self, conn: Editor) -> None:
        self._editor = conn

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def initialize(
        self, protocol_version: int, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = elicitation is not None and elicitation.form is not None
        self.is_initialized = True
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            auth_methods=[],
            agent_info=schema.Implementation(name="blitz", title="Blitz", version=__version__),
        )

    @_request
    async def new_session(self, cwd: str, mcp_servers: Servers = None, **_: Any) -> schema.NewSessionResponse:
        request = pb.CreateSessionRequest(caller=_caller(cwd), idempotency_key=new_key())
        async with AsyncClient() as client:
            created = (await client.call(client.sessions.CreateSession, request)).session
        return schema.NewSessionResponse(
            session_id=created.id, **await self._open(created.id, cwd, mcp_servers)
        )

    @_request
    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.LoadSessionResponse:
        return schema.LoadSessionResponse(**await self._open(session_id, cwd, mcp_servers, replay=True))

    @_request
    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(**await self._open(session_id, cwd, mcp_servers))

    @_request
    async def fork_session(
        self, session_id: str, cwd: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.ForkSessionResponse:
        _check_cwd(cwd)
        request = pb.ForkSessionRequest(id=sendable(session_id), idempotency_key=new_key())
        async with AsyncClient() as client:
            created = (await client.call(client.sessions.ForkSession, request)).session
        return schema.ForkSessionResponse(
            session_id=created.id, **await self._open(created.id, cwd, mcp_servers)
        )

    @_request
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if cursor:
            raise UsageError("the list of sessions has only one page. Leave out the cursor.")
        here = Path(_caller(cwd).directory).resolve() if cwd else None
        async with AsyncClient() as client:
            parts = [
                part async for part in client.stream(client.sessions.ListSessions, pb.ListSessionsRequest())
            ]
        found = [
            schema.SessionInfo(
                session_id=session.id,
                cwd=cwd or session.workspace,
                title=session.name or session.title,
                updated_at=session.updated_at.ToJsonString(),
            )
            for part in parts
            for session in part.sessions
            if here is None or _is_in_workspace(session, here)
        ]
        return schema.ListSessionsResponse(sessions=found)

    @_request
    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> schema.PromptResponse:
        return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(read_prompt(prompt)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    @_request
    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        await self._session(session_id).choose(choices_for("mode", mode_id))
        return schema.SetSessionModeResponse()

    @_request
    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        options = await self._session(session_id).choose(choices_for(config_id, value))
        return schema.SetSessionConfigOptionResponse(config_options=options.config)

    def _session(self, name: str) -> OpenSession:
        if name not in self._sessions:
            raise NotFoundError(f"the session {one_line(name, 80)} is not open here. Load it first.")
        return self._sessions[name]

    async def _open(self, name: str, cwd: str, servers: Servers, *, replay: bool = False) -> dict[str, Any]:
        """Open the session. Returns the fields that the new, load, resume and fork responses share."""
        caller, request = _caller(cwd), pb.GetSessionRequest(id=sendable(name))
        async with AsyncClient() as client:
            found = (await client.call(client.sessions.GetSession, request)).session
        if earlier := self._sessions.pop(name, None):
            await earlier.close()
        view = View(self._editor, name, muted=not replay)
        caller.env.update(server_variables(servers or ()))
        session = OpenSession(found.id, caller, view, has_forms=self._has_forms)
        try:
            await session.open()
        except BaseException:
            await session.close()
            raise
        self._sessions[name] = session
        return {"modes": view.options.modes, "config_options": view.options.config} if view.options else {}


def _check_cwd(cwd: str) -> None:
    if not Path(cwd).is_absolute() or "\0" in cwd:
        raise UsageError(f"cwd is {cwd!r}. Give an absolute path.")


def _caller(cwd: str) -> Caller:
    _check_cwd(cwd)
    return this_caller(Path(cwd))


def _is_in_workspace(session: Session, folder: Path) -> bool:
    workspace = Path(session.workspace)
    return folder == workspace or (folder.is_relative_to(workspace) and (workspace / ".git").exists())
