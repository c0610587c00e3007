"""Starting Chromium so that its only way out is the daemon's proxy, and ending it."""

import asyncio
import os
import shutil
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from playwright.async_api import Browser, BrowserType, CDPSession, Error, async_playwright

from blitzd.core.errors import ToolError
from blitzd.process.tree import marked
from blitzd.web.browser.proxy import PageProxy
from blitzd.web.browser.tabs import Tabs, cause_of

_START_SECONDS = 30
_SWITCHES = [
    # Neither WebRTC's UDP nor QUIC would go through the proxy.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    # A DNS look-up could leak data in a name. The proxy looks up the names that are allowed.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Autofill reports each form through the page's own proxy. Chromium refuses this port without trying it.
    "--autofill-server-url=https://127.0.0.1:1/",
    "--disable-gpu",
]
# Writing into a blank popup freezes its opener under Playwright. A popup blocker also answers null.
_NO_BLANK_POPUPS = """(() => {
  const open = window.open;
  window.open = (url, ...rest) => {
    if (url && !String(url).startsWith("about:")) return open.call(window, url, ...rest);
    console.warn("Blitz's browser refused a popup with no address.");
    return null;
  };
})()"""


@asynccontextmanager
async def launched(program: str, path: str, folder: Path, proxy: PageProxy) -> AsyncIterator[Tabs]:
    """Start Chromium with `folder` as its $HOME. The profile is temporary, and Playwright removes it."""
    async with AsyncExitStack() as stack:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.push_async_callback(asyncio.to_thread, shutil.rmtree, folder, ignore_errors=True)
        # Chromium's own background requests get a dead proxy: a port that is bound but never listens.
        nowhere = stack.enter_context(socket.socket())
        nowhere.bind(("127.0.0.1", 0))
        # The driver ends Chromium when its input closes, as it also does when the daemon is killed.
        playwright = await stack.enter_async_context(async_playwright())
        try:
            env = marked({"PATH": path, "HOME": str(folder)})
            browser = await _start(playwright.chromium, program, env, nowhere, proxy.notes.add)
            devtools = await browser.new_browser_cdp_session()
            devtools.on("Fetch.requestPaused", partial(_judge, devtools, proxy))
            # Intercept through DevTools, since Playwright's own routing does not see redirects.
            await devtools.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})
            context = await browser.new_context(
                proxy={
                    "server": f"http://127.0.0.1:{proxy.port}",
                    "bypass": "<-loopback>",
                    "username": proxy.user,
                    "password": proxy.password,
                },
                accept_downloads=False,
                service_workers="block",
            )
            await context.add_init_script(_NO_BLANK_POPUPS)
        except Error as error:
            raise ToolError(f"{program} did not start: {cause_of(error)} Check [web] chromium.") from None
        yield Tabs(context, proxy.notes)


async def _start(
    chromium: BrowserType,
    program: str,
    env: dict[str, str],
    nowhere: socket.socket,
    tell: Callable[[str], None],
) -> Browser:
    start = partial(
        chromium.launch,
        executable_path=program,
        args=_SWITCHES,
        ignore_default_args=["--disable-popup-blocking"],
        env={**env},
        proxy={"server": f"http://127.0.0.1:{nowhere.getsockname()[1]}", "bypass": "<-loopback>"},
        timeout=_START_SECONDS * 1000,
    )
    if os.geteuid() != 0:
        try:
            return await start(chromium_sandbox=True)
        except Error as error:
            if "sandboxing failed" not in error.message and "No usable sandbox" not in error.message:
                raise
            tell("Chromium's own sandbox can't start on this machine, so it runs without.")
    return await start(chromium_sandbox=False)


async def _judge(devtools: CDPSession, proxy: PageProxy, paused: dict[str, Any]) -> None:
    """Allow or abort a tab's navigation, by its host. The proxy judges the frames inside a tab."""
    request, tab = {"requestId": paused["requestId"]}, {"targetId": paused["frameId"]}
    with suppress(Error):
        targets = (await devtools.send("Target.getTargets"))["targetInfos"]
        found = [each for each in targets if each["targetId"] == tab["targetId"] and each["type"] == "page"]
        if not found or proxy.may_show(paused["request"]["url"]):
            await devtools.send("Fetch.continueRequest", request)
            return
        # Any other errorReason would replace the current page with an error page.
        await devtools.send("Fetch.failRequest", request | {"errorReason": "Aborted"})
        if not found[0]["url"]:
            await devtools.send("Target.closeTarget", tab)
