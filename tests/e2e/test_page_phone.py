"""The page on a phone, behind the user's own HTTPS proxy."""

import asyncio
import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.support.nginx import free_port, nginx
from tests.support.page import CATCH_SOCKET, chromium, record_faults, serving
from tests.support.replies import call, say
from tests.support.shop import CHECK, Shop, feature
from tests.support.site import LocalSite

pytestmark = pytest.mark.page

PHONE = {
    "viewport": {"width": 380, "height": 740},
    "is_mobile": True,
    "has_touch": True,
    "user_agent": "Mozilla/5.0 (Linux; Android 15) Chrome/150.0 Mobile Safari/537.36",
    "ignore_https_errors": True,
}
# As after a sleep: the socket looks open, and nothing passes.
FALL_ASLEEP = "() => { window.socket.send = () => {}; window.socket.onmessage = null; }"
OVERFLOWS = (
    "() => [document.body, ...document.querySelectorAll('main')].some((each) => each.scrollWidth > 380)"
)


async def test_a_paired_phone_does_every_main_job_and_no_other_device_gets_in(fresh, model, tmp_path):
    blitz, port, target = fresh, free_port(), free_port()
    Shop(blitz, model)
    origin, notifications = f"https://blitz.test:{port}", asyncio.Queue()
    options = ("--public-url", origin, "--port", str(target))
    model.script(
        call("run_shell_command", command=feature("tax")),
        call("ask_user_question", question="Which rate?\n\n```mermaid\nflowchart LR\n  A --> B\n```"),
        say("Taxed."),
    )

    async def receive(request):
        notifications.put_nowait(await request.json())
        return web.Response()

    async def tap(name, role="button"):
        assert not await page.evaluate(OVERFLOWS)
        await page.get_by_role(role, name=name, exact=True).tap()

    async with LocalSite() as site, nginx(tmp_path / "nginx", port, target), chromium(blitz) as browser:
        site.answers["/told"] = receive
        blitz.configure(f"[blitz]\nnotify_urls = ['json://127.0.0.1:{site.port}/told']")
        page, stranger = await browser.new_page(**PHONE), await browser.new_page(**PHONE)
        async with serving(blitz, *options):
            assert (await stranger.goto(origin)).status == 403
            link = (await blitz.cli("ui", "pair")).out.strip()
            await page.goto(link)
            await expect(page.get_by_text("No runs yet")).to_be_visible()
            await stranger.goto(link)
            await expect(stranger.get_by_role("alert")).to_contain_text("wrong, used or too old")

        async with serving(blitz, *options):
            await page.reload()
            faults = record_faults(page, origin)
            await page.evaluate(CATCH_SOCKET)
            await page.get_by_label("Prompt").fill("Add a secret tax")
            await page.get_by_label("Worktree", exact=True).tap()
            await page.get_by_text("Check, limits and more").tap()
            await page.get_by_label("Check", exact=True).fill(CHECK)
            await page.get_by_role("combobox", name="Mode", exact=True).select_option("default")
            await tap("Start")

            told = await notifications.get()
            assert (told["title"], "tax" in str(told)) == ("Blitz: run-1 needs your approval", False)
            await page.goto(re.search(r"https://\S+", told["message"])[0])
            await expect(page.get_by_role("article", name="run-1 asks")).to_be_focused()
            await tap("Approve")
            await expect(page.get_by_role("figure").get_by_role("img")).to_be_visible()

            await page.get_by_label("Your answer").fill("Ten")
            await tap("Answer")
            await expect(page.get_by_text("Taxed.")).to_be_visible()
            await tap("Review", "link")
            await expect(page.get_by_role("region", name="Changes")).to_contain_text("+test -e tax")
            await tap("Land")
            await expect(page.get_by_role("status", name="Landing")).to_contain_text("landed")
            assert blitz.read("tax") == "tax\n"

            await tap("Board", "link")
            await page.evaluate(FALL_ASLEEP)
            await blitz.run("true # while it slept")
            await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
            await expect(page.get_by_text("while it slept")).to_be_visible()
            assert faults == []

            [device] = (await blitz.cli("ui", "devices", "--json")).json
            assert device["name"] == "Chrome on Android"
            await blitz.cli("ui", "revoke", device["id"])
            await expect(page.get_by_text("This device is not paired")).to_be_visible()
        [cookie] = await page.context.cookies()
    log = (tmp_path / "nginx/access.log").read_text()
    assert (cookie["value"] in log, link.partition("#")[2] in log) == (False, False)
