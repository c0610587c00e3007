"""Calling a model: reserving budget, logging usage, retrying failures, and falling back to another."""

import asyncio
import math
import random
import time
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

from blitz.text import format_duration
from blitz.v1.events_pb2 import ModelReplied, ModelRetried, Notice, UsageRecorded
from blitz.words import Level
from blitzd.agent.fallbacks import ModelChain
from blitzd.core.interfaces import Allowance, Meter, StepControl
from blitzd.core.model import (
    Failure,
    Finish,
    Model,
    ModelError,
    ModelInfo,
    Prompt,
    Reply,
    Usage,
    max_audio_tokens,
)
from blitzd.store.journal import RunLog

Purpose = Literal["reply", "summary", "review", "commit"]

_FIRST_DELAY = 0.5
_MAX_DELAY = 30
_MAX_DELAY_IN_OUTAGE = 120
_MAX_RETRY_AFTER = 3600
# With a fallback at hand, a model gets no more retries than this, and no longer wait.
_RETRIES_BEFORE_FALLBACK = 2
_SHORT_WAIT = 60
_OUTAGE = "The provider seems to be down. The run waits, and goes on by itself when it is back."


@dataclass(frozen=True)
class ModelClient:
    log: RunLog
    meter: Meter
    steps: StepControl
    chain: ModelChain
    max_retries: int
    outwaits: bool
    """Wait out an outage and never give up on a transient failure, since nobody is waiting at a terminal."""

    async def ask(self, model: Model, prompt: Prompt, purpose: Purpose, most_input_tokens: int) -> Reply:
        """Like `try_model`, but a fallback is asked in turn."""
        while True:
            model = self.chain.in_place_of(model)
            prompt = replace(prompt, max_tokens=min(prompt.max_tokens, model.info.max_tokens))
            if reply := await self.try_model(model, prompt, purpose, most_input_tokens):
                return reply

    async def try_model(
        self, model: Model, prompt: Prompt, purpose: Purpose, most_input_tokens: int
    ) -> Reply | None:
        """None if the run has switched to a fallback. Raises ModelError if there is no point in going on.

        The reply's usage is logged but not waited for, so that it commits with what the caller logs next.
        """
        price = model.info.price
        audio_tokens = max_audio_tokens(prompt, model.info) if price and price.audio else 0
        for attempt in count(1):
            try:
                self._pass_over_if_cooling(model)
                wanted = replace(model.info, max_tokens=prompt.max_tokens)
                async with self.meter.reserve(wanted, most_input_tokens, audio_tokens) as allowed:
                    return await self._ask_once(model, prompt, purpose, allowed)
            except ModelError as error:
                # A mistake in a fallback shows only now, and must not end a run that has other ways on.
                is_bad_fallback = error.no_access and model in self.chain.models[1:]
                if error.failure in (Failure.FATAL, Failure.TOO_LONG) and not is_bad_fallback:
                    raise
                if await self._fall_back(model, error, attempt):
                    break
                await self._wait_to_retry(model, error, attempt)
        return None

    def _pass_over_if_cooling(self, model: Model) -> None:
        if self.chain.has_untried(model) and (seconds := self.meter.cooldown(model.info)) > _SHORT_WAIT:
            raise ModelError(
                Failure.TEMPORARY, f"another run has met the rate limit of {model.info.name}.", seconds
            )

    async def _fall_back(self, model: Model, error: ModelError, attempt: int) -> bool:
        """Switch to the next model that has not failed. When all have, to the one that is back first."""
        is_gone = _is_for_good(error)
        if self.chain.has_untried(model):
            is_out = attempt > min(self.max_retries, _RETRIES_BEFORE_FALLBACK) or _is_long(error)
        else:
            is_out = self.outwaits and self._is_outage(error, attempt)
        if not (is_out or is_gone):
            return False
        seconds = (
            math.inf
            if is_gone
            else max(error.retry_after or 0, _MAX_DELAY_IN_OUTAGE if self.outwaits else _FIRST_DELAY)
        )
        other, wait = self.chain.rest(model, seconds) or (None, 0)
        if other is None or (wait > _MAX_RETRY_AFTER and not self.outwaits):
            return False
        self._log_retry(error, attempt, round(wait, 2), other.info.name)
        if wait:
            await self.meter.back_off(wait, counts=error.failure is Failure.CUT)
        return True

    async def _wait_to_retry(self, model: Model, error: ModelError, attempt: int) -> None:
        if _is_for_good(error):
            raise error
        delay = self._delay(error, attempt)
        self._log_retry(error, attempt, delay)
        if attempt == self.max_retries + 1:
            self.log.append(Notice(level=Level.WARNING, text=_OUTAGE))
        # A longer wait is for a quota, which may be one model's. Each run learns of that by itself.
        if error.rate_limited and delay <= _MAX_RETRY_AFTER:
            self.meter.cool_down(model.info, delay)
        is_excused = self._is_outage(error, attempt) or (self.outwaits and _is_long(error))
        # A reply that breaks off is billed, so waits after one count towards the run's timeout.
        await self.meter.back_off(delay, counts=error.failure is Failure.CUT or not is_excused)

    def _log_retry(
        self, error: ModelError, attempt: int, delay: float, next_model: str | None = None
    ) -> None:
        retried = ModelRetried(error=str(error), attempt=attempt, delay_seconds=delay, next_model=next_model)
        if delay:
            retried.retry_at.FromSeconds(math.ceil(time.time() + delay))
        self.log.append(retried)

    async def _ask_once(self, model: Model, prompt: Prompt, purpose: Purpose, allowed: Allowance) -> Reply:
        try:
            with self.log.journal.draft(self.log.id) as draft:
                prompt = replace(prompt, max_tokens=allowed.max_tokens)
                reply = await model.complete(prompt, draft.add if purpose == "reply" else lambda _: None)
        except (ModelError, asyncio.CancelledError) as error:
            if may_be_billed(error, allowed):
                self.log.append(usage_of(model.info, purpose, allowed))
            is_last = not (isinstance(error, ModelError) or self.steps.parking)
            if is_last and (said := draft.since(0).text):
                self.log.append(ModelReplied(model=model.info.name, text=said, finish=Finish.INTERRUPTED))
            raise
        warnings = (Notice(level=Level.WARNING, text=each) for each in reply.warnings)
        self.log.append(*warnings, usage_of(model.info, purpose, allowed, reply))
        return reply

    def _is_outage(self, error: ModelError, attempt: int) -> bool:
        return attempt > self.max_retries or (error.retry_after or 0) > _MAX_RETRY_AFTER

    def _delay(self, error: ModelError, attempt: int) -> float:
        is_outage = self._is_outage(error, attempt)
        if is_outage and not self.outwaits:
            if attempt <= self.max_retries:
                why = f" It asks for a wait of {format_duration(error.retry_after or 0)}."
            else:
                why = f" Gave up after {attempt} tries." if self.max_retries else ""
            raise ModelError(Failure.FATAL, f"{error}{why}") from error
        longest = _MAX_DELAY_IN_OUTAGE if is_outage else _MAX_DELAY
        backoff = min(_FIRST_DELAY * 2 ** min(attempt - 1, 16), longest) * random.uniform(0.75, 1)
        return round(max(backoff, error.retry_after or 0), 2)


def _is_for_good(error: ModelError) -> bool:
    return error.failure in (Failure.NO_CREDIT, Failure.FATAL)


def _is_long(error: ModelError) -> bool:
    return (error.retry_after or 0) > _SHORT_WAIT


def may_be_billed(error: BaseException, allowed: Allowance) -> bool:
    return bool(allowed.worst_usd) and (not isinstance(error, ModelError) or error.failure is Failure.CUT)


def usage_of(
    model: ModelInfo, purpose: Purpose, allowed: Allowance, reply: Reply | None = None
) -> UsageRecorded:
    """The usage event of a call. If its tokens were never reported, it counts at its worst-case cost."""
    usage = reply.usage if reply else Usage()
    # Some gateways report 0 for a model whose price they don't know.
    cost = usage.cost_usd or (model.price.cost(usage) if model.price else usage.cost_usd)
    return UsageRecorded(
        model=model.name,
        purpose=purpose,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cost_usd=cost,
        unconfirmed_usd=0 if usage.input_tokens or usage.cost_usd else allowed.worst_usd,
    )
