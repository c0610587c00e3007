"""A prompt as messages that every provider accepts, less any signed thinking that it refuses."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import TypeGuard

from blitz.media import kind_of
from blitz.text import sendable
from blitz.v1.events_pb2 import Media, ToolCall, ToolSpec
from blitzd.core.model import (
    AssistantMessage,
    ChatMessage,
    Prompt,
    Reply,
    ToolMessage,
    UserMessage,
)
from blitzd.models.replies import CALL_EXTRAS
from blitzd.models.route import Json, RouteError

RESTART_FIELD = "restarts_thinking"

# RESTART_FIELD is the first key of a `provider_state`, so that finding it takes no parsing.
_MARKED_START = f'{{"{RESTART_FIELD}"'
_THINKING_REFUSAL = re.compile(
    r"invalid `\w+` in `\w*thinking` block|thinking` blocks .* cannot be modified"
    r"|encrypted content .* could not be verified",
    re.IGNORECASE,
)

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}

_SLICE_CHARS = 2**18

_NOTED = AssistantMessage("", "(noted)")
_BRIDGES: dict[tuple[str, str], ChatMessage] = {
    ("tool", "user"): _NOTED,
    ("user", "user"): _NOTED,
    ("assistant", "assistant"): UserMessage("(go on)"),
}
"""(a role, the next) -> what must come between the two where roles have to alternate."""
# What Google says to send for a step that has no signature of its own.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def refuses_thinking(error: RouteError, sent: Prompt) -> bool:
    return (
        error.status == 400
        and bool(_THINKING_REFUSAL.search(error.detail))
        and any(map(_is_signed, sent.messages))
    )


def mark_restart(reply: Reply) -> Reply:
    """Mark the first reply that was made without earlier signed thinking, so that later runs omit it too.

    A newer Claude ties its thinking to all that came before, so a compaction or new instructions void it.
    OpenAI ties it to the account. What was left out must stay out: later thinking is tied to its absence.
    """
    state = json.loads(reply.provider_state or "{}")
    return replace(reply, provider_state=json.dumps({RESTART_FIELD: True, **state}))


def last_restart(prompt: Prompt, model: str) -> int:
    """The index of the model's last marked reply, or 0."""
    marked = (
        index
        for index, each in enumerate(prompt.messages)
        if isinstance(each, AssistantMessage)
        and each.model == model
        and each.provider_state.startswith(_MARKED_START)
    )
    return max(marked, default=0)


def without_thinking(prompt: Prompt, before: int) -> Prompt:
    old = [
        replace(each, reasoning="", provider_state="") if _is_signed(each) else each
        for each in prompt.messages[:before]
    ]
    return replace(prompt, messages=[*old, *prompt.messages[before:]])


def _is_signed(message: ChatMessage) -> TypeGuard[AssistantMessage]:
    return isinstance(message, AssistantMessage) and bool(message.provider_state)


@dataclass(frozen=True)
class HistoryRules:
    """What one model expects of a history."""

    model: str
    takes_reasoning: bool
    marks_cache: bool
    short_ids: bool
    images_in_results: bool
    video_as_file: bool
    alternates: bool = False
    needs_reasoning: bool = False
    needs_signatures: bool = False


class History:
    """Converts a conversation's messages to chat-completions form, in order.

    A message's form depends only on those before it, so each request extends the last and caches hit.
    """

    def __init__(self, rules: HistoryRules) -> None:
        self._rules = rules
        self._ids = _CallIds(rules)
        self._unanswered = 0
        self._pending_media: list[Media] = []
        self._last_role = ""

    def add(self, message: ChatMessage) -> list[Json]:
        sent = []
        for each in self._converted(message):
            if self._rules.alternates and (bridge := _BRIDGES.get((self._last_role, each["role"]))):
                sent += self._converted(bridge)
            sent.append(each)
            self._last_role = each["role"]
        return sent

    def _converted(self, message: ChatMessage) -> list[Json]:
        match message:
            case UserMessage():
                text = _text_or(message.text, None if message.media else "(empty message)")
                return [{"role": "user", "content": self._with_media(text, message.media)}]
            case AssistantMessage():
                self._unanswered = len(message.calls)
                return [_assistant(message, self._rules, self._ids)]
            case ToolMessage():
                return self._result(message)

    def _result(self, message: ToolMessage) -> list[Json]:
        text = _text_or(message.text, "(failed with no output)" if message.failed else "(no output)")
        result: Json = {"role": "tool", "tool_call_id": self._ids.of(message.call), "content": text}
        if self._rules.images_in_results:
            return [result | {"content": self._with_media(text, message.media)}]
        # Only a user's message may hold media, and none may come between the results of one reply.
        self._unanswered -= 1
        self._pending_media += message.media
        if self._unanswered or not self._pending_media:
            return [result]
        shown, self._pending_media = self._pending_media, []
        return [result, {"role": "user", "content": self._with_media("(what the results above show)", shown)}]

    def _with_media(self, text: str | None, media: Sequence[Media]) -> str | list[Json] | None:
        if not media:
            return text
        words: list[Json] = [{"type": "text", "text": text}] if text else []
        return words + [_part(each, self._rules) for each in media]


