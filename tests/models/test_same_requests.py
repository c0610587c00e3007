"""Both routes send the same request."""

import json
from pathlib import Path

import pytest

from blitz.v1.events_pb2 import Media, ToolCall
from blitzd.core.model import AssistantMessage, ToolMessage, UserMessage
from tests.support.canned import canned
from tests.support.prompts import GO, failure, settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

PICTURE = [Media(media_type="image/png", data=b"\x89PNG")]
SIGNED = {
    "anthropic": {
        "thinking_blocks": [
            {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"},
            {"type": "redacted_thinking", "data": "c2VhbGVk"},
        ]
    },
    "openrouter": {"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2VhbGVk"}]},
}
SAMPLING = [{}, {"temperature": 0.3, "top_p": 0.8}]
THINKING = [
    *({"effort": effort, "temperature": 0.3} for effort in ("minimal", "high", "xhigh", "max")),
    *({"thinking_budget": budget, "temperature": 0.3} for budget in (0, 2000)),
]
MAKERS = (
    "anthropic/m anthropic/claude-haiku-4-5 anthropic/claude-opus-4-6 anthropic/claude-opus-5 "
    "anthropic/claude-sonnet-5-5 openai/m openai/gpt-4o openai/gpt-5 openai/gpt-5.2 local/openai/gpt-5.5"
)
FOLLOWERS = "groq/openai/gpt-oss-120b hosted_vllm/m lm_studio/m openrouter/qwen/qwen3-coder xai/grok-4.7"


def history(model):
    first, second, third = (
        ToolCall(id=f"c-{n}", tool="read_file", arguments='{"path": "é"}', provider_id=f"p{n}")
        for n in range(3)
    )
    state = SIGNED.get(model.partition("/")[0])
    return [
        UserMessage("look", PICTURE),
        AssistantMessage(model, "", [first, second], "Hmm.", json.dumps(state) if state else ""),
        ToolMessage(first.id, "drawn", media=PICTURE),
        ToolMessage(second.id, "", failed=True),
        GO,
        AssistantMessage("other/m", "Again.", [third], "Not yours."),
        ToolMessage(third.id, "drawn", media=PICTURE),
        UserMessage("", PICTURE),
    ]


def meaning(value):
    """Without what only spells out a default."""
    if isinstance(value, dict):
        defaults = [("content", None), ("type", "custom"), ("usage", {"include": True})]
        return {name: meaning(inner) for name, inner in value.items() if (name, inner) not in defaults}
    return [meaning(inner) for inner in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("name", "tunings"),
    [
        *(pytest.param(name, SAMPLING + THINKING, id=name) for name in MAKERS.split()),
        *(pytest.param(name, SAMPLING, id=name) for name in FOLLOWERS.split()),
    ],
)
async def test_both_routes_send_the_same(models, name, tunings):
    provider = name.partition("/")[0]
    async with canned("{}", 400) as server:
        where = {"base_url": f"{server.url}/v1", "api_key_env": "KEY"}
        where |= {"protocol": "openai"} if provider == "local" else {}
        for tuning in tunings:
            for route in ("auto", "litellm"):
                chosen = settings(
                    providers={provider: {**where, "route": route}}, model_settings={name: tuning}
                )
                await failure(await models.open(name, chosen, {"KEY": "made-up"}, Path("/")), *history(name))
            direct, litellm = server.received
            server.received.clear()

            assert [each.headers["User-Agent"].startswith("blitz/") for each in (direct, litellm)] == [
                True,
                False,
            ]
            assert (direct.url, meaning(direct.body)) == (litellm.url, meaning(litellm.body)), tuning
            for header in ("Authorization", "x-api-key", "anthropic-version", "anthropic-beta"):
                assert direct.headers.get(header) == litellm.headers.get(header)
            assert json.dumps(direct.body).count("iVBORw==") == (0 if "gpt-oss" in name else 4)
