"""Opening models by name."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from blitz.errors import UsageError
from blitz.fingerprints import fingerprint
from blitz.v1 import model_service_pb2
from blitz.words import Effort
from blitzd.core.concurrency import Clock
from blitzd.core.model import Model
from blitzd.models.catalog import Catalog
from blitzd.models.direct_route.route import DirectRoute, LazyClient, direct_wire
from blitzd.models.litellm_route.child import Children
from blitzd.models.litellm_route.route import LitellmRoute
from blitzd.models.local_servers import LocalServers, ServedModel
from blitzd.models.providers import (
    DEFAULT_MODELS,
    Endpoint,
    custom_headers,
    find_credential,
    find_endpoint,
    is_custom,
    sources_of,
)
from blitzd.models.remote import Experience, RemoteModel
from blitzd.models.route import Route
from blitzd.models.script import load_script
from blitzd.models.short_names import full_name
from blitzd.models.speech import Speaker, check_address
from blitzd.models.table import NO_TABLE, Table, load_table
from blitzd.models.target import Target, describe, is_makers_name, listing_of
from blitzd.settings.keys import KeyStore
from blitzd.settings.schema import ModelSettings, Pricing, Settings

_NO_MODEL = (
    "no model is set up. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, run "
    "`blitz auth set PROVIDER`, or name a model, such as --model ollama/qwen3. `blitz demo` needs none."
)


class Models:
    def __init__(self, keys: KeyStore, clock: Clock) -> None:
        self._clock = clock
        self._keys = keys
        self._children = Children()
        self._http = LazyClient()
        self._local_servers = LocalServers(self._http)
        self._experience: defaultdict[tuple[object, ...], Experience] = defaultdict(Experience)
        self._slots: WeakValueDictionary[tuple[object, ...], asyncio.Semaphore] = WeakValueDictionary()

    async def check_name(self, name: str, settings: Settings, env: Mapping[str, str]) -> None:
        """Raises UsageError if no provider could have such a model. It needs no key, and asks nobody."""
        provider, _, model = (await full_name(name.strip())).partition("/")
        if not provider or not model:
            raise await _not_a_full_name(name)
        if provider != "script":
            _endpoint_with_address(provider, settings, env, await load_table())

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
        """Resolve a model with the caller's settings and keys. Asks only a local server, what it serves."""
        name = name or settings.blitz.default_model or (await self._catalog(settings, env)).default
        if not name:
            raise UsageError(_NO_MODEL)
        provider, _, model = name.strip().partition("/")
        if not provider or not model:
            raise await _not_a_full_name(name)
        if provider == "script":
            return await asyncio.to_thread(load_script, model, directory, settings)

        table = (
            NO_TABLE if is_custom(provider, settings) and not is_makers_name(model) else await load_table()
        )
        endpoint = _endpoint_with_address(provider, settings, env, table)
        credential = await find_credential(self._keys, endpoint, env)
        custom_headers(endpoint.environment)
        listing = listing_of(endpoint, model, table)
        chosen = settings.model_settings.get(f"{provider}/{model}", ModelSettings())
        if effort:
            chosen = _overlaid(chosen, ModelSettings(effort=effort))
        if agent_settings:
            chosen = _overlaid(chosen, agent_settings)

        def target_of(served: ServedModel | None) -> Target:
            served_window, fitted = served.window if served else None, chosen
            window = describe(endpoint, model, listing, settings, chosen, served_window).context_window
            if (limit := min(max_window or window, served_window or window)) < window:
                fitted = chosen.model_copy(update={"context_window": limit})
            info = replace(
                describe(endpoint, model, listing, settings, fitted, served_window),
                account=fingerprint(f"{provider} {endpoint.base_url} {credential.secret}"),
                sources=sources_of(endpoint, credential, env),
            )
            return Target(info, endpoint, credential, listing, fitted)

        opened = RemoteModel(
            target_of,
            partial(self._local_servers.describe, endpoint, credential, model),
            self._experience[endpoint.dialect, endpoint.base_url, model],
            self._route,
            self._semaphore_for(endpoint),
            self._clock,
        )
        await opened.fit_to_server()
        return opened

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
