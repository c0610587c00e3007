import pytest
from playwright.async_api import expect

from tests.support.model_server import call, say
from tests.support.page import CATCH_SOCKET, open_page

pytestmark = pytest.mark.page

RECONNECT = """async () => {
  const { call } = await import("./lib/api.js");
  window.socket.close();
  await new Promise((resolve) => window.socket.addEventListener("close", resolve));
  await call("GetRun", { id: "run-1" }).catch(() => {});
}"""


async def test_a_run_is_started_approved_and_followed_through_a_stop_of_the_daemon(fresh, model):
    blitz = fresh
    blitz.write("README", "Shop")
    blitz.commit_all()
    model.script(
        call("run_shell_command", command="echo '<b>\u202e' > made"),
        call("ask_user_question", question="Which?\n\n" + "**a** src/*.py\n" * 150, options=["2", "1"]),
        say("Made."),
    )
    async with open_page(blitz) as page:
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await page.get_by_label("Prompt").fill("Make <i>it</i>")
        await page.get_by_label("Worktree").check()
        await page.get_by_text("Check, limits and more").click()
        await page.get_by_label("Check", exact=True).fill("test -f made")
        await page.get_by_role("combobox", name="Mode", exact=True).select_option("default")
        await page.get_by_label("Max turns").fill("0")
        await page.get_by_text("Check, limits and more").click()
        await page.get_by_role("button", name="Start").click()
        await expect(page.get_by_label("Max turns")).to_be_focused()
        await page.get_by_label("Max turns").fill("7")
        await page.get_by_label("Timeout").fill("soon")
        await page.get_by_role("button", name="Start").click()
        await expect(page.get_by_role("alert")).to_contain_text("'soon' is not a duration")
        await page.get_by_label("Timeout").fill("1h30m")
        await page.evaluate(CATCH_SOCKET)
        await page.get_by_role("link", name="Agents").click()
        await expect(page.get_by_text("Built in")).to_be_visible()
        await page.get_by_role("link", name="Board").click()
        await expect(page.get_by_label("Timeout")).to_have_value("1h30m")
        await expect(page.get_by_label("Timeout")).to_be_visible()
        await page.get_by_label("Prompt").press("Control+Enter")

        row = page.get_by_role("listitem").filter(has_text="Make <i>it</i>")
        request = page.get_by_role("article", name="blitz · run-1 asks")
        await expect(row).to_contain_text("waiting: approval")
        await expect(request).to_contain_text("echo '<b>\u2039U+202e\u203a' > made")
        await page.evaluate("location.hash = '#/cut%2'")
        await expect(page.get_by_text("There is no such page")).to_be_visible()
        await page.keyboard.press("Control+j")
        await expect(request).to_be_focused()
        await request.get_by_role("button", name="Approve").click()
        await expect(row).to_contain_text("waiting: question")
        await expect(request).to_contain_text("**a** src/*.py")
        await request.get_by_role("button", name="2", exact=True).dispatch_event("click", {"detail": 2})

        await blitz.cli("daemon", "stop")
        await expect(page.get_by_role("alert").first).to_contain_text("Reconnecting")
        await page.evaluate(RECONNECT)
        assert blitz.installation.daemon is None, "A page that was left open does not undo a stop."
        await blitz.cli("daemon", "start")
        await expect(page.get_by_role("alert")).to_have_count(0)
        await request.get_by_role("button", name="1", exact=True).click()
        await expect(row).to_contain_text("done")
        await expect(row.get_by_role("link", name="Review")).to_be_visible()

    run = await blitz.get("run-1")
    assert (run.check_passed, run.limits.max_turns, run.limits.timeout_seconds) == (True, 7, 5400)
    assert (bool(run.worktree), run.background) == (True, True)
    assert (await blitz.events(run.id, "request_closed"))[-1].text == "1"
