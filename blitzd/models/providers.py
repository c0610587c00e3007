"""Each provider's environment variables, and the endpoint and key that they resolve to for a caller."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from urllib.parse import urlsplit

from blitz.errors import UsageError
from blitz.fingerprints import fingerprint
from blitzd.core.model import KeySource
from blitzd.models.table import Table
from blitzd.settings.keys import KeyStore, StoredKey, valid_secret
from blitzd.settings.schema import ApiProtocol, Provider, Settings

# HOME and PATH lead to profiles, saved logins and credential helpers.
_PATH_VARIABLES = ("HOME", "PATH", "XDG_CONFIG_HOME")

# Providers that litellm's data files leave out, or don't list as chat providers.
_UNLISTED = (
    "aiml bytez clarifai compactifai datarobot edenai empower galadriel github maritalk modelscope nadir "
    "predibase"
)
_SELF_HOSTED = "custom_openai gdc hosted_vllm litellm_proxy lm_studio oobabooga openai_like triton xinference"

DEFAULT_MODELS = (
    "anthropic/claude-sonnet-5-5",
    "openai/gpt-6.2-sol",
    "gemini/gemini-3.8-flash",
    "openrouter/openai/gpt-6.2-sol",
    "xai/grok-4.7",
    "deepseek/deepseek-v4-pro",
    "moonshot/kimi-k3",
    "zai/glm-5.3",
    "mistral/mistral-large-latest",
    "groq/openai/gpt-oss-120b",
    "cerebras/gpt-oss-120b",
)
"""A run that names no model gets the first of these that has a key."""

OLLAMA = "ollama_chat"

_OLLAMA_PORT = 11434
_CUSTOM_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:[ \t]*([ -~]*)", re.ASCII)
_NETWORK_VARIABLES = {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERTIFICATE", "SSL_VERIFY"}
_CA_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True)
class Variables:
    """A provider's environment variables, where they depart from NAME_API_KEY, NAME_API_BASE and NAME_*."""

    keys: Sequence[str] = ()
    urls: Sequence[str] = ()
    prefixes: tuple[str, ...] = ()
    """Prefixes of the other variables that litellm reads for the provider."""
    sign_ins: Sequence[str] = ()
    """Variables with which litellm signs in by itself, in place of a key."""
    needs_key: bool = True
    needs_url: bool = False
    """The provider has no default URL, and without one litellm might send the call to OpenAI."""


_AWS = Variables(
    keys=["AWS_BEARER_TOKEN_BEDROCK"],
    urls=["AWS_BEDROCK_RUNTIME_ENDPOINT"],
    prefixes=("AWS_", "BEDROCK_", *_PATH_VARIABLES),
    sign_ins=["AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ROLE_ARN"],
    needs_key=False,
)
_SAGEMAKER = replace(_AWS, keys=(), urls=())
_AZURE = Variables(
    prefixes=("AZURE_", *_PATH_VARIABLES), sign_ins=["AZURE_AD_TOKEN", "AZURE_CLIENT_ID"], needs_url=True
)
_VERTEX = Variables(
    urls=["VERTEXAI_API_BASE"],
    prefixes=("VERTEX", "GOOGLE_", "CLOUDSDK_", *_PATH_VARIABLES),
    sign_ins=["VERTEXAI_PROJECT", "VERTEXAI_CREDENTIALS", "GOOGLE_APPLICATION_CREDENTIALS"],
    needs_key=False,
)
_OLLAMA = Variables(keys=["OLLAMA_API_KEY"], urls=["OLLAMA_API_BASE", "OLLAMA_HOST"], needs_key=False)
_COHERE = Variables(keys=["COHERE_API_KEY", "CO_API_KEY"], urls=["COHERE_API_BASE"])
_KEYLESS = Variables(needs_key=False)

