"""Replies as servers really send them, read by the direct route."""

import json

import pytest

from blitzd.core.model import Failure, Finish, Usage
from blitzd.models.direct_route.wire import SseParser
from blitzd.models.route import RouteError
from tests.support.canned import canned, events
from tests.support.prompts import ask, failure, prompt

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.parametrize("route", ["auto"])]

openai_only = pytest.mark.parametrize("protocol", ["openai"])
anthropic_only = pytest.mark.parametrize("protocol", ["anthropic"])


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_a_stream_reads_the_same_wherever_it_is_split(route, end):
    stream = '\ufeffdata: {"a": "é😀\u2028"}\n\n: hello\n\n'
    stream += 'event: b\ndata:{"b":\ndata: 1}\n\ndata:\n\ndata: {"c": 2}'
    data = stream.replace("\n", end).encode()
    for size in range(1, len(data) + 1):
        reader = SseParser()
        parts = [data[start : start + size] for start in range(0, len(data), size)]
        read = [event for part in [*parts, b""] for event in reader.feed(part)]
        assert read == [{"a": "é😀\u2028"}, {"b": 1}, {"c": 2}], size


async def test_an_endless_line_is_refused(route):
    reader = SseParser()
    with pytest.raises(RouteError) as raised:
        [list(reader.feed(b"x" * 2**20)) for _ in range(33)]
    assert "32 MiB" in raised.value.detail


@openai_only
async def test_one_read_makes_one_delta_and_a_huge_line_arrives_whole(local):
    deltas = []
    async with canned(events(*[chunk(content="a")] * 200, chunk("stop"))) as server:
        model = await local(base_url=server.url)
        await model.complete(prompt(), deltas.append)
        server.answer = events(chunk("stop", content="é" * 500_000))
        assert (await ask(model)).text == "é" * 500_000

    assert "".join(delta.text for delta in deltas) == "a" * 200
    assert len(deltas) < 10


async def test_a_whole_reply_in_place_of_a_stream_is_read(local, protocol):
    called = {"id": "c1", "function": {"name": "read_file", "arguments": '{"path": "a"}'}}
    message = {"content": "Sure.", "reasoning": "Hmm.", "tool_calls": [called]}
    blocks = [
        {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"},
        {"type": "text", "text": "Sure."},
        {"type": "tool_use", "id": "c1", "name": "read_file", "input": {"path": "a"}},
    ]
    whole = {
        "openai": {
            "choices": [{"message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 13},
        },
        "anthropic": {
            "type": "message",
            "content": blocks,
            "stop_reason": "tool_use",
            "usage": {"input_tokens": 9, "output_tokens": 4},
        },
    }
    async with canned(json.dumps(whole[protocol], indent=1)) as server:
        reply = await ask(await local(base_url=server.url))

    assert (reply.text, reply.reasoning, reply.usage) == ("Sure.", "Hmm.", Usage(9, 4))
    assert [(each.provider_id, each.arguments) for each in reply.calls] == [("c1", '{"path": "a"}')]


@anthropic_only
async def test_redacted_and_hidden_thinking_are_kept_and_cache_writes_counted(local):
    def start(index, **block):
        return {"type": "content_block_start", "index": index, "content_block": block}

    usage = {"input_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 35}
    stream = events(
        {"type": "message_start", "message": {"usage": usage}},
        start(0, type="redacted_thinking", data="sealed"),
        start(1, type="thinking", thinking="", signature=""),
        {
            "type": "content_block_delta",
            "index": 1,
            "delta": {"type": "signature_delta", "signature": "c2ln"},
        },
        {"type": "of_the_future"},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "model_context_window_exceeded"},
            "usage": {"input_tokens": None, "output_tokens": 7},
        },
    )
    async with canned(stream) as server:
        reply = await ask(await local(base_url=server.url))

    assert (reply.finish, reply.usage) == (Finish.LENGTH, Usage(100, 7, 60, 35))
    assert json.loads(reply.provider_state)["thinking_blocks"] == [
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "thinking", "thinking": "", "signature": "c2ln"},
    ]


@openai_only
async def test_reasoning_details_are_joined(local):
    stream = events(
        chunk(reasoning="Hm", reasoning_details=[{"type": "reasoning.text", "text": "Hm"}]),
        chunk(reasoning="m.", reasoning_details=[{"type": "reasoning.text", "text": "m.", "signature": "s"}]),
        chunk("stop", content="Yes."),
    )
    async with canned(stream) as server:
        reply = await ask(await local(base_url=server.url))

    details = [{"type": "reasoning.text", "text": "Hmm.", "signature": "s"}]
    assert (reply.reasoning, json.loads(reply.provider_state)) == ("Hmm.", {"reasoning_details": details})


@openai_only
@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (events({"error": {"code": 429, "message": "Slow."}}), Failure.TEMPORARY, "(HTTP 429): Slow."),
        (events(chunk(content="a"), {"error": {"code": 429, "message": "Slow."}}), Failure.CUT, "Slow."),
        (events({"error": {"message": "It exceeds the available context size"}}), Failure.TOO_LONG, "size"),
        (events(chunk("error", content="a")), Failure.CUT, "ended it with error"),
        (events(chunk("abort", content="a")), Failure.CUT, "ended it with abort"),
        (events(chunk("stop", content="a") | {"x_groq": {"error": "No room"}}), Failure.CUT, "No room"),
        ('{"error": "No model is loaded."}', Failure.CUT, "No model is loaded."),
        ("<html>Sign in</html>", Failure.CUT, "not a stream of events: Sign in"),
        ('data: {"cho\n\n' + events(chunk("stop")), Failure.CUT, "not a JSON object"),
        (events({"choices": [7]}), Failure.CUT, "shape"),
        (events(chunk("stop", reasoning={"a": 1})), Failure.CUT, "shape"),
    ],
    ids=range(11),
)
async def test_a_failure_after_status_200_is_a_failure(local, answer, kind, words):
    async with canned(answer) as server:
        failed = await failure(await local(base_url=server.url))

    assert (failed.failure, words in str(failed)) == (kind, True), failed
