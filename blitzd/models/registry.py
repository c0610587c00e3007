"""Opening models by name, and the steps of a call that both routes share."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from blitz.errors import UsageError
from blitz.fingerprints import fingerprint
from blitz.text import sendable
from blitz.v1 import model_service_pb2
from blitz.v1.events_pb2 import Delta
from blitz.words import Effort
from blitzd.core.concurrency import Clock
from blitzd.core.model import Failure, Finish, Model, ModelError, Prompt, Reply
from blitzd.models.catalog import Catalog
from blitzd.models.direct_route.route import DirectRoute, LazyClient, direct_wire
from blitzd.models.failures import explain
from blitzd.models.history import MediaFilter, last_restart, mark_restart, refuses_thinking, without_thinking
from blitzd.models.litellm_route.child import Children
from blitzd.models.litellm_route.route import LitellmRoute
from blitzd.models.providers import (
    DEFAULT_MODELS,
    Endpoint,
    find_credential,
    find_endpoint,
    is_custom,
    sources_of,
)
from blitzd.models.replies import ReplyBuilder, SilenceTimer
from blitzd.models.route import ErrorKind, Route, RouteError
from blitzd.models.script import load_script
from blitzd.models.speech import Speaker, check_address
from blitzd.models.table import NO_TABLE, Table, Traits, load_table
from blitzd.models.target import Target, describe
from blitzd.settings.keys import KeyStore
from blitzd.settings.schema import ModelSettings, Pricing, Settings

_FIRST_PARTY_PREFIXES = ("claude-", "gpt-", "o1", "o3", "o4")
_TUNING_FIELDS = {"temperature", "top_p", "effort", "thinking_budget"}
_NO_MODEL = (
    "no model is set up. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, run "
    "`blitz auth set PROVIDER`, or name a model, such as --model ollama/qwen3. `blitz demo` needs none."
)


class RemoteModel:
    def __init__(
        self, target: Target, route: Route, slots: AbstractAsyncContextManager[object], clock: Clock
    ) -> None:
        """`slots` is held during each call, to limit the endpoint's concurrent requests."""
        self.info = target.info
        self.endpoint = target.endpoint
        self.route = route
        self._credential = target.credential
        self._slots = slots
        self._clock = clock
        self._media = MediaFilter(target.info)

    async def complete(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        """If the provider refuses thinking blocks or media, the call is retried without them."""
        thinking_from = last_restart(prompt, self.info.name)
        restarted = False
        while True:
            sent = self._media.apply(without_thinking(prompt, before=thinking_from))
            try:
                reply = await self._call(sent, on_delta)
            except RouteError as error:
                if refuses_thinking(error, sent):
                    thinking_from, restarted = len(prompt.messages), True
                elif not self._media.tighten(error, sent):
                    return self._refusal_or_raise(error)
            else:
                reply = replace(reply, warnings=self._media.take_warnings())
                return mark_restart(reply) if restarted else reply

    def _refusal_or_raise(self, error: RouteError) -> Reply:
        """A blocked stream becomes a refusal, since it may have been billed and must not be retried."""
        explained = explain(error, self.info.name, self.endpoint, self._credential)
        if error.kind is ErrorKind.BLOCKED:
            return Reply("", Finish.REFUSAL, warnings=(str(explained),))
        raise explained from None

    async def _call(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        builder = ReplyBuilder()
        async with (
            self._slots,
            self.route.stream(prompt) as pieces,
            SilenceTimer(self.endpoint).running(self._clock) as on_piece,
        ):
            async for piece in pieces:
                on_piece()
                builder.add(piece)
                if piece.text or piece.reasoning:
                    on_delta(Delta(text=sendable(piece.text), reasoning=sendable(piece.reasoning)))
        if reply := builder.reply():
            return reply
        raise ModelError(Failure.CUT, f"the reply from {self.endpoint.label} ended before it was complete.")


class Models:
    def __init__(self, keys: KeyStore, clock: Clock) -> None:
        self._clock = clock
        self._keys = keys
        self._children = Children()
        self._http = LazyClient()
        self._slots: WeakValueDictionary[tuple[object, ...], asyncio.Semaphore] = WeakValueDictionary()

    async def open(
        self,
        name: str | None,
        settings: Settings,
        env: Mapping[str, str],
        directory: Path,
        effort: Effort | None = None,
        agent_settings: ModelSettings | None = None,
        max_window: int | None = None,
    ) -> Model:
        """Resolve a model with the caller's settings and keys. Makes no request, nor waits for litellm."""
        name = name or settings.blitz.default_model or (await self._catalog(settings, env)).default
        if not name:
            raise UsageError(_NO_MODEL)
        provider, _, model = name.strip().partition("/")
        if not provider or not model:
            raise await _not_a_full_name(name)
        if provider == "script":
            return await asyncio.to_thread(load_script, model, directory, settings)

        table = NO_TABLE if is_custom(provider, settings) else await load_table()
        endpoint = _endpoint_with_address(provider, settings, env, table)
        credential = await find_credential(self._keys, endpoint, env)
        chosen = settings.model_settings.get(f"{provider}/{model}", ModelSettings())
        if effort:
            chosen = _overlaid(chosen, ModelSettings(effort=effort))
        if agent_settings:
            chosen = _overlaid(chosen, agent_settings)
        if max_window and max_window < describe(endpoint, model, settings, table).context_window:
            chosen = chosen.model_copy(update={"context_window": max_window})
        info = replace(
            describe(endpoint, model, settings, table, chosen),
            account=fingerprint(f"{provider} {endpoint.base_url} {credential.secret}"),
            sources=sources_of(endpoint, credential, env),
        )
        target = Target(info, endpoint, credential, await _traits(endpoint, model, chosen), chosen)
        return RemoteModel(target, self._route(target), self._semaphore_for(endpoint), self._clock)

    async def speaker(self, name: str, settings: Settings, env: Mapping[str, str]) -> Speaker:
        """Resolve a speech model with the caller's settings and keys. Makes no request."""
        name = name.strip()
        provider, _, model = name.partition("/")
        if not provider or not model:
            raise UsageError(f"{name!r} is not a model's full name. Write provider/model.")
        table = NO_TABLE if is_custom(provider, settings) else await load_table()
        # Some providers have only speech models.
        speaking = {each.partition("/")[0] for each in table.speech_prices}
        table = replace(table, providers=table.providers | speaking)
        endpoint = _endpoint_with_address(provider, settings, env, table)
        check_address(endpoint, model)
        credential = await find_credential(self._keys, endpoint, env)
        chosen = settings.pricing.get(name, Pricing()).input_per_mchar
        price = table.speech_prices.get(name) if chosen is None else chosen
        return Speaker(name, price, endpoint, credential, self._children, self._semaphore_for(endpoint))

    async def catalog(
        self, settings: Settings, env: Mapping[str, str], *, everything: bool, containing: str
    ) -> list[model_service_pb2.Model]:
        catalog = await self._catalog(settings, env)
        return await asyncio.to_thread(catalog.models, everything=everything, containing=containing)

    async def close(self) -> None:
        await self._children.close()
        await self._http.close()

    def _route(self, target: Target) -> Route:
        if wire := direct_wire(target):
            return DirectRoute(self._http, target, wire)
        route = LitellmRoute(self._children, target)
        route.warm()
        return route

    async def _catalog(self, settings: Settings, env: Mapping[str, str]) -> Catalog:
        return await asyncio.to_thread(Catalog, await load_table(), settings, env, await self._keys.all())

    def _semaphore_for(self, endpoint: Endpoint) -> AbstractAsyncContextManager[object]:
        if (limit := endpoint.settings.max_concurrent_requests) is None:
            return nullcontext()
        return self._slots.setdefault((endpoint.provider, endpoint.base_url, limit), asyncio.Semaphore(limit))


def _endpoint_with_address(
    provider: str, settings: Settings, env: Mapping[str, str], table: Table
) -> Endpoint:
    endpoint = find_endpoint(provider, settings, env, table)
    if variable := endpoint.missing_url:
        raise UsageError(f"{provider} has no address. Set {variable}, or providers.{provider}.base_url.")
    return endpoint


async def _traits(endpoint: Endpoint, model: str, chosen: ModelSettings) -> Traits | None:
    """A model behind a gateway is looked up under its original provider's name for it."""
    if endpoint.custom:
        model = model.rpartition("/")[2]
        is_tuned = bool(chosen.model_dump(exclude_none=True, include=_TUNING_FIELDS))
        # Only tuning needs the traits here, so don't load the table for nothing.
        if not (is_tuned and model.startswith(_FIRST_PARTY_PREFIXES)):
            return None
    listing = (await load_table()).find(endpoint.dialect, model)
    return listing.traits if listing else None


def _overlaid(base: ModelSettings, overrides: ModelSettings) -> ModelSettings:
    changes = overrides.model_dump(exclude_unset=True)
    if "effort" in changes:
        # A thinking budget wins over an effort, so the budget in `base` has to go.
        changes.setdefault("thinking_budget", None)
    return base.model_copy(update=changes)


async def _not_a_full_name(name: str) -> UsageError:
    listed = (await load_table()).models
    makers = (f"{default.partition('/')[0]}/{name}" for default in DEFAULT_MODELS)
    example = next((full for full in makers if full in listed), DEFAULT_MODELS[0])
    return UsageError(
        f"{name!r} is not a model's full name. Write provider/model, such as {example}; see `blitz models`.",
    )
