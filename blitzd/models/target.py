"""A model as resolved for one caller: its limits, its price, and its thinking and sampling settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from blitz.words import Effort
from blitzd.core.model import ModelInfo, Price
from blitzd.models.history import HistoryRules
from blitzd.models.providers import OLLAMA, Credential, Endpoint
from blitzd.models.quirks import Quirk
from blitzd.models.route import Json
from blitzd.models.table import Listing, Table, Traits
from blitzd.settings.schema import ModelSettings, Pricing, Settings

FREE = Price(0, 0, 0, 0)

_UNKNOWN_WINDOW = 128_000
# Ollama sets memory aside for the whole window.
_OLLAMA_WINDOW = 32_768
# Too high a limit is refused outright, so a model that isn't listed gets one that nearly all accept.
_UNKNOWN_OUTPUT = 8192
_MAX_REPLY = 32_000
# Anthropic's advice for the two highest efforts, whose thinking alone can pass the usual limit.
_MAX_DEEP_REPLY = 64_000
# These providers' APIs take no other media, and litellm would drop it silently.
_SUPPORTED_MEDIA = {
    "anthropic": frozenset({"image", "pdf"}),
    "bedrock": frozenset({"image", "pdf", "video"}),
    OLLAMA: frozenset({"image"}),
}

# These send reasoning, but refuse a message that brings it back.
_NO_REASONING_BACK = ("groq", "cerebras")
_GPT_VERSION = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
# From this version on, OpenAI takes tools together with reasoning only in its Responses API.
_FIRST_FOR_RESPONSES = (5, 4)

NO_EFFORT = "none"

_MIN_BUDGET = 1024
_BUDGETS = {
    Effort.MINIMAL: _MIN_BUDGET,
    Effort.LOW: 2048,
    Effort.MEDIUM: 8192,
    Effort.HIGH: 16_384,
    Effort.XHIGH: 24_000,
    Effort.MAX: 64_000,
}


def listing_of(endpoint: Endpoint, model: str, table: Table) -> Listing | None:
    """A model behind a gateway is looked up under its maker's name for it, and has no listed price."""
    if not endpoint.custom:
        return table.find(endpoint.provider, model)
    listing = table.find(endpoint.dialect, model.rpartition("/")[2]) if is_makers_name(model) else None
    return listing and replace(listing, price=None, alias_of=None, input_media=Listing().input_media)


def is_makers_name(model: str) -> bool:
    return model.rpartition("/")[2].startswith(("claude-", "gpt-", "o1", "o3", "o4"))


def describe(
    endpoint: Endpoint,
    model: str,
    listing: Listing | None,
    settings: Settings,
    chosen: ModelSettings | None = None,
    served_window: int | None = None,
) -> ModelInfo:
    """The model's limits and price: its listing's or its server's, overridden by `chosen` or the settings."""
    listing = listing or Listing()
    if endpoint.dialect == OLLAMA:
        window = min(served_window or listing.context_window or _OLLAMA_WINDOW, _OLLAMA_WINDOW)
        listing = Listing(window, _MAX_REPLY, FREE)
    elif served_window:
        listing = replace(listing, context_window=served_window)
    info = model_info(f"{endpoint.provider}/{model}", listing, settings, chosen)
    return replace(
        info,
        input_media=info.input_media & _SUPPORTED_MEDIA.get(endpoint.dialect, info.input_media),
        treated_as=listing.like or "",
    )


