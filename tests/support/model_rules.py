"""The requests that the real services refuse, in their words."""

import hashlib
import json
import re
from collections.abc import Iterator

from tests.support.model_requests import Json, Request, blocks

_NAME = re.compile(r"[a-zA-Z0-9_-]+")


def signature(model: str, thinking: str) -> str:
    return hashlib.sha256(json.dumps([model, thinking]).encode()).hexdigest()


def faults(request: Request) -> Iterator[str]:
    try:
        json.dumps(request.body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        yield "The request body is not valid JSON: no low surrogate in string"
    if not request.body.get("stream"):
        yield "This server only streams."
    if not request.messages:
        yield "messages: at least one message is required"
    if not {"max_tokens", "max_completion_tokens"} & request.body.keys():
        yield "max_tokens: Field required"
    yield from _pairing(request)
    yield from _anthropic(request) if request.protocol == "anthropic" else _openai(request)


def too_long(request: Request, window: int) -> str:
    if request.protocol == "anthropic":
        return f"prompt is too long: {request.tokens} tokens > {window} maximum"
    return (
        f"This model's maximum context length is {window} tokens. However, your messages resulted in "
        f"{request.tokens} tokens. Please reduce the length of the messages."
    )


def _pairing(request: Request) -> Iterator[str]:
    unanswered: list[str] = []
    for message in request.messages:
        if message.role == "tool":
            if message.call_id in unanswered:
                unanswered.remove(message.call_id)
            else:
                yield f"unexpected tool result {message.call_id}: it must directly follow its call"
            continue
        if unanswered:
            break
        unanswered = [call.id for call in message.calls]
        if len(set(unanswered)) < len(unanswered):
            yield "tool call ids must be unique"
        for call in message.calls:
            if not isinstance(call.arguments, dict):
                yield f"the arguments of {call.id} should be a valid dictionary"
            if not _NAME.fullmatch(call.tool):
                yield f"the tool name of {call.id} should match pattern '^[a-zA-Z0-9_-]+$'"
    if unanswered:
        yield f"tool calls were found without results immediately after: {', '.join(unanswered)}"


def _openai(request: Request) -> Iterator[str]:
    if request.body.get("tools") == []:
        yield "Invalid 'tools': empty array. Expected an array with minimum length 1."
    for message in request.body["messages"]:
        if message.get("tool_calls") == []:
            yield "Invalid 'tool_calls': empty array. Expected an array with minimum length 1."
        if not message.get("content") and not message.get("tool_calls"):
            yield f"Invalid {message['role']} message: content must not be empty."
        if "thinking_blocks" in message or _cache_marks(message):
            yield "Additional properties are not allowed in a message."


def _anthropic(request: Request) -> Iterator[str]:
    body = request.body
    ids = [call.id for message in request.messages for call in message.calls]
    if len(set(ids)) < len(ids):
        yield "`tool_use` ids must be unique"
    if not all(_NAME.fullmatch(each) for each in ids):
        yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
    if ids and not request.offered:
        yield "Requests which include `tool_use` or `tool_result` blocks must define `tools`."
    if (marks := _cache_marks(body)) > 4:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
    if not all(message["content"] for message in body["messages"]):
        yield "all messages must have non-empty content"
    yield from _thinking_settings(body)
    for content in [body.get("system"), *(message["content"] for message in body["messages"])]:
        for block in blocks(content):
            yield from _block(block, request.model)


def _thinking_settings(body: Json) -> Iterator[str]:
    thinking = body.get("thinking", {})
    if thinking.get("type") != "enabled":
        return
    if thinking["budget_tokens"] < 1024:
        yield "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
    if thinking["budget_tokens"] >= body.get("max_tokens", 0):
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."
    if body.get("temperature", 1) != 1:
        yield "`temperature` may only be set to 1 when thinking is enabled."


def _block(block: Json, model: str) -> Iterator[str]:
    if block["type"] == "text" and not block["text"].strip():
        yield "text content blocks must contain non-whitespace text"
    if block["type"] == "thinking" and block.get("signature") != signature(model, block["thinking"]):
        yield "Invalid `signature` in `thinking` block"
    if block["type"] == "tool_result":
        for inner in blocks(block.get("content")):
            yield from _block(inner, model)


def _cache_marks(value: object) -> int:
    if isinstance(value, dict):
        return ("cache_control" in value) + sum(map(_cache_marks, value.values()))
    return sum(map(_cache_marks, value)) if isinstance(value, list) else 0
