"""Providers as they really are. Each stand-in enforces its provider's rule, in the provider's words."""

import json
import socket
import time
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import pytest

from blitz.errors import UsageError
from blitz.v1.events_pb2 import ToolCall
from blitz.words import Effort
from blitzd.core.model import AssistantMessage, Failure, Finish, ToolMessage, UserMessage
from blitzd.models.direct_route.network import probing_socket
from blitzd.models.provider_errors import http_error
from blitzd.models.route import ErrorKind
from tests.support.model_server import call, error, say
from tests.support.prompts import GO, ask, failure, prompt, settings, step
from tests.support.replies import Call, Reply

pytestmark = pytest.mark.asyncio(loop_scope="session")

ROOT = Path("/")
FOREIGN_STEP = [
    GO,
    AssistantMessage("other/m", "", [ToolCall(id="call_1_1", tool="read_file", arguments="{}")]),
    ToolMessage("call_1_1", "text"),
]
chat_only = pytest.mark.parametrize("protocol", ["openai"])


@pytest.fixture
def hosted(models, server):
    """Opens a model of a known provider, at the server's address."""

    async def open_hosted(name, effort=None, route="auto", **env):
        provider = name.partition("/")[0]
        prefix = provider.upper()
        env |= {f"{prefix}_API_KEY": "made-up", f"{prefix}_API_BASE": f"{server.url}/v1"}
        return await models.open(name, settings(providers={provider: {"route": route}}), env, ROOT, effort)

    return open_hosted


def replies_in(request):
    return [message for message in request.body["messages"] if message["role"] == "assistant"]


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("anthropic/claude-sonnet-9", "claude-sonnet-"),
        ("anthropic/claude-opus-9-1-20290101", "claude-opus-"),
        ("anthropic/claude-sonata-9", "claude-"),
        ("bedrock/us.anthropic.claude-haiku-9-v1:0", "us.anthropic.claude-haiku-"),
        ("openai/gpt-9.1-sol", "gpt-6"),
        ("openai/gpt-9", "gpt-6"),
        ("openai/gpt-41-prod", "gpt-4.1"),
    ],
)
async def test_a_model_newer_than_the_table_is_treated_as_the_newest_of_its_family(hosted, name, family):
    info = (await hosted(name)).info
    like = (await hosted(f"{name.partition('/')[0]}/{info.treated_as}")).info

    assert info.treated_as.startswith(family)
    assert (info.price, info.context_window, info.max_tokens) == (like.price, like.context_window, 32_000)
    assert (await hosted("anthropic/claude-sonnet-1")).info.price is None


async def test_a_new_claude_gets_the_newest_thinking_and_room_for_it(hosted, server, route):
    server.rule = lambda r: r.body["thinking"]["type"] != "adaptive" and error(400, message="Use adaptive.")
    server.script(say("ok"))
    model = await hosted("anthropic/claude-opus-9", Effort.MAX, route)

    await ask(model, max_tokens=model.info.max_tokens)

    [sent] = server.requests
    assert (sent.model, sent.body["max_tokens"]) == ("claude-opus-9", 64_000)
    assert sent.body["output_config"] == {"effort": "max"}


async def test_an_alias_of_litellm_s_is_sent_under_the_provider_s_name(hosted, server, route):
    server.rule = lambda request: "latest" in request.model and error(404)
    server.script(say("ok"))

    await ask(await hosted("anthropic/claude-sonnet-latest", route=route))

    assert server.requests[0].model.startswith("claude-sonnet-5")


@pytest.mark.parametrize(
    "name",
    [
        "openrouter/some/model",
        "openrouter/anthropic/claude-sonnet-4.5",
        "openai/gpt-5.6",
        "deepseek/deepseek-v4-pro",
    ],
)
async def test_the_reported_cost_is_read(hosted, server, name):
    own_key = {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}
    reported = [{"cost": 2.5, "cost_details": {"upstream_inference_cost": 2}}, own_key, None]
    server.rule = lambda _: replace(say("ok"), more_usage=reported.pop(0))
    model = await hosted(name)

    assert [(await ask(model)).usage.cost_usd for _ in range(3)] == [2.5, 1.05, None]


@pytest.mark.long
async def test_keep_alives_hold_a_silent_reply_open_past_the_stall_timeout(local, server):
    server.script(replace(say("Slow, but whole."), keep_alives=24))

    assert (await ask(await local(stall_timeout=1))).text == "Slow, but whole."


