from pathlib import Path

import pytest

from blitz.errors import UsageError
from blitzd.rpc.keys import import_keys, list_keys, set_key
from tests.support.model_server import ModelServer, error, say
from tests.support.prompts import ask, failure, settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

ROOT = Path("/")


def headers(server):
    return " ".join(server.requests[-1].headers.values())


async def test_the_caller_s_key_comes_before_the_stored_one(models, keys, server):
    env = {"OPENAI_BASE_URL": f"{server.url}/v1"}
    await set_key(keys, settings(), env, "openai", " stored-key\n")
    server.script(say("ok"), error(401))

    await ask(await models.open("openai/m", settings(), {**env, "OPENAI_API_KEY": "shell-key"}, ROOT))
    refused = await failure(await models.open("openai/m", settings(), {**env, "OPENAI_API_KEY": ""}, ROOT))

    assert [each.headers["Authorization"] for each in server.requests] == [
        "Bearer shell-key",
        "Bearer stored-key",
    ]
    assert "refused the stored key" in str(refused)
    assert "`blitz auth set openai`" in str(refused)


async def test_a_stored_key_goes_only_to_its_endpoint(models, keys, server):
    await set_key(keys, settings(), {}, "openai", "stored-key")
    server.script(error(401))

    refused = await failure(
        await models.open("openai/m", settings(), {"OPENAI_BASE_URL": f"{server.url}/v1"}, ROOT)
    )

    assert "stored-key" not in headers(server)
    assert "set for another endpoint" in str(refused)


async def test_a_custom_provider_gets_no_other_s_key(local, keys, server, protocol):
    await set_key(keys, settings(), {}, protocol, "secret-stored")
    server.script(say("ok"))

    await ask(await local(env={"OPENAI_API_KEY": "secret-1", "ANTHROPIC_API_KEY": "secret-2"}))

    assert "secret" not in headers(server)


async def test_a_shell_s_key_stays_with_the_shell_s_endpoint(models, server):
    server.script(say("ok"))
    async with ModelServer() as other:
        env = {"OPENAI_API_KEY": "secret-1", "OPENAI_BASE_URL": other.url}
        chosen = settings(providers={"openai": {"base_url": f"{server.url}/v1"}})
        await ask(await models.open("openai/m", chosen, env, ROOT))

    assert "secret" not in headers(server)


async def test_the_daemon_s_own_key_is_not_used(models, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-daemon-s-own")
    with pytest.raises(UsageError, match="Set OPENAI_API_KEY, or run `blitz auth set openai`"):
        await models.open("openai/m", settings(), {}, ROOT)


async def test_imported_keys_are_listed_without_their_secrets(keys):
    chosen = settings(
        providers={
            "local": {"protocol": "openai", "base_url": "http://127.0.0.1:1/v1/", "api_key_env": "LOCAL_KEY"},
            "unfinished": {"protocol": "openai"},
        }
    )
    env = {"LOCAL_KEY": "secret-1", "GROQ_API_KEY": "secret-2", "UNRELATED_API_KEY": "secret-3"}

    await import_keys(keys, chosen, env)
    listed = await list_keys(keys, chosen, {"GROQ_API_KEY": "secret-2"})

    assert [(key.provider, key.source, key.variable, key.base_url) for key in listed] == [
        ("groq", "environment", "GROQ_API_KEY", ""),
        ("groq", "file", "", ""),
        ("local", "file", "", "http://127.0.0.1:1/v1"),
    ]
    assert listed[0].fingerprint == listed[1].fingerprint
    assert "secret" not in str(listed)


@pytest.mark.parametrize("secret", ["", "secret\nmore", "secret\u200b"])
async def test_a_key_that_no_header_can_hold_is_refused_unquoted(keys, secret):
    with pytest.raises(UsageError, match="Copy it again") as raised:
        await set_key(keys, settings(), {}, "openai", secret)
    assert "secret" not in str(raised.value)
