"""Calling litellm. Only the child imports this."""

import sys
from collections.abc import AsyncGenerator
from typing import Any

import litellm

from blitzd.core.model import Usage
from blitzd.models.litellm_route.diagnosis import diagnose
from blitzd.models.litellm_route.frames import Json
from blitzd.models.route import CallPiece, Piece


async def prepare() -> None:
    litellm.suppress_debug_info = True
    litellm.drop_params = True
    # It would break off a reply that rightly repeats a line. max_tokens bounds one that loops.
    vars(litellm)["REPEATED_STREAMING_CHUNK_LIMIT"] = sys.maxsize
    # Much of litellm loads at the first call, which would count against that call's timers.
    rehearsal = {
        "model": "openai/gpt-4o",
        "messages": [{"role": "user", "content": "."}],
        "mock_response": ".",
    }
    async for _ in stream(rehearsal):
        pass


async def stream(arguments: Json) -> AsyncGenerator[Piece]:
    response: Any = None
    state = _State()
    finish = usage = None
    started = False
    try:
        response = await litellm.acompletion(
            **arguments, stream=True, stream_options={"include_usage": True}, num_retries=0, max_retries=0
        )
        async for chunk in response:
            started = True
            usage = getattr(chunk, "usage", None) or usage
            for choice in chunk.choices[:1]:
                finish = choice.finish_reason or finish
                if state.add(choice.delta) | ((piece := _piece(choice.delta)) != Piece()):
                    yield piece
        yield Piece(state=state.blocks, finish=finish if _finished(response) else None, usage=_usage(usage))
    except Exception as error:
        raise diagnose(error, started=started) from None
    finally:
        if response is not None:
            await response.aclose()


def _finished(response: Any) -> bool:
    """Whether the provider gave a finish reason. Where it gave none, litellm makes up `stop`."""
    return bool(
        response.received_finish_reason
        or response.received_finish_reasons
        or response.intermittent_finish_reason
    )


def _piece(delta: Any) -> Piece:
    calls = [
        CallPiece(call.index or 0, call.id or "", call.function.name or "", call.function.arguments or "")
        for call in delta.tool_calls or []
    ]
    text = delta.content or getattr(delta, "refusal", None) or ""
    return Piece(text, getattr(delta, "reasoning_content", None) or "", calls)


def _usage(usage: Any) -> Usage | None:
    if usage is None:
        return None
    details = usage.prompt_tokens_details
    return Usage(
        input_tokens=usage.prompt_tokens or 0,
        output_tokens=usage.completion_tokens or 0,
        cached_tokens=getattr(details, "cached_tokens", None) or 0,
        cache_write_tokens=getattr(details, "cache_creation_tokens", None) or 0,
    )


class _State:
    """Gathers the signed and encrypted reasoning that a model wants back."""

    def __init__(self) -> None:
        self.blocks: dict[str, list[Json]] = {}
        self._thinking: list[str] = []

    def add(self, delta: Any) -> bool:
        """Says whether the delta held any."""
        thinking = getattr(delta, "thinking_blocks", None) or []
        for part in thinking:
            self._add_thinking(part)
        whole = {
            name: found
            for name in ("reasoning_items", "reasoning_details")
            if (found := getattr(delta, name, None))
        }
        for name, found in whole.items():
            self.blocks.setdefault(name, []).extend(found)
        return bool(thinking or whole)

    def _add_thinking(self, part: Json) -> None:
        self._thinking.append(part.get("thinking") or "")
        if part.get("type") == "redacted_thinking":
            block = {"type": "redacted_thinking", "data": part["data"]}
        elif part.get("signature"):
            block = {"type": "thinking", "thinking": "".join(self._thinking), "signature": part["signature"]}
        else:
            return
        self._thinking.clear()
        self.blocks.setdefault("thinking_blocks", []).append(block)
