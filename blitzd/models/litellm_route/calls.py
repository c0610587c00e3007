"""Calling litellm. Only the child process imports this."""

import sys
from collections.abc import AsyncGenerator
from typing import Any, NoReturn

import litellm
import litellm.llms.openai.openai
from litellm.litellm_core_utils.litellm_logging import Logging

from blitzd.core.model import Usage
from blitzd.models.litellm_route.diagnosis import diagnose
from blitzd.models.litellm_route.frames import LISTED_LIKE
from blitzd.models.providers import OLLAMA
from blitzd.models.replies import SignedReasoning, ends_early, reported_cost
from blitzd.models.route import CallPiece, ErrorKind, Json, Piece, RouteError

_MAX_AUDIO_BYTES = 32 * 1024 * 1024


async def prepare() -> None:
    litellm.suppress_debug_info = True
    litellm.drop_params = True
    # litellm would abort a reply that rightly repeats a line. max_tokens ends one that loops.
    vars(litellm)["REPEATED_STREAMING_CHUNK_LIMIT"] = sys.maxsize
    # litellm would put its own estimate where the provider's reported cost is.
    setattr(Logging, "response_cost_calculator", lambda *_, **__: None)  # noqa: B010
    # It would also repeat a call that got status 422, and then lose the error.
    vars(litellm.llms.openai.openai)["drop_params_from_unprocessable_entity_error"] = _raise
    # Much of litellm loads at the first call, which would count against that call's timers.
    warm_up = {
        "model": "openai/gpt-4o",
        "messages": [{"role": "user", "content": "."}],
        "mock_response": ".",
    }
    async for _ in stream(warm_up):
        pass


def _raise(error: Exception, *_: object, **__: object) -> NoReturn:
    raise error


async def stream(arguments: Json) -> AsyncGenerator[Piece]:
    _register_if_ollama(arguments["model"])
    if like := arguments.pop(LISTED_LIKE, None):
        _register_like(arguments["model"], like)
    response: Any = None
    signed = SignedReasoning()
    last_choice = usage = None
    label: Json = {}
    has_output = False
    try:
        response = await litellm.acompletion(**arguments, stream=True, num_retries=0, max_retries=0)
        async for chunk in response:
            usage = getattr(chunk, "usage", None) or usage
            # The Responses API marks text as commentary or as the answer, and wants the mark back.
            if phase := _provider_fields(chunk).get("phase"):
                label = {"provider_specific_fields": {"phase": phase}}
            for choice in chunk.choices[:1]:
                if choice.finish_reason:
                    last_choice = choice
                piece = _piece(choice.delta)
                if signed.add(dict(choice.delta).get) or piece != Piece():
                    has_output = True
                    yield piece
        used = _usage(usage, _reported_cost(response))
        yield Piece(state=signed.fields | label, finish=_finish(response, last_choice), usage=used)
    except Exception as error:
        raise diagnose(error, after_output=has_output) from None
    finally:
        if response is not None:
            await response.aclose()


async def speak(arguments: Json) -> bytes:
    try:
        response = await litellm.aspeech(**arguments, num_retries=0, max_retries=0)
    except Exception as error:
        raise diagnose(error) from None
    audio: bytes = response.content
    if len(audio) > _MAX_AUDIO_BYTES:
        raise RouteError(ErrorKind.BROKEN, f"it is past the limit of {_MAX_AUDIO_BYTES >> 20} MiB")
    return audio


def _register_if_ollama(model: str) -> None:
    """For an unlisted model, litellm would make blocking calls to Ollama's default address."""
    if model.startswith(f"{OLLAMA}/") and model not in litellm.model_cost:
        free = {"input_cost_per_token": 0.0, "output_cost_per_token": 0.0}
        litellm.model_cost[model] = {"litellm_provider": OLLAMA, "mode": "chat", **free}


def _register_like(model: str, like: str) -> None:
    """litellm chooses the API and the form of thinking by its table, and takes an unlisted model for old."""
    provider, _, name = model.partition("/")
    for prefix in (f"{provider}/", ""):
        if listed := litellm.model_cost.get(prefix + like):
            if prefix + name not in litellm.model_cost:
                litellm.register_model({prefix + name: dict(listed)})
            return


def _finish(response: Any, choice: Any) -> str | None:
    """litellm says `stop` where the provider gave no reason, and for several that end a reply early."""
    received = (
        response.received_finish_reason
        or response.received_finish_reasons.get(0)
        or response.intermittent_finish_reason
    )
    if not received or choice is None:
        return None
    native = _provider_fields(choice).get("native_finish_reason") or received
    return str(native if ends_early(str(native)) else choice.finish_reason)


def _provider_fields(holder: Any) -> Json:
    return getattr(holder, "provider_specific_fields", None) or {}


def _piece(delta: Any) -> Piece:
    calls = [
        CallPiece(
            call.index or 0,
            call.id or "",
            call.function.name or "",
            call.function.arguments or "",
            getattr(call, "extra_content", None),
        )
        for call in delta.tool_calls or []
    ]
    text = delta.content or getattr(delta, "refusal", None) or ""
    return Piece(text, getattr(delta, "reasoning_content", None) or "", tuple(calls))


def _reported_cost(response: Any) -> float | None:
    """From the chunks as they came, since the usage that litellm sums up lacks some fields."""
    usages = [usage for chunk in response.chunks if (usage := getattr(chunk, "usage", None))]
    costs = (reported_cost(usage.model_dump().get) for usage in usages)
    return max((cost for cost in costs if cost is not None), default=None)


def _usage(usage: Any, cost_usd: float | None) -> Usage | None:
    if usage is None:
        return None
    details = usage.prompt_tokens_details
    cached = getattr(details, "cached_tokens_details", None)
    return Usage(
        input_tokens=usage.prompt_tokens or 0,
        output_tokens=usage.completion_tokens or 0,
        cached_tokens=getattr(details, "cached_tokens", None) or 0,
        cache_write_tokens=getattr(details, "cache_creation_tokens", None) or 0,
        audio_tokens=getattr(details, "audio_tokens", None) or 0,
        cached_audio_tokens=getattr(cached, "audio_tokens", None) or 0,
        cost_usd=cost_usd,
    )
