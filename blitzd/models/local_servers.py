"""Asking llama.cpp, vLLM, LM Studio or Ollama what it serves."""

import asyncio
import ipaddress
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from blitzd.models.direct_route.route import LazyClient
from blitzd.models.providers import OLLAMA, Credential, Endpoint
from blitzd.models.route import RouteError

_SELF_HOSTED = ("hosted_vllm", "lm_studio", "llamafile")
_LOCAL_NAME = re.compile(r"[^.]+|.*\.(local|localhost|lan|internal|home\.arpa|ts\.net)")
_OLLAMA_URL = "http://localhost:11434"
_PATIENCE_SECONDS = 2
# A server is often restarted with another window.
_FRESH_SECONDS = 30
_MIN_WINDOW = 1024
_BILLIONS_IN_NAME = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z])", re.IGNORECASE)
# Below this size, models often describe a change where they should make a call.
_SMALL_PARAMETERS = 4e9

LookUp = Callable[[str, object], Awaitable[Any]]
"""Given a path and any body to post, gives the server's JSON, or None."""


@dataclass(frozen=True)
class ServedModel:
    """A model as one of these servers describes it. All four can hold a reply to a JSON schema."""

    window: int | None
    parameters: int | None

    @classmethod
    def of(cls, name: str, window: object, parameters: object = None) -> "ServedModel":
        if not isinstance(parameters, int) or parameters <= 0:
            named = _BILLIONS_IN_NAME.search(name)
            parameters = int(float(named[1]) * 1e9) if named else None
        return cls(window if isinstance(window, int) and window >= _MIN_WINDOW else None, parameters)

    @property
    def is_small(self) -> bool:
        return self.parameters is not None and self.parameters < _SMALL_PARAMETERS


class NotReadyError(Exception):
    """The server is down or still loading its model, or did not answer in time."""


class LocalServers:
    def __init__(self, http: LazyClient) -> None:
        self._http = http
        self._answers: dict[tuple[str, str], tuple[float, ServedModel | None]] = {}

    async def describe(self, endpoint: Endpoint, credential: Credential, model: str) -> ServedModel | None:
        """None for a hosted provider, or a server of another kind. Raises NotReadyError."""
        if not (base := _local_url(endpoint)):
            return None
        now = time.monotonic()
        self._answers = {key: each for key, each in self._answers.items() if each[0] > now - _FRESH_SECONDS}
        if (base, model) in self._answers:
            return self._answers[base, model][1]
        client = await self._http.get()
        headers = {"Authorization": f"Bearer {credential.secret}"} if credential.secret else {}

        async def look_up(path: str, body: object) -> Any:
            return await client.look_up(base.removesuffix("/v1") + path, headers, endpoint.environment, body)

        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                served = await _ask(look_up, endpoint.dialect, model)
        except (RouteError, TimeoutError) as error:
            raise NotReadyError from error
        if served is None or served.window:
            self._answers[base, model] = now, served
        return served


def _local_url(endpoint: Endpoint) -> str | None:
    if endpoint.dialect == OLLAMA:
        return endpoint.base_url or _OLLAMA_URL
    if endpoint.dialect in _SELF_HOSTED:
        return endpoint.base_url
    if endpoint.dialect not in ("openai", "anthropic") or not endpoint.base_url:
        return None
    host = urlsplit(endpoint.base_url).hostname or ""
    try:
        is_local = not ipaddress.ip_address(host).is_global
    except ValueError:
        is_local = bool(_LOCAL_NAME.fullmatch(host))
    return endpoint.base_url if is_local else None


async def _ask(look_up: LookUp, dialect: str, model: str) -> ServedModel | None:
    for ask in [_ollama] if dialect == OLLAMA else [_by_listing, _llama_cpp, _lm_studio, _ollama_as_openai]:
        # An answer of another shape is another kind of server's.
        with suppress(LookupError, TypeError, AttributeError):
            if served := await ask(look_up, model):
                return served
    return None


def _entry(listing: Any, model: str) -> Any:
    """A server with one model serves that under any name."""
    entries = listing["data"]
    return entries[0] if len(entries) == 1 else {entry["id"]: entry for entry in entries}[model]


async def _by_listing(look_up: LookUp, model: str) -> ServedModel | None:
    entry = _entry(await look_up("/v1/models", None), model)
    if entry.get("owned_by") == "llamacpp":
        about = entry.get("meta") or {}
        window = about.get("n_ctx") or await _slot_window(look_up)
        return ServedModel.of(model, window, about.get("n_params"))
    if "max_model_len" in entry:
        return ServedModel.of(f"{entry.get('root')} {model}", entry["max_model_len"])
    return None


async def _slot_window(look_up: LookUp) -> object:
    return (await look_up("/props", None) or {}).get("default_generation_settings", {}).get("n_ctx")


async def _llama_cpp(look_up: LookUp, model: str) -> ServedModel | None:
    return ServedModel.of(model, window) if (window := await _slot_window(look_up)) else None


async def _lm_studio(look_up: LookUp, model: str) -> ServedModel | None:
    entry = _entry(await look_up("/api/v0/models", None), model)
    return (
        ServedModel.of(model, entry.get("loaded_context_length")) if "max_context_length" in entry else None
    )


async def _ollama(look_up: LookUp, model: str) -> ServedModel:
    about = (await look_up("/api/show", {"model": model}))["model_info"]
    window = about.get(f"{about.get('general.architecture')}.context_length")
    return ServedModel.of(model, window, about.get("general.parameter_count"))


async def _ollama_as_openai(look_up: LookUp, model: str) -> ServedModel | None:
    """On this route Ollama takes no `num_ctx`, so only a loaded model tells its window."""
    loaded = {each["name"]: each for each in (await look_up("/api/ps", None))["models"]}
    window = (loaded.get(model) or loaded.get(f"{model}:latest") or {}).get("context_length")
    return ServedModel.of(model, window, (await _ollama(look_up, model)).parameters)