_KNOWN = {
    **dict.fromkeys(_UNLISTED.split(), Variables()),
    **dict.fromkeys(_SELF_HOSTED.split(), Variables(needs_url=True)),
    "anthropic": Variables(
        urls=["ANTHROPIC_BASE_URL"],
        prefixes=("ANTHROPIC_AUTH_TOKEN", _CUSTOM_HEADERS),
        sign_ins=["ANTHROPIC_AUTH_TOKEN"],
    ),
    "azure": replace(_AZURE, keys=["AZURE_OPENAI_API_KEY"], urls=["AZURE_OPENAI_ENDPOINT"]),
    "azure_ai": _AZURE,
    "bedrock": _AWS,
    "bedrock_mantle": replace(_AWS, urls=()),
    "chatgpt": Variables(prefixes=("CHATGPT_", *_PATH_VARIABLES), needs_key=False),
    "cohere": _COHERE,
    "cohere_chat": _COHERE,
    "cometapi": Variables(keys=["COMETAPI_KEY"]),
    "databricks": Variables(urls=["DATABRICKS_HOST"], sign_ins=["DATABRICKS_CLIENT_ID"]),
    "docker_model_runner": _KEYLESS,
    "featherless_ai": Variables(keys=["FEATHERLESS_API_KEY"], urls=["FEATHERLESS_API_BASE"]),
    "fireworks_ai": Variables(keys=["FIREWORKS_API_KEY", "FIREWORKSAI_API_KEY"], urls=["FIREWORKS_API_BASE"]),
    "friendliai": Variables(keys=["FRIENDLI_TOKEN"], urls=["FRIENDLI_API_BASE"]),
    "gemini": Variables(keys=["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    "gigachat": Variables(keys=["GIGACHAT_CREDENTIALS"], sign_ins=["GIGACHAT_ACCESS_TOKEN"]),
    "github_copilot": Variables(prefixes=("GITHUB_COPILOT_", *_PATH_VARIABLES), needs_key=False),
    "gradient_ai": Variables(urls=["GRADIENT_AI_AGENT_ENDPOINT"]),
    "huggingface": Variables(keys=["HF_TOKEN"]),
    "lambda_ai": Variables(keys=["LAMBDA_API_KEY"], urls=["LAMBDA_API_BASE"]),
    "lemonade": _KEYLESS,
    "llamafile": _KEYLESS,
    "meta_llama": Variables(keys=["LLAMA_API_KEY"], urls=["LLAMA_API_BASE"]),
    "oci": Variables(prefixes=("OCI_", *_PATH_VARIABLES), sign_ins=["OCI_USER"], needs_key=False),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "openai": Variables(urls=["OPENAI_BASE_URL"], prefixes=("OPENAI_ORG", "OPENAI_PROJECT")),
    "perplexity": Variables(keys=["PERPLEXITYAI_API_KEY"]),
    "replicate": Variables(keys=["REPLICATE_API_TOKEN"]),
    "sagemaker": _SAGEMAKER,
    "sagemaker_chat": _SAGEMAKER,
    "sagemaker_nova": _SAGEMAKER,
    "sap": Variables(
        prefixes=("AICORE_", *_PATH_VARIABLES), sign_ins=["AICORE_SERVICE_KEY"], needs_key=False
    ),
    "snowflake": Variables(keys=["SNOWFLAKE_JWT"]),
    "together_ai": Variables(keys=["TOGETHER_API_KEY", "TOGETHERAI_API_KEY"]),
    "vertex_ai": _VERTEX,
    "vertex_ai_beta": _VERTEX,
    "volcengine": Variables(keys=["ARK_API_KEY"], urls=["ARK_API_BASE"]),
    "watsonx": Variables(
        keys=["WATSONX_APIKEY", "WX_API_KEY"],
        urls=["WATSONX_URL", "WX_URL"],
        prefixes=("WATSONX_", "WX_"),
        sign_ins=["WATSONX_TOKEN", "WATSONX_ZENAPIKEY"],
    ),
}


def known_names(table: Table) -> frozenset[str]:
    return table.providers.union(_KNOWN)


def variables_of(name: str, table: Table) -> Variables | None:
    """All of the provider's variables, including the conventional ones. None for an unknown provider."""
    if name not in table.providers and name not in _KNOWN:
        return None
    special = _KNOWN.get(name, Variables())
    prefix = name.upper().replace("-", "_") + "_"
    return replace(
        special,
        keys=[*special.keys, *table.key_variables.get(name, ()), f"{prefix}API_KEY"],
        urls=[*table.url_variables.get(name, ()), f"{prefix}API_BASE", *special.urls],
        prefixes=special.prefixes or (prefix,),
    )


@dataclass(frozen=True)
class Endpoint:
    provider: str
    dialect: str
    """litellm's name for the provider, or for the protocol of a custom one."""
    custom: bool
    base_url: str | None = field(repr=False)
    """None means the provider's default URL."""
    missing_url: str | None
    """The variable to set, for a provider that has no address until it is given one."""
    key_variables: Sequence[str]
    needs_key: bool
    signs_in: bool
    """The caller's environment holds a way to sign in that is not a key."""
    environment: Mapping[str, str] = field(repr=False)
    """The caller's variables that a call needs, other than its key and address."""
    settings: Provider = field(repr=False)
    url_variable: str | None = None

    @property
    def label(self) -> str:
        """For messages, so without the parts of a URL that can hold a password."""
        if self.base_url is None:
            return self.provider
        return f"{self.provider} ({urlsplit(self.base_url).netloc.rpartition('@')[2]})"


def provider_names(settings: Settings, table: Table) -> list[str]:
    return sorted(known_names(table).union(settings.providers))


def first_set(names: Iterable[str], env: Mapping[str, str]) -> str | None:
    return next((name for name in names if env.get(name, "").strip()), None)


def is_custom(name: str, settings: Settings) -> bool:
    """Whether the settings alone describe the provider, so that litellm's table isn't needed."""
    return name in settings.providers and settings.providers[name].protocol not in (None, name)


def find_endpoint(name: str, settings: Settings, env: Mapping[str, str], table: Table) -> Endpoint:
    configured = settings.providers.get(name, Provider())
    usual = variables_of(name, table)
    if usual and configured.protocol in (None, name):
        return _known_endpoint(name, usual, configured, env)
    if name in settings.providers:
        return _custom_endpoint(name, configured, env)
    near = get_close_matches(name.lower(), [*provider_names(settings, table), "script"], 1)
    remedy = f"Did you mean {near[0]}?" if near else f"Add [providers.{name}] to your settings."
    raise UsageError(f"there is no provider {name!r}. {remedy} See `blitz models --all`.")


def _custom_endpoint(name: str, configured: Provider, env: Mapping[str, str]) -> Endpoint:
    if configured.protocol is None:
        raise UsageError(f'[providers.{name}] has no protocol. Set it to "openai" or "anthropic".')
    if configured.base_url is None:
        raise UsageError(f'[providers.{name}] has no base_url. Set one, such as "http://127.0.0.1:8080/v1".')
    return Endpoint(
        provider=name,
        dialect=configured.protocol.value,
        custom=True,
        base_url=_normalized_url(configured.base_url, f"providers.{name}.base_url", configured.protocol),
        missing_url=None,
        key_variables=[configured.api_key_env] if configured.api_key_env else [],
        needs_key=bool(configured.api_key_env),
        signs_in=False,
        environment=_network(env),
        settings=configured,
    )


def _known_endpoint(name: str, usual: Variables, configured: Provider, env: Mapping[str, str]) -> Endpoint:
    dialect = OLLAMA if name == "ollama" else name
    variable = first_set(usual.urls, env)
    env_url = _normalized_url(env[variable], variable, dialect) if variable else None
    base_url = (
        _normalized_url(configured.base_url, f"providers.{name}.base_url", dialect)
        if configured.base_url
        else env_url
    )
    # If the environment names another URL than the settings do, its credentials are for that other URL.
    elsewhere = env_url not in (None, base_url)
    own_keys = [] if elsewhere else usual.keys
    others = {
        variable: value
        for variable, value in env.items()
        if variable.startswith(usual.prefixes)
        and not (elsewhere or variable.endswith("_API_KEY") or variable in (*usual.keys, *usual.urls))
    }
    signs_in = not configured.api_key_env and first_set(usual.sign_ins, others) is not None
    return Endpoint(
        provider=name,
        dialect=dialect,
        custom=False,
        base_url=base_url,
        missing_url=usual.urls[0] if usual.needs_url and not base_url else None,
        key_variables=[configured.api_key_env] if configured.api_key_env else own_keys,
        needs_key=bool(configured.api_key_env) or (usual.needs_key and not base_url and not signs_in),
        signs_in=signs_in,
        environment=_network(env) | others,
        settings=configured,
        url_variable=variable,
    )


def custom_headers(env: Mapping[str, str]) -> dict[str, str]:
    """The headers that a company's gateway wants, by their lower-case names. Raises UsageError."""
    headers = {}
    for number, line in enumerate(env.get(_CUSTOM_HEADERS, "").splitlines(), start=1):
        if header := _HEADER.fullmatch(line.strip()):
            headers[header[1].lower()] = header[2]
        elif line.strip():
            raise UsageError(f"line {number} of {_CUSTOM_HEADERS} is not `Name: value` in ASCII.")
    return headers


def _network(env: Mapping[str, str]) -> dict[str, str]:
    found = {name: value for name, value in env.items() if value and name.upper() in _NETWORK_VARIABLES}
    if bundle := first_set(_CA_BUNDLES, env):
        found["SSL_CERT_FILE"] = env[bundle]
    return found


def _normalized_url(written: str, source: str, dialect: str) -> str:
    """A stored key is tied to its endpoint's URL, so each endpoint must have only one spelling."""
    url = written.strip().rstrip("/")
    try:
        if dialect == OLLAMA and "://" not in url:
            # OLLAMA_HOST is often a bare host or port.
            url = "http://" + ("127.0.0.1" if url.startswith(":") else "") + url
            url += "" if urlsplit(url).port else f":{_OLLAMA_PORT}"
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise UsageError(f"{source} is not a URL. Write it like http://127.0.0.1:8080/v1.") from None
    # These two add the version themselves, and people copy it from the OpenAI form.
    return url.removesuffix("/v1") if dialect in (ApiProtocol.ANTHROPIC, OLLAMA) else url


@dataclass(frozen=True)
class Credential:
    secret: str | None = field(repr=False)
    origin: str
    """For messages, such as "the stored key"."""
    remedy: str


async def find_credential(keys: KeyStore, endpoint: Endpoint, env: Mapping[str, str]) -> Credential:
    store = f"`blitz auth set {endpoint.provider}`"
    if variable := first_set(endpoint.key_variables, env):
        origin = f"the key in {variable}"
        return Credential(valid_secret(env[variable], origin), origin, f"Set {variable} to a valid key.")
    if endpoint.signs_in:
        return Credential(None, "the credentials in your environment", "Renew them.")
    if secret := await keys.secret(endpoint.provider, endpoint.base_url):
        return Credential(secret, "the stored key", f"Replace it with {store}.")
    remedy = (
        f"Set {endpoint.key_variables[0]}, or run {store}." if endpoint.key_variables else f"Run {store}."
    )
    stored = (await keys.all()).get(endpoint.provider)
    if stored and stored.base_url != endpoint.base_url:
        remedy = f"The stored key was set for another endpoint, and goes only there. {remedy}"
    if endpoint.needs_key:
        raise UsageError(f"there is no key for {endpoint.label}. {remedy}")
    return Credential(None, "a call with no key", remedy)


def sources_of(endpoint: Endpoint, credential: Credential, env: Mapping[str, str]) -> list[KeySource]:
    variable = first_set(endpoint.key_variables, env)
    read = [variable, endpoint.url_variable, *endpoint.environment]
    sources = [KeySource(name, fingerprint(env[name])) for name in read if name and name in env]
    if credential.secret and not variable:
        stand_in = next(iter(endpoint.key_variables), "")
        sources.append(KeySource(stand_in, fingerprint(credential.secret), stored=True))
    return sources


def has_key(endpoint: Endpoint, env: Mapping[str, str], stored: Mapping[str, StoredKey]) -> bool:
    key = stored.get(endpoint.provider)
    in_store = key is not None and key.base_url == endpoint.base_url
    return in_store or endpoint.signs_in or first_set(endpoint.key_variables, env) is not None


def valid_endpoints(settings: Settings, env: Mapping[str, str], table: Table) -> Iterator[Endpoint]:
    for name in provider_names(settings, table):
        # A misconfigured provider reports its error when it is used, and shouldn't hide the rest.
        with suppress(UsageError):
            yield find_endpoint(name, settings, env, table)
