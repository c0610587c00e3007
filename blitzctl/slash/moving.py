"""Commands that go to another session."""

from itertools import islice
from pathlib import Path

from blitz.errors import UsageError
from blitz.text import one_line
from blitz.v1 import session_service_pb2 as pb
from blitz.v1.types_pb2 import Session
from blitzctl.caller import new_key
from blitzctl.render.words import age_of, place_of
from blitzctl.slash.command import Answer, Command, said, table
from blitzctl.slash.seat import Seat

_MOST_LISTED = 15


def _recent(seat: Seat) -> list[Session]:
    """This workspace's first."""
    parts = seat.client.stream(seat.client.sessions.ListSessions, pb.ListSessionsRequest())
    here = Path(seat.caller.directory).resolve()
    found = (session for part in parts for session in part.sessions)
    return list(islice(sorted(found, key=lambda each: not here.is_relative_to(each.workspace)), _MOST_LISTED))


def _switch(seat: Seat, reference: str) -> Answer:
    if reference:
        found = seat.client.call(seat.client.sessions.GetSession, pb.GetSessionRequest(id=reference)).session
        seat.session = found.id
        return said(f"Now in {found.id}.")
    rows = [
        [
            each.name or each.id,
            each.state,
            age_of(each.updated_at),
            place_of(each.workspace),
            one_line(each.title, 40),
        ]
        for each in _recent(seat)
    ]
    if not rows:
        return said("There is no other session.")
    return Answer(f"{table(['Session', 'State', 'Age', 'Where', 'Title'], rows)}\n\nTo go to one: /switch ID")


def _new(seat: Seat, name: str) -> Answer:
    made = None
    if name:
        request = pb.CreateSessionRequest(
            caller=seat.caller, name=name, choices=seat.flags.choices, idempotency_key=new_key()
        )
        made = seat.client.call(seat.client.sessions.CreateSession, request).session.id
    left, seat.session = seat.session, made
    return said("This is a new session." + (f" To go back: /switch {left}" if left else ""))


def _fork(seat: Seat, name: str) -> Answer:
    if (original := seat.session) is None:
        raise UsageError("there is nothing to fork yet. Say something first.")
    request = pb.ForkSessionRequest(id=original, name=name or None, idempotency_key=new_key())
    seat.session = seat.client.call(seat.client.sessions.ForkSession, request).session.id
    return said(f"Now in {seat.session}, a copy of {original}. Both work on the same files.")


MOVING = [
    Command(
        "switch",
        "[ID]",
        "List sessions, or go to one",
        _switch,
        lambda seat: [each.name or each.id for each in _recent(seat)],
        moves=True,
    ),
    Command("new", "[NAME]", "Start a new session", _new, moves=True),
    Command("fork", "[NAME]", "Go on in a copy of this session", _fork, moves=True),
]
