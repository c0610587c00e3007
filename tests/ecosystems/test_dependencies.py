"""The main job, through real package managers, with default settings."""

import asyncio
import json

import pytest

from tests.ecosystems.projects import PROJECTS
from tests.support.replies import call, say

pytestmark = pytest.mark.ecosystems

INSTALLED_FILES = """find . ~/.cache/pypoetry/virtualenvs -name .git -prune -o -type f \\( -path '*venv*' -o \
-path '*/virtualenvs/*' -o -path '*/node_modules/*' \\) -exec cksum {} + 2> /dev/null | sort"""


def shell(command, **more):
    return call("run_shell_command", command=command, **more)


def fixes(project):
    return shell(f"sed -i -E 's/(PRICE.*= )1/\\12/' {project.code}")


@pytest.mark.parametrize("name", PROJECTS)
async def test_two_runs_use_what_the_checkout_has_installed_and_both_merge(user, model, name):
    project = user.work_on(name)
    installed = user.sh(INSTALLED_FILES)
    spoil = shell(
        "find . -path '*/tax/index.js' -o -name tax.py | while read -r file; do echo >> \"$file\"; done"
    )
    model.script_by_prompt(
        {
            "one": [
                shell(project.check),
                fixes(project),
                spoil,
                shell("git add -A; git commit -m Fix"),
                say("Done."),
            ],
            "two": [fixes(project), shell("echo 2 > notes"), say("Done.")],
        }
    )

    runs = [await user.hand_off(prompt, "--check", project.check) for prompt in ("one", "two")]
    for run in runs:
        assert "The tests run with" in (await user.done(run)).prepared
    for run in runs:
        await user.merge(run)

    assert "[exit 0]" not in model.asked("one")[1].results[0]
    assert user.sh("git diff --name-only $(git rev-list --max-parents=0 HEAD)").split() == sorted(
        [project.code, "notes"]
    )
    assert (user.sh(INSTALLED_FILES), user.registry.requests) == (installed, [])


@pytest.mark.parametrize("name", [name for name, project in PROJECTS.items() if project.upgrade])
async def test_an_agent_upgrades_a_dependency_and_later_checkouts_get_it(user, model, name):
    project = user.work_on(name)
    installed = user.sh(INSTALLED_FILES)
    model.script(shell(project.upgrade, access="network"), fixes(project), say("Done."))
    check = f"{project.check} > /tmp/said && grep 'rate 20' /tmp/said"
    run = await user.hand_off("upgrade", "--check", check, "--permission-mode", "bypass")
    await user.done(run)
    user.sh("git commit -q --allow-empty -m Meanwhile")

    await user.merge(run)

    assert user.sh(INSTALLED_FILES) == installed
    # The checkout's own copy is now behind its lock file.
    await user.blitz.cli("trust", "--yes")
    model.script(say("Nothing to do."))
    await user.done(await user.hand_off("later", "--check", check, "--check-attempts", "0"))


@pytest.mark.parametrize("name", PROJECTS)
async def test_ordinary_work_is_checked_once_and_its_worktree_is_pruned(user, model, name):
    project = user.work_on(name)
    model.script(shell(project.check), fixes(project), shell(project.check), say("Done."))
    run = await user.done(await user.hand_off("fix", "--check", f"pwd; {project.check}"))

    assert run.worktree in (await user.blitz.events(run.id, "command_finished"))[-1].output
    await user.merge(run.id)
    assert (await user.blitz.cli("worktrees", "prune")).out == "Removed fix (merged).\n"


@pytest.mark.parametrize("name", ["uv", "npm"])
async def test_a_package_that_is_patched_in_place_does_not_pass_the_check(user, model, name):
    project = user.work_on(name)
    # With nothing installed in the checkout, the worktree's own packages are the only ones to copy.
    user.sh(f"rm -rf {project.installed}")
    package = "$(find . -path '*/tax/index.js' -o -name tax.py)"
    model.script(fixes(project), shell(f"(echo; echo '\"patched\"') >> {package}"), say("Done."))
    check = f"{project.check} && grep patched {package}"

    run = await user.blitz.end(await user.hand_off("fix", "--check", check, "--check-attempts", "0"))

    assert (run.reason, "would not merge" in run.error) == ("check", True), run.error


@pytest.mark.parametrize("name", ["uv", "npm", "pnpm", "yarn", "yarn berry", "bun"])
async def test_with_nothing_installed_the_managers_cache_is_enough(user, model, name):
    project = user.work_on(name)
    user.sh(f"rm -rf {project.installed}")
    model.script(fixes(project), say("Done."))

    run = await user.done(await user.hand_off("fix", "--check", project.check))

    assert ("installed the packages" in run.prepared, user.registry.requests) == (True, [])


@pytest.mark.parametrize(
    "name", ["uv", "virtualenv", "pip install .", "poetry", "npm", "pnpm", "cargo", "go"]
)
async def test_an_install_that_needs_the_network_asks_once_for_the_project(user, model, name):
    project, blitz = user.work_on(name), user.blitz
    user.sh(f"rm -rf {project.installed} ~/.cache ~/.npm ~/.local")
    model.respond(lambda request: say("Done.") if request.results else fixes(project))
    runs = [await user.hand_off(prompt, "--check", project.check) for prompt in ("one", "two")]
    await asyncio.gather(*(blitz.until(run, "waiting") for run in runs))

    [request] = (await blitz.cli("inbox", "--json")).json
    assert (model.requests, user.registry.requests) == ([], [])
    await blitz.cli("approve", request["id"])

    for run in (*runs, await user.hand_off("three", "--check", project.check)):
        await user.done(run)
    user.sh("git commit -q --allow-empty -m Meanwhile")
    await user.merge(runs[0])
    assert user.sh("git diff --name-only HEAD~") == project.code


@pytest.mark.parametrize("name", ["uv", "npm"])
async def test_an_install_that_fails_behind_a_pipe_still_gets_its_note(user, model, name):
    project = user.work_on(name)
    # A name that only a resolver could place, as a real registry's is. The sandbox has none.
    away = "UV_DEFAULT_INDEX=http://registry.invalid npm_config_registry=http://registry.invalid"
    model.script(shell(f"{away} {project.upgrade} 2>&1 | tail"), say("No network."))

    await user.done(await user.hand_off("upgrade"))

    assert 'access: "network".]\n[exit 0]' in model.requests[1].results[0]


async def test_a_link_to_the_checkouts_packages_is_not_committed(user, model):
    project = user.work_on("npm")
    link = f"rm -r node_modules; ln -s '{user.blitz.workspace}/node_modules'; git add -A; git commit -m Fix"
    model.script(fixes(project), shell(link), say("Done."))
    run = await user.hand_off("fix", "--check", "auto")
    await user.done(run)

    await user.merge(run)

    assert user.sh("git show --name-only --format= HEAD") == "index.js"
    assert json.loads((await user.blitz.cli("show", run, "--json")).out)["check"]["command"] == "npm test"


@pytest.mark.parametrize(
    ("name", "check", "missing"),
    [
        ("uv", "uv run --frozen no-such-runner -q", "no-such-runner"),
        ("uv", ".venv/bin/python -m pytest", "pytest"),
    ],
)
async def test_a_check_whose_runner_lacks_the_program_fails_as_setup(user, model, name, check, missing):
    user.work_on(name)

    run = await user.blitz.end(await user.hand_off("fix", "--check", check))

    assert (run.reason, f"{missing} is not found" in run.error, model.requests) == ("setup", True, [])
