"""The server refuses any history that the real services would, and each test ends by checking that."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from blitz.words import Effort
from blitzd.core.model import Prompt, UserMessage
from tests.support.model_server import call, calls, raw_call, say
from tests.support.prompts import GO, ask, prompt, step

pytestmark = pytest.mark.asyncio(loop_scope="session")


def sent_calls(request):
    return [each for message in request.messages for each in message.calls]


def unmarked(value):
    if isinstance(value, dict):
        return {name: unmarked(inner) for name, inner in value.items() if name != "cache_control"}
    return [unmarked(inner) for inner in value] if isinstance(value, list) else value


async def play(model, server, *replies, result="ok"):
    """One step for each reply, and one more to send the last of them back."""
    server.script(*replies, say("done"))
    history = [GO]
    return [await step(model, history, result) for _ in range(len(replies) + 1)], history


async def test_an_id_that_repeats_is_used_once(local, server):
    read = call("read_file", path="a")
    await play(await local(), server, read.with_id("call_0"), calls(read, read).with_id("call_0"))

    assert [each.id for each in sent_calls(server.requests[-1])] == ["call_0", "c-3-0", "c-3-1"]


@pytest.mark.parametrize("arguments", ['{"path": "a.p', "[1]", '{"n": NaN}', '{"a": 1}{"a": 2}'])
async def test_broken_arguments_come_raw_and_go_back_valid(local, server, arguments):
    replies, _ = await play(await local(), server, raw_call("read_file", arguments))

    assert replies[0].calls[0].arguments == arguments
    assert [each.arguments for each in sent_calls(server.requests[-1])] == [{}]


async def test_a_made_up_tool_name_goes_back_valid(local, server):
    replies, _ = await play(await local(), server, call("functions.read file"))
    assert replies[0].calls[0].tool == "functions.read file"


async def test_nothing_empty_is_sent(local, server):
    model = await local()
    await play(
        model, server, say("", thinking="hmm"), say(" \n"), call("read_file").with_text("\n"), result=""
    )
    server.script(say("ok"))
    await model.complete(Prompt("", [UserMessage("")], [], 100), lambda _: None)

    assert server.requests[-2].results == ["(no output)"]


async def test_surrogates_and_nul_are_replaced(local, server):
    escaped = call("read_file", path="a\ud800\0\\u0000").with_thinking("t\udc80")
    literal = raw_call("read_file", '{"path": "b\ud800"}').with_text("x\udfff\0")
    replies, _ = await play(await local(), server, escaped, literal, result="caf\udce9\0")

    assert replies[1].text == "x\ufffd\ufffd"
    assert [each.arguments["path"] for each in sent_calls(server.requests[-1])] == [
        "a\ufffd\ufffd\\u0000",
        "b\ufffd",
    ]
    assert server.requests[-1].results == ["caf\ufffd\ufffd"] * 2


async def test_thinking_and_ids_go_back_only_to_their_model(local, server):
    thought = call("read_file", path="a").with_thinking(" Let me löok.\n").with_id("theirs_1")
    _, history = await play(await local("first"), server, thought)
    server.script(say("ok"))
    await ask(await local("second"), *history)

    same, other = (request.messages[1] for request in server.requests[-2:])
    assert (same.thinking, same.calls[0].id) == (" Let me löok.\n", "theirs_1")
    assert (other.thinking, other.calls[0].id) == ("", "c-1-0")


async def test_a_conversation_can_change_its_route_at_every_step(local, server, route):
    ours, other = await local(), await local(route={"auto": "litellm", "litellm": "auto"}[route])
    thoughts = ["First.", "Sécond.", "Third."]
    server.script(*(call("read_file").with_thinking(thought) for thought in thoughts), say("done"))
    history = [GO]
    for model in (ours, other, ours, other):
        await step(model, history)

    assert [each.thinking for each in server.requests[-1].messages if each.role == "assistant"] == thoughts


async def test_a_history_that_was_rewritten_is_sent_as_it_now_is(local, server):
    model = await local()
    _, history = await play(model, server, call("read_file"), result="long")
    server.respond(lambda _: say("ok"))
    history[2] = replace(history[2], text="short")

    await ask(model, *history)
    await model.complete(replace(prompt(*history), system="Be kind."), lambda _: None)

    assert [(each.system, each.results) for each in server.requests[-2:]] == [
        ("Be brief.", ["short"]),
        ("Be kind.", ["short"]),
    ]


async def test_a_history_with_calls_can_be_sent_with_no_tools(local, server):
    model = await local()
    _, history = await play(model, server, call("read_file", path="a"))
    server.script(say("A summary."))

    assert (await model.complete(replace(prompt(*history), tools=[]), lambda _: None)).text == "A summary."


async def test_each_request_extends_the_last(local, server):
    read = call("read_file", path="a").with_id("call_0")
    await play(await local(), server, read.with_thinking("hmm"), say("well"), calls(read, read), read)

    bodies = [unmarked(request.body) for request in server.requests]
    for earlier, later in pairwise(bodies):
        start = {**later, "messages": later["messages"][: len(earlier["messages"])]}
        assert json.dumps(start) == json.dumps(earlier)


@pytest.mark.parametrize("protocol", ["anthropic"])
async def test_the_cache_is_marked_at_the_start_and_the_last_two_ends(local, server):
    await play(await local(), server, call("read_file"), call("read_file"))

    body = server.requests[-1].body
    assert "cache_control" in body["system"][-1]
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False, False, True, False, True]


async def test_sampling_settings_are_sent(local, server, protocol):
    server.script(say("ok"))
    await ask(await local(tuning={"temperature": 0, "top_p": 0.9}), max_tokens=77)

    body = server.requests[0].body
    top_p = 0.9 if protocol == "openai" else None
    assert (body["temperature"], body.get("top_p"), body["max_tokens"]) == (0, top_p, 77)


@pytest.mark.parametrize("protocol", ["openai"])
async def test_the_run_s_effort_wins_and_a_compatible_server_keeps_chat_completions(local, server):
    server.script(say("ok"))
    await ask(await local("gpt-5.5", effort=Effort.HIGH, tuning={"effort": "low"}))
    assert server.requests[0].body["reasoning_effort"] == "high"


@pytest.mark.parametrize("protocol", ["anthropic"])
@pytest.mark.parametrize("tuning", [{"thinking_budget": 8192}, {"effort": "medium"}])
async def test_a_thinking_budget_follows_a_lowered_max_tokens(local, server, tuning):
    server.respond(lambda _: say("ok"))
    model = await local(tuning={**tuning, "temperature": 0.2})
    for max_tokens in (32_000, 4000, 500):
        await ask(model, max_tokens=max_tokens)

    sent = [(r.body["max_tokens"], r.body.get("thinking", {}).get("budget_tokens")) for r in server.requests]
    assert sent == [(32_000, 8192), (4000, 3000), (500, None)]
