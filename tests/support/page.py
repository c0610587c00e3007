"""`blitz ui`, and a real Chromium to look at it with."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager

import pytest

_FLAGS = [
    "--disable-gpu",
    "--host-resolver-rules=MAP blitz.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Half the cost of a start goes on parts of a window that nobody sees.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess",
]
# Puts the page's WebSocket in `window.socket`, from its next message on.
CATCH_SOCKET = """() => {
  const { send } = WebSocket.prototype;
  WebSocket.prototype.send = function (data) { window.socket = this; send.call(this, data); };
}"""


@asynccontextmanager
async def serving(blitz, *args, **options):
    """The address that `blitz ui` prints."""
    process = await blitz.spawn("ui", *(args or ["--no-open"]), **options)
    try:
        address = (await process.stdout.readline()).decode().strip()
        assert address, await process.stderr.read()
        yield address
    finally:
        process.terminate()
        _, errors = await process.communicate()
    assert (process.returncode, b"Traceback" in errors) == (0, False), errors


def installed(program):
    if not (path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


@asynccontextmanager
async def chromium(blitz):
    """A browser in which the name blitz.test is the loopback, and no other name is known."""
    from playwright.async_api import async_playwright, expect

    # These only end a test that hangs.
    expect.set_options(timeout=30_000)
    program = installed("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program, args=_FLAGS, env=blitz.installation.env
        )
        try:
            yield browser
        finally:
            await asyncio.shield(browser.close())


@asynccontextmanager
async def open_page(blitz, route="", **options):
    """A Playwright page. The test fails if it throws, breaks its policy or asks another host for anything."""
    async with serving(blitz) as address, chromium(blitz) as browser:
        defaults = {"viewport": {"width": 1280, "height": 800}, "reduced_motion": "reduce"}
        page = await browser.new_page(**defaults | options)
        page.set_default_timeout(30_000)
        faults = record_faults(page, address)
        await page.goto(f"{address}#/{route}")
        yield page
    assert faults == [], faults


def record_faults(page, address):
    faults = []

    def on_console(message):
        if message.type == "error" and "404" not in message.text:
            faults.append(f"{message.text} at {message.location}")

    def on_request(request):
        if not request.url.startswith((address, "blob:")):
            faults.append(f"It asked for {request.url}")

    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("console", on_console)
    page.on("request", on_request)
    return faults
