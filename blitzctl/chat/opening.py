"""Finding the session that the chat's flags choose."""

from dataclasses import dataclass
from pathlib import Path

from blitz.errors import NotFoundError
from blitz.paths import find_workspace
from blitz.v1 import session_service_pb2 as pb
from blitz.v1.run_service_pb2 import StartRunRequest
from blitzctl.caller import new_key
from blitzctl.client import Client
from blitzctl.slash.seat import Seat, Sent

_OF_A_RUN = ("limits", "worktree", "check", "after", "best_of")


@dataclass
class _FlaggedSeat(Seat):
    """Its first prompt takes every flag of the command line, even in a session that has runs."""

    spent: bool = False

    def say(self, text: str, data: str = "") -> Sent:
        if self.spent:
            return super().say(text, data)
        request = StartRunRequest()
        request.CopyFrom(self.flags)
        request.ClearField("target")
        if self.session:
            request.ClearField("choices")
        request.prompt, request.input, request.idempotency_key = text, data, new_key()
        sent = self.start(request)
        self.spent = True
        return sent


def seat_for(client: Client, flags: StartRunRequest) -> Seat:
    flagged = any(field.name in _OF_A_RUN and str(value) for field, value in flags.ListFields())
    kind = _FlaggedSeat if flagged or flags.HasField("worktree") else Seat
    seat = kind(client, flags.caller, _chosen(client, flags), flags)
    if seat.session and flags.choices.ListFields():
        seat.choose(flags.choices)
    return seat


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
