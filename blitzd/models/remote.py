"""A model behind an API: the steps of a call that both routes share."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from blitz.text import sendable
from blitz.v1.events_pb2 import Delta
from blitzd.core.concurrency import Clock
from blitzd.core.model import Failure, Finish, ModelError, ModelInfo, Prompt, Reply, Usage
from blitzd.models.constrained.replies import from_json_reply, to_json_prompt
from blitzd.models.failures import explain
from blitzd.models.history import last_restart, mark_restart, refuses_thinking, without_thinking
from blitzd.models.local_servers import NotReadyError, ServedModel
from blitzd.models.media_filter import MediaFilter
from blitzd.models.quirks import Quirk, quirk_in
from blitzd.models.replies import ReplyBuilder
from blitzd.models.route import KEEP_ALIVE, ErrorKind, Route, RouteError
from blitzd.models.silence import SilenceTimer
from blitzd.models.target import Target

_WARNINGS = {
    Quirk.NO_STREAM_OPTIONS: "{server} refuses `stream_options`, so tokens may go uncounted.",
    Quirk.NO_EFFORT_WITH_TOOLS: "{server} takes no reasoning together with tools, so {model} goes without.",
}


@dataclass
class Experience:
    """What calls to one model at one address have shown. It lasts as long as the daemon."""

    quirks: frozenset[Quirk] = frozenset()
    billed_usd: float = 0
    expected_usd: float = 0
    """What the calls in `billed_usd` would have cost at the listed price."""

    @property
    def markup(self) -> float:
        return max(self.billed_usd / self.expected_usd, 1) if self.expected_usd else 1


class RemoteModel:
    def __init__(
        self,
        target_of: Callable[[ServedModel | None], Target],
        ask_server: Callable[[], Awaitable[ServedModel | None]],
        experience: Experience,
        route_to: Callable[[Target], Route],
        slots: AbstractAsyncContextManager[object],
        clock: Clock,
    ) -> None:
        """`slots` is held during each call, to limit the endpoint's concurrent requests."""
        self._target = replace(target_of(None), quirks=experience.quirks)
        self.endpoint = self._target.endpoint
        self.route = route_to(self._target)
        self._target_of = target_of
        self._ask_server = ask_server
        self._should_ask_server = True
        self._has_replied = False
        """A server that has replied is ready, so the next time that it is asked is the last."""
        self._experience = experience
        self._route_to = route_to
        self._slots = slots
        self._clock = clock
        self._media = MediaFilter(self._target.info)
        self._can_constrain = False

    async def fit_to_server(self) -> None:
        """Ask a local server about the model. One that is not ready is asked again at the next call."""
        try:
            served = await self._ask_server()
        except NotReadyError:
            return
        # Ollama knows a model's window only once a call has loaded it.
        self._should_ask_server = served is not None and served.window is None
        if served:
            self._target = replace(self._target_of(served), quirks=self._target.quirks)
            self.route = self._route_to(self._target)
            self._can_constrain = self.endpoint.dialect != "anthropic"
            if served.is_small:
                self.constrain()

    @property
    def info(self) -> ModelInfo:
        """If the provider bills more than the listed price, so does this, and a cost cap reserves enough."""
        info, markup = self._target.info, self._experience.markup
        return replace(info, price=info.price.times(markup)) if info.price and markup > 1 else info

    def constrain(self) -> None:
        if self._can_constrain:
            self._adopt(self._target.quirks | {Quirk.JSON_REPLIES})

    async def complete(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        """If the server refuses something that can be left out or put another way, the call is made again."""
        if self._should_ask_server:
            await self.fit_to_server()
            self._should_ask_server &= not self._has_replied
            prompt = replace(prompt, max_tokens=min(prompt.max_tokens, self.info.max_tokens))
        thinking_from, restarted = last_restart(prompt, self.info.name), False
        known = self._target.quirks
        while True:
            sent = self._media.apply(without_thinking(prompt, before=thinking_from))
            try:
                reply = await self._call(sent, on_delta)
            except RouteError as error:
                if refuses_thinking(error, sent):
                    thinking_from, restarted = len(prompt.messages), True
                elif not (self._learn_from(error) or self._media.tighten(error, sent)):
                    # What was tried has not helped, so it may have been no quirk.
                    self._adopt(known)
                    return self._refusal_or_raise(error)
            else:
                self._has_replied = True
                learned = self._target.quirks - known
                self._remember(learned, reply.usage)
                reply = replace(reply, warnings=(*self._media.take_warnings(), *self._warnings(learned)))
                return mark_restart(reply) if restarted else reply

    def _learn_from(self, error: RouteError) -> bool:
        target = self._target
        quirk = quirk_in(
            error,
            target.quirks,
            used_responses=target.may_need_responses and self.endpoint.base_url is not None,
            used_schema=Quirk.JSON_REPLIES in target.quirks,
        )
        if quirk:
            self._adopt(target.quirks | {quirk})
        return quirk is not None

    def _adopt(self, quirks: frozenset[Quirk]) -> None:
        if quirks != self._target.quirks:
            self._target = replace(self._target, quirks=quirks)
            self.route = self._route_to(self._target)

    def _remember(self, learned: frozenset[Quirk], usage: Usage) -> None:
        self._experience.quirks |= learned
        price = self._target.info.price
        if price and usage.cost_usd and usage.input_tokens:
            self._experience.billed_usd += usage.cost_usd
            self._experience.expected_usd += price.cost(usage)

    def _warnings(self, learned: frozenset[Quirk]) -> list[str]:
        names = {"server": self.endpoint.label, "model": self.info.name}
        return [text.format_map(names) for quirk, text in _WARNINGS.items() if quirk in learned]

    def _refusal_or_raise(self, error: RouteError) -> Reply:
        """A blocked stream becomes a refusal, since it may have been billed and must not be retried."""
        explained = explain(error, self.info.name, self.endpoint, self._target.credential)
        if error.kind is ErrorKind.BLOCKED:
            return Reply("", Finish.REFUSAL, warnings=(str(explained),))
        raise explained from None

    async def _call(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        quirks = self._target.quirks
        if Quirk.JSON_REPLIES not in quirks or not prompt.tools:
            return await self._stream(prompt, on_delta)

        def on_json(delta: Delta) -> None:
            if delta.reasoning:
                on_delta(Delta(reasoning=delta.reasoning))

        in_json = to_json_prompt(prompt)
        if Quirk.NO_RESPONSE_FORMAT in quirks:
            in_json = replace(in_json, reply_schema="")
        return from_json_reply(await self._stream(in_json, on_json), prompt)

    async def _stream(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        builder, route = ReplyBuilder(), self.route
        async with (
            self._slots,
            route.stream(prompt) as pieces,
            SilenceTimer(self.endpoint, sees_keep_alives=route.sees_keep_alives).running(
                self._clock
            ) as timer,
        ):
            async for piece in pieces:
                if piece is KEEP_ALIVE:
                    timer.on_keep_alive()
                    continue
                timer.on_output()
                text, reasoning = builder.add(piece)
                if text or reasoning:
                    on_delta(Delta(text=sendable(text), reasoning=sendable(reasoning)))
        if reply := builder.reply():
            return reply
        raise ModelError(Failure.CUT, f"the reply from {self.endpoint.label} ended before it was complete.")
