import asyncio
import re
import socket

import aiohttp
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from tests.support.blitz import finish
from tests.support.oauth_server import oauth_server
from tests.support.replies import call, held, say

pytestmark = pytest.mark.long

ISSUES = call("mcp__tracker__issues")


@pytest.fixture
async def tracker(fresh):
    async with oauth_server() as provider:
        fresh.configure(f'[mcp.servers.tracker]\nurl = "{provider.url}"')
        fresh.installation.start()
        yield provider


async def log_in(blitz):
    process = await blitz.spawn("mcp", "login", "tracker", "--no-browser")
    said = (await process.stderr.readline()).decode()
    url = re.search(r"http://\S+", said)
    assert url, said
    async with aiohttp.ClientSession() as browser, browser.get(url[0]) as page:
        assert page.status == 200, await page.text()
    assert (await finish(process)).out == "Logged in to tracker.\n"


async def issues(blitz, model):
    model.script(ISSUES, say("Ok."))
    await blitz.run()
    return model.requests[-1].results[0]


async def test_a_login_outlasts_an_expiry_and_a_restart_until_logout(fresh, model, tracker):
    assert "Run `blitz mcp login tracker`" in (await fresh.cli("mcp", "list", "--check")).out
    await log_in(fresh)
    assert "3 are open" in await issues(fresh, model)

    tracker.expire()
    assert "3 are open" in await issues(fresh, model)
    assert (await fresh.cli("daemon", "restart")).code == 0
    tracker.expire()
    assert "3 are open" in await issues(fresh, model)
    assert tracker.refreshes == 2

    [token] = tracker.refresh
    holders = [
        path for path in fresh.home.root.rglob("*") if path.is_file() and token.encode() in path.read_bytes()
    ]
    assert [(path.name, path.stat().st_mode & 0o777) for path in holders] == [("keys.json", 0o600)]
    assert "logged in" in (await fresh.cli("mcp", "list")).out
    assert (await fresh.cli("mcp", "logout", "tracker")).code == 0
    assert token not in (fresh.home.root / "keys.json").read_text()
    assert (await fresh.cli("mcp", "list", "--check")).code == 1


async def test_a_background_run_whose_login_has_lapsed_waits_in_the_inbox(fresh, model, tracker):
    await log_in(fresh)
    tracker.lapse()
    lapsed_again = asyncio.Event()
    model.script(held(ISSUES, lapsed_again), ISSUES, say("Ok."))
    run = await fresh.start(background=True)
    await fresh.request(run.id)
    assert "the login to tracker has lapsed" in (await fresh.cli("inbox")).out

    await log_in(fresh)
    await model.until_requests(1)
    tracker.lapse()
    lapsed_again.set()
    await fresh.request(run.id, 2)
    await log_in(fresh)

    assert (await fresh.end(run.id)).state == "done"
    assert ["3 are open" in result for result in model.requests[-1].results] == [False, True]


async def test_a_client_that_was_registered_beforehand_logs_in_and_refreshes(fresh, model, tracker):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tracker.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        redirect_uris=[f"http://localhost:{port}/callback"],
        token_endpoint_auth_method="none",
    )
    oauth = f'oauth = {{ clientId = "ours", callbackPort = {port} }}'
    fresh.configure(f'[mcp.servers.tracker]\nurl = "{tracker.url}"\n{oauth}')
    await log_in(fresh)
    tracker.expire()

    assert "3 are open" in await issues(fresh, model)
    assert list(tracker.clients) == ["ours"]
