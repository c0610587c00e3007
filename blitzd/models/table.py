"""What litellm knows of models and providers, read from its files without importing it."""

import asyncio
import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from blitzd.core.model import Price
from blitzd.models.families import predecessor
from blitzd.models.route import Json

T = TypeVar("T")

_COSTS = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
    "input_cost_per_audio_token",
)
_TIER = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
# litellm files some models under the name of one of their provider's APIs.
_PROVIDER_ALIASES = {"bedrock_converse": "bedrock", "cohere_chat": "cohere", "ollama_chat": "ollama"}
# Effort -> whether a reasoning model accepts it, where the table doesn't say.
_EFFORTS = {
    "none": False,
    "minimal": True,
    "low": True,
    "medium": True,
    "high": True,
    "xhigh": False,
    "max": False,
}
_MEDIA_FLAGS = {
    "image": "supports_vision",
    "pdf": "supports_pdf_input",
    "audio": "supports_audio_input",
    "video": "supports_video_input",
}

_read_lock = threading.Lock()
_interned_values: dict[object, object] = {}


@dataclass(frozen=True, slots=True)
class Traits:
    """Which settings a model takes."""

    reasons: bool = False
    efforts: frozenset[str] = frozenset()
    default_effort: str | None = None
    adaptive_thinking: bool = False
    takes_budget: bool = True
    takes_sampling: bool = True
    least_thinking: str | None = None
    """For a Claude that thinks by default, the `thinking.type` that comes nearest to turning it off."""
    responses_only: bool = False


@dataclass(frozen=True, slots=True)
class Listing:
    context_window: int | None = None
    max_output: int | None = None
    price: Price | None = None
    uses_tools: bool = False
    traits: Traits = Traits()
    input_media: frozenset[str] = frozenset({"image"})
    alias_of: str | None = None
    """The provider's name for a model that is listed under a name of litellm's own."""
    like: str | None = None
    """For a model that is not listed: the listed one that this was taken from."""


@dataclass(frozen=True)
class Table:
    models: Mapping[str, Listing]
    """By `provider/model`."""
    providers: frozenset[str]
    key_variables: Mapping[str, Sequence[str]]
    """For the providers that litellm describes in data rather than in code."""
    url_variables: Mapping[str, Sequence[str]]
    speech_prices: Mapping[str, float | None]
    """Dollars for a million characters. None where the price goes by the length of the audio."""

    def find(self, provider: str, model: str) -> Listing | None:
        """A model that is newer than the table gets the listing of the newest of its family."""
        for route in ("converse/", "invoke/", "responses/"):
            model = model.removeprefix(route)
        prefix = f"{_PROVIDER_ALIASES.get(provider, provider)}/"
        if listing := self.models.get(prefix + model):
            return listing
        prices = (
            (name.removeprefix(prefix), each.price.output if each.price else 0)
            for name, each in self.models.items()
            if name.startswith(prefix) and each.uses_tools and not each.alias_of
        )
        like = predecessor(model, prices)
        return replace(self.models[prefix + like], like=like) if like else None


NO_TABLE = Table({}, frozenset(), {}, {}, {})


class _Entry(NamedTuple):
    provider: str
    listing: Listing | None = None
    """None for a speech model."""
    speech_price: float | None = None


async def load_table() -> Table:
    def once() -> Table:
        with _read_lock:
            return _read()

    return _read() if _read.cache_info().currsize else await asyncio.to_thread(once)


@cache
def _read() -> Table:
    spec = find_spec("litellm")
    assert spec is not None
    assert spec.origin is not None
    folder = Path(spec.origin).parent
    entries = dict(_entries(folder / "model_prices_and_context_window_backup.json"))
    models = {name: entry.listing for name, entry in entries.items() if entry.listing}
    speech_prices = {name: entry.speech_price for name, entry in entries.items() if not entry.listing}
    documented = json.loads((folder / "provider_endpoints_support_backup.json").read_bytes())["providers"]
    described = json.loads((folder / "llms/openai_like/providers.json").read_bytes())
    chatting = [name for name, about in documented.items() if about["endpoints"].get("chat_completions")]

    def variables(field: str) -> dict[str, list[str]]:
        found = {name: about[field] for name, about in described.items() if field in about}
        return {name: [value] if isinstance(value, str) else value for name, value in found.items()}

    providers = frozenset([*chatting, *described, *(name.partition("/")[0] for name in models)])
    return Table(models, providers, variables("api_key_env"), variables("api_base_env"), speech_prices)


