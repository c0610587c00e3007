"""Where the direct route's calls go, and what they carry."""

import asyncio
import ssl
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web

from blitzd.core.model import Failure
from blitzd.models.direct_route import client
from tests.support.canned import canned, events, is_look_up
from tests.support.model_server import say
from tests.support.prompts import ask, failure, settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

OK = events({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}) + "data: [DONE]\n\n"
TRICKLED = " ".join(map(str, range(200))) + "ok"


@pytest.fixture
def route():
    return "auto"


@pytest.fixture
def protocol():
    return "openai"


@asynccontextmanager
async def serving(handler, tls=None):
    async def serve(request):
        return web.Response(status=404) if is_look_up(request) else await handler(request)

    runner = web.ServerRunner(web.Server(serve, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def trickle(request):
    """Each chunk in a packet of its own, as fast as the client takes them."""
    response = web.StreamResponse()
    await response.prepare(request)
    for letter in TRICKLED.removesuffix("ok"):
        await response.write(events({"choices": [{"delta": {"content": letter}}]}).encode())
        await asyncio.sleep(0)
    await response.write(OK.encode())
    return response


async def test_a_fast_stream_arrives_whole(local):
    async with serving(trickle) as url:
        assert (await ask(await local(base_url=url))).text == TRICKLED


async def test_a_connection_is_used_again_and_a_stale_one_costs_no_failure(local):
    connections, dropped = [], {3, 6, 7}

    async def serve(request):
        await request.read()
        connections.append(request.transport)
        if len(connections) in dropped:
            request.transport.abort()
        return web.Response(text=OK)

    async with serving(serve) as url:
        assert [(await ask(await local(base_url=url))).text for _ in range(4)] == ["ok"] * 4
        failed = await failure(await local(base_url=url))

    assert [connections.index(each) for each in connections] == [0, 0, 0, 3, 4, 4, 6]
    assert failed.failure == Failure.CUT


async def test_a_call_that_the_server_may_have_worked_on_is_not_repeated_unseen(local, monkeypatch):
    monkeypatch.setattr(client, "_STALE_SECONDS", 0)
    connections = []

    async def serve(request):
        await request.read()
        connections.append(request.transport)
        if len(connections) == 2:
            request.transport.abort()
        return web.Response(text=OK)

    async with serving(serve) as url:
        await ask(await local(base_url=url))
        failed = await failure(await local(base_url=url))

    assert (failed.failure, connections) == (Failure.CUT, [connections[0]] * 2)


async def test_a_stream_that_stays_open_after_its_end_is_left(local):
    async def serve(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(OK.encode())
        await asyncio.Event().wait()

    async with serving(serve) as url:
        assert (await ask(await local(base_url=url))).text == "ok"


async def test_a_redirect_is_named_and_not_followed(local, server):
    async def serve(_):
        return web.Response(status=307, headers={"Location": f"{server.url}/v1/chat/completions"})

    async with serving(serve) as url:
        failed = await failure(await local(base_url=url))

    assert (failed.failure, server.requests) == (Failure.FATAL, [])
    assert f"redirects to {server.url}" in str(failed)


async def test_only_the_caller_s_proxy_is_used_and_no_netrc(local, server, monkeypatch, tmp_path):
    server.respond(lambda _: say("unproxied"))
    (tmp_path / "netrc").write_text("default login me password made-up\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with canned(OK) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        proxied = {"HTTP_PROXY": proxy.url.replace("http://", "me:word@")}
        callers = [{}, proxied, {**proxied, "no_proxy": "example.com, 127.0.0.1"}]
        texts = [(await ask(await local(env=env))).text for env in callers]
        socks = await failure(await local(env={"ALL_PROXY": proxy.url.replace("http", "socks5")}))

    assert texts == ["unproxied", "ok", "unproxied"]
    assert proxy.received[0].headers["Proxy-Authorization"] == "Basic bWU6d29yZA=="
    assert "Authorization" not in server.requests[0].headers
    assert (socks.failure, "socks5 proxy" in str(socks)) == (Failure.FATAL, True)


async def test_only_the_caller_s_ca_is_trusted(local, require, monkeypatch, tmp_path):
    key, pem = str(tmp_path / "key"), str(tmp_path / "ca.pem")
    made = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([require("openssl"), *made.split(), "-keyout", key, "-out", pem], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    monkeypatch.setenv("SSL_CERT_FILE", pem)

    async with serving(trickle, tls) as url:
        trusting = await local(base_url=url, env={"REQUESTS_CA_BUNDLE": pem})
        assert [(await ask(trusting)).text for _ in range(2)] == [TRICKLED] * 2
        untrusted = await failure(await local(base_url=url))
        unreadable = await failure(await local(base_url=url, env={"SSL_CERT_FILE": f"{pem}.gone"}))

    assert untrusted.failure == unreadable.failure == Failure.FATAL
    assert "not trusted" in str(untrusted)
    assert "ca.pem.gone can't be read" in str(unreadable)


@pytest.mark.parametrize(
    ("provider", "env", "sent"),
    [
        ("anthropic", {"ANTHROPIC_AUTH_TOKEN": "t"}, {"Authorization": "Bearer t", "x-api-key": None}),
        (
            "anthropic",
            {"ANTHROPIC_AUTH_TOKEN": "t", "ANTHROPIC_API_KEY": "k"},
            {"Authorization": None, "x-api-key": "k"},
        ),
        (
            "openai",
            {"OPENAI_API_KEY": "k", "OPENAI_ORG_ID": "o", "OPENAI_PROJECT_ID": "p"},
            {"Authorization": "Bearer k", "OpenAI-Organization": "o", "OpenAI-Project": "p"},
        ),
    ],
)
async def test_the_caller_s_account_goes_in_the_headers(models, server, provider, env, sent):
    server.script(say("ok"))
    env = {**env, f"{provider.upper()}_BASE_URL": f"{server.url}/v1"}

    await ask(await models.open(f"{provider}/m", settings(), env, Path("/")))

    assert {name: server.requests[0].headers.get(name) for name in sent} == sent
