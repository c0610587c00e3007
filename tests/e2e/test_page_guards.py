"""The page can start commands, so each thing that keeps others from it is tried here."""

import asyncio
import os
import shutil
import socket

import aiohttp
import psutil
import pytest
from yarl import URL

from blitz.errors import UsageError
from blitzctl.web.devices import public_origin
from tests.support.model_server import say
from tests.support.nginx import free_port
from tests.support.page import serving

PATHS = ["", "app.js", "diagram.html", "api", "picture/run-1?path=a.png", "media/s-1/1/0"]


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


async def status(http, url, **headers):
    async with http.get(URL(str(url), encoded=True), headers=headers, allow_redirects=False) as response:
        return response.status


async def ask(page, method, **request):
    await page.send_json({"id": 1, "method": method, "request": request})
    while "error" not in (message := await page.receive_json()):
        pass
    return message["error"]


async def test_it_listens_only_on_the_loopback_and_each_start_has_its_own_token(blitz):
    async with serving(blitz) as first, serving(blitz) as second:
        port = URL(first).port
        listening = [each.laddr for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
        assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]
        assert not [each for each in blitz.installation.daemon.net_connections() if not each.raddr]
        assert URL(first).path != URL(second).path
        assert len(URL(first).path) > 32


async def test_every_request_needs_the_token_and_the_right_host_and_origin(blitz, http):
    async with serving(blitz) as address:
        url = URL(address)
        assert await status(http, address) == await status(http, f"{address}app.js") == 200
        assert await status(http, address, Host=f"localhost:{url.port}") == 200
        for path in PATHS:
            for start in ("", "wrong/", "%C3%A9/", f"{url.path[1:-2]}/"):
                assert await status(http, f"{url.origin()}/{start}{path}") == 403
            for host in (f"shop.test:{url.port}", f"127.0.0.1.shop.test:{url.port}", "127.0.0.1"):
                assert await status(http, address + path, Host=host) == 403
            for origin in ("http://shop.test", "null", f"http://127.0.0.1:{url.port + 1}"):
                assert await status(http, address + path, Origin=origin) == 403
        # The diagram frame has no origin, and Firefox says so when it asks for the frame's scripts.
        for script in ("vendor/mermaid/mermaid.min.js", "parts/diagram/frame.js"):
            assert await status(http, address + script, Origin="null") == 200
            assert await status(http, address + script, Origin="http://shop.test") == 403
            assert await status(http, f"{url.origin()}/wrong/{script}", Origin="null") == 403
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await http.ws_connect(f"{address}api", origin="http://shop.test")
        assert await status(http, f"{address}../guards.py") in (403, 404)


async def test_policies_forbid_inline_script_and_other_hosts(blitz, http):
    async with serving(blitz) as address:
        policies = {}
        for path in ("", "diagram.html", "index.html", "icon.svg"):
            async with http.get(address + path) as response:
                directives = (each.split() for each in response.headers["Content-Security-Policy"].split(";"))
                policies[path] = {name: values for name, *values in directives}
                assert response.headers["Referrer-Policy"] == "no-referrer"

    page = policies.pop("")
    assert page["default-src"] == page["frame-ancestors"] == ["'none'"]
    assert (page["img-src"], page["connect-src"]) == (["'self'", "blob:"], [f"ws://{URL(address).authority}"])
    assert "unsafe" not in str(page)
    assert (page["script-src"][:-1], page["require-trusted-types-for"]) == (["'self'"], ["'script'"])
    assert {path: (each["default-src"], each["sandbox"]) for path, each in policies.items()} == {
        "diagram.html": (["'none'"], ["allow-scripts"]),
        "index.html": (["'none'"], []),
        "icon.svg": (["'none'"], []),
    }


async def test_the_page_gets_only_its_own_calls_and_a_runs_own_pictures(blitz, model, http, tmp_path):
    blitz.write("in.png", "picture")
    blitz.write(".env", "secret")
    (tmp_path / "out.png").write_text("private")
    for name, target in {"link.png": tmp_path / "out.png", "env.png": ".env"}.items():
        (blitz.workspace / name).symlink_to(target)
    model.script(say("Done."))
    run = await blitz.run()

    async with serving(blitz) as address, http.ws_connect(f"{address}api") as page:
        pictures = f"{address}picture/{run.id}?path="
        assert await status(http, f"{pictures}in.png") == 200
        for path in (".env", "env.png", "link.png", "../out.png", f"{tmp_path}/out.png", "%00.png"):
            assert await status(http, pictures + path) == 404
        for media in (f"{run.session}/1/0", f"{run.session}/9999/0", "s-9999/1/0"):
            assert await status(http, f"{address}media/{media}") == 404
        assert await ask(page, "GetRun", id=run.id) is None
        for method in ("ListKeys", "SetSetting", "GrantTrust", "Shutdown"):
            assert "may not call" in (await ask(page, method))["message"]
        assert (await ask(page, "StartRun", limits=None))["status"] == "INTERNAL"


