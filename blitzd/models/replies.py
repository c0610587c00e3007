"""Putting a reply together from its stream, and giving up on one that has gone silent."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from blitz.text import format_duration, sendable
from blitz.v1.events_pb2 import ToolCall
from blitzd.core.concurrency import Clock
from blitzd.core.model import Failure, Finish, ModelError, Reply, Usage
from blitzd.models.providers import Endpoint
from blitzd.models.route import CallPiece, ErrorKind, Json, Piece, RouteError

# A connection seldom survives the machine's sleep, and nothing reports that it has dropped.
_SECONDS_AFTER_WAKING = 3

EARLY_ENDS: dict[str, Finish | None] = {
    "length": Finish.LENGTH,
    "max_tokens": Finish.LENGTH,
    "model_length": Finish.LENGTH,
    "model_context_window_exceeded": Finish.LENGTH,
    "pause_turn": Finish.LENGTH,
    "repetition": Finish.LENGTH,
    # The provider drops a call that it can't parse, so the text before it is no answer.
    "MALFORMED_FUNCTION_CALL": Finish.LENGTH,
    "content_filter": Finish.REFUSAL,
    "refusal": Finish.REFUSAL,
    "sensitive": Finish.REFUSAL,
    "abort": None,
    "error": None,
    "ERROR": None,
    "insufficient_system_resource": None,
    "network_error": None,
}
"""The finish reasons of a reply that is not whole. None is a failure on the provider's side."""


class SignedReasoning:
    """Gathers from a reply's deltas the signed or encrypted reasoning that the model wants sent back."""

    def __init__(self) -> None:
        self._thinking: list[str] = []
        self._anthropic: list[Json] = []
        self._openai: list[Json] = []
        self._openrouter: list[Json] = []

    @property
    def fields(self) -> dict[str, list[Json]]:
        """As the fields of an assistant message in litellm's format. Both routes store this form."""
        fields = {
            "thinking_blocks": self._anthropic,
            "reasoning_items": self._openai,
            "reasoning_details": self._openrouter,
        }
        return {name: blocks for name, blocks in fields.items() if blocks}

    def add(self, field: Callable[[str], Any]) -> bool:
        """`field` looks up a field of one delta. Return whether the delta held any such reasoning."""
        thinking = field("thinking_blocks") or []
        items = field("reasoning_items") or []
        details = field("reasoning_details") or []
        for part in thinking:
            self.add_thinking(part)
        self._openai += items
        for part in details:
            self._add_detail(part)
        return bool(thinking or items or details)

    def add_thinking(self, part: Json) -> None:
        self._thinking.append(part.get("thinking") or "")
        if part.get("type") == "redacted_thinking":
            block = {"type": "redacted_thinking", "data": part["data"]}
        elif part.get("signature"):
            block = {"type": "thinking", "thinking": "".join(self._thinking), "signature": part["signature"]}
        else:
            return
        self._thinking.clear()
        self._anthropic.append(block)

    def _add_detail(self, part: Json) -> None:
        """Text comes in fragments, with the signature of the whole on the last."""
        last = self._openrouter[-1] if self._openrouter else {}
        if part.get("type") == last.get("type") == "reasoning.text" and not last.get("signature"):
            text = (last.get("text") or "") + (part.get("text") or "")
            last |= {name: value for name, value in part.items() if value} | {"text": text}
        else:
            self._openrouter.append(dict(part))


class SilenceTimer:
    """Times out a silent stream. A piece only moves the deadline, since a new timer for each is costly."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._loop = asyncio.get_running_loop()
        self._setting: str | None = None
        """The name of the setting that gave the deadline, or None if waking from sleep did."""

    @asynccontextmanager
    async def running(self, clock: Clock) -> AsyncIterator[Callable[[], None]]:
        """Yields the function to call at each piece. Raises ModelError on a timeout."""
        self._setting = "first_token_timeout"
        self._deadline = self._loop.time() + self._endpoint.settings.first_token_timeout
        self._alarm = self._loop.call_at(self._deadline, self._check)
        try:
            async with asyncio.timeout(None) as self._timeout:
                with clock.on_waking(self._on_waking):
                    yield self._on_piece
        except TimeoutError:
            raise ModelError(Failure.CUT, self._message()) from None
        finally:
            self._alarm.cancel()

    def _on_piece(self) -> None:
        self._set_deadline("stall_timeout", self._endpoint.settings.stall_timeout)

    def _on_waking(self) -> None:
        self._set_deadline(None, _SECONDS_AFTER_WAKING)

    def _set_deadline(self, setting: str | None, seconds: float) -> None:
        self._setting, self._deadline = setting, self._loop.time() + seconds
        if self._deadline < self._alarm.when():
            self._alarm.cancel()
            self._alarm = self._loop.call_at(self._deadline, self._check)

    def _check(self) -> None:
        if self._deadline > self._alarm.when():
            self._alarm = self._loop.call_at(self._deadline, self._check)
        elif self._timeout.when() is None:
            self._timeout.reschedule(0)

    def _message(self) -> str:
        endpoint = self._endpoint
        if self._setting is None:
            return f"{endpoint.label} has sent nothing since the machine woke."
        seconds = getattr(endpoint.settings, self._setting)
        return (
            f"{endpoint.label} sent nothing for {format_duration(seconds)}. "
            f"If it is only slow, raise providers.{endpoint.provider}.{self._setting}."
        )


@dataclass
class _Call:
    id: str
    tool: str
    arguments: list[str] = field(default_factory=list)

    def continues_with(self, piece: CallPiece) -> bool:
        """Some servers put every call at index 0, some repeat an id, and some a name in each piece."""
        if not piece.tool or not self.tool:
            return True
        if piece.tool != self.tool or (piece.id and self.id and piece.id != self.id):
            return False
        return not _is_json("".join(self.arguments))


class ReplyBuilder:
    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._latest: dict[int, _Call] = {}
        self._state: dict[str, Any] = {}
        self._finish: str | None = None
        self._usage = Usage()

    def add(self, piece: Piece) -> None:
        self._text.append(piece.text)
        self._reasoning.append(piece.reasoning)
        for part in piece.calls:
            self._add_call(part)
        self._state |= piece.state
        self._finish = piece.finish or self._finish
        self._usage = piece.usage or self._usage

    def reply(self) -> Reply | None:
        """None if the provider never said that it had finished. Raises RouteError."""
        if self._finish is None:
            return None
        early = EARLY_ENDS.get(self._finish)
        if early is None and self._finish in EARLY_ENDS:
            raise RouteError(ErrorKind.BROKEN, f"the provider ended it with {self._finish}")
        calls = [
            ToolCall(
                tool=sendable(call.tool),
                # A tool with no parameters is often called with no text at all.
                arguments=sendable("".join(call.arguments)) or ("" if early else "{}"),
                provider_id=sendable(call.id),
            )
            for call in self._calls
            if call.tool or any(call.arguments)
        ]
        return Reply(
            text=sendable("".join(self._text)),
            finish=early or (Finish.TOOL_CALLS if calls else Finish.STOP),
            calls=calls,
            reasoning=sendable("".join(self._reasoning)),
            provider_state=json.dumps(self._state) if self._state else "",
            usage=self._usage,
        )

    def _add_call(self, piece: CallPiece) -> None:
        call = self._latest.get(piece.index)
        if call is None or not call.continues_with(piece):
            call = self._latest[piece.index] = _Call(piece.id, piece.tool)
            self._calls.append(call)
        call.id = call.id or piece.id
        call.tool = call.tool or piece.tool
        call.arguments.append(piece.arguments)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
