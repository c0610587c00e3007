"""The settings for thinking and sampling, cut down to what the model takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from blitz.words import Effort
from blitzd.models.table import Traits
from blitzd.models.target import Target

NO_EFFORT = "none"

_LEAST_BUDGET = 1024
_BUDGETS = {
    Effort.MINIMAL: _LEAST_BUDGET,
    Effort.LOW: 2048,
    Effort.MEDIUM: 8192,
    Effort.HIGH: 16_384,
    Effort.XHIGH: 24_000,
    Effort.MAX: 64_000,
}


@dataclass(frozen=True)
class Tuning:
    """It has an effort or a budget, never both."""

    effort: str | None = None
    budget: int | None = None
    temperature: float | None = None
    top_p: float | None = None


def tuning(target: Target, max_tokens: int) -> Tuning:
    chosen = target.settings
    if chosen.thinking_budget == 0:
        thinking = Tuning(effort=NO_EFFORT)
    elif target.speaks_anthropic:
        thinking = _for_claude(chosen.effort, chosen.thinking_budget, target.traits or Traits(), max_tokens)
    elif chosen.thinking_budget:
        thinking = _within(chosen.thinking_budget, max_tokens)
    else:
        thinking = Tuning(effort=chosen.effort and chosen.effort.value)
    if target.endpoint.dialect == "openai" and target.traits:
        thinking = _for_openai(thinking, target.model, target.traits)
    elif thinking.effort and (levels := _only_levels(target)):
        thinking = Tuning(effort=_nearest(thinking.effort, levels))
    if not _takes_sampling(target, thinking):
        return thinking
    # A Claude refuses the two together.
    only_one = target.speaks_anthropic and chosen.temperature is not None
    return replace(thinking, temperature=chosen.temperature, top_p=None if only_one else chosen.top_p)


def _for_claude(effort: Effort | None, budget: int | None, traits: Traits, max_tokens: int) -> Tuning:
    if budget and not traits.takes_budget:
        effort = next((level for level, most in _BUDGETS.items() if budget <= most), Effort.MAX)
    elif budget:
        return _within(budget, max_tokens)
    if effort is None:
        return Tuning()
    if not traits.adaptive_thinking:
        return _within(_BUDGETS[effort], max_tokens)
    if effort is Effort.XHIGH and effort not in traits.efforts:
        effort = Effort.HIGH
    return Tuning(effort=(Effort.LOW if effort is Effort.MINIMAL else effort).value)


def _within(budget: int, max_tokens: int) -> Tuning:
    # Thinking counts against max_tokens, so a quarter is kept for the answer.
    budget = min(max(budget, _LEAST_BUDGET), max_tokens * 3 // 4)
    return Tuning(budget=budget if budget >= _LEAST_BUDGET else None)


def _for_openai(thinking: Tuning, model: str, traits: Traits) -> Tuning:
    # The table says that this one reasons, but it refuses an effort.
    reasons = traits.reasons and "gpt-5-chat" not in model
    # Nor does it say of every model in the o series that it lacks this one.
    efforts = traits.efforts - {Effort.MINIMAL} if re.match(r"o\d", model) else traits.efforts
    return Tuning(effort=thinking.effort if reasons and thinking.effort in efforts else None)


def _only_levels(target: Target) -> Sequence[str]:
    """From the least up, for a model that refuses any other effort where the table doesn't say so."""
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
