"""A prompt as chat-completions messages that every provider accepts.

A message's form depends only on those before it, so each request extends the last and caches hit.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from blitz.text import sendable
from blitz.v1.events_pb2 import ToolCall, ToolSpec
from blitzd.core.model import AssistantMessage, Prompt, ToolMessage, UserMessage

Json = dict[str, Any]


@dataclass(frozen=True)
class Manners:
    """What one model expects of a history."""

    model: str
    takes_reasoning: bool
    marks_cache: bool
    short_ids: bool


def chat_messages(prompt: Prompt, manners: Manners) -> list[Json]:
    messages: list[Json] = []
    if prompt.system.strip():
        messages.append({"role": "system", "content": sendable(prompt.system)})
    ids = _CallIds(manners)
    for message in prompt.messages:
        match message:
            case UserMessage():
                messages.append({"role": "user", "content": _filled(message.text, "(empty message)")})
            case AssistantMessage():
                messages.append(_assistant(message, manners, ids))
            case ToolMessage():
                content = _filled(
                    message.text, "(failed with no output)" if message.failed else "(no output)"
                )
                messages.append({"role": "tool", "tool_call_id": ids.of(message.call), "content": content})
    return _with_cache_marks(messages) if manners.marks_cache else messages


def chat_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters)}
    return {"type": "function", "function": function}


class _CallIds:
    """The provider's own id where it can be used, since some hide a signature in it."""

    def __init__(self, manners: Manners) -> None:
        self._short = manners.short_ids
        self._sent: dict[str, str] = {}
        self._taken: set[str] = set()

    def assign(self, call: ToolCall, *, own: bool) -> str:
        chosen = call.provider_id if own else ""
        spare = call.id
        while not chosen or chosen in self._taken:
            chosen = hashlib.sha256(spare.encode()).hexdigest()[:9] if self._short else spare
            spare += "_"
        self._taken.add(chosen)
        self._sent[call.id] = chosen
        return chosen

    def of(self, call: str) -> str:
        return self._sent[call]


def _assistant(message: AssistantMessage, manners: Manners, ids: _CallIds) -> Json:
    own = message.model == manners.model
    sent: Json = {
        "role": "assistant",
        "content": _filled(message.text, None if message.calls else "(no reply)"),
    }
    if message.calls:
        sent["tool_calls"] = [
            {
                "id": ids.assign(call, own=own),
                "type": "function",
                "function": {"name": _tool_name(call.tool), "arguments": _json_object(call.arguments)},
            }
            for call in message.calls
        ]
    if own and message.provider_state:
        sent |= _signed(message.provider_state)
    elif own and message.reasoning and manners.takes_reasoning:
        sent["reasoning_content"] = sendable(message.reasoning)
    return sent


def _signed(provider_state: str) -> Json:
    """Signed text can't be mended, so it is left out if it can't be sent."""
    fields: Json = json.loads(provider_state)
    text = json.dumps(fields, ensure_ascii=False)
    return fields if sendable(text) == text else {}


def _filled(text: str, otherwise: str | None) -> str | None:
    return sendable(text) if text.strip() else otherwise


def _tool_name(written: str) -> str:
    """A name that the model made up may be one that its provider refuses."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", written)[:64] or "unnamed"


def _json_object(arguments: str) -> str:
    try:
        parsed = json.loads(arguments)
        # Escapes can spell what the text itself doesn't hold.
        plain = json.dumps(parsed, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return "{}"
    if not isinstance(parsed, dict):
        return "{}"
    clean = re.sub(r"(?<!\\)((?:\\\\)*)\\u0000", "\\1\ufffd", sendable(plain))
    return arguments if clean == plain else clean


def _with_cache_marks(messages: list[Json]) -> list[Json]:
    """Mark the start, the end, and the end of the last request.

    Anthropic looks only 20 blocks back from a mark, and one reply with its results can hold more.
    """
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    marked = {0, len(messages) - 1, *(index - 1 for index in replies[-1:])}
    mark = {"cache_control": {"type": "ephemeral"}}
    return [message | mark if index in marked else message for index, message in enumerate(messages)]
