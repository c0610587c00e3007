"""The commits that Blitz makes of an agent's work: their messages, and the project's hooks."""

import subprocess

import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check
from tests.support.replies import call, say

CHAT = "Done! Let me know if you need more!"


@pytest.fixture
def sh(blitz):
    def run(command):
        options = {"cwd": blitz.workspace, "env": blitz.env, "text": True}
        return subprocess.check_output(["bash", "-ec", command], **options).strip()

    run("""git config user.name Test; git config user.email test@example.com
        echo old > cart; git add .; git commit -qm 'feat(cart): add the cart'""")
    return run


def shell(command):
    return call("run_shell_command", command=command)


def hook(blitz, event, script):
    blitz.write(f".git/hooks/{event}", f"#!/bin/sh\n{script}\n").chmod(0o755)


async def test_the_model_describes_each_revision_in_the_projects_style_at_the_runs_cost(blitz, model, sh):
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 0\noutput_per_mtok = 1000')
    written = iter(
        ["fix(cart): round the total\n\nIt lost a cent.", f"Sure!\n\nAdd a tip\n\nTen percent. {CHAT}"]
    )
    model.describe = lambda _: say(next(written)).with_usage(1, 100)
    model.script(shell("echo rounded > cart"), say(CHAT), shell("echo 10 > tip"), say(CHAT))
    run = await blitz.run("fix the total", worktree=NewWorktree())
    await blitz.cli("worktrees", "merge", run.id)
    await blitz.end((await blitz.send(run.id, "now a tip")).id)

    await blitz.cli("worktrees", "merge", run.id)

    assert sh("git log -2 --format=%B").split("\n\n") == [
        *("feat: add a tip", "Ten percent.", "fix(cart): round the total", "It lost a cent.")
    ]
    first, second = (request.text for request in model.message_requests)
    assert ("feat(cart): add the cart" in first, "+rounded" in first) == (True, True)
    assert ("+10" in second, "rounded" in second, "fix the total" in second) == (True, False, False)
    assert (await blitz.get(run.id)).cost_usd == pytest.approx(run.cost_usd + 0.1)


@pytest.mark.long
async def test_with_no_model_the_message_is_plain_and_the_users_own_overrides_it(blitz, model, sh):
    model.script(shell("echo new > cart"), say(CHAT), shell("echo 10 > tip"), say(CHAT))
    first = await blitz.run("Hi! Could you please fix the total? Thanks", worktree=NewWorktree())
    second = await blitz.run("add a tip", worktree=NewWorktree())

    await blitz.cli("worktrees", "merge", first.id)
    assert sh("git log -1 --format=%B") == "fix: fix the total\n\nChange cart."
    assert (await blitz.cli("worktrees", "merge", second.id, "-m", " ")).code == 2
    await blitz.cli("worktrees", "merge", second.id, "-m", "Mine\n\n# Whole")

    assert (sh("git log -1 --format=%B"), len(model.message_requests)) == ("Mine\n\n# Whole", 1)


@pytest.mark.long
async def test_a_message_is_not_written_past_a_cost_cap_nor_from_a_denied_file(blitz, model, sh):
    blitz.configure(
        '[pricing."test/m"]\ninput_per_mtok = 0\noutput_per_mtok = 100\n[permissions]\ndeny = "read(key)"'
    )
    model.script(shell("echo new > cart").with_usage(1, 1), say("Done.").with_usage(1, 900))
    capped = await blitz.run(worktree=NewWorktree(), limits={"max_cost_usd": 0.1})
    assert ((await blitz.cli("worktrees", "merge", capped.id)).code, model.message_requests) == (0, [])

    model.script(shell("echo 10 > tip"), say("Done."))
    run = await blitz.run(worktree=NewWorktree())
    sh(f"echo s3cret > '{run.worktree}/key'")
    await blitz.cli("worktrees", "merge", run.id)

    assert ("+10" in model.message_requests[0].text, "s3cret" in model.message_requests[0].text) == (
        True,
        False,
    )


async def test_a_hooks_refusal_goes_back_and_the_check_sees_what_it_rewrote(blitz, model, sh, sandboxed):
    hook(
        blitz,
        "pre-commit",
        "unset GIT_DIR; ! git diff --cached | grep '^+bad' || exit; "
        "sed -i.bak s/ugly/neat/ cart; rm -f cart.bak; touch ~/ran; :",
    )
    model.script(
        shell("echo bad > cart; git commit -qnam x"), say("Done."), shell("echo ugly > cart"), say("Done.")
    )

    run = await blitz.run(worktree=NewWorktree(), check=Check(command="grep neat cart"))

    assert (run.state, "pre-commit hook refuses" in model.requests[2].text) == ("done", True)
    sh(f"echo bad > '{run.worktree}/tip'")
    refused = await blitz.cli("worktrees", "merge", run.id)
    assert (refused.code, "+bad" in refused.err, sh("cat cart")) == (1, True, "old")
    sh(f"rm '{run.worktree}/tip'")
    await blitz.cli("worktrees", "merge", run.id)
    assert (sh("cat cart"), (blitz.installation.user_home / "ran").exists()) == ("neat", False)


@pytest.mark.long
async def test_commit_msg_judges_the_agents_messages_and_blitzs_and_may_amend_them(
    blitz, model, sh, sandboxed
):
    hook(
        blitz,
        "commit-msg",
        'grep -q SHOP- "$1" || { echo Name a ticket.; exit 1; }; echo "Seen: yes" >> "$1"',
    )
    model.describe = lambda r: say(
        "fix: tip SHOP-2\n\nWhy." if "Name a ticket." in r.text else "fix: the tip"
    )
    model.script(shell("echo new > cart; git commit -qnam cart"), say("Done."))
    model.script(shell("git commit -q --amend -m 'cart SHOP-1'; echo 10 > tip"), say("Done."))
    run = await blitz.run(worktree=NewWorktree())
    assert "Name a ticket." in model.requests[2].text

    assert "Name a ticket." in (await blitz.cli("worktrees", "merge", run.id, "-m", "Mine")).err
    await blitz.cli("worktrees", "merge", run.id)

    assert sh("git log -1 --format=%B") == "fix: tip SHOP-2\n\nWhy.\nSeen: yes"


async def test_the_agent_gets_its_own_stash_back_and_the_branch_is_current_while_it_works(blitz, model, sh):
    sh("echo mine > cart; git stash -q")
    seen = []

    def finish(_):
        seen.append(sh("git show blitz/stash:cart"))
        return say("Done.")

    model.script(shell("echo agent > cart; git stash -q; git stash pop -q; git commit -qam Work"))
    model.respond(finish)
    await blitz.run(worktree=NewWorktree(name="stash"))

    assert (seen, sh("git show stash:cart")) == (["agent"], "mine")