def system_messages(prompt: Prompt) -> list[Json]:
    return [{"role": "system", "content": sendable(prompt.system)}] if prompt.system.strip() else []


def chat_messages(prompt: Prompt, rules: HistoryRules) -> list[Json]:
    history = History(rules)
    messages = system_messages(prompt) + [sent for each in prompt.messages for sent in history.add(each)]
    return _with_cache_marks(messages) if rules.marks_cache else messages


def chat_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters)}
    return {"type": "function", "function": function}


def response_format(prompt: Prompt) -> Json | None:
    if not prompt.reply_schema:
        return None
    return {
        "type": "json_schema",
        "json_schema": {"name": "reply", "schema": json.loads(prompt.reply_schema)},
    }


class _CallIds:
    """Unique ids for tool calls. The provider's own id is kept if possible: some hide a signature in it."""

    def __init__(self, rules: HistoryRules) -> None:
        self._short = rules.short_ids
        self._sent: dict[str, str] = {}
        self._taken: set[str] = set()

    def assign(self, call: ToolCall, *, own: bool) -> str:
        chosen = call.provider_id if own else ""
        fallback = call.id
        while not chosen or chosen in self._taken:
            chosen = hashlib.sha256(fallback.encode()).hexdigest()[:9] if self._short else fallback
            fallback += "_"
        self._taken.add(chosen)
        self._sent[call.id] = chosen
        return chosen

    def of(self, call: str) -> str:
        return self._sent[call]


def _assistant(message: AssistantMessage, rules: HistoryRules, ids: _CallIds) -> Json:
    own = message.model == rules.model
    sent: Json = {
        "role": "assistant",
        "content": _text_or(message.text, None if message.calls else "(no reply)"),
    }
    state: Json = json.loads(message.provider_state) if own and message.provider_state else {}
    state.pop(RESTART_FIELD, None)
    extras = state.pop(CALL_EXTRAS, None) or ([_NO_SIGNATURE] if rules.needs_signatures else [])
    if message.calls:
        sent["tool_calls"] = [
            {
                "id": ids.assign(call, own=own),
                "type": "function",
                "function": {"name": _tool_name(call.tool), "arguments": _json_object(call.arguments)},
                **(_if_sendable({"extra_content": extra}) if extra else {}),
            }
            for call, extra in zip(message.calls, chain(extras, repeat(None)), strict=False)
        ]
    if state:
        sent |= _if_sendable(state)
    elif own and message.reasoning and rules.takes_reasoning:
        sent["reasoning_content"] = sendable(message.reasoning)
    if rules.needs_reasoning:
        # Some take an empty one for a missing one.
        sent.setdefault("reasoning_content", " ")
    return sent


def _if_sendable(fields: Json) -> Json:
    """Cleaning signed text would break its signature, so text that can't be sent is dropped."""
    text = json.dumps(fields, ensure_ascii=False)
    return fields if sendable(text) == text else {}


def _text_or(text: str, otherwise: str | None) -> str | None:
    if not text.strip():
        return otherwise
    # In slices, so that a thread with a huge text lets the event loop run in between.
    return "".join(
        sendable(text[start : start + _SLICE_CHARS]) for start in range(0, len(text), _SLICE_CHARS)
    )


def _part(media: Media, rules: HistoryRules) -> Json:
    kind, data = kind_of(media.media_type), base64.b64encode(media.data).decode()
    url = f"data:{media.media_type};base64,{data}"
    if kind == "audio":
        form = "wav" if media.media_type == "audio/wav" else "mp3"
        return {"type": "input_audio", "input_audio": {"data": data, "format": form}}
    if kind == "pdf":
        # OpenAI tells the type by the name, which the file itself may not bear out.
        name = media.name if media.name.endswith(".pdf") else f"{media.name or 'document'}.pdf"
        return {"type": "file", "file": {"filename": name, "file_data": url}}
    if kind == "video" and rules.video_as_file:
        return {"type": "file", "file": {"file_data": url}}
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def _tool_name(written: str) -> str:
    """Sanitize the name, since a model may make up one that its provider refuses."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", written)[:64] or "unnamed"


def _json_object(arguments: str) -> str:
    try:
        parsed = json.loads(arguments)
        # JSON escapes can hide NULs and lone surrogates, so check the decoded text.
        plain = json.dumps(parsed, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return "{}"
    if not isinstance(parsed, dict):
        return "{}"
    clean = re.sub(r"(?<!\\)((?:\\\\)*)\\u0000", "\\1\ufffd", sendable(plain))
    return arguments if clean == plain else clean


def _marked(message: Json) -> Json:
    if message["role"] == "user" and isinstance(parts := message["content"], list):
        return message | {"content": [*parts[:-1], parts[-1] | CACHE_MARK]}
    return message | CACHE_MARK


def _with_cache_marks(messages: list[Json]) -> list[Json]:
    """Mark the start, the end, and the end of the last request.

    Anthropic looks only 20 blocks back from a mark, and one reply with its results can hold more.
    """
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    marked = {0, len(messages) - 1, *(index - 1 for index in replies[-1:])}
    return [_marked(message) if index in marked else message for index, message in enumerate(messages)]
