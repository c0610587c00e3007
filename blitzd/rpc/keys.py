"""Listing and storing the keys of model providers and search engines."""

from collections.abc import Mapping

from blitz.fingerprints import fingerprint
from blitz.v1.model_service_pb2 import Key
from blitzd.models.providers import find_endpoint, first_set, valid_endpoints
from blitzd.models.table import load_table
from blitzd.settings.keys import LOGIN_PREFIX, KeyStore, StoredKey, valid_secret
from blitzd.settings.schema import Settings
from blitzd.web.engines import KEY_VARIABLES, key_endpoint


async def list_keys(keys: KeyStore, settings: Settings, env: Mapping[str, str]) -> list[Key]:
    """Sorted by provider. A key in the environment comes before the stored key that it overrides."""
    stored = [
        _described(name, key) for name, key in (await keys.all()).items() if not name.startswith(LOGIN_PREFIX)
    ]
    return sorted([*await _in_environment(settings, env), *stored], key=lambda key: key.provider)


async def set_key(
    keys: KeyStore, settings: Settings, env: Mapping[str, str], provider: str, secret: str
) -> Key:
    if provider in KEY_VARIABLES:
        base_url = key_endpoint(provider, settings.web)
    else:
        base_url = find_endpoint(provider, settings, env, await load_table()).base_url
    return _described(
        provider, await keys.set(provider, valid_secret(secret, "that key"), base_url, settings.auth)
    )


async def import_keys(keys: KeyStore, settings: Settings, env: Mapping[str, str]) -> list[Key]:
    found = await _in_environment(settings, env)
    secrets = {key.provider: valid_secret(env[key.variable], f"the key in {key.variable}") for key in found}
    return [await set_key(keys, settings, env, provider, secret) for provider, secret in secrets.items()]


async def _in_environment(settings: Settings, env: Mapping[str, str]) -> list[Key]:
    takers = {
        each.provider: (each.key_variables, each.base_url)
        for each in valid_endpoints(settings, env, await load_table())
    }
    takers |= {
        name: ((variable,), key_endpoint(name, settings.web)) for name, variable in KEY_VARIABLES.items()
    }
    return [
        Key(
            provider=name,
            source="environment",
            variable=variable,
            base_url=url,
            fingerprint=fingerprint(env[variable]),
        )
        for name, (variables, url) in takers.items()
        if (variable := first_set(variables, env))
    ]


def _described(provider: str, key: StoredKey) -> Key:
    return Key(provider=provider, source=key.source, base_url=key.base_url, fingerprint=key.fingerprint)
