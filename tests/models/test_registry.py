from pathlib import Path

import pytest

from blitz.errors import UsageError
from blitzd.core.model import Price, Usage
from blitzd.models.providers import DEFAULT_MODELS, find_endpoint
from blitzd.models.table import load_table
from blitzd.rpc.keys import set_key
from tests.support.prompts import settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

ROOT = Path("/")
LOCAL = {"local": {"protocol": "openai", "base_url": "http://127.0.0.1:1/v1"}}
CLAUDE = "anthropic/claude-haiku-4-5"
KEY = {"ANTHROPIC_API_KEY": "made-up"}


@pytest.mark.parametrize(
    ("name", "providers", "env", "remedy"),
    [
        (None, {}, {}, "ANTHROPIC_API_KEY"),
        ("gpt-5.5", {}, {}, "such as openai/gpt-5.5"),
        ("openai/", {}, {}, "provider/model"),
        ("antropic/m", {}, {}, "Did you mean anthropic?"),
        ("locl/m", LOCAL, {}, "Did you mean local?"),
        ("groq/m", {}, {}, "Set GROQ_API_KEY"),
        ("hosted_vllm/m", {}, {"HOSTED_VLLM_API_KEY": "made-up"}, "Set HOSTED_VLLM_API_BASE"),
        ("scaleway/m", {}, {}, "Set SCW_SECRET_KEY"),
        ("local/m", {"local": {**LOCAL["local"], "api_key_env": "MY_KEY"}}, {}, "Set MY_KEY"),
        ("local/m", {"local": {"protocol": "openai"}}, {}, "has no base_url"),
        ("local/m", {"local": {"base_url": "http://127.0.0.1:1"}}, {}, "has no protocol"),
        ("openai/m", {}, {"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL is not a URL"),
    ],
)
async def test_a_model_that_cannot_be_opened_says_what_to_do(models, name, providers, env, remedy):
    with pytest.raises(UsageError) as raised:
        await models.open(name, settings(providers=providers), env, ROOT)
    assert remedy in str(raised.value)


async def test_the_default_is_the_setting_or_follows_the_keys(models, keys):
    async def opened(chosen, env):
        return (await models.open(None, chosen, env, ROOT)).info.name

    await set_key(keys, settings(), {}, "groq", "made-up")

    assert (await opened(settings(), {})).startswith("groq/")
    assert (await opened(settings(), KEY)).startswith("anthropic/")
    assert await opened(settings(blitz={"default_model": "ollama/m"}), KEY) == "ollama/m"


@pytest.mark.parametrize("name", DEFAULT_MODELS)
async def test_each_default_is_in_the_table(name):
    listing = (await load_table()).models[name]
    assert listing.uses_tools
    assert listing.price


async def test_limits_and_prices_come_from_the_table(models):
    info = (await models.open(CLAUDE, settings(), KEY, ROOT)).info
    assert (info.context_window, info.max_tokens, info.price) == (200_000, 32_000, Price(1, 5, 0.1, 1.25))

    tiered = (await load_table()).models["openai/gpt-5.5"].price
    assert tiered.at(300_000).input > tiered.at(1000).input
    hearing = (await load_table()).models["gemini/gemini-2.5-flash"].price
    usage = Usage(3_000_000, cached_tokens=1_000_000, audio_tokens=2_000_000, cached_audio_tokens=1_000_000)
    assert hearing.cost(usage) == pytest.approx(0.3 + 1 + 0.1)


async def test_settings_go_over_the_table(models):
    chosen = settings(
        pricing={CLAUDE: {"input_per_mtok": 2}}, model_settings={CLAUDE: {"context_window": 8000}}
    )
    info = (await models.open(CLAUDE, chosen, KEY, ROOT)).info
    assert (info.context_window, info.max_tokens, info.price) == (8000, 2000, Price(2, 5, 0.2, 2.5))


@pytest.mark.parametrize(
    ("pricing", "price"),
    [
        ({}, None),
        ({"input_per_mtok": 1}, None),
        ({"input_per_mtok": 1, "output_per_mtok": 0}, Price(1, 0, 1, 1)),
    ],
)
async def test_a_price_is_unknown_until_it_is_whole(models, pricing, price):
    chosen = settings(providers=LOCAL, pricing={"local/gpt-5.5": pricing})
    assert (await models.open("local/gpt-5.5", chosen, {}, ROOT)).info.price == price


@pytest.mark.parametrize(
    ("host", "url"),
    [("box", "http://box:11434"), (":9", "http://127.0.0.1:9"), ("https://box/v1/", "https://box")],
)
async def test_ollama_s_host_is_read_as_ollama_reads_it(host, url):
    assert find_endpoint("ollama", settings(), {"OLLAMA_HOST": host}, await load_table()).base_url == url


async def test_a_child_gets_only_the_network_s_and_its_provider_s_variables():
    env = {"AZURE_API_KEY": "k", "AZURE_AI_API_KEY": "k", "AZURE_API_VERSION": "v", "AWS_PROFILE": "p"}
    env |= {"https_proxy": "http://127.0.0.1:1", "REQUESTS_CA_BUNDLE": "/ca.pem"}

    assert find_endpoint("azure", settings(), env, await load_table()).environment == {
        "AZURE_API_VERSION": "v",
        "https_proxy": "http://127.0.0.1:1",
        "SSL_CERT_FILE": "/ca.pem",
    }


async def test_the_catalog_holds_what_the_caller_can_use(models):
    chosen = settings(providers=LOCAL, model_settings={"local/m": {"temperature": 0}})

    mine = {each.name: each for each in await models.catalog(chosen, KEY, everything=False, containing="")}
    others = await models.catalog(chosen, KEY, everything=True, containing="OpenAI/gpt-5.5")

    assert {name.partition("/")[0] for name in mine} == {"anthropic", "local"}
    assert [name for name, each in mine.items() if each.default] == [DEFAULT_MODELS[0]]
    assert (mine[CLAUDE].input_per_mtok, mine[CLAUDE].available, mine["local/m"].available) == (1, True, True)
    assert not mine["local/m"].HasField("input_per_mtok")
    assert not mine["local/m"].HasField("context_window")
    assert {each.available for each in others} == {False}
