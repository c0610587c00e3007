import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from blitzd.core.model import Failure, UserMessage
from tests.support.model_server import break_off, cut, error, hang, held, say
from tests.support.prompts import failure

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *((status, Failure.REFUSED) for status in (408, 429, 500, 503, 529)),
        *((status, Failure.FATAL) for status in (400, 401, 402, 403, 404)),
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

    failed = await failure(await local(**{timer: 0.2}))

    assert failed.failure == Failure.CUT
    assert f"providers.local.{timer}" in str(failed)
    await server.until_closed()


async def test_a_server_that_is_down_cost_nothing(local):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        failed = await failure(await local(base_url=f"http://127.0.0.1:{port}"))

    assert failed.failure == Failure.REFUSED
    assert str(failed) == f"can't reach local (127.0.0.1:{port}): Connection refused."
