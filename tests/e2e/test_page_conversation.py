import asyncio
from dataclasses import replace

import pytest
from playwright.async_api import expect

from tests.support.manuscripts import png
from tests.support.model_server import break_off, call, calls, delegate, hang, say
from tests.support.page import CATCH_SOCKET, open_page

pytestmark = pytest.mark.page

LONG = "\n\n".join(f"Paragraph {number}." for number in range(60))
MAY_LEAVE = "dispatchEvent(new Event('beforeunload', { cancelable: true }))"
# Until its `close` event, a socket is neither open nor known to be gone.
CALL_WHILE_CLOSING = """async () => {
  const { call } = await import("./lib/api.js");
  window.socket.close();
  return call("GetRun", { id: "run-1" }).catch((error) => error.status);
}"""
# The browser reports a scroll at the next frame, by when the view has gone.
SCROLL_AND_LEAVE = """async (log) => {
  const { route } = await import("./lib/route.js");
  log.scrollTop = 5;
  route.set(["nowhere"]);
  await new Promise(requestAnimationFrame);
}"""


async def test_a_conversation_is_followed_and_steered_through_a_restart_of_the_daemon(fresh, model):
    blitz, broken, finished = fresh, asyncio.Event(), asyncio.Event()
    blitz.agent("helper", "description: Helps\ntools: [create_file]")
    model.script_by_prompt(
        {
            "Begin": [
                say(LONG),
                break_off("A false start", after=broken),
                replace(
                    delegate("Take notes", "helper", background=True),
                    text="I **delegate**",
                    end_gate=finished,
                ),
                hang("Lost in the restart"),
                hang("Taken up again"),
                say("Resumed."),
                say("Last."),
            ],
            "Take notes": [call("create_file", path="notes", content="kept"), hang()],
        }
    )
    await blitz.cli("--permission-mode", "default", "Begin")
    async with open_page(blitz, "runs/run-1") as page:
        log, box = page.get_by_role("region", name="Conversation"), page.get_by_label("Your message")
        replies, state = log.get_by_label("Reply"), page.get_by_role("status", name="State")
        await expect(log.get_by_text("Paragraph 59.")).to_be_in_viewport()

        await blitz.cli("send", "run-1", "From a terminal")
        await expect(log.get_by_text("From a terminal")).to_be_in_viewport()
        await expect(replies.last).to_have_text("A false start")
        await log.press("Home")
        await expect(log.get_by_text("Paragraph 0.")).to_be_in_viewport()
        broken.set()
        await expect(replies.last.get_by_role("strong")).to_have_text("delegate")
        await expect(replies.last).to_have_attribute("aria-busy", "true")
        await expect(replies.last).not_to_be_in_viewport()
        await page.get_by_role("button", name="Latest").click()
        await expect(replies.last).to_be_in_viewport()
        finished.set()

        request = page.get_by_role("complementary").get_by_role("article", name="helper · task-1 asks")
        await request.get_by_role("button", name="Approve").click()
        await model.until_asked("Take notes", 2)
        task = log.get_by_role("article", name="Task task-1")
        await task.get_by_role("button", name="Stop").click()
        await expect(task).to_contain_text("stopped: user")

        await box.fill("One")
        await box.press("Shift+Enter")
        await box.press_sequentially("two")
        await box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
        await page.evaluate(CATCH_SOCKET)
        await task.get_by_role("link", name="Show").click()
        await page.get_by_role("link", name="Task of run-2").click()
        await expect(replies.last).to_have_text("Lost in the restart")
        assert await page.evaluate(CALL_WHILE_CLOSING) == "UNAVAILABLE"
        await blitz.send("run-2", "While cut off")
        await expect(log.get_by_text("While cut off")).to_be_visible()
        await expect(replies.last).to_have_text("Lost in the restart")
        await blitz.cli("daemon", "stop")
        await box.press("Enter")
        await expect(page.get_by_role("main").get_by_role("alert").first).to_be_visible()
        await blitz.cli("daemon", "start")
        await expect(replies.last).to_have_text("Taken up again")
        await box.press("Enter")
        await expect(log.get_by_label("Message").last).to_have_text("One twoNot read yet")
        await expect(box).to_be_empty()

        await page.get_by_role("button", name="Stop", exact=True).click()
        await page.get_by_role("button", name="Resume").click()
        await expect(state).to_have_text("done")
        chooser = page.get_by_role("combobox", name="Model", exact=True)
        await chooser.fill("nowhere/x")
        await chooser.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("nowhere")
        await chooser.fill("test/other")
        await chooser.press("Enter")
        await expect(page.get_by_text("The model is test/other.")).to_be_visible()
        await page.get_by_role("button", name="Run settings").click()
        await page.get_by_role("combobox", name="Mode", exact=True).select_option("plan")
        await page.get_by_role("button", name="Apply").click()
        await expect(page.get_by_role("button", name="Run settings")).to_contain_text("plan")
        await page.get_by_label("Pin an agent").select_option("helper")
        await page.get_by_label("To the model").fill("test/small")
        await page.get_by_role("button", name="Pin", exact=True).click()
        await page.get_by_role("button", name="Unpin helper").click()
        await expect(page.get_by_text("helper has no pin")).to_be_visible()
        await box.fill("Again")
        assert not await page.evaluate(MAY_LEAVE)
        await box.press("Enter")
        await expect(box).to_be_empty()
        assert await page.evaluate(MAY_LEAVE)

        await expect(replies).to_contain_text(["Paragraph 0.", "I delegate", "Resumed.", "Last."])
        await expect(log.get_by_label("Message")).to_have_text(
            ["Begin", "From a terminal", "While cut off", "One two", "Again"]
        )
        await expect(log.get_by_text("A false start").or_(log.get_by_text("Lost in"))).to_have_count(0)
        await log.evaluate(SCROLL_AND_LEAVE)

    last = await blitz.end("run-3")
    assert (last.model, last.permission_mode, blitz.read("notes")) == ("test/other", "plan", "kept")
    assert (await blitz.events("run-3", "run_configured"))[-1].interactive


