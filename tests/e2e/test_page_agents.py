import pytest
from playwright.async_api import expect

from blitz.words import READING_TOOLS
from tests.support.page import open_page

pytestmark = pytest.mark.page

TESTER = (
    "---\n# Keep me.\ndescription: Tests\ntools: [grep]  # Enough.\nteam: shop\neffort: low\n---\nTest.\n"
)


async def test_agents_are_added_and_edited_and_the_rest_of_a_file_stays(fresh):
    blitz = fresh
    blitz.write(".agents/agents/tester.md", TESTER)
    blitz.write(".agents/agents/broken.md", "---\nmax_turns: many\n---\n")
    blitz.write(
        ".agents/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Ships <b>it</b>\n---\nGo.\n"
    )
    blitz.write(".agents/workers/flaky.md", "---\nschedule: 0 3 * * *\ndescription: Finds flakes\n---\nGo.\n")
    await blitz.cli("permissions", "add", "deny", "read(.env)")
    tester, added = (blitz.workspace / f".agents/agents/{name}.md" for name in ("tester", "scout"))
    async with open_page(blitz, "agents") as page:

        def field(label, role="textbox"):
            return page.get_by_role(role, name=label, exact=True)

        await expect(page.get_by_text("bad max_turns")).to_contain_text("broken.md:2")
        for tab, text in {"Skills": "Ships <b>it</b>", "Rules": "read(.env)", "Workers": "flakes"}.items():
            await field(tab, "button").click()
            await expect(page.get_by_role("listitem").filter(has_text=text)).to_be_visible()

        await field("New agent", "link").click()
        await field("Name").fill("scout")
        await field("Kept in", "combobox").select_option("project")
        await field("Instructions").fill("Look around.")
        await page.get_by_text("Advanced").click()
        await field("Max turns").fill("lots")
        await field("Create", "button").click()
        await expect(page.get_by_role("alert")).to_contain_text("valid integer")
        assert not added.exists()
        await field("Max turns").fill("80")
        await field("Max turns").press("Enter")
        await expect(page.get_by_text("held back max_turns")).to_contain_text("blitz trust")
        assert all(text in added.read_text() for text in ("max_turns: 80", "Look around.", *READING_TOOLS))

        await page.get_by_role("link", name="All agents").click()
        await field("The project's", "region").get_by_role("link", name="tester").click()
        await field("Description").fill("Tests: all of it")
        await page.get_by_role("link", name="All agents").click()
        await page.get_by_text("Not saved yet, in").get_by_role("link").click()
        await page.get_by_text("Advanced").click()
        await expect(page.get_by_text("team: shop")).to_be_visible()
        await field("glob", "checkbox").check()
        await field("Effort", "combobox").select_option("")
        tester.write_text(TESTER.replace("Test.", "Test well."))
        await field("Save", "button").click()
        await expect(field("Instructions")).to_have_value("Test well.")
        await expect(page.get_by_role("alert")).to_contain_text("has changed since")
        await field("Save my edits anyway", "button").click()
        await expect(page.get_by_role("status")).to_contain_text("Saved.")
        assert tester.read_text() == (
            "---\n# Keep me.\ndescription: 'Tests: all of it'\ntools: [grep, glob] # Enough.\nteam: shop\n"
            "---\nTest well.\n"
        )
        # As after a save whose answer was lost.
        await field("Instructions").fill("Test more.")
        tester.write_text(tester.read_text().replace("well", "more"))
        await field("Save", "button").click()
        await expect(field("Discard edits", "button")).to_have_count(0)
        await expect(page.get_by_role("alert")).to_have_count(0)

        await page.get_by_role("link", name="All agents").click()
        await field("qa", "link").click()
        await expect(field("Instructions")).not_to_be_editable()
        instructions = await field("Instructions").input_value()
        await field("Make a copy", "link").click()
        await field("Create", "button").click()
        await expect(field("my-qa", "heading")).to_be_visible()
        await expect(field("Instructions")).to_have_value(instructions)
        await page.get_by_role("link", name="All agents").click()
        await expect(field("Yours", "region")).to_contain_text("my-qa")
