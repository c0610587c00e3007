"""The arguments of one call to litellm."""

from blitzd.core.model import Prompt
from blitzd.models.history import chat_messages, chat_tool, response_format
from blitzd.models.litellm_route.frames import LISTED_LIKE
from blitzd.models.providers import OLLAMA, Credential, Endpoint, custom_headers
from blitzd.models.quirks import Quirk
from blitzd.models.route import Json
from blitzd.models.target import Target, tuning


def call_arguments(target: Target, prompt: Prompt) -> Json:
    endpoint = target.endpoint
    arguments = {
        "messages": chat_messages(prompt, target.history_rules),
        "tools": _tools(target, prompt) or None,
        "max_tokens": prompt.max_tokens,
        "stream_options": target.stream_options,
        "response_format": response_format(prompt),
        "extra_headers": custom_headers(endpoint.environment) or None,
        # It is for each read. Only litellm sees keep-alives, so only it can tell a dead connection.
        "timeout": max(endpoint.settings.first_token_timeout, endpoint.settings.stall_timeout),
        LISTED_LIKE: target.listing and target.listing.like,
        # Ollama's default window is small, and it cuts a longer prompt without a word.
        "num_ctx": target.info.context_window if endpoint.dialect == OLLAMA else None,
        # A compatible server has chat completions, whatever OpenAI does for a model of that name.
        "_skip_responses_api_bridge": endpoint.custom or Quirk.NO_RESPONSES_API in target.quirks or None,
        **_tuning(target, prompt.max_tokens),
    }
    return _addressed_to(endpoint, target.credential, target.model, arguments)


def speech_arguments(
    endpoint: Endpoint, credential: Credential, model: str, text: str, audio_format: str, voice: str | None
) -> Json:
    arguments = {
        "input": text,
        "response_format": audio_format,
        # The speech API has no default voice.
        "voice": voice or ("Kore" if "gemini" in model else "alloy"),
        "timeout": endpoint.settings.first_token_timeout + 60,
    }
    return _addressed_to(endpoint, credential, model, arguments)


def _addressed_to(endpoint: Endpoint, credential: Credential, model: str, arguments: Json) -> Json:
    address = {
        "model": f"{endpoint.dialect}/{model}",
        "api_base": endpoint.base_url,
        "api_key": _key(endpoint, credential),
    }
    return {name: value for name, value in (address | arguments).items() if value is not None}


def _tools(target: Target, prompt: Prompt) -> list[Json]:
    tools = [chat_tool(tool) for tool in prompt.tools]
    if target.may_need_responses:
        for tool in tools:
            # Unless told, the Responses API is strict, and the model must make up each optional argument.
            tool["function"]["strict"] = False
    return tools


def _key(endpoint: Endpoint, credential: Credential) -> str | None:
    if credential.secret or endpoint.signs_in or not endpoint.base_url:
        return credential.secret
    # litellm won't call these without a key, even on a server that wants none.
    return "no-key" if endpoint.dialect in ("openai", "anthropic") else None


def _tuning(target: Target, max_tokens: int) -> Json:
    tuned = tuning(target, max_tokens)
    # litellm drops parameters that it doesn't know a model to take. Tools must always be sent,
    # and for an unlisted model the user's thinking settings are trusted.
    forced = ["tools"]
    if target.traits is None and target.endpoint.dialect in ("openai", "anthropic"):
        forced.append("thinking" if target.speaks_anthropic else "reasoning_effort")
    return {
        "temperature": tuned.temperature,
        "top_p": tuned.top_p,
        "reasoning_effort": tuned.effort,
        "thinking": {"type": "enabled", "budget_tokens": tuned.budget} if tuned.budget else None,
        "allowed_openai_params": forced,
    }