async def test_hostile_text_stays_text_while_pictures_of_the_workspace_and_the_log_show(blitz, model):
    script, handler = "<script>window.ran = 1</script>", "<img src=x onerror=window.ran=1>"
    blitz.write("chart.png", png(30, 20))
    blitz.write("seen.png", png(40, 20))
    blitz.write("page.html", script + handler)
    blitz.write(
        "drawing.svg",
        '<svg xmlns="http://www.w3.org/2000/svg" width="50" height="20" onload="window.ran = 1">'
        f"{script}</svg>",
    )
    reply = (
        f"{script}\n\nInline {handler} [press](javascript:window.ran=1) "
        "![remote](http://pictures.invalid/a.png) ![bare](//pictures.invalid/b.png) "
        "![chart](chart.png) ![drawing](drawing.svg)\n\n0. Zero"
    )
    model.script(
        calls(
            call("read_file", path="page.html"),
            call("create_file", path=handler, content=script),
            call("view_image", path="seen.png"),
            call("todo", items=[{"text": handler, "status": "pending"}]),
        ),
        say(reply),
    )
    run = await blitz.run(script)
    async with open_page(blitz, f"runs/{run.id}") as page:
        main = page.get_by_role("main")
        await expect(main.get_by_role("heading", level=1)).to_have_text(script)
        await expect(main.get_by_role("list", name="Todo")).to_contain_text(handler)
        await expect(main.locator("summary", has_text="create_file")).to_contain_text(handler)
        await expect(main.locator("details", has_text="create_file")).to_contain_text(script)
        await main.get_by_text("read_file").click()
        await expect(main.get_by_label("Output")).to_contain_text(script + handler)
        await expect(main.get_by_label("Reply")).to_contain_text(f"Inline {handler} press [picture: remote]")
        await expect(main.get_by_label("Reply")).to_contain_text(script)
        await main.get_by_text("press", exact=True).click()
        await expect(main.locator("ol")).to_have_js_property("start", 0)
        await page.set_viewport_size({"width": 400, "height": 800})
        await expect(main.get_by_role("list", name="Todo")).to_have_count(0)
        await page.set_viewport_size({"width": 1280, "height": 800})

        for name, width in {"seen.png": 40, "chart": 30, "drawing": 50}.items():
            await expect(main.get_by_alt_text(name)).to_have_js_property("naturalWidth", width)
        await expect(main.locator("img")).to_have_count(3)
        await expect(main.locator("script, [onerror], [href^=javascript]")).to_have_count(0)
        assert await page.evaluate("window.ran") is None

        # Opened by itself, a drawing is a document, whose scripts would hold the page's token.
        alone = await page.context.browser.new_page()
        await alone.goto(await main.get_by_alt_text("drawing").evaluate("picture => picture.src"))
        assert await alone.evaluate("[document.documentElement.tagName, window.ran]") == ["svg", None]