def _entries(path: Path) -> Iterator[tuple[str, _Entry]]:
    # The hook prunes each entry as it is parsed, and lets the event loop have the GIL in between.
    entries = json.loads(path.read_bytes(), object_hook=_pruned)
    for name, entry in entries.items():
        found = entries.get(entry.get("alias_of", "")) if isinstance(entry, dict) else entry
        if isinstance(found, _Entry):
            prefix = f"{found.provider}/"
            if found is not entry and found.listing:
                real = entry["alias_of"].removeprefix(prefix)
                found = found._replace(listing=replace(found.listing, alias_of=real))
            yield prefix + name.removeprefix(prefix), found


def _pruned(entry: Json) -> Json | _Entry | None:
    if "litellm_provider" not in entry:
        return entry
    provider = re.sub(r"^vertex_ai-.*", "vertex_ai", entry["litellm_provider"])
    provider = _PROVIDER_ALIASES.get(provider, provider)
    if entry.get("mode") == "audio_speech":
        cost = entry.get("input_cost_per_character")
        return _Entry(provider, speech_price=None if cost is None else _per_million(cost))
    if entry.get("mode") not in ("chat", "responses"):
        return None
    listing = Listing(
        context_window=int(entry.get("max_input_tokens") or 0) or None,
        max_output=int(entry.get("max_output_tokens") or 0) or None,
        price=_price(_tiers(entry)),
        uses_tools=bool(entry.get("supports_function_calling")),
        traits=_interned(_traits(entry)),
        input_media=_interned(_input_media(entry)),
    )
    return _Entry(provider, listing)


def _input_media(entry: Json) -> frozenset[str]:
    """The table has a flag for each kind of media, but for some models only a list."""
    listed = entry.get("supported_modalities", ())
    return frozenset(kind for kind, flag in _MEDIA_FLAGS.items() if entry.get(flag, kind in listed))


def _traits(entry: Json) -> Traits:
    adaptive = bool(entry.get("supports_adaptive_thinking"))
    if entry.get("thinking_always_on"):
        least = "between_tools" if entry.get("supports_between_tools_thinking") else None
    else:
        least = "disabled" if entry.get("thinking_on_by_default") else None
    flagged = (
        name for name, usual in _EFFORTS.items() if entry.get(f"supports_{name}_reasoning_effort", usual)
    )
    return Traits(
        reasons=bool(entry.get("supports_reasoning")),
        efforts=frozenset(entry.get("reasoning_effort_levels", flagged)),
        default_effort=entry.get("default_reasoning_effort"),
        adaptive_thinking=adaptive,
        takes_budget=not adaptive or bool(entry.get("supports_legacy_thinking")),
        takes_sampling=entry.get("supports_sampling_params") is not False,
        least_thinking=least,
        responses_only=entry["mode"] == "responses" or entry.get("supported_endpoints") == ["/v1/responses"],
    )


def _interned(value: T) -> T:
    """Share equal values: thousands of models have only a few dozen distinct ones."""
    return cast(T, _interned_values.setdefault(value, value))


def _tiers(entry: Json) -> list[tuple[int, Json]]:
    """The costs that hold above each number of input tokens, from 0 up."""
    if ranges := [tier for tier in entry.get("tiered_pricing", []) if "range" in tier]:
        audio = {"input_cost_per_audio_token": entry.get("input_cost_per_audio_token")}
        return [(int(tier["range"][0]), audio | tier) for tier in ranges]
    above = sorted((int(found[2]) * 1000, found[1]) for found in map(_TIER.fullmatch, entry) if found)
    return [
        (tokens, {cost: entry.get(cost + suffix, entry.get(cost)) for cost in _COSTS})
        for tokens, suffix in [(0, ""), *above]
    ]


def _price(tiers: Sequence[tuple[int, Json]]) -> Price | None:
    (_, costs), *higher = tiers
    fresh, output, read, write, audio = (costs.get(cost) for cost in _COSTS)
    if fresh is None or output is None:
        return None
    longer = _price(higher) if higher else None
    return Price(
        input=_per_million(fresh),
        output=_per_million(output),
        cache_read=_per_million(fresh if read is None else read),
        cache_write=_per_million(write or fresh),
        long_context=(higher[0][0], longer) if longer else None,
        audio=_per_million(audio or 0),
    )


def _per_million(cost: float) -> float:
    return round(cost * 1e6, 9)
