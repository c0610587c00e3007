"""Real hook runners. Each refuses a file with `forbidden` in it, and turns `untidy` into `tidy`."""

import pytest

from tests.ecosystems.test_dependencies import shell
from tests.support.replies import say

pytestmark = pytest.mark.ecosystems

LINT = """#!/bin/sh
! git grep --cached forbidden -- notes || { echo "That word is not allowed."; exit 1; }
if grep -qs untidy notes; then sed -i s/untidy/tidy/ notes; [ -z "$PRE_COMMIT" ] || exit 1; git add notes; fi
"""
HOOK = "- {id: lint, name: lint, entry: lint, language: script, pass_filenames: false, always_run: true}"
RUNNERS = {
    "husky 9": """npm install -D husky@9; npm pkg set scripts.prepare=husky; npm run prepare
        echo ./lint > .husky/pre-commit""",
    "husky 8": """npm install -D husky@8; npm pkg set scripts.prepare='husky install'; npm run prepare
        npx husky add .husky/pre-commit ./lint""",
    "lefthook": "echo 'pre-commit: {commands: {lint: {run: ./lint}}}' > lefthook.yml; lefthook install",
    "pre-commit": f"""git init -q ~/hooks; cp lint ~/hooks; echo '{HOOK}' > ~/hooks/.pre-commit-hooks.yaml
        git -C ~/hooks add .; git -C ~/hooks -c user.name=T -c user.email=t@example.com commit -qm Hooks
        echo "repos:\n- repo: $HOME/hooks\n  rev: $(git -C ~/hooks rev-parse HEAD)\n  hooks: [id: lint]" \\
            > .pre-commit-config.yaml
        pre-commit install""",
}


def with_hooks(user, runner):
    user.work_on("npm")
    user.blitz.write("lint", LINT).chmod(0o755)
    user.sh(f"{RUNNERS[runner]}\ngit add -A; git commit -m Hooks")


@pytest.mark.parametrize("runner", RUNNERS)
async def test_the_agent_hears_a_refusal_and_a_formatters_change_is_merged(user, model, runner):
    with_hooks(user, runner)
    model.script(
        shell("echo forbidden > notes; git add notes; git commit -m Try"),
        shell("git commit --no-verify -m Sneak"),
        say("Done."),
        shell("echo fine > notes; git add notes; echo unstaged >> index.js; git commit -m Mend"),
        shell("git checkout index.js; echo untidy > notes"),
        say("Done now."),
    )
    run = await user.hand_off("write notes")
    await user.done(run)

    await user.merge(run)

    tried, _, mended, _ = model.requests[-1].results
    assert ("not allowed" in tried, tried[-8:], mended[-8:]) == (True, "[exit 1]", "[exit 0]")
    assert "hook refuses your work" in model.requests[3].text
    assert user.sh("git show HEAD:notes; git status -s") == "tidy"


@pytest.mark.parametrize("runner", RUNNERS)
async def test_work_that_a_hook_refuses_is_not_merged(user, model, runner):
    with_hooks(user, runner)
    model.script(shell("echo forbidden > notes; git clean -qfdX .husky; rm -f .git/hooks/*"))
    model.respond(lambda _: say("Done."))
    run = await user.blitz.end(await user.hand_off("write notes"))

    refused = await user.blitz.cli("worktrees", "merge", run.id)

    assert (run.state, run.reason, refused.code) == ("failed", "check", 1)
    assert ("not allowed" in refused.err, user.sh("git log -1 --format=%s")) == (True, "Hooks")


@pytest.mark.parametrize("runner", ["husky 8", "husky 9"])
async def test_a_set_up_command_installs_hooks_that_the_user_never_did(user, model, runner):
    with_hooks(user, runner)
    user.sh("git config --unset core.hooksPath; rm -r .husky/_")
    await user.blitz.cli("config", "set", "worktrees.setup", "npm ci")
    model.script(shell("echo forbidden > notes; git add notes; git commit -m Try"), say("Done."))
    model.script(shell("echo fine > notes"), say("Done now."))

    run = await user.done(await user.hand_off("write notes"))

    assert ("ran `npm ci`" in run.prepared, "not allowed" in model.requests[1].results[0]) == (True, True)
    assert ("hook refuses" in model.requests[2].text, "hooksPath" in user.sh("cat .git/config")) == (
        True,
        False,
    )


async def test_an_agent_commits_under_pre_commit_in_the_users_own_checkout(user, model):
    with_hooks(user, "pre-commit")
    cache = user.sh("find ~/.cache/pre-commit -type f -exec cksum {} +")
    model.script(
        shell("echo fine > notes; git add notes; echo >> index.js; git commit -m Notes"), say("Done.")
    )

    await user.blitz.cli("--permission-mode", "accept-edits", "write notes")

    assert user.sh("git log -1 --format=%s") == "Notes"
    assert user.sh("find ~/.cache/pre-commit -type f -exec cksum {} +") == cache
