"""A session's log, read as events or folded into a conversation."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from blitz.v1.events_pb2 import Event
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Run
from blitzctl.sdk.base import Methods, id_of


@dataclass
class ToolCall:
    """A use of a tool, with its result."""

    id: str
    tool: str
    arguments: dict[str, Any]
    """Empty if `raw_arguments`, which is what the model wrote, is no JSON object."""
    raw_arguments: str = field(repr=False)
    status: str | None = None
    """ok, error, refused or interrupted. None until it has a result."""
    output: str = ""
    diff: str = ""


@dataclass
class Message:
    sender: str
    """user or agent; task for a background task's report; blitz for the daemon's own reminders."""
    text: str
    run: str
    time: datetime
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    attachments: list[str] = field(default_factory=list)
    """The paths of the files and folders that came with it."""


def watch_request(run: Run | str, after_seq: int, follow: bool) -> WatchSessionRequest:
    return WatchSessionRequest(id=id_of(run), after_seq=after_seq, follow=follow, until_end=follow)


class LogMethods(Methods):
    async def events(
        self, run: Run | str, *, after_seq: int = 0, follow: bool = True
    ) -> AsyncGenerator[Event]:
        """The events of the run's session: those stored, then with `follow` new ones until the run ends."""
        request = watch_request(run, after_seq, follow)
        async with aclosing(self.api.stream(self.api.sessions.WatchSession, request)) as batches:
            async for batch in batches:
                for event in batch.events:
                    yield event

    async def messages(self, run: Run | str) -> list[Message]:
        """The whole conversation so far of a session, or of a run's session, compacted parts included.

        A message is placed where the model read it, so one that is still unread is left out.
        """
        conversation = _Conversation()
        async for event in self.events(run, follow=False):
            conversation.add(event)
        return conversation.messages


class _Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._queued: dict[int, Event] = {}
        self._calls: dict[str, ToolCall] = {}

    def add(self, event: Event) -> None:
        match event.WhichOneof("body"):
            case "message_queued":
                self._queued[event.seq] = event
            case "messages_delivered":
                for seq in event.messages_delivered.messages:
                    self._add_message(self._queued.pop(seq), event.run)
            case "model_replied":
                self._add_reply(event)
            case "tool_finished":
                result = event.tool_finished
                call = self._calls.pop(result.call)
                call.status, call.output, call.diff = result.status, result.output, result.diff

    def _add_message(self, queued: Event, run: str) -> None:
        said = queued.message_queued
        paths = [each.path for each in said.attachments]
        self.messages.append(Message(said.sender, said.text, run, _time(queued), attachments=paths))

    def _add_reply(self, event: Event) -> None:
        reply = event.model_replied
        calls = [
            ToolCall(each.id, each.tool, _parsed(each.arguments), each.arguments) for each in reply.calls
        ]
        self._calls |= {call.id: call for call in calls}
        self.messages.append(Message("agent", reply.text, event.run, _time(event), reply.reasoning, calls))


def _time(event: Event) -> datetime:
    return event.time.ToDatetime(UTC)


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
