"""A reply as each protocol streams it."""

import json
from collections.abc import Iterator

from tests.support.model_requests import Json, Request
from tests.support.model_rules import signature
from tests.support.replies import Reply

_EMPTY_DELTA = b'data: {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {}}]}\n\n'
KEEP_ALIVE = {
    "openai": b": keep-alive\n\n" + _EMPTY_DELTA,
    "anthropic": b'event: ping\ndata: {"type": "ping"}\n\n',
}

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error_body(request: Request, status: int, message: str) -> Json:
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    if request.protocol == "anthropic":
        return {"type": "error", "error": error}
    return {"error": {**error, "param": None, "code": None}}


def frames(request: Request, reply: Reply) -> Iterator[bytes]:
    if request.protocol == "anthropic":
        for event in _anthropic(request, reply):
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
        return
    for chunk in _openai(request, reply):
        yield f"data: {json.dumps(chunk)}\n\n".encode()
    if reply.ending == "whole":
        yield b"data: [DONE]\n\n"


def _usage(request: Request, reply: Reply) -> tuple[int, int]:
    size = (
        len(reply.text) + len(reply.thinking) + sum(len(call.tool + call.arguments) for call in reply.calls)
    )
    return reply.usage or (request.tokens, size // 4 + 1)


def _halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _openai(request: Request, reply: Reply) -> Iterator[Json]:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": request.model}

    def chunk(finish: str | None = None, **delta: object) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant", content="")
    if reply.thinking:
        yield chunk(reasoning_content=reply.thinking)
    for piece in reply.pieces:
        yield chunk(content=piece)
    for number, call in enumerate(reply.calls):
        index = 0 if reply.same_index else number
        function = {"name": call.tool, "arguments": ""}
        start = {"index": index, "id": call.id, "type": "function", "function": function}
        yield chunk(
            tool_calls=[start | ({"extra_content": call.extra_content} if call.extra_content else {})]
        )
        for half in _halves(call.arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    if reply.ending == "error":
        yield error_body(request, 500, reply.message)
    if reply.ending != "whole":
        return
    last = chunk(reply.finish_reason)
    if reply.native_finish:
        last["choices"][0]["native_finish_reason"] = reply.native_finish
    yield last
    if request.body.get("stream_options", {}).get("include_usage"):
        read, written = _usage(request, reply)
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        details = {
            "prompt_tokens_details": {
                "cached_tokens": reply.cached_tokens,
                "audio_tokens": reply.audio_tokens,
            }
        }
        yield {**head, "choices": [], "usage": usage | details | (reply.more_usage or {})}


def _anthropic(request: Request, reply: Reply) -> Iterator[Json]:
    read, written = _usage(request, reply)
    usage = {
        "input_tokens": read - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.model, "content": []}
    yield {"type": "message_start", "message": {**message, "stop_reason": None, "usage": usage}}
    for index, (block, deltas) in enumerate(_anthropic_blocks(request, reply)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        if reply.ending == "whole":
            yield {"type": "content_block_stop", "index": index}
    if reply.ending == "error":
        yield error_body(request, 529, reply.message)
    if reply.ending == "whole":
        stop = {
            "stop_reason": _STOP_REASONS.get(reply.finish_reason, reply.finish_reason),
            "stop_sequence": None,
            "stop_details": reply.stop_details,
        }
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}}
        yield {"type": "message_stop"}


def _anthropic_blocks(request: Request, reply: Reply) -> Iterator[tuple[Json, list[Json]]]:
    if reply.thinking:
        thoughts = [{"type": "thinking_delta", "thinking": half} for half in _halves(reply.thinking)]
        signed = {"type": "signature_delta", "signature": signature(request.model, reply.thinking)}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [*thoughts, signed]
    if reply.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in reply.pieces]
    for call in reply.calls:
        parts = [{"type": "input_json_delta", "partial_json": half} for half in _halves(call.arguments)]
        yield {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}, parts
