"""Calling a model: reserving budget, logging usage, and retrying failures."""

import asyncio
import random
from dataclasses import dataclass, replace
from typing import Literal

from blitz.text import format_duration
from blitz.v1.events_pb2 import ModelReplied, ModelRetried, Notice, UsageRecorded
from blitz.words import Level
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
_OUTAGE = "The provider seems to be down. The run waits, and goes on by itself when it is back."


@dataclass(frozen=True)
class ModelClient:
    log: RunLog
    meter: Meter
    steps: StepControl
    max_retries: int
    outwaits: bool
    """Wait out an outage and never give up on a transient failure, since nobody is waiting at a terminal."""

    async def ask(self, model: Model, prompt: Prompt, purpose: Purpose, most_input_tokens: int) -> Reply:
        """Raises ModelError once there is no point in trying again.

        The reply's usage is logged but not waited for, so that it commits with what the caller logs next.
        """
        price, attempt = model.info.price, 0
        audio_tokens = max_audio_tokens(prompt, model.info) if price and price.audio else 0
        while True:
            attempt += 1
            try:
                wanted = replace(model.info, max_tokens=prompt.max_tokens)
                async with self.meter.reserve(wanted, most_input_tokens, audio_tokens) as allowed:
                    return await self._ask_once(model, prompt, purpose, allowed)
            except ModelError as error:
                if error.failure in (Failure.FATAL, Failure.TOO_LONG):
                    raise
                delay = self._delay(error, attempt)
                self.log.append(ModelRetried(error=str(error), attempt=attempt, delay_seconds=delay))
                if attempt == self.max_retries + 1:
                    self.log.append(Notice(level=Level.WARNING, text=_OUTAGE))
                # A reply that breaks off is billed, so waits after one count towards the run's timeout.
                counts = error.failure is Failure.CUT or not self._is_outage(error, attempt)
                await self.meter.back_off(model.info, error, delay, counts=counts)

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


def may_be_billed(error: BaseException, allowed: Allowance) -> bool:
    return bool(allowed.worst_usd) and (not isinstance(error, ModelError) or error.failure is Failure.CUT)


def usage_of(
    model: ModelInfo, purpose: Purpose, allowed: Allowance, reply: Reply | None = None
) -> UsageRecorded:
    """The usage event of a call. If its tokens were never reported, it counts at its worst-case cost."""
    usage = reply.usage if reply else Usage()
    return UsageRecorded(
        model=model.name,
        purpose=purpose,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cost_usd=model.price.cost(usage) if model.price else None,
        unconfirmed_usd=0 if usage.input_tokens else allowed.worst_usd,
    )
