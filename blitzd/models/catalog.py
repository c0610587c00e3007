"""The models that a caller can choose from, and the caller's default model."""

from collections.abc import Mapping

from blitz.v1.model_service_pb2 import Model
from blitzd.models.providers import DEFAULT_MODELS, OLLAMA, Endpoint, has_key, valid_endpoints
from blitzd.models.table import Table
from blitzd.models.target import describe, listing_of
from blitzd.settings.keys import StoredKey
from blitzd.settings.schema import Settings


class Catalog:
    def __init__(
        self, table: Table, settings: Settings, env: Mapping[str, str], stored: Mapping[str, StoredKey]
    ) -> None:
        self._table = table
        self._settings = settings
        self._endpoints = {each.provider: each for each in valid_endpoints(settings, env, table)}
        self._keyed = {name for name, each in self._endpoints.items() if has_key(each, env, stored)}

    @property
    def default(self) -> str | None:
        usable = {name for name in self._keyed if not self._endpoints[name].custom}
        keyed = (name for name in DEFAULT_MODELS if name.partition("/")[0] in usable)
        return self._settings.blitz.default_model or next(keyed, None)

    def models(self, *, everything: bool, containing: str) -> list[Model]:
        """The models that the settings name, and those in litellm's table that can use tools."""
        settings, default = self._settings, self.default
        named = {
            *settings.pricing,
            *settings.model_settings,
            *settings.blitz.fallback_models,
            default or "",
            settings.blitz.summarizer_model or "",
        }
        listed = {name for name, listing in self._table.models.items() if listing.uses_tools}
        found = []
        for name in sorted(name for name in named | listed if containing.lower() in name.lower()):
            provider, _, model = name.partition("/")
            endpoint = self._endpoints.get(provider)
            if endpoint is None or not model or (endpoint.custom and name not in named):
                continue
            # Ollama needs no key, but nothing says that its models in the table were ever pulled.
            if everything or name in named or (self._available(endpoint) and endpoint.dialect != OLLAMA):
                found.append(self._described(endpoint, model, default=name == default))
        return found

    def _available(self, endpoint: Endpoint) -> bool:
        reachable = endpoint.base_url is not None or endpoint.dialect == OLLAMA
        return endpoint.provider in self._keyed or (reachable and not endpoint.needs_key)

    def _described(self, endpoint: Endpoint, model: str, *, default: bool) -> Model:
        info = describe(endpoint, model, listing_of(endpoint, model, self._table), self._settings)
        return Model(
            name=info.name,
            context_window=info.context_window if info.window_is_known else None,
            input_per_mtok=info.price.input if info.price else None,
            output_per_mtok=info.price.output if info.price else None,
            available=self._available(endpoint),
            default=default,
        )
