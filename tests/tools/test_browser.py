"""The real Chromium. Outside hosts are played by a loopback server, which is given as the caller's proxy."""

import asyncio
import io
import re
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from PIL import Image

from blitz.paths import Home
from blitz.v1.types_pb2 import Run
from blitz.words import Verdict
from blitzd.core.caller import Caller
from blitzd.core.effects import SiteVerdict
from blitzd.core.errors import ToolError
from blitzd.process.tree import is_alive
from blitzd.settings.schema import Settings
from blitzd.tools.base import ToolConfig
from blitzd.tools.browser import Browser
from blitzd.web.browser import tabs
from blitzd.web.browser.chromium import find_chromium
from blitzd.web.browser.outline import changes
from blitzd.web.browser.pool import BrowserPool
from tests.support.tools import tool_context

pytestmark = pytest.mark.long

SHOP = """<title>Shop</title><script src="http://cdn.test/lib.js"></script>
<form onsubmit="out.textContent = 'Hello ' + who.value + size.value; return false">
<input id=who aria-label=Name><select id=size><option>S<option>M</select></form><p id=out></p>
<button id=ask onclick="out.textContent = confirm('Sure?'); null.x">Ask</button>
<button id=blank onclick="window.open('')?.document.write('x')">Blank</button>
<a id=file href=/file.zip download>File</a> <a id=away href=/to/other.test>Away</a>
<a id=out-pop href=http://other.test/ target=_blank>Out</a> <a id=pop href=/long target=_blank>Long</a>"""
PARTS = """<iframe src=/to/frame.denied.test></iframe><img src=http://asked.test/><script>
const ended = (it) => new Promise((done) => it.onerror = it.onmessage = done);
const peer = new RTCPeerConnection({iceServers: [{urls: "stun:127.0.0.1:PORT"}]});
peer.createDataChannel("");
Promise.allSettled([
  fetch("/to/redirect.denied.test"), fetch("http://127.0.0.1:PORT/local"), fetch("http://inner.test:PORT/local"),
  ended(new WebSocket("ws://socket.denied.test")), ended(new Worker("/worker.js")),
  new Promise((done) => { peer.onicecandidate = (it) => it.candidate || done(); peer.setLocalDescription() }),
]).then(() => document.body.insertAdjacentHTML("beforeend", "<button>Done</button>"))</script>"""
PAGES = {
    "/": SHOP,
    "/parts": PARTS,
    "/lib.js": "console.log('from the cdn')",
    "/worker.js": "fetch('http://worker.denied.test').catch(() => {}).then(() => postMessage(1))",
    "/long": "".join(f"<p>Row {n} {'é' * 200}" for n in range(60)),
    "/links": "<a id=held href=/held>Held</a> <a id=pop href=/held target=_blank>Pop</a>",
    "/held": "<title>Held</title><button onclick='this.remove()'>Delete</button>",
}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        path = re.sub(r"^http://[^/]+", "", self.path)
        if path == "/held":
            self.server.released.wait()
        if path == "/dropped":
            return
        self.send_response(302 if path.startswith("/to/") else 200)
        self.send_header("Location", f"http://{path[4:]}/")
        self.send_header("Content-Type", f"text/{'javascript' if '.js' in path else 'html'}; charset=utf-8")
        self.end_headers()
        self.wfile.write(PAGES.get(path, "").replace("PORT", str(self.server.server_port)).encode())

    do_CONNECT = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.asked, server.released = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
async def use(bench, site, tmp_path, require):
    """Makes approved calls, under the rules deny web(*.denied.test) and ask web(asked.test)."""
    require("chromium")
    looked_up = []

    async def resolve(host):
        looked_up.append(host)
        return ["127.0.0.1" if host in ("inner.test", "127.0.0.1", "localhost") else "93.184.215.14"]

    proxy = f"http://127.0.0.1:{site.server_port}"
    shell = Caller(bench.root, bench.root, {**bench.env, "http_proxy": proxy, "https_proxy": proxy})
    browsers = BrowserPool(Home(tmp_path / "home"), resolve)
    given = ToolConfig(Settings(), SimpleNamespace(caller=shell), Mock())
    context = tool_context(bench.workdir, browsers=browsers, run=Run(session="s-1"), config=given)

    async def use(action, **arguments):
        tool = Browser(action=action, **arguments)
        cleared = [effect.site for effect in tool.effects(context)]

        def passage(visit):
            if visit.site.host.endswith(".denied.test"):
                return SiteVerdict(Verdict.DENY, "a rule denies it")
            verdict = Verdict.ALLOW if visit.site in cleared else Verdict.ASK
            return SiteVerdict(
                verdict, "it asks", visit.site.host == "localhost", visit.site.host == "asked.test"
            )

        use.result = await tool.run(replace(context, passage=passage))
        return re.sub(r"^From .*\n<web_content>\n|\n</web_content>", "", use.result.text)

    use.looked_up, use.browsers = looked_up, browsers
    yield use
    await browsers.close()


