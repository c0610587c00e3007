import asyncio
import json
import socket
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from blitz.v1.events_pb2 import Media
from blitzd.core.model import Failure, Finish, UserMessage
from tests.support.canned import canned, events
from tests.support.model_requests import blocks
from tests.support.model_server import break_off, cut, error, hang, held, say
from tests.support.prompts import ask, failure, settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

OVER_THE_MINUTE = (
    "Request too large for m in organization o on tokens per min (TPM): Limit 30000, Requested 31538. "
    "The input or output tokens must be reduced in order to run successfully."
)


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *((status, Failure.TEMPORARY) for status in (408, 429, 500, 503, 529)),
        *((status, Failure.FATAL) for status in (400, 401, 403, 404)),
        (402, Failure.NO_CREDIT),
        (413, Failure.TOO_LONG),
    ],
)
async def test_a_status_is_classified_after_one_attempt(local, server, status, kind):
    server.script(error(status, message="Not today."))

    failed = await failure(await local())

    assert (failed.failure, len(server.requests)) == (kind, 1)
    assert f"(HTTP {status}): Not today." in str(failed)


async def test_retry_after_is_read_as_seconds_or_a_date(local, server):
    server.script(error(429, 7), error(503, formatdate(time.time() + 3600, usegmt=True)), error(429, "soon"))
    model = await local()
    waits = [(await failure(model)).retry_after for _ in range(3)]
    assert waits == [7, pytest.approx(3600, abs=200), None]


async def test_a_refused_key_is_named_and_never_shown(local, server):
    server.script(error(401, message="Incorrect API key provided: sk-abcdef123456, sk-abc*****3456."))
    model = await local(env={"LOCAL_KEY": "sk-abcdef123456"}, api_key_env="LOCAL_KEY")

    failed = await failure(model)

    assert "refused the key in LOCAL_KEY" in str(failed)
    assert "sk-abc" not in f"{failed} {model!r}"


async def test_too_much_input_is_too_long(local, server):
    server.context_window = 1000
    assert (await failure(await local(), UserMessage("word " * 2000))).failure == Failure.TOO_LONG


@pytest.mark.parametrize("reply", [cut("half an ans"), cut(), break_off("half an ans"), break_off()])
async def test_a_stream_with_no_finish_reason_is_cut(local, server, reply):
    server.script(reply)

    failed = await failure(await local())

    assert failed.failure == Failure.CUT
    assert not any(word in str(failed) for word in ("litellm", "Error", "Exception", "no reason"))


@pytest.mark.parametrize(
    ("reply", "timer"),
    [
        (hang("so far"), "stall_timeout"),
        (hang(), "first_token_timeout"),
        (held(say("late"), asyncio.Event()), "first_token_timeout"),
    ],
)
async def test_silence_is_cut_whatever_the_keep_alives(local, server, reply, timer):
    server.respond(lambda _: reply)

    failed = await failure(await local(**{timer: 0.05}))

    assert failed.failure == Failure.CUT
    assert f"providers.local.{timer}" in str(failed)
    await server.until_closed()


async def test_a_server_that_is_down_cost_nothing(local):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        failed = await failure(await local(base_url=f"http://127.0.0.1:{port}"))

    assert failed.failure == Failure.TEMPORARY
    assert str(failed) == f"can't reach local (127.0.0.1:{port}): Connection refused."


async def test_the_body_says_whether_waiting_or_compacting_can_help(local):
    spend_cap = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    cases = [
        (429, {"type": "insufficient_quota", "code": "credit_balance_exhausted"}, Failure.NO_CREDIT),
        (429, spend_cap, Failure.NO_CREDIT),
        (429, {"type": "exceeded_current_quota_error"}, Failure.NO_CREDIT),
        (429, {"code": "1113", "message": "Insufficient balance or no resource package."}, Failure.NO_CREDIT),
        (429, {"message": "Rate limit reached. Reduce the length of the messages."}, Failure.TEMPORARY),
        (429, {"code": "rate_limit_exceeded", "message": OVER_THE_MINUTE}, Failure.TOO_LONG),
        (400, {"message": "Your request exceeded model token limit: 262144"}, Failure.TOO_LONG),
        (400, {"message": "Request payload size exceeds the limit: 20971520 bytes."}, Failure.TOO_LONG),
        (400, {"message": "Invalid 'messages[1].content': string too long. Expected less"}, Failure.TOO_LONG),
        (400, {"message": "Invalid 'tools[0].function.name': string too long. Expected 64"}, Failure.FATAL),
    ]
    async with canned("") as server:
        model, found = await local(base_url=server.url), []
        for server.status, said, _ in cases:
            server.answer = json.dumps({"error": {"message": "No.", **said}})
            found.append((await failure(model)).failure)

    assert found == [kind for _, _, kind in cases]


