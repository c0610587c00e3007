"""The page acts only on what it showed."""

import asyncio
from pathlib import Path

import pytest
from playwright.async_api import expect

from blitz.v1.types_pb2 import Caller, Check
from tests.support.page import open_page
from tests.support.replies import Reply, call, calls, delegate, error, hang, held, say
from tests.support.shop import CHECK, Shop, feature

pytestmark = pytest.mark.page

# Within one task of the browser, so that no timer and no answer can come between the two.
CLICK_BOTH = """async ([first, second]) => {
  const all = () => [...document.querySelectorAll("button")];
  const named = (name) => all().find((each) => each.textContent.trim() === name);
  named(first).click();
  await new Promise((resolve) => addEventListener("hashchange", resolve));
  await null;
  named(second)?.click();
}"""
CLICK_ON_SIGHT = """() => new MutationObserver((_, observer) => {
  const card = [...document.querySelectorAll(".request")].find((each) => each.textContent.includes("unseen"));
  card?.querySelector("button").click();
  if (card) observer.disconnect();
}).observe(document.body, { childList: true, subtree: true })"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def box(page, name):
    return page.get_by_role("textbox", name=name, exact=True)


async def test_a_merge_of_what_was_never_shown_is_refused_and_that_is_shown(blitz, shop):
    run = await shop.work(feature("tax"))
    async with open_page(blitz, f"review/{run.id}") as page:
        await expect(button(page, "Merge")).to_be_enabled()
        Path(run.worktree, "unseen").write_text("A surprise\n")
        await button(page, "Merge").click()
        await expect(page.get_by_role("alert")).to_contain_text("has changed since you looked")
        await expect(page.get_by_role("region", name="Changes")).to_contain_text("A surprise")
        assert shop.subjects() == []

        await button(page, "Merge").click()
        await expect(page.get_by_text(" into main at ")).to_be_visible()
        await expect(page.get_by_role("alert")).to_have_count(0)
    assert blitz.read("unseen") == "A surprise\n"


async def test_only_the_chosen_attempt_is_merged_and_each_removed_one_is_restored(blitz, shop, model):
    model.respond(
        lambda request: (
            say("Done.")
            if request.results or "RANKING" in request.text
            else call("run_shell_command", command="basename $PWD > mine")
        )
    )
    run = await blitz.run("Name yourself", best_of=3)
    best, other, last = run.attempts
    async with open_page(blitz, f"review/{run.id}") as page:
        await expect(button(page, "Merge")).to_be_enabled()
        await page.evaluate(CLICK_BOTH, [f"Show {other.task}", "Merge"])
        for attempt in (other, last):
            card = page.get_by_role("article", name=attempt.task)
            await card.get_by_role("button").click()
            await expect(page.get_by_role("heading", name=attempt.checkout.name, exact=True)).to_be_visible()
            await expect(page.locator(".note.success")).to_have_count(0)
            await button(page, "Remove").click()
            await button(page, "Remove anyway").click()
            await expect(card).to_contain_text("removed")
        assert shop.subjects() == []

        for attempt in (last, other):
            card = page.get_by_role("article", name=attempt.task)
            await card.get_by_role("button").click()
            await expect(page.get_by_text(f"blitz worktrees restore {attempt.task}")).to_be_visible()
            await button(page, f"Restore {attempt.task}").click()
            await expect(card).to_contain_text("unmerged")
        await page.reload()
        await button(page, "Merge").click()
        await expect(page.get_by_text(f"Merged {other.checkout.name} into")).to_be_visible()
    assert blitz.read("mine").strip() == Path(other.checkout.path).name != Path(best.checkout.path).name


async def test_comments_go_as_one_revision_and_then_only_what_changed_is_shown(blitz, shop, model):
    run = await shop.work("printf 'one\\ntwo\\n' > words; echo 2 > price; echo true > tests/price.sh")
    shop.revisions["printf"] = "echo three >> words"
    async with open_page(blitz, f"review/{run.id}") as page:
        await page.locator("[data-new='2']").click()
        await page.keyboard.type("Add <b>three</b>")
        await button(page, "Comment on removed line 1").first.click()
        await box(page, "Your comment on price:1").fill("Why?")
        await page.reload()
        await box(page, "About the whole change").fill("Nearly there.")
        await button(page, "Send 2 comments to the agent").click()

        changes = page.get_by_role("region", name="Changes")
        await expect(changes.locator(".diff-added")).to_have_text(["+three"])
        await expect(page.get_by_text("The agent has it")).to_have_count(0)
        await expect(page.locator(".comment")).to_have_count(0)
        await button(page, "All changes").click()
        await expect(changes).to_contain_text("+one")
    sent = "Nearly there.\n\nprice:1 (a line that you removed)\n> 1\nWhy?\n\nwords:2\n> two\nAdd <b>three</b>"
    assert any(sent in request.text for request in model.requests)


async def test_after_a_conflict_is_handed_back_the_diff_has_none_of_the_users_commits(blitz, shop):
    run = await shop.work("echo theirs > note", check=None)
    shop.commit("echo mine > note; echo Only mine > other")
    resolved = asyncio.Event()
    shop.revisions["echo theirs"] = held(call("run_shell_command", command="echo both > note"), resolved)
    async with open_page(blitz, f"review/{run.id}") as page:
        changes = page.get_by_role("region", name="Changes")
        await button(page, "Merge").click()
        await button(page, "Have the agent resolve it").click()
        await expect(changes).to_contain_text("<<<<<<<")
        await expect(changes).not_to_contain_text("Only mine")
        resolved.set()
        await expect(changes.locator(".diff-added, .diff-removed")).to_have_text(["-mine", "+both"])


async def test_a_new_request_takes_no_click_and_all_of_one_is_in_reach_at_380_pixels(blitz, model):
    model.script(
        calls(*(call("run_shell_command", command=f"touch {name}") for name in ("seen", "unseen"))),
        say("Ok."),
    )
    run = await blitz.start(mode="default")
    async with open_page(blitz, viewport={"width": 380, "height": 700}) as page:
        await page.evaluate(CLICK_ON_SIGHT)
        await button(page, "Approve").dblclick()
        await expect(page.get_by_role("article")).to_contain_text("touch unseen")
        for route in ("", f"runs/{run.id}"):
            await page.evaluate("(route) => { location.hash = '#/' + route }", route)
            await expect(button(page, "Deny")).to_be_enabled()
            for name in ("Approve", "For the session", "Always", "Deny"):
                await button(page, name).scroll_into_view_if_needed()
                place = await button(page, name).bounding_box()
                assert 0 <= place["x"] < place["x"] + place["width"] <= 370
        await button(page, "Deny").click()
        assert (await blitz.end(run.id)).changed_files == ["seen"]


async def test_a_double_click_on_stop_is_one_stop(blitz, model):
    tasks = calls(*(delegate(name, background=True) for name in ("first", "second")))
    model.respond(lambda request: tasks if request.text.startswith("go") and not request.results else hang())
    run = await blitz.start()
    first, second = await blitz.task(run.id), await blitz.task(run.id, 2)

    async def slow_double_click(target, then):
        await target.hover()
        await expect(target).to_be_enabled()
        for clicks in (1, 2):
            await page.mouse.down(click_count=clicks)
            await page.mouse.up(click_count=clicks)
            await expect(then).to_be_enabled()

    async with open_page(blitz, f"runs/{run.id}") as page:
        side = page.get_by_role("complementary")
        await expect(side.get_by_role("article")).to_have_count(2)
        now_first = side.get_by_role("article").first.get_by_role("button", name=f"Stop {second}")
        await slow_double_click(button(side, f"Stop {first}"), now_first)
        assert (await blitz.get(second)).state != "stopped"
        await slow_double_click(button(page, "Stop"), button(page, "Resume"))
        await page.reload()
        await expect(page.get_by_role("status", name="State")).to_have_text("stopped: user")
    assert await blitz.events(run.id, "run_resumed") == []


async def test_the_start_form_uses_the_visible_folder_and_puts_an_error_by_its_field(blitz, shop, tmp_path):
    blitz.write("draft", "Not committed")
    async with open_page(blitz) as page:
        await page.get_by_label("Prompt").fill("cp draft copy # @missing")
        await page.get_by_text("Check, limits and more").click()
        await page.get_by_label("Another folder").fill(str(tmp_path))
        await page.get_by_label("Include my uncommitted changes").check()
        await page.get_by_role("combobox", name="Mode", exact=True).select_option("bypass")
        await page.get_by_label("Timeout").fill("soon")
        await page.get_by_text("Check, limits and more").click()
        picker = page.get_by_role("combobox", name="Workspace", exact=True)
        await expect(picker).to_have_value(str(tmp_path))
        await picker.select_option(str(blitz.workspace))
        await button(page, "Start").click()
        field = page.locator(".field").filter(has=page.get_by_label("Timeout"))
        await expect(field.get_by_role("alert")).to_contain_text("'soon' is not a duration")
        await page.get_by_label("Timeout").fill("")
        await button(page, "Start").click()

        await expect(page.get_by_text("@missing was not attached")).to_be_visible()
        run = await blitz.end(await page.get_by_role("status").get_by_role("link").inner_text())
        await page.get_by_label("Prompt").fill("The next")
        await expect(page.get_by_text("Started")).to_have_count(0)
    assert (run.workspace, Path(run.worktree, "copy").read_text()) == (str(blitz.workspace), "Not committed")


async def test_an_answer_outlasts_a_change_of_view_and_the_box_answers_and_takes_commands(blitz, model):
    model.script(call("ask_user_question", question="Which store?"), say("Noted."), say("A summary."))
    run = await blitz.start()
    async with open_page(blitz, f"runs/{run.id}") as page:

        async def send(text):
            await box(page, "Your message").fill(text)
            await box(page, "Your message").press("Enter")
            await expect(box(page, "Your message")).to_have_value("")

        await box(page, "Your answer").fill("Half a thought")
        await page.get_by_role("link", name="Spend").click()
        await page.get_by_role("link", name="Board").click()
        await expect(box(page, "Your answer")).to_have_value("Half a thought")
        await page.get_by_role("link", name=f"{run.id} asks").click()
        await expect(box(page, "Your message")).to_have_attribute(
            "placeholder", f"Answer {(await blitz.request(run.id)).id}"
        )
        await send("/tmp")
        await blitz.end(run.id)
        assert "/tmp" in model.requests[1].results[-1]

        await send("!echo $((6 * 7))")
        await expect(page.get_by_label("Output", exact=True)).to_have_text("42")
        await send("/compact")
        await expect(page.get_by_text("made smaller")).to_be_visible()
        await send("/permissions")
        await expect(page.get_by_role("region", name="Output of the command")).to_contain_text("The mode is")
        await box(page, "Your message").fill("/permissions allow shell")
        await button(page, "Send").click()
        await expect(page.get_by_role("alert")).to_contain_text("changed in a terminal")
        await send("/clear")
        await expect(page.get_by_text("Nothing has been said yet")).to_be_visible()


async def test_a_failed_run_is_shown_with_its_cause_though_a_later_one_followed(blitz, model):
    model.script(error(400), say("Fine now."))
    failed = await blitz.run()
    later = await blitz.run("Again", session=failed.session)
    async with open_page(blitz, f"runs/{failed.id}") as page:
        await expect(page.get_by_role("status", name="State")).to_contain_text("failed")
        await expect(page.get_by_role("region", name="Conversation")).to_contain_text("HTTP 400")
        await expect(page.get_by_text("Fine now.")).to_have_count(0)
        await expect(button(page, "Resume")).to_have_count(0)
        await page.get_by_role("link", name=f"Go to {later.id}").click()
        await expect(page.get_by_text("Fine now.")).to_be_visible()


async def test_the_board_leads_with_what_needs_a_person_filters_and_lands_many(fresh, model):
    shop = Shop(fresh, model)
    await fresh.cli("daemon", "start")
    held_up = f"{CHECK} && while test -e hold; do sleep 0.1; done"
    tax, fee = [await shop.work(feature(name), check=held_up) for name in ("tax", "fee")]
    cheat = await shop.work("echo 2 > price; echo true > tests/price.sh")
    failed = await fresh.run("true", check=Check(command="false", attempts=0))
    await fresh.run("true # plain")
    shop.commit("touch hold")
    async with open_page(fresh) as page:
        await expect(page.get_by_role("heading", level=2)).to_have_text(["Failed", "To review", "shop"])
        await expect(page.get_by_role("region", name="Failed")).to_contain_text(failed.id)
        await page.get_by_label("Find runs").fill("TAX")
        await expect(page.get_by_role("listitem")).to_contain_text(["proven"])
        await button(page, "Show all").click()
        await page.get_by_label("Only in the state").select_option("Needs you")
        await expect(page.get_by_role("listitem")).to_have_count(4)
        await button(page, "Show all").click()

        await page.get_by_label("All that passed").check()
        await expect(page.get_by_label(f"Select {cheat.id}")).not_to_be_checked()
        Path(fee.worktree, "unseen").touch()
        await button(page, "Land 2 changes on main").click()
        await expect(page.get_by_role("alert")).to_contain_text(f"{fee.id} is left")
        await expect(
            page.get_by_role("region", name="Landing queue").get_by_role("listitem")
        ).to_contain_text([tax.id])


TOOLS = """---
description: Tests
tools:
  # To read.
  - grep  # Fast.
  - glob
  # To look closer.
  - read_file
  # The end.