async def test_a_connection_is_probed_so_that_a_dead_one_is_noticed():
    with probing_socket((socket.AF_INET, socket.SOCK_STREAM, 0)) as made:
        assert made.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert made.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 10


@chat_only
async def test_gemini_gets_each_thought_signature_back_and_a_stand_in_for_another_model_s(local, server):
    signed = {"google": {"thought_signature": "c2lnbmVk"}}
    missing = error(400, message="Function call is missing a thought_signature in functionCall parts.")
    server.rule = lambda r: any("extra_content" not in m["tool_calls"][0] for m in replies_in(r)) and missing
    server.script(Reply(calls=(Call("read_file", "{}", None, signed), Call("glob", "{}"))), say("ok"))
    model, history = await local(), list(FOREIGN_STEP)

    await step(model, history)
    await step(model, history)

    sent = [[c.get("extra_content") for c in m["tool_calls"]] for m in replies_in(server.requests[-1])]
    assert sent == [[{"google": {"thought_signature": "skip_thought_signature_validator"}}], [signed, None]]
    assert len(server.requests) == 3


@chat_only
@pytest.mark.parametrize("route", ["auto"])
async def test_a_finish_reason_that_means_failure_is_no_answer(local, server):
    model = await local()
    for reason in (
        "MALFORMED_FUNCTION_CALL",
        "function_call_filter: MALFORMED_FUNCTION_CALL",
        "unexpected_tool_call",
    ):
        server.script(say("I will", finish=reason), replace(say("I will"), native_finish=reason))
        for reply in (await ask(model), await ask(model)):
            assert (reply.finish, reason in reply.finish_detail) == (Finish.MALFORMED, True)
    server.script(say("Half", finish="OTHER"), say("Half", finish="RECITATION"), say("All.", finish="eos"))

    assert (await failure(model)).failure == Failure.CUT
    assert [(await ask(model)).finish for _ in range(2)] == [Finish.REFUSAL, Finish.STOP]


