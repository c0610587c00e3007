import asyncio

import pytest

from blitz.v1.events_pb2 import Media
from blitzd.core.model import Finish, Usage, UserMessage
from tests.support.model_server import call, calls, error, hang, held, raw_call, say
from tests.support.prompts import ask, prompt

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_reply_streams_and_reports_its_usage(local, server):
    server.script(say("one two three", chunks=3, thinking="hmm").with_usage(100, 7, cached_tokens=60))
    deltas = []

    reply = await (await local()).complete(prompt(), deltas.append)

    assert "".join(delta.text for delta in deltas) == "one two three"
    assert "".join(delta.reasoning for delta in deltas) == "hmm"
    assert (reply.text, reply.reasoning, reply.finish) == ("one two three", "hmm", Finish.STOP)
    assert reply.usage == Usage(input_tokens=100, output_tokens=7, cached_tokens=60)
    assert (server.requests[0].system, server.requests[0].tools) == ("Be brief.", ["read_file"])


@pytest.mark.parametrize(("sent", "finish"), [("length", Finish.LENGTH), ("content_filter", Finish.REFUSAL)])
async def test_an_early_end_is_told_apart(local, server, sent, finish):
    server.script(say("so far", finish=sent))
    assert (await ask(await local())).finish == finish


@pytest.mark.parametrize("same_id", [False, True])
async def test_two_calls_at_index_0_are_two_calls(local, server, same_id):
    both = calls(call("read_file", path="a"), call("read_file", path="b"), same_index=True)
    server.script(both.with_id("call_0") if same_id else both)

    reply = await ask(await local())

    assert [each.arguments for each in reply.calls] == ['{"path": "a"}', '{"path": "b"}']
    assert reply.finish == Finish.TOOL_CALLS


async def test_a_call_with_no_arguments_has_an_empty_object(local, server):
    server.script(raw_call("read_file", "").with_finish("stop"))
    reply = await ask(await local())
    assert (reply.finish, reply.calls[0].arguments) == (Finish.TOOL_CALLS, "{}")


async def test_a_reply_may_repeat_itself(local, server):
    server.script(say("same " * 150, chunks=150))
    assert (await ask(await local())).text == "same " * 150


@pytest.mark.parametrize("protocol", ["openai"])
async def test_a_prompt_of_tens_of_megabytes_arrives_whole(local, server):
    server.script(say("ok"))
    await ask(await local(), UserMessage("word " * 4_000_000))
    assert len(server.requests[0].text) == 20_000_000


@pytest.mark.parametrize(
    "reply", [hang("so far"), held(say("never"), asyncio.Event())], ids=["mid", "before"]
)
async def test_cancelling_closes_the_stream_and_no_other(local, server, reply):
    model, release = await local(), asyncio.Event()
    server.script(held(say("kept"), release), reply)
    other = asyncio.create_task(ask(model))
    await server.until_requests(1)
    streaming = asyncio.Event()
    cancelled = asyncio.create_task(model.complete(prompt(), lambda _: streaming.set()))
    await (server.until_requests(2) if reply.gate else streaming.wait())

    cancelled.cancel()
    await asyncio.wait([cancelled])

    release.set()
    assert (await other).text == "kept"
    await server.until_closed()


async def test_max_concurrent_requests_holds_across_runs(local, server):
    at_once = []

    def respond(_):
        at_once.append(server.open_streams)
        return held(say("ok"), release)

    release = asyncio.Event()
    server.respond(respond)
    asked = asyncio.gather(*[ask(await local(max_concurrent_requests=2)) for _ in range(6)])
    await server.until_requests(2)
    release.set()
    await asked

    assert max(at_once) == 2


async def test_a_model_that_refuses_pictures_goes_on_without_them(local, server):
    server.script(error(400, message="image input is not supported"), say("blind"), say("still"))
    model, shown = await local(), UserMessage("look", [Media(media_type="image/png", data=b"\x89PNG")])

    assert [(await ask(model, shown)).text for _ in range(2)] == ["blind", "still"]
    assert ["iVBORw" in str(request.body) for request in server.requests] == [True, False, False]
    assert "this model takes none" in str(server.requests[-1].body)
