"""Finds or creates the session that a chat opens, from the command line's flags."""

from dataclasses import dataclass, field
from pathlib import Path

from blitz.errors import NotFoundError
from blitz.paths import find_workspace
from blitz.v1 import session_service_pb2 as pb
from blitz.v1.run_service_pb2 import StartRunRequest
from blitz.v1.types_pb2 import Caller
from blitzctl.connection.caller import new_key
from blitzctl.connection.client import Client


@dataclass(frozen=True)
class ChatTarget:
    client: Client
    caller: Caller
    session: str | None = None
    flags: StartRunRequest = field(default_factory=StartRunRequest)


def resolve_target(client: Client, flags: StartRunRequest) -> ChatTarget:
    session = _chosen(client, flags)
    if session and flags.choices.ListFields():
        request = pb.ConfigureSessionRequest(
            caller=flags.caller, id=session, choices=flags.choices, idempotency_key=new_key()
        )
        client.call(client.sessions.ConfigureSession, request)
    return ChatTarget(client, flags.caller, session, flags)


def _chosen(client: Client, flags: StartRunRequest) -> str | None:
    if flags.continue_latest:
        return _latest(client, find_workspace(Path(flags.caller.directory).resolve()))
    if not flags.WhichOneof("target"):
        return None
    try:
        wanted = pb.GetSessionRequest(id=flags.session or flags.conversation)
        return client.call(client.sessions.GetSession, wanted).session.id
    except NotFoundError:
        if flags.HasField("session"):
            raise
    creation = pb.CreateSessionRequest(
        caller=flags.caller, name=flags.conversation, idempotency_key=new_key()
    )
    return client.call(client.sessions.CreateSession, creation).session.id


def _latest(client: Client, workspace: Path) -> str:
    for part in client.stream(client.sessions.ListSessions, pb.ListSessionsRequest()):
        for session in part.sessions:
            if session.runs and session.workspace == str(workspace):
                return session.id
    raise NotFoundError(f"{workspace} has no session to continue. Leave out --continue.")
