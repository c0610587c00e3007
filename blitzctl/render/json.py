"""Blitz's JSON. Unlike protobuf's own, it keeps numbers as numbers and leaves no field out."""

import json
from binascii import b2a_base64
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from blitz.v1.events_pb2 import Event, Media
from blitzctl.render.text import out, safe

_EPOCH = datetime(1970, 1, 1)


def as_dict(message: Message) -> dict[str, Any]:
    if isinstance(message, Event):
        return _event(message)
    if isinstance(message, Media):
        named = {name: getattr(message, name) for name, _, _ in _fields(Media.DESCRIPTOR) if name != "data"}
        return named | {"size": len(message.data)}
    found: dict[str, Any] = {}
    for name, is_optional, convert in _fields(message.DESCRIPTOR):
        if is_optional and not message.HasField(name):
            found[name] = None
        else:
            found[name] = convert(getattr(message, name)) if convert else getattr(message, name)
    return found


def json_line(message: Message) -> str:
    return json.dumps(as_dict(message))


def print_json(value: Message | dict[str, Any] | Iterable[Message | dict[str, Any]]) -> None:
    # With ensure_ascii, the default, no control character can reach a terminal.
    out(json.dumps(value if isinstance(value, Message | dict) else list(value), indent=2, default=as_dict))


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
        "time": _time(event.time),
        **(as_dict(getattr(event, kind)) if kind else {}),
    }


@cache
def _fields(kind: Any) -> list[tuple[str, bool, Callable[[Any], Any] | None]]:
    """Each field's name, presence and converter. Cached, as a replay converts thousands of messages."""
    return [(field.name, field.has_presence, _converter(field)) for field in kind.fields]


def _converter(field: Any) -> Callable[[Any], Any] | None:
    """The function that makes a field's value JSON, or None if it needs no conversion."""
    if field.type == field.TYPE_BYTES:
        return lambda data: b2a_base64(data, newline=False).decode()
    if field.message_type is None or field.message_type.GetOptions().map_entry:
        return list if field.is_repeated else None
    convert: Callable[[Any], Any] = _time if field.message_type is Timestamp.DESCRIPTOR else as_dict
    return (lambda items: [convert(item) for item in items]) if field.is_repeated else convert


def _time(moment: Timestamp) -> str:
    since = timedelta(0, moment.seconds, moment.nanos // 1000)
    return f"{(_EPOCH + since).isoformat('T', 'microseconds')}Z"
