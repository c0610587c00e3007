import asyncio
import subprocess

import pytest
from playwright.async_api import expect

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check
from tests.support.model_server import call, hang, held, say
from tests.support.page import open_page

pytestmark = pytest.mark.page

# The first two lines show in the diff as a file's names would.
WRITE = r"""printf '++ new\n' > cart; mv notes 'nötes "1"'; printf '\0' > logo; seq 1500 > test_cart.py"""
LONG = "A step.\n\n" * 20 + "Kept both."


async def test_attempts_are_compared_and_one_is_merged_after_its_conflict_is_resolved(blitz, model):
    blitz.write("cart", "-- old\n")
    blitz.write("notes", "Notes\n")
    blitz.commit_all()

    def git(*args):
        return subprocess.check_output(
            ["git", *args], cwd=blitz.workspace, env=blitz.installation.env, text=True
        )

    def respond(request):
        is_over = request.results or "RANKING" in request.text
        return say("Done.") if is_over else call("run_shell_command", command=WRITE)

    model.respond(respond)
    run = await blitz.run("Fix the cart", best_of=2, check=Check(command="grep new cart && ! ls broken"))
    best, other = run.attempts
    blitz.write("cart", "mine\n")
    blitz.commit_all()

    async with open_page(blitz, f"review/{run.id}") as page:
        first, second = (page.get_by_role("article", name=each.task) for each in run.attempts)
        worktree, changes = (page.get_by_role("region", name=name) for name in ("Worktree", "Changes"))
        merge, alert, status = (
            page.get_by_role("button", name="Merge"),
            page.get_by_role("alert"),
            page.get_by_role("status"),
        )
        await expect(first).to_contain_text("Rank 1")
        await expect(second).to_contain_text(f"{other.total_files} files +{other.added} -{other.removed}")
        await expect(page.get_by_role("region", name="Result")).to_contain_text("passed")
        await expect(page.get_by_text("It changed 1 test file: test_cart.py")).to_be_visible()
        cart, logo, renamed, long = (changes.get_by_role("group").nth(index) for index in range(4))
        await expect(cart.locator("[data-old='1']")).to_have_text("--- old")
        await expect(cart.locator("[data-new='1']")).to_have_text("+++ new")
        await expect(logo).to_contain_text("binary")
        await expect(renamed).to_contain_text('notes → nötes "1"')
        await changes.get_by_role("button", name="test_cart.py").click()
        await expect(long.locator("summary")).to_be_focused()
        await long.get_by_role("button", name="Show more lines (501 left)").click()
        await expect(long.locator("[data-new='1500']")).to_have_text("+1500")

        await second.get_by_role("button").click()
        await expect(worktree.get_by_role("heading")).to_have_text(other.checkout.name)
        await worktree.get_by_role("button", name="Remove").click()
        await expect(alert).to_contain_text("has work that is not merged")
        await alert.get_by_role("button", name="Remove anyway").click()
        await expect(second).to_contain_text("removed")
        git(*(await status.get_by_role("code").inner_text()).split()[1:])
        assert git("show", f"{other.checkout.name}:cart") == "++ new\n"

        await first.get_by_role("button").click()
        await merge.click()
        await expect(alert).to_contain_text("in cart. Nothing changed.")
        assert blitz.read("cart") == "mine\n"
        seen = asyncio.Event()
        model.script(call("run_shell_command", command="echo mine and new > cart"), held(say(LONG), seen))
        await alert.get_by_role("button", name="Have the agent resolve it").click()
        await expect(cart).to_contain_text("+mine and new")
        await expect(worktree).to_contain_text("is still working here")
        await expect(merge).to_be_disabled()
        seen.set()
        await page.get_by_role("button", name="Show all").click()
        await page.get_by_role("button", name="Show less").scroll_into_view_if_needed()
        await expect(page.get_by_text("Kept both.")).to_be_in_viewport()

        blitz.write("broken", "")
        blitz.commit_all()
        await merge.click()
        await expect(alert).to_contain_text(f"fails once {best.checkout.name} is merged")
        git("mv", "broken", "mended")
        blitz.commit_all()
        before = git("rev-parse", "HEAD")
        await page.get_by_label("Squash").check()
        await merge.click()
        await expect(status).to_contain_text("passed on the merged tree")
        assert (blitz.read("cart"), git("log", "-1", "--format=%P")) == ("mine and new\n", before)
        await expect(merge).to_have_count(0)
        await worktree.get_by_role("button", name="Remove").click()
        await expect(first).to_contain_text("removed")
    assert len(git("worktree", "list").splitlines()) == 1


async def test_a_worktree_with_only_ignored_files_is_not_called_empty_and_can_be_removed(blitz, model):
    blitz.write(".gitignore", "out/\n")
    blitz.commit_all()
    model.script(call("create_file", path="out/report.md", content="Found."), say("Done."))
    run = await blitz.run(worktree=NewWorktree(name="report"))

    async with open_page(blitz, f"review/{run.id}") as page:
        worktree = page.get_by_role("region", name="Worktree")
        await expect(worktree).to_contain_text("out/report.md")
        await worktree.get_by_role("button", name="Remove").click()
        await page.get_by_role("button", name="Remove anyway").click()
        await expect(page.get_by_role("status")).to_contain_text("refs/blitz/removed/report")


async def test_merging_work_that_failed_its_check_is_refused(blitz, model):
    blitz.write("cart", "old\n")
    blitz.commit_all()
    model.script(call("run_shell_command", command="echo new > cart"), say("Done."))
    run = await blitz.run(worktree=NewWorktree(name="bad"), check=Check(command="ls absent", attempts=0))

    async with open_page(blitz, f"review/{run.id}") as page:
        await page.get_by_role("button", name="Merge").click()
        await expect(page.get_by_role("alert").filter(has_text="ls absent fails")).to_contain_text(
            "blitz worktrees merge bad --force"
        )
    assert blitz.read("cart") == "old\n"


async def test_a_stopped_best_of_run_can_be_resumed(blitz, model):
    blitz.write("cart", "old\n")
    blitz.commit_all()
    model.respond(lambda request: hang())
    run = await blitz.start(best_of=2)
    await model.until_requests(2)
    await blitz.stop(run.id)
    model.respond(lambda request: say("Done."))

    async with open_page(blitz, f"runs/{run.id}") as page:
        await page.get_by_role("button", name="Resume").click()
        await expect(page.get_by_role("status", name="State")).to_have_text("done, no changes")
