"""Keeping a run under its cost cap."""

from dataclasses import dataclass

from blitz.words import Reason, State
from blitzd.core.errors import RunEndError
from blitzd.core.model import ModelInfo

# With less room than this, a reply would only be cut off.
_LEAST_USEFUL_TOKENS = 256


@dataclass(frozen=True)
class Allowance:
    max_tokens: int
    worst_usd: float
    """The most that the call can cost."""


def allowance(model: ModelInfo, input_tokens: int, *, cap_usd: float | None, spent_usd: float) -> Allowance:
    """The longest reply that can't pass the cap. Ends the run if no useful one fits."""
    if model.price is None:
        return Allowance(model.max_tokens, 0)
    input_tokens = min(input_tokens, model.context_window)
    price = model.price.at(input_tokens)
    input_usd = input_tokens * max(price.input, price.cache_write) / 1e6
    token_usd = price.output / 1e6
    tokens = model.max_tokens
    if cap_usd is not None:
        left = cap_usd - spent_usd - input_usd
        if left < min(tokens, _LEAST_USEFUL_TOKENS) * token_usd:
            message = f"Another call to the model could pass its cost cap of ${cap_usd:g}."
            message += (
                f" ${spent_usd:.4f} counts against it, with any call that broke off taken at its worst."
            )
            raise RunEndError(State.LIMITED, Reason.MAX_COST, message)
        if token_usd:
            tokens = min(tokens, int(left / token_usd))
    return Allowance(tokens, input_usd + tokens * token_usd)