async def test_a_page_is_used_and_reaches_only_what_the_rules_allow(use, site):
    before = set(psutil.Process().children(recursive=True))
    page = await use("open", url="http://shop.test/")
    name = re.search(r'textbox "Name" \[ref=(\w+)\]', page)[1]
    assert page.startswith("Shop (http://shop.test/)")
    await use("type", target="#size", text="M")
    typed = await use("type", target=name, text="Zoë", submit=True)
    assert re.search(r"\+ paragraph.*Hello ZoëM", typed)
    assert "Away" not in typed
    await use("click", target="#ask")
    assert use.result.text.endswith("[A dialog (confirm) was accepted: Sure?]\n</web_content>")
    assert re.fullmatch(r"log: from the cdn\nuncaught: TypeError.*shop.test.*", await use("console"))
    assert await use("console") == "No new messages."
    await use("click", target="#blank")
    assert "refused a popup with no address" in await use("console")
    await use("screenshot")
    assert Image.open(io.BytesIO(use.result.media[0].data)).size == (1280, 720)
    assert "e999 matches no elements" in await use("click", target="e999")
    assert "The download of file.zip was refused" in await use("click", target="#file")
    for link in ("#away", "#out-pop"):
        said = await use("click", target=link)
        assert said.startswith("Shop (")
        assert "popup opened" not in said
        assert "needs approval. To ask for it, open http://other.test/]" in said
    assert re.search(r"(?s)\[Part 1 of 2.*A popup opened", await use("click", target="#pop"))
    assert "Row 59" in await use("read", part=2)

    with socket.socket(type=socket.SOCK_DGRAM) as stun:
        stun.bind(site.server_address)
        said = await use("open", url="http://shop.test/parts")
        while "Done" not in said:
            said += await use("read")
        with pytest.raises(BlockingIOError):
            stun.recv(1, socket.MSG_DONTWAIT)
    port = site.server_port
    denied = {f"{each}.denied.test" for each in ("frame", "redirect", "socket", "worker")}
    blocked = set(re.findall(r"Blocked a request to (\S+): ", said))
    assert blocked == {*denied, "asked.test", f"127.0.0.1:{port}", f"inner.test:{port}"}
    assert {re.sub(r"^http://|/.*", "", each) for each in site.asked} == {"shop.test", "cdn.test"}
    assert set(use.looked_up) == {"shop.test", "cdn.test", "inner.test", "127.0.0.1"}
    assert "leads to a local or private address" in await use("open", url=f"http://inner.test:{port}/")
    assert "Blocked a request to cdn.test: after a local page" in await use(
        "open", url=f"http://localhost:{port}/"
    )

    browser = use.browsers.find("s-1")
    reader, writer = await asyncio.open_connection("127.0.0.1", browser.proxy.port)
    writer.write(b"GET http://shop.test/ HTTP/1.1\r\n\r\n")
    assert b" 407 " in await reader.readline()
    writer.close()

    started = set(psutil.Process().children(recursive=True)) - before
    (driver,) = set(psutil.Process().children()) - before
    driver.children()[0].kill()
    while await browser.tabs.is_alive():
        await asyncio.sleep(0.01)
    with pytest.raises(ToolError, match="No page is open"):
        await use("read")
    assert (await use("open", url="http://shop.test/")).startswith("Shop (")
    started |= set(psutil.Process().children(recursive=True)) - before
    await use.browsers.end("s-1")
    while any(map(is_alive, started)):
        await asyncio.sleep(0.01)


async def test_slow_and_failed_pages_and_a_dead_driver(use, site, monkeypatch):
    before = set(psutil.Process().children())
    await use("open", url="http://shop.test/links")
    assert "ERR_EMPTY_RESPONSE" in await use("open", url="http://shop.test/dropped")
    page = await use("open", url="http://shop.test/links")
    reference = re.search(r'link "Held" \[ref=(\w+)\]', page)[1]

    monkeypatch.setattr(tabs, "_SETTLE_SECONDS", 0)
    await use("click", target="#pop")
    site.released.set()
    while len(use.browsers.find("s-1").tabs.urls) < 2:
        await asyncio.sleep(0.01)
    assert f"{reference} is of another page" in await use("click", target=reference)

    await use("open", url="http://shop.test/links")
    site.released.clear()
    settle = tabs.Tabs._settle

    async def answer_once_the_click_has_returned(self):
        site.released.set()
        await settle(self)

    monkeypatch.setattr(tabs.Tabs, "_settle", answer_once_the_click_has_returned)
    monkeypatch.setattr(tabs, "_SETTLE_SECONDS", 30)
    assert re.match(r'(?s)Held \(.*button "Delete"', await use("click", target="#held"))

    (driver,) = set(psutil.Process().children()) - before
    driver.kill()
    while is_alive(driver):
        await asyncio.sleep(0.01)
    with pytest.raises(ToolError, match="No page is open"):
        await use("read")


async def test_a_browser_that_ends_during_a_call_leaves_no_timer_to_end_the_next(tmp_path):
    browsers, guard = BrowserPool(Home(tmp_path), idle_seconds=0), Mock()
    async with (await browsers.add("s-1", guard)).in_use(guard, None):
        await browsers.end("s-1")
    second = await browsers.add("s-1", guard)
    timers_ran = asyncio.Event()
    asyncio.get_running_loop().call_later(0, timers_ran.set)
    await timers_ran.wait()

    assert browsers.find("s-1") is second


async def test_bad_calls_are_refused_before_anything_starts(use, tmp_path):
    for url in (
        "file:///etc/hostname",
        "chrome://version",
        "javascript:alert(1)",
        "view-source:http://a.test",
    ):
        with pytest.raises(ToolError, match="must start with http"):
            await use("open", url=url)
    with pytest.raises(ToolError, match="type needs `text`"):
        await use("type", target="e1")
    with pytest.raises(ToolError, match="No page is open"):
        await use("click", target="e1")
    with pytest.raises(ToolError, match="no Chromium"):
        find_chromium(None, {"PATH": str(tmp_path)}, tmp_path)
    with pytest.raises(ToolError, match="no program"):
        find_chromium("~/none", {"HOME": str(tmp_path)}, tmp_path)


def test_a_new_order_is_a_change():
    assert changes(["- b", "- a"], ["- a", "- b"]) == "- a\n- b"
    assert changes(["- a"], ["- a"]) == "Nothing on the page changed."
