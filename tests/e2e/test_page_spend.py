"""The page's spend view, and its diagrams."""

import pytest
from playwright.async_api import expect

from tests.support.model_server import call, say
from tests.support.page import open_page

pytestmark = pytest.mark.page

HOSTILE = """%%{init: {"securityLevel": "loose", "imageLabels": true}}%%
flowchart LR
  A["<img src='URL/label' onerror='console.error(1)'>"] --> B["<script>console.error(2)</script>two<br>lines"]
  B --> C@{ img: "URL/shape", label: "far" }
  click A call console.error(3)
  click B "javascript:console.error(4)"
"""


async def test_spend_shows_as_it_happens_and_a_diagram_is_only_a_picture(fresh, model):
    blitz = fresh
    sources = [HOSTILE.replace("URL", model.url), "flowchart LR\n  A --> (", "pie\n" + '"a": 1\n' * 4000]
    question = "".join(f"```mermaid\n{source}\n```\n" for source in sources)
    model.script(say("Done."), call("ask_user_question", question=question, options=["Yes"]))
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 0\noutput_per_mtok = 100_000\n')

    # For much of the day, the browser's date is not the daemon's.
    async with open_page(blitz, "spend", timezone_id="Pacific/Kiritimati") as page:
        await expect(page.get_by_text("No model has been called in the last 30 days")).to_be_visible()
        run = await blitz.run()
        cost = f"${run.cost_usd:.2f}"
        assert run.cost_usd >= 0.01
        await expect(page.get_by_role("group", name="Today")).to_contain_text(cost)
        await expect(page.get_by_role("table", name="By model")).to_contain_text(f"{run.model}{cost}1")
        await expect(page.get_by_role("table", name="By workspace")).to_contain_text(cost)

        await page.get_by_label("Period").select_option("7")
        chart = page.get_by_role("slider", name="Day")
        await expect(chart).to_have_attribute("aria-valuemax", "6")
        await chart.press("End")
        await expect(chart.locator(".readout")).to_contain_text(f"{run.model}{cost}")
        await expect(chart.locator(".picked i")).to_be_visible()
        await chart.press("ArrowLeft")
        await expect(chart.get_by_text("no calls")).to_be_visible()

        await blitz.start(model="test/unpriced")
        await expect(page.get_by_role("group", name="Today")).to_contain_text(f"{cost} + ?")
        await expect(page.get_by_text("1 call to models with no known price")).to_be_visible()
        assert len(page.frames) == 1

        await page.get_by_role("link", name="Board").click()
        picture = page.get_by_role("img", name="Diagram")
        assert await picture.evaluate("img => img.decode().then(() => img.naturalWidth)")
        await picture.click()
        await expect(page.get_by_text("This diagram could not be drawn.")).to_be_visible()
        await expect(page.get_by_text("This diagram is too large to draw.")).to_be_visible()
        [_, frame] = page.frames
        assert await frame.evaluate("origin") == "null"

        light = await picture.get_attribute("src")
        await page.emulate_media(color_scheme="dark")
        await expect(picture).not_to_have_attribute("src", light)
        await page.get_by_role("button", name="Theme: auto").click()
        await expect(picture).to_have_attribute("src", light)
