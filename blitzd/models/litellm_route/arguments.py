"""The arguments of one call to litellm."""

from dataclasses import dataclass

from blitz.words import Effort
from blitzd.core.model import ModelInfo, Prompt
from blitzd.models.credentials import Credential
from blitzd.models.endpoints import OLLAMA, Endpoint
from blitzd.models.history import Manners, chat_messages, chat_tool
from blitzd.models.litellm_route.frames import Json
from blitzd.models.table import Listing
from blitzd.settings.schema import ModelSettings

_LEAST_BUDGET = 1024
_BUDGETS = {
    Effort.MINIMAL: _LEAST_BUDGET,
    Effort.LOW: 2048,
    Effort.MEDIUM: 8192,
    Effort.HIGH: 16_384,
    Effort.XHIGH: 24_000,
    Effort.MAX: 64_000,
}
# These send reasoning, but refuse a message that brings it back.
_NO_REASONING_BACK = ("groq", "cerebras")


@dataclass(frozen=True)
class Target:
    info: ModelInfo
    endpoint: Endpoint
    credential: Credential
    listing: Listing | None
    settings: ModelSettings

    @property
    def model(self) -> str:
        return self.info.name.partition("/")[2]

    @property
    def speaks_anthropic(self) -> bool:
        dialect = self.endpoint.dialect
        return dialect == "anthropic" or (dialect not in ("openai", OLLAMA) and "claude" in self.model)


def call_arguments(target: Target, prompt: Prompt) -> Json:
    endpoint = target.endpoint
    manners = Manners(
        model=target.info.name,
        takes_reasoning=not target.speaks_anthropic and endpoint.dialect not in _NO_REASONING_BACK,
        marks_cache=target.speaks_anthropic,
        short_ids=endpoint.dialect == "mistral",
    )
    arguments = {
        "model": f"{endpoint.dialect}/{target.model}",
        "api_base": endpoint.base_url,
        "api_key": _key(target),
        "messages": chat_messages(prompt, manners),
        "tools": [chat_tool(tool) for tool in prompt.tools] or None,
        "max_tokens": prompt.max_tokens,
        # Longer than either of our own timers, which say more when they run out.
        "timeout": endpoint.settings.first_token_timeout + endpoint.settings.stall_timeout + 60,
        # Ollama's default window is small, and it cuts a longer prompt without a word.
        "num_ctx": target.info.context_window if endpoint.dialect == OLLAMA else None,
        # A compatible server has chat completions, whatever OpenAI does for a model of that name.
        "_skip_responses_api_bridge": endpoint.custom or None,
        **_tuning(target, prompt.max_tokens),
    }
    return {name: value for name, value in arguments.items() if value is not None}


def _key(target: Target) -> str | None:
    endpoint = target.endpoint
    if target.credential.secret or endpoint.signs_in or not endpoint.base_url:
        return target.credential.secret
    # litellm won't call these without a key, even on a server that wants none.
    return "no-key" if endpoint.dialect in ("openai", "anthropic") else None


def _tuning(target: Target, max_tokens: int) -> Json:
    thinking = _thinking(target, max_tokens)
    sampling = {"temperature": target.settings.temperature, "top_p": target.settings.top_p}
    if target.speaks_anthropic and thinking and target.settings.thinking_budget != 0:
        sampling = {}  # Anthropic refuses them beside thinking.
    # litellm drops what it doesn't know a model to take. An agent is nothing without its tools,
    # and of a model that isn't listed the user knows best.
    forced = ["tools"]
    if target.listing is None and target.endpoint.dialect in ("openai", "anthropic"):
        forced.append("thinking" if target.speaks_anthropic else "reasoning_effort")
    return sampling | thinking | {"allowed_openai_params": forced}


def _thinking(target: Target, max_tokens: int) -> Json:
    effort, budget = target.settings.effort, target.settings.thinking_budget
    if budget == 0:
        return {"reasoning_effort": "none"}
    # For these litellm would turn an effort into a budget itself, with no regard for max_tokens.
    takes_budget = target.speaks_anthropic and not (target.listing and target.listing.adaptive_thinking)
    if budget is None and effort and takes_budget:
        budget = _BUDGETS[effort]
    if budget is None:
        return {"reasoning_effort": effort.value} if effort else {}
    # Thinking counts against max_tokens, so a quarter is kept for the answer.
    budget = min(max(budget, _LEAST_BUDGET), max_tokens * 3 // 4)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _LEAST_BUDGET else {}
