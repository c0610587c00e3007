"""Blitz's JSON. Unlike protobuf's own, it keeps numbers as numbers and leaves no field out."""

import json
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from blitz.v1.events_pb2 import Event
from blitzctl.render.text import out, safe


def as_json(message: Message) -> dict[str, Any]:
    if isinstance(message, Event):
        return _event(message)
    return {field.name: _field(message, field) for field in message.DESCRIPTOR.fields}


def json_line(message: Message) -> str:
    return json.dumps(as_json(message))


def print_json(value: Message | dict[str, Any] | Iterable[Message | dict[str, Any]]) -> None:
    # With ensure_ascii, the default, no control character can reach a terminal.
    out(json.dumps(value if isinstance(value, Message | dict) else list(value), indent=2, default=as_json))


def report(value: Message | dict[str, Any], said: str, as_json: bool) -> None:
    """Print what a command did: as JSON, or in a sentence."""
    if as_json:
        print_json(value)
    else:
        out(safe(said))


def _event(event: Event) -> dict[str, Any]:
    kind = event.WhichOneof("body")
    return {
        **({"seq": event.seq} if event.seq else {}),
        "session": event.session,
        "run": event.run or None,
        "type": kind or "unknown",
        "time": _value(event.time),
        **(as_json(getattr(event, kind)) if kind else {}),
    }


def _field(message: Message, field: Any) -> Any:
    value = getattr(message, field.name)
    if field.is_repeated:
        return [_value(item) for item in value]
    return None if field.has_presence and not message.HasField(field.name) else _value(value)


def _value(value: Any) -> Any:
    if isinstance(value, Timestamp):
        return value.ToDatetime().isoformat(timespec="microseconds") + "Z"
    return as_json(value) if isinstance(value, Message) else value
