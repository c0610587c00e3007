"""Commands that go to another session."""

from pathlib import Path

from blitz.errors import UsageError
from blitz.text import one_line
from blitz.v1 import session_service_pb2 as pb
from blitz.v1.types_pb2 import Session
from blitzctl.connection.caller import new_key
from blitzctl.render.runs import age_of, workspace_label
from blitzctl.session import SessionHandle
from blitzctl.slash.command import Command, Output, paragraphs, table

_MAX_LISTED = 15


async def _recent(session: SessionHandle) -> list[Session]:
    """The most recent sessions, with those of this workspace first."""
    parts = session.client.stream(session.client.sessions.ListSessions, pb.ListSessionsRequest())
    here = Path(session.caller.directory).resolve()
    found = [each async for part in parts for each in part.sessions]
    return sorted(found, key=lambda each: not here.is_relative_to(each.workspace))[:_MAX_LISTED]


async def _recent_names(session: SessionHandle) -> list[str]:
    return [each.name or each.id for each in await _recent(session)]


async def _switch(session: SessionHandle, reference: str) -> Output:
    if reference:
        found = await session.client.call(
            session.client.sessions.GetSession, pb.GetSessionRequest(id=reference)
        )
        session.id = found.session.id
        return paragraphs(f"Now in {session.id}.")
    rows = [
        [s.name or s.id, s.state, age_of(s.updated_at), workspace_label(s.workspace), one_line(s.title, 40)]
        for s in await _recent(session)
    ]
    if not rows:
        return paragraphs("There is no other session.")
    return Output(f"{table(['Session', 'State', 'Age', 'Where', 'Title'], rows)}\n\nTo go to one: /switch ID")


async def _new(session: SessionHandle, name: str) -> Output:
    way_back = f" To go back: /switch {session.id}" if session.id else ""
    if name:
        await session.create(name=name)
    else:
        session.id = None
    return paragraphs(f"This is a new session.{way_back}")


async def _fork(session: SessionHandle, name: str) -> Output:
    if (original := session.id) is None:
        raise UsageError("there is nothing to fork yet. Say something first.")
    request = pb.ForkSessionRequest(id=original, name=name or None, idempotency_key=new_key())
    session.id = (await session.client.call(session.client.sessions.ForkSession, request)).session.id
    return paragraphs(f"Now in {session.id}, a copy of {original}. Both work on the same files.")


SESSION_COMMANDS = [
    Command("switch", "[ID]", "List sessions, or go to one", _switch, _recent_names, switches_session=True),
    Command(
        "resume", "[ID]", "The same as /switch", _switch, _recent_names, switches_session=True, gives_way=True
    ),
    Command("clear", "", "Start afresh. This conversation is kept", _new, switches_session=True),
    Command("new", "[NAME]", "Start a new session", _new, switches_session=True),
    Command("fork", "[NAME]", "Go on in a copy of this session", _fork, switches_session=True),
]