async def test_the_browsers_command_line_holds_an_address_that_works_once(blitz, http, tmp_path):
    told = asyncio.Queue()

    async def hear(reader, writer):
        await told.put((await reader.read()).decode())
        writer.close()

    async with await asyncio.start_server(hear, "127.0.0.1", 0) as server:
        browser = tmp_path / "browser"
        browser.write_text(
            f'#!/bin/bash\necho -n "$1" >/dev/tcp/127.0.0.1/{server.sockets[0].getsockname()[1]}'
        )
        browser.chmod(0o755)
        async with serving(blitz, "--port", "0", env={"BROWSER": str(browser)}) as address:
            opened = await told.get()
            assert opened != address
            async with http.get(opened) as response:
                assert (response.status, str(response.url)) == (200, address)
            assert await status(http, opened) == 403


async def test_a_text_mode_browser_counts_as_none(blitz, tmp_path):
    (tmp_path / "lynx").symlink_to(shutil.which("true"))
    blitz.write("webbrowser.py", "raise SystemExit(0)")
    process = await blitz.spawn("ui", env={"PATH": str(tmp_path), "TERM": "xterm"})
    try:
        await process.stderr.readline()
        assert b"No browser could be opened" in await process.stderr.readline()
    finally:
        process.terminate()
        await process.communicate()


async def test_a_port_that_is_taken_is_named(blitz):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        finished = await blitz.cli("ui", "--no-open", "--port", str(port))

    assert (finished.code, finished.out) == (1, "")
    assert f"port {port}: Address already in use. Choose another." in finished.err


@pytest.mark.long
async def test_the_public_address_needs_a_paired_device_and_its_own_host_and_origin(fresh, http):
    origin = "https://blitz.test:8443"
    own = {"Host": "blitz.test:8443", "Origin": origin}

    async def pair(code, **headers):
        async with http.post(f"{root}/pair", data=code, headers=own | headers) as response:
            return response.status, response.headers.get("Set-Cookie", "")

    async def new_code():
        return (await fresh.cli("ui", "pair")).out.strip().partition("#")[2]

    async with serving(
        fresh, "--public-url", f"{origin.upper()}/", "--port", str(port := free_port())
    ) as address:
        root, code = f"http://127.0.0.1:{port}", await new_code()
        assert (await pair(code, Origin="https://shop.test"))[0] == 403
        given = (await pair(f" {code.lower()} "))[1]
        assert all(word in given for word in ("__Host-", "Secure", "HttpOnly", "SameSite=Lax"))
        paired = own | {"Cookie": given.partition(";")[0]}
        assert await status(http, f"{root}/app.js", **paired) == await status(http, address) == 200
        for path in PATHS:
            assert await status(http, f"{root}/{path}", **own) == 403
            assert await status(http, address + path, **own) == 403
            assert await status(http, root + URL(address).path + path) == 403
            for wrong in ({"Host": "shop.test"}, {"Origin": "https://blitz.test"}, {"Origin": "null"}):
                assert await status(http, f"{root}/{path}", **paired | wrong) == 403
        assert await status(http, f"{root}/api", Host="blitz.test", Cookie=paired["Cookie"]) == 403

        async with http.ws_connect(f"{root}/api", headers=paired) as page:
            assert await ask(page, "ListAgents") is None
            await fresh.cli("ui", "revoke", "--all")
            await page.send_json({"id": 2, "method": "StartRun", "request": {"prompt": "Go"}})
            assert (await page.receive()).data == 4403
        assert (await fresh.cli("agents", "--json")).json == []

        code = await new_code()
        [file] = (fresh.home.root / "ui/codes").iterdir()
        os.utime(file, (0, file.stat().st_mtime - 301))
        assert [(await pair(code))[0] for _ in range(11)] == [403] * 10 + [429]
        assert (await pair(await new_code()))[0] == 429


@pytest.mark.parametrize(
    "url", ["http://blitz.test", "https://blitz.test/blitz", "https://a:b@blitz.test", "https://a b"]
)
def test_a_public_address_is_https_and_only_a_host(url):
    with pytest.raises(UsageError, match="--public-url"):
        public_origin(url)
