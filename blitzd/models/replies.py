"""Putting a reply together from its stream."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import ToolCall
from blitzd.core.model import Finish, Reply, Usage
from blitzd.models.route import CallPiece, ErrorKind, Json, Piece, RouteError
from blitzd.models.think_tags import ThinkTags, without_thoughts

# Providers spell their finish reasons in many ways. The first that matches holds, and None is a failure on
# the provider's side.
_EARLY_ENDS: list[tuple[str, Finish | None]] = [
    (r"length|max_(output_)?tokens|context_window|pause_turn|repetition", Finish.LENGTH),
    # The provider drops a call that it can't parse, so the text before it is no answer.
    (r"malformed|(unexpected|too_many|invalid)_(tool|function)_call|missing_thought", Finish.MALFORMED),
    (
        r"content_filter|refusal|sensitive|safety|recitation|blocklist|prohibited|spii|guardrail",
        Finish.REFUSAL,
    ),
    (r"error|abort|fail|cancel|time_?out|insufficient|^(other|language|incomplete)$", None),
]
_PLAIN_REFUSALS = ("refusal", "content_filter")

CALL_EXTRAS = "call_extras"
"""The field of a `provider_state` that has each call's `CallPiece.extra`."""


def ends_early(finish: str) -> bool:
    """Whether a provider's finish reason is that of a reply that is not whole."""
    return any(re.search(pattern, finish, re.IGNORECASE) for pattern, _ in _EARLY_ENDS)


def _early_end(finish: str) -> Finish | None:
    """None for a whole reply. Raises RouteError."""
    for pattern, end in _EARLY_ENDS:
        if re.search(pattern, finish, re.IGNORECASE):
            if end is None:
                raise RouteError(ErrorKind.BROKEN, f"the provider ended it with {finish}")
            return end
    return None


def reported_cost(field: Callable[[str], Any]) -> float | None:
    """What a provider says that a call cost. `field` looks up a field of its usage."""
    cost, details = field("cost"), field("cost_details")
    parts: list[Any] = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if field("is_byok") and isinstance(details, dict):
        # With the user's own key, OpenRouter's cost is only its fee.
        parts.append(details.get("upstream_inference_cost") or 0)
    is_sound = all(type(part) in (int, float) and 0 <= part < math.inf for part in parts)
    return float(sum(parts)) if is_sound else None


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


@dataclass
class _Call:
    id: str
    tool: str
    arguments: list[str] = field(default_factory=list)
    extra: Json | None = None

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
        self._finish_detail = ""
        self._usage = Usage()
        self._tags = ThinkTags()

    def add(self, piece: Piece) -> tuple[str, str]:
        """Returns the text and the reasoning that the piece adds."""
        text, thought = self._tags.feed(piece.text, is_last=piece.finish is not None)
        self._text.append(text)
        self._reasoning.append(piece.reasoning + thought)
        for part in piece.calls:
            self._add_call(part)
        self._state |= piece.state
        self._finish = piece.finish or self._finish
        self._finish_detail = piece.finish_detail or self._finish_detail
        self._usage = piece.usage or self._usage
        return text, self._reasoning[-1]

    def reply(self) -> Reply | None:
        """None if the provider never said that it had finished. Raises RouteError."""
        if self._finish is None:
            return None
        early = _early_end(self._finish)
        made = [call for call in self._calls if call.tool or any(call.arguments)]
        calls = [
            ToolCall(
                tool=sendable(call.tool),
                # A tool with no parameters is often called with no text at all.
                arguments=sendable("".join(call.arguments)) or ("" if early else "{}"),
                provider_id=sendable(call.id),
            )
            for call in made
        ]
        extras = [call.extra for call in made]
        state = self._state | ({CALL_EXTRAS: extras} if any(extras) else {})
        text = "".join(self._text)
        text, thoughts = (text, "") if any(self._reasoning) else without_thoughts(text)
        is_unexplained = early in (Finish.MALFORMED, Finish.REFUSAL) and self._finish not in _PLAIN_REFUSALS
        detail = self._finish_detail or (
            f"the provider ended it with {self._finish}" if is_unexplained else ""
        )
        return Reply(
            text=sendable(text),
            finish=early or (Finish.TOOL_CALLS if calls else Finish.STOP),
            calls=calls,
            reasoning=sendable("".join(self._reasoning) + thoughts),
            provider_state=json.dumps(state) if state else "",
            usage=self._usage,
            finish_detail=one_line(sendable(detail), 500),
        )

    def _add_call(self, piece: CallPiece) -> None:
        call = self._latest.get(piece.index)
        if call is None or not call.continues_with(piece):
            call = self._latest[piece.index] = _Call(piece.id, piece.tool)
            self._calls.append(call)
        call.id = call.id or piece.id
        call.tool = call.tool or piece.tool
        call.extra = call.extra or piece.extra
        call.arguments.append(piece.arguments)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
