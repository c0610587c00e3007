"""Events and their bodies. The messages themselves are defined in events.proto."""

from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from blitz.v1.events_pb2 import Event

Body = Message
"""One of the messages in `Event.body`."""

_FIELD_OF: dict[object, str] = {
    field.message_type: field.name for field in Event.DESCRIPTOR.oneofs_by_name["body"].fields
}


def now() -> Timestamp:
    moment = Timestamp()
    moment.GetCurrentTime()
    return moment


def make_event(body: Body, *, session: str, run: str | None, seq: int | None = None) -> Event:
    fields: dict[str, Any] = {_FIELD_OF[body.DESCRIPTOR]: body}
    return Event(seq=seq, session=session, run=run, time=now(), **fields)


def body_of(event: Event) -> Body | None:
    """The event's body, to `match` on."""
    field = event.WhichOneof("body")
    return getattr(event, field) if field else None
