"""OpenAI chat completions, as OpenAI and the servers that follow it speak them."""

import json
import re

from blitzd.core.model import Prompt, Usage
from blitzd.models.direct_route.wire import Reader, Wire, Writer, encoded, members
from blitzd.models.history import chat_tool, response_format, system_messages
from blitzd.models.replies import ends_early, reported_cost
from blitzd.models.route import CallPiece, Json
from blitzd.models.target import Target, tuning

# OpenAI's reasoning models refuse `max_tokens`, which is the only name that many other servers know.
_REASONING_MODEL = re.compile(r"(^|[/:])(o\d($|[-:])|gpt-[5-9](?!\d))")
_ACCOUNT_HEADERS = {
    "OPENAI_ORG_ID": "OpenAI-Organization",
    "OPENAI_ORGANIZATION": "OpenAI-Organization",
    "OPENAI_PROJECT_ID": "OpenAI-Project",
}


def chat_wire(target: Target, base_url: str) -> Wire:
    variables = target.endpoint.environment
    headers = {header: variables[name] for name, header in _ACCOUNT_HEADERS.items() if variables.get(name)}
    if secret := target.credential.secret:
        headers["Authorization"] = f"Bearer {secret}"
    return Wire(f"{base_url}/chat/completions", headers, _ChatWriter, _ChatReader)


class _ChatWriter(Writer):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._parts: list[bytes] = []

    def _begin(self, prompt: Prompt) -> None:
        tools = [chat_tool(tool) for tool in prompt.tools] or None
        fixed = {"model": self._target.model, "stream": True, "stream_options": self._target.stream_options}
        self._fixed = members({**fixed, "tools": tools})
        self._system = [encoded(message) for message in system_messages(prompt)]

    def _add(self, message: Json) -> None:
        # Only the Responses API takes these back.
        message.pop("reasoning_items", None)
        message.pop("provider_specific_fields", None)
        self._parts.append(encoded(message))

    def _body(self, prompt: Prompt) -> list[bytes]:
        target = self._target
        tuned = tuning(target, prompt.max_tokens)
        renamed = target.endpoint.dialect == "openai" and _REASONING_MODEL.search(target.model)
        settings = {
            "max_completion_tokens" if renamed else "max_tokens": prompt.max_tokens,
            "reasoning_effort": tuned.effort,
            "temperature": tuned.temperature,
            "top_p": tuned.top_p,
            "response_format": response_format(prompt),
        }
        messages = b",".join(self._system + self._parts)
        return [b"{", self._fixed, b",", members(settings), b',"messages":[', messages, b"]}"]


class _ChatReader(Reader):
    def take(self, event: Json) -> None:
        choices = event.get("choices")
        if event.get("error") or (not choices and event.get("object") == "error"):
            raise self._failure(event)
        groq = event.get("x_groq") or {}
        if groq.get("error"):
            raise self._failure(groq)
        if usage := event.get("usage") or groq.get("usage"):
            self._usage = _usage(usage)
        if not choices:
            return
        choice = choices[0]
        if delta := choice.get("delta") or choice.get("message"):
            self._take_delta(delta)
        if choice.get("error"):
            raise self._failure(choice)
        if finish := choice.get("finish_reason"):
            # OpenRouter says `stop` for several reasons that end a reply early.
            native = str(choice.get("native_finish_reason") or "")
            self._finish, self._progressed = native if ends_early(native) else str(finish), True

    def _take_delta(self, delta: Json) -> None:
        if text := delta.get("content") or delta.get("refusal"):
            self._text.append(text if isinstance(text, str) else "".join(p.get("text", "") for p in text))
            # Nearly every delta is text alone.
            if len(delta) == 1:
                return
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            self._reasoning.append(reasoning)
        for position, call in enumerate(delta.get("tool_calls") or ()):
            function = call.get("function") or {}
            arguments = function.get("arguments") or ""
            self._calls.append(
                CallPiece(
                    int(call.get("index", position) or 0),
                    str(call.get("id") or ""),
                    str(function.get("name") or ""),
                    arguments if isinstance(arguments, str) else json.dumps(arguments),
                    call.get("extra_content"),
                )
            )
        self._progressed |= self._signed.add(delta.get)


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    read = int(usage.get("prompt_tokens") or 0)
    return Usage(
        input_tokens=read,
        # xAI bills reasoning as output, but counts it only in the total.
        output_tokens=max(
            int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - read
        ),
        cached_tokens=int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
        cache_write_tokens=int(
            details.get("cache_write_tokens") or details.get("cache_creation_tokens") or 0
        ),
        audio_tokens=int(details.get("audio_tokens") or 0),
        cost_usd=reported_cost(usage.get),
    )