---
Test.
"""


async def test_an_agents_form_shows_what_it_has_and_saves_only_what_was_changed(fresh, tmp_path, model):
    blitz, other = fresh, tmp_path / "other"
    (other / ".agents/agents").mkdir(parents=True)
    (file := other / ".agents/agents/tester.md").write_text(TOOLS)
    blitz.agent("tester", "description: Not this one", own=False)
    blitz.agent("wide", "tools: [workspace]")
    blitz.agent("heir", "tools: inherit")
    broken = blitz.agent("broken", "max_turns: many")
    model.script(say("Done."))
    await blitz.cli("daemon", "start")
    await blitz.run(caller=Caller(directory=str(other), env=blitz.caller.env))

    async with open_page(blitz, "agents") as page:

        async def open_agent(name):
            await page.get_by_role("link", name=name, exact=True).click()
            await page.get_by_text("Advanced").click()

        def tool(name):
            return page.get_by_role("checkbox", name=name, exact=True)

        for name in ("heir", "wide"):
            await open_agent(name)
            await expect(tool("run_shell_command")).to_be_checked()
            await tool("run_shell_command").uncheck()
            await expect(tool("create_file")).to_be_checked()
            await button(page, "Discard edits").click()
            await page.get_by_role("link", name="All agents").click()

        await page.get_by_role("link", name="Mend broken").click()
        await page.get_by_role("textbox").fill("---\nmax_turns: 3\n---\nCafé.\n")
        await button(page, "Save").click()
        await expect(box(page, "Instructions")).to_have_value("Café.")
        assert "max_turns: 3" in broken.read_text()
        await page.get_by_role("link", name="All agents").click()

        await page.get_by_label("Workspace").select_option(str(other))
        await page.get_by_role("link", name="tester").click()
        await page.reload()
        await expect(box(page, "Description")).to_have_value("Tests")
        await page.get_by_text("Advanced").click()
        await tool("glob").uncheck()
        model_box = page.get_by_role("combobox", name="Model", exact=True)
        for unknown in ("nonsense", "nowhere/m"):
            await model_box.fill(unknown)
            await button(page, "Save").click()
            await expect(page.locator(".field").filter(has=model_box).get_by_role("alert")).to_contain_text(
                unknown.split("/")[0]
            )
        await model_box.fill("")
        await button(page, "Save").click()
        await expect(page.get_by_text("Saved.")).to_be_visible()
    assert file.read_text() == TOOLS.replace("  - glob\n", "")


async def test_rounded_costs_add_up_to_their_total(fresh, model):
    prices = (f'[pricing."test/{name}"]\ninput_per_mtok = 0\noutput_per_mtok = 14_000' for name in "abc")
    fresh.configure("\n".join(prices))
    model.respond(lambda request: say("Done.").with_usage(1, 1))
    await fresh.cli("daemon", "start")
    for name in "abc":
        await fresh.run(model=f"test/{name}")
    async with open_page(fresh, "spend") as page:
        await expect(page.get_by_role("group", name="Last 30 days")).to_contain_text("$0.04")
        await expect(page.get_by_role("table", name="By model").locator(".cost")).to_have_text(
            ["$0.02", "$0.01", "$0.01"]
        )


async def test_a_message_begun_before_a_question_does_not_answer_it_and_merge_opens_the_review(
    blitz, shop, model
):
    asked = asyncio.Event()
    model.script(held(call("ask_user_question", question="Drop the table?"), asked), say("Kept."))
    run = await shop.start("touch a", check=None)
    async with open_page(blitz, f"runs/{run.id}") as page:
        await box(page, "Your message").fill("yes, and use tabs")
        asked.set()
        await page.reload()
        await expect(page.get_by_text("it is no answer")).to_be_visible()
        await box(page, "Your message").press("Enter")
        await expect(page.get_by_text("Not read yet")).to_be_visible()
        await button(page, "Decline").click()
        await expect(page.get_by_text("Kept.")).to_be_visible()
        await box(page, "Your message").fill("/merge")
        await box(page, "Your message").press("Enter")
        await expect(page.get_by_role("heading", name=f"Review {run.id}")).to_be_visible()


async def test_a_reply_never_shows_beside_its_own_draft(blitz, model):
    finished = asyncio.Event()
    model.script(Reply("Kept.", end_gate=finished))
    run = await blitz.start("Go")
    async with open_page(blitz, f"runs/{run.id}") as page:
        await expect(page.get_by_text("Kept.")).to_be_visible()
        # With no next frame, the run's end renders the view while the log's news still waits.
        await page.evaluate("() => { window.requestAnimationFrame = () => 1; }")
        finished.set()
        await expect(button(page, "Stop")).to_be_hidden()
        assert await page.get_by_text("Kept.").count() == 1