@chat_only
@pytest.mark.parametrize(
    "refusal",
    [
        error(400, message="Unexpected role 'user' after role 'tool'"),
        error(
            500,
            message="After the optional system message, conversation roles must alternate user and assistant",
        ),
    ],
)
async def test_a_message_after_a_result_reaches_a_template_that_wants_roles_in_turn(local, server, refusal):
    server.rule = lambda r: ("tool", "user") in pairwise(m.role for m in r.messages) and refusal
    server.script(say("ok"))

    await ask(await local(), *FOREIGN_STEP, UserMessage("Use tabs."))

    assert [m.role for m in server.requests[-1].messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert server.requests[-1].messages[-1].text == "Use tabs."


@chat_only
async def test_stream_options_are_left_out_for_a_server_that_refuses_them_and_that_is_remembered(
    local, server
):
    refusal = error(422, message="Unrecognized request argument supplied: stream_options")
    server.rule = lambda request: "stream_options" in request.body and refusal
    server.respond(lambda _: say("ok"))

    first, second = await ask(await local()), await ask(await local())

    assert (len(server.requests), len(first.warnings), second.warnings) == (3, 1, ())


@chat_only
async def test_a_change_that_does_not_help_is_not_kept(local, server):
    server.script(*[error(400, message="stream_options: out of memory")] * 2, say("ok"))
    model = await local()

    assert (await failure(model)).failure == Failure.FATAL
    await ask(model)

    assert "stream_options" in server.requests[-1].body


@pytest.mark.parametrize(
    "said",
    [
        "Context size has been exceeded.",
        "request (20000 tokens) exceeds the available context size (16384 tokens), try increasing it",
        "input (9000 tokens) is larger than the max context size (4096 tokens). skipping",
        "Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with "
        "context length of only 4096 tokens",
        "prompt too long; exceeded max context length by 12 tokens",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    ],
)
async def test_local_servers_words_for_a_full_window_are_known(said):
    assert http_error(500, json.dumps({"error": {"message": said}}), {}).kind is ErrorKind.TOO_LONG


@chat_only
@pytest.mark.parametrize("route", ["auto"])
@pytest.mark.parametrize(
    ("written", "text", "reasoning"),
    [
        ("<think>\nHm, a < b.\n</think>\n\nIt is b.", "It is b.", "Hm, a < b."),
        ("\n<think></think>It is b.", "It is b.", ""),
        ("[THINK]Hm.[/THINK]It is b.", "It is b.", "Hm."),
        ("Hm.\n</think>\n\nIt is b.", "It is b.", "Hm."),
        ("So.\n<think>Hm.</think>It is b.", "So.\nIt is b.", "Hm."),
        ("<think>Hm, and", "", "Hm, and"),
        ("<", "<", ""),
        ("It ends with </think>\nand that is the bug.", None, ""),
        ("Strip `<think>` and `</think>`\n```\n<think>\nx</think>\n```", None, ""),
    ],
)
async def test_thinking_in_the_content_is_reasoning(local, server, written, text, reasoning):
    server.script(say(written), say(written, chunks=len(written)))
    model = await local()

    for reply in (await ask(model), await ask(model)):
        assert (reply.text, reply.reasoning.strip()) == (written if text is None else text, reasoning)


async def test_thinking_in_the_content_streams_as_reasoning(hosted, server):
    server.script(say("<think>Hm.</think>It is b.", chunks=26))
    deltas = []

    await (await hosted("openai/m")).complete(prompt(), deltas.append)

    assert ["".join(getattr(d, part) for d in deltas) for part in ("text", "reasoning")] == [
        "It is b.",
        "Hm.",
    ]


async def test_a_new_gpt_works_at_a_gateway_with_only_chat_completions(hosted, server):
    words = "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions."
    server.rule = lambda request: request.body.get("reasoning_effort") == "high" and error(400, message=words)
    server.script(call("read_file"), say("ok"))

    assert (await ask(await hosted("openai/gpt-5.6"))).calls
    reply = await ask(await hosted("openai/gpt-5.6", Effort.HIGH))

    assert [request.body.get("reasoning_effort") for request in server.requests] == [None, "high", "none"]
    assert "goes without" in reply.warnings[0]


@pytest.mark.parametrize("name", ["deepseek/deepseek-v4-pro", "hosted_vllm/deepseek"])
async def test_deepseek_gets_reasoning_with_every_earlier_reply(hosted, server, name):
    words = "The `reasoning_content` in the thinking mode must be passed back to the API."
    server.rule = lambda r: (
        not all("reasoning_content" in m for m in replies_in(r)) and error(400, message=words)
    )
    server.script(call("read_file").with_thinking("Hm."), call("read_file"), say("ok"))
    model, history = await hosted(name), list(FOREIGN_STEP)

    for _ in range(3):
        await step(model, history)

    assert [m["reasoning_content"].strip() for m in replies_in(server.requests[-1])] == ["", "Hm.", ""]


async def test_a_gateway_s_custom_headers_are_sent_and_never_shown(hosted, server, route):
    headers = "X-Team: core\r\n\nx-gateway-auth:  Bearer a1b2:c3d4e5\n"
    server.script(error(403, message="Bad a1b2:c3d4e5 for core."))

    failed = await failure(await hosted("anthropic/m", route=route, ANTHROPIC_CUSTOM_HEADERS=headers))

    sent = server.requests[0].headers
    assert (sent["X-Team"], sent["X-Gateway-Auth"]) == ("core", "Bearer a1b2:c3d4e5")
    assert "Bad [key] for core" in str(failed)
    with pytest.raises(UsageError, match="line 2 of ANTHROPIC_CUSTOM_HEADERS"):
        await hosted("anthropic/m", ANTHROPIC_CUSTOM_HEADERS="A: b\nsecret")


@pytest.mark.parametrize(
    ("status", "said", "headers"),
    [
        (400, "You have reached your specified API usage limits. You will regain access on {utc} UTC.", {}),
        (429, "Usage limit reached for 5 hour. Your limit will reset at {china}", {}),
        (429, "Rate limit reached on tokens per day. Please try again in 4h59m59.5s.", {}),
        (429, '{{"type": "usage_limit_reached", "resets_at": {epoch}}}', {}),
        (429, '{{"@type": "RetryInfo", "retryDelay": "18000s"}}', {}),
        (429, "Please wait 4 hours, 30 minutes and 1800 seconds before retrying.", {}),
        (429, "free-models-per-day", {"x-ratelimit-reset": "{epoch}000"}),
    ],
)
async def test_a_reset_is_read_in_each_provider_s_form(status, said, headers):
    epoch = int(time.time()) + 5 * 3600
    moments = {
        "epoch": epoch,
        "utc": f"{datetime.fromtimestamp(epoch, UTC):%Y-%m-%d at %H:%M}",
        "china": f"{datetime.fromtimestamp(epoch + 8 * 3600, UTC):%Y-%m-%d %H:%M:%S}",
    }
    sent = {name: value.format_map(moments) for name, value in headers.items()}

    assert http_error(status, said.format_map(moments), sent).retry_after == pytest.approx(5 * 3600, abs=200)