async def test_a_wait_that_only_the_message_gives_is_read(local, server):
    server.script(error(429, message="Please retry in 34.5s."), error(429, message="Try again in 20ms."))
    model = await local()
    assert [(await failure(model)).retry_after for _ in range(2)] == [34.5, 0.02]


@pytest.mark.parametrize("protocol", ["openai"])
async def test_an_error_that_opens_a_stream_counts_as_its_status(local):
    cases = [
        ({"type": "invalid_request_error"}, Failure.FATAL),
        ({"code": "insufficient_quota"}, Failure.NO_CREDIT),
        ({"type": "rate_limit_error"}, Failure.TEMPORARY),
        ({"code": 429}, Failure.TEMPORARY),
        ({"type": "server_error"}, Failure.CUT),
        ({"type": "invalid_request_error", "code": "rate_limit_exceeded"}, Failure.TEMPORARY),
        ({"type": "invalid_request_error", "code": "server_is_overloaded"}, Failure.CUT),
        ({"type": "invalid_request_error", "code": 503}, Failure.CUT),
        ({"type": "server_error", "code": 400}, Failure.FATAL),
    ]
    async with canned("") as server:
        model, found = await local(base_url=server.url), []
        for said, _ in cases:
            server.answer = events({"error": {"message": "No.", **said}})
            found.append((await failure(model)).failure)

    assert found == [kind for _, kind in cases]


async def test_the_responses_api_reports_its_failures_inside_the_stream(models):
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
    said = {"type": "response.output_text.delta", "output_index": 0, "item_id": "i", "delta": "I will"}

    def failing(code, *before):
        failed = {**response, "status": "failed", "error": {"code": code, "message": "Try again in 7s."}}
        created = {"type": "response.created", "response": response}
        return events(created, *before, {"type": "response.failed", "response": failed})

    async with canned(failing("rate_limit_exceeded")) as server:
        env = {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": f"{server.url}/v1"}
        model = await models.open("openai/responses/gpt-6.2-sol", settings(), env, Path("/"))
        limited = await failure(model)
        server.answer = failing("insufficient_quota").replace("7s", "a while")
        unpaid = await failure(model)
        server.answer = failing("server_error")
        broken = await failure(model)
        server.answer = failing("misalignment_policy_violation", said)
        blocked = await ask(model)

    assert (limited.failure, limited.rate_limited, limited.retry_after) == (Failure.TEMPORARY, True, 7)
    assert (unpaid.failure, "out of credit" in str(unpaid)) == (Failure.NO_CREDIT, True)
    assert (broken.failure, str(broken).count("Try again")) == (Failure.CUT, 1)
    assert (blocked.finish, "misalignment_policy_violation" in blocked.warnings[0]) == (Finish.REFUSAL, True)


@pytest.mark.parametrize("protocol", ["openai"])
async def test_a_reply_that_ends_early_is_never_taken_for_whole(local, server):
    early = {
        "model_context_window_exceeded": Finish.LENGTH,
        "repetition": Finish.LENGTH,
        "sensitive": Finish.REFUSAL,
    }
    broken = ["network_error", "insufficient_system_resource"]
    server.script(*(say("half", finish=reason) for reason in [*early, *broken]))
    model = await local()

    assert {reason: (await ask(model)).finish for reason in early} == early
    assert [(await failure(model)).failure for _ in broken] == [Failure.CUT] * 2


@pytest.mark.parametrize("protocol", ["openai"])
async def test_a_server_that_takes_only_so_many_pictures_gets_the_newest(local, server):
    def pictures(request):
        parts = (part for message in request.body["messages"][1:] for part in blocks(message["content"]))
        return [part["image_url"]["url"].rpartition(",")[2] for part in parts if part["type"] == "image_url"]

    too_many = error(400, message="At most 2 image(s) may be provided in one request.")
    server.script(too_many, error(503), say("ok"))
    shown = [UserMessage("see", [Media(media_type="image/png", data=bytes([n]))]) for n in range(4)]
    model = await local()

    await failure(model, *shown)
    reply = await ask(model, *shown)

    assert pictures(server.requests[-1]) == ["Ag==", "Aw=="]
    assert reply.warnings == ("local/m refused so many pictures, so it goes on with the newest 2.",)