def model_info(
    name: str, listing: Listing, settings: Settings, chosen: ModelSettings | None = None
) -> ModelInfo:
    chosen = chosen or settings.model_settings.get(name, ModelSettings())
    window = chosen.context_window or listing.context_window or _UNKNOWN_WINDOW
    is_deep = chosen.effort in (Effort.XHIGH, Effort.MAX) and chosen.thinking_budget is None
    room = min(_MAX_DEEP_REPLY, window // 3) if is_deep else min(_MAX_REPLY, window // 4)
    max_tokens = chosen.max_tokens or min(listing.max_output or _UNKNOWN_OUTPUT, room)
    price = _price(listing.price, settings.pricing.get(name))
    known = bool(chosen.context_window or listing.context_window)
    input_media = listing.input_media if chosen.input_media is None else frozenset(chosen.input_media)
    return ModelInfo(name, window, max_tokens, price, window_is_known=known, input_media=input_media)


def _price(listed: Price | None, chosen: Pricing | None) -> Price | None:
    if chosen is None:
        return listed
    fresh = _either(chosen.input_per_mtok, listed.input if listed else None)
    output = _either(chosen.output_per_mtok, listed.output if listed else None)
    if fresh is None or output is None:
        return None
    # Cached tokens and audio cost a multiple of the input price, so a new input price moves them.
    read, write, audio = 1.0, 1.0, 0.0
    if listed and listed.input:
        read, write = listed.cache_read / listed.input, listed.cache_write / listed.input
        audio = listed.audio / listed.input
    return Price(
        input=fresh,
        output=output,
        cache_read=fresh * read if chosen.cached_per_mtok is None else chosen.cached_per_mtok,
        cache_write=fresh * write if chosen.cache_write_per_mtok is None else chosen.cache_write_per_mtok,
        audio=fresh * audio if chosen.audio_per_mtok is None else chosen.audio_per_mtok,
    )


def _either(chosen: float | None, listed: float | None) -> float | None:
    return listed if chosen is None else chosen


@dataclass(frozen=True)
class Target:
    """All that a route is told about the model that it calls."""

    info: ModelInfo
    endpoint: Endpoint
    credential: Credential
    listing: Listing | None
    """None for a model that the table knows nothing like."""
    settings: ModelSettings
    quirks: frozenset[Quirk] = frozenset()

    @property
    def model(self) -> str:
        """The name that the provider knows."""
        return (self.listing and self.listing.alias_of) or self.info.name.partition("/")[2]

    @property
    def traits(self) -> Traits | None:
        return self.listing.traits if self.listing else None

    @property
    def speaks_anthropic(self) -> bool:
        dialect = self.endpoint.dialect
        return dialect == "anthropic" or (dialect not in ("openai", OLLAMA) and "claude" in self.model)

    @property
    def may_need_responses(self) -> bool:
        if self.endpoint.custom or Quirk.NO_RESPONSES_API in self.quirks:
            return False
        if self.model.startswith("responses/") or (self.traits and self.traits.responses_only):
            return True
        version = _GPT_VERSION.search(self.model)
        return version is not None and (int(version[1]), int(version[2] or 0)) >= _FIRST_FOR_RESPONSES

    @property
    def stream_options(self) -> Json | None:
        return None if Quirk.NO_STREAM_OPTIONS in self.quirks else {"include_usage": True}

    @property
    def history_rules(self) -> HistoryRules:
        dialect, quirks = self.endpoint.dialect, self.quirks
        refuses_reasoning = dialect in _NO_REASONING_BACK or Quirk.REFUSES_REASONING in quirks
        return HistoryRules(
            model=self.info.name,
            takes_reasoning=not self.speaks_anthropic and not refuses_reasoning,
            marks_cache=self.speaks_anthropic,
            short_ids=dialect == "mistral" or Quirk.SHORT_CALL_IDS in quirks,
            images_in_results=self.speaks_anthropic and dialect != "openrouter",
            video_as_file=dialect == "bedrock",
            alternates=dialect == "mistral" or Quirk.ALTERNATING_ROLES in quirks,
            needs_reasoning=Quirk.NEEDS_REASONING in quirks,
            needs_signatures=Quirk.NEEDS_SIGNATURES in quirks,
        )


@dataclass(frozen=True)
class Tuning:
    """Thinking and sampling settings, cut down to what a model accepts. Never both `effort` and `budget`."""

    effort: str | None = None
    budget: int | None = None
    temperature: float | None = None
    top_p: float | None = None


def tuning(target: Target, max_tokens: int) -> Tuning:
    chosen = target.settings
    if Quirk.NO_EFFORT_WITH_TOOLS in target.quirks:
        return Tuning(NO_EFFORT, None, chosen.temperature, chosen.top_p)
    if chosen.thinking_budget == 0:
        thinking = Tuning(effort=NO_EFFORT)
    elif target.speaks_anthropic:
        thinking = _for_claude(chosen.effort, chosen.thinking_budget, target.traits or Traits(), max_tokens)
    elif chosen.thinking_budget:
        thinking = _fit_budget(chosen.thinking_budget, max_tokens)
    else:
        thinking = Tuning(effort=chosen.effort and chosen.effort.value)
    if target.endpoint.dialect == "openai" and target.traits:
        thinking = _for_openai(thinking, target.model, target.traits)
    elif thinking.effort and (levels := _accepted_efforts(target)):
        thinking = Tuning(effort=_nearest(thinking.effort, levels))
    if not _takes_sampling(target, thinking):
        return thinking
    # Claude refuses temperature and top_p together.
    only_one = target.speaks_anthropic and chosen.temperature is not None
    return replace(thinking, temperature=chosen.temperature, top_p=None if only_one else chosen.top_p)


def _for_claude(effort: Effort | None, budget: int | None, traits: Traits, max_tokens: int) -> Tuning:
    if budget and not traits.takes_budget:
        effort = next((level for level, limit in _BUDGETS.items() if budget <= limit), Effort.MAX)
    elif budget:
        return _fit_budget(budget, max_tokens)
    if effort is None:
        return Tuning()
    if not traits.adaptive_thinking:
        return _fit_budget(_BUDGETS[effort], max_tokens)
    if effort is Effort.XHIGH and effort not in traits.efforts:
        effort = Effort.HIGH
    return Tuning(effort=(Effort.LOW if effort is Effort.MINIMAL else effort).value)


def _fit_budget(budget: int, max_tokens: int) -> Tuning:
    # Thinking counts against max_tokens, so a quarter is kept for the answer.
    budget = min(max(budget, _MIN_BUDGET), max_tokens * 3 // 4)
    return Tuning(budget=budget if budget >= _MIN_BUDGET else None)


def _for_openai(thinking: Tuning, model: str, traits: Traits) -> Tuning:
    # The table says that gpt-5-chat reasons, but it refuses an effort.
    reasons = traits.reasons and "gpt-5-chat" not in model
    # The o series has no minimal effort, though the table doesn't say so for every one of them.
    efforts = traits.efforts - {Effort.MINIMAL} if re.match(r"o\d", model) else traits.efforts
    return Tuning(effort=thinking.effort if reasons and thinking.effort in efforts else None)


def _accepted_efforts(target: Target) -> Sequence[str]:
    """The only efforts that the model accepts, lowest first, where the table doesn't say. Else empty."""
    if target.endpoint.dialect in ("groq", "cerebras") and "gpt-oss" in target.model:
        return Effort.LOW, Effort.MEDIUM, Effort.HIGH
    if target.endpoint.dialect in ("gemini", "vertex_ai") and "gemini" in target.model:
        return NO_EFFORT, Effort.MINIMAL, Effort.LOW, Effort.MEDIUM, Effort.HIGH
    return ()


def _nearest(effort: str, levels: Sequence[str]) -> str:
    if effort in levels:
        return effort
    return str(levels[-1] if effort in (Effort.XHIGH, Effort.MAX) else levels[0])


def _takes_sampling(target: Target, thinking: Tuning) -> bool:
    traits = target.traits or Traits()
    if target.speaks_anthropic:
        return traits.takes_sampling and not thinking.budget and thinking.effort in (None, NO_EFFORT)
    if target.endpoint.dialect == "openai" and traits.reasons:
        return (thinking.effort or traits.default_effort) == NO_EFFORT
    return True
