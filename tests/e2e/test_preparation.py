"""What is settled before a run's first call to the model: its check, and its worktree's packages."""

import asyncio
import json
from pathlib import Path

import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check
from tests.support.replies import call, delegate, say

# Its cache is empty.
NPM = """#!/bin/sh
case "$*" in
    *--offline) exit 1;;
    ci) mkdir -p node_modules/tax;;
    test) test -d node_modules/tax;;
esac
"""


@pytest.fixture
def npm_project(blitz, tmp_path, sandboxed):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/npm").write_text(NPM)
    (tmp_path / "bin/npm").chmod(0o755)
    blitz.env["PATH"] = f"{tmp_path}/bin:{blitz.env['PATH']}"
    blitz.write("package.json", json.dumps({"scripts": {"test": "true"}, "dependencies": {"tax": "1"}}))
    blitz.write("package-lock.json", "{}")
    blitz.commit_all()


@pytest.mark.parametrize(
    "check", ["no-such-runner -k 'for' edge-case", "cd . && true && CI=1 no-such-runner | tail"]
)
async def test_a_check_that_cannot_start_fails_before_any_model_call(blitz, model, check):
    run = await blitz.run(check=Check(command=check))

    assert (run.state, run.reason, model.requests) == ("failed", "setup", [])
    assert "no-such-runner is not found" in run.error


@pytest.mark.parametrize(
    "check",
    [
        "./greet.sh",
        "no-such-runner || true",
        "cp greet.sh built && ./built",
        "cd .git && cd .. && ./greet.sh",
    ],
)
async def test_a_check_may_run_what_is_yet_to_be_made(blitz, model, check):
    model.script(call("run_shell_command", command="echo true > greet.sh; chmod +x greet.sh"), say("Done."))

    assert (await blitz.run("write greet.sh", check=Check(command=check))).state == "done"


@pytest.mark.long
async def test_the_default_check_is_of_one_workspace_and_a_projects_takes_trust(blitz, model, tmp_path):
    model.respond(lambda _: say("Done."))
    blitz.write(".blitz/settings.toml", "[checks]\ncommand = 'true projects'")

    async def check(*flags, **options):
        return ((await blitz.cli("--json", *flags, "go", **options)).json["check"] or {}).get("command")

    assert await check() is None
    await blitz.cli("trust", "--yes")
    assert await check() == "true projects"
    for key in ("checks.command", "worktrees.setup"):
        await blitz.cli("config", "set", key, "true mine")
        assert (await blitz.cli("config", "get", key, cwd=tmp_path)).out.strip() == ""
    assert [await check(), await check("--check", "none")] == ["true mine", None]
    await blitz.cli("config", "unset", "checks.command")
    assert await check() == "true projects"


async def test_auto_says_which_check_it_chose(blitz, model):
    assert "found no test command" in (await blitz.cli("--check", "auto", "go")).err
    blitz.write("Makefile", "test:\n\ttrue\n")
    model.script(say("Done."))

    finished = await blitz.cli("--check", "auto", "go")

    assert (finished.code, "The check is `make test`" in finished.err) == (0, True)


@pytest.mark.long
async def test_a_task_and_each_attempt_get_the_packages_and_the_model_is_told(blitz, model, npm_project):
    blitz.write("node_modules/tax/index.js", "")
    blitz.agent("apart", "isolation: worktree")
    model.script(delegate("job", "apart"))
    model.respond(lambda _: say("Done."))

    parent = await blitz.run()
    run = await blitz.run(best_of=2, check=Check(command="npm test"))

    made = [task for each in (parent, run) for task in await blitz.tasks(each.id) if task.worktree]
    assert [Path(task.worktree, "node_modules/tax/index.js").exists() for task in made] == [True] * 3
    assert "Blitz copied node_modules (npm). The tests run with `npm test`." in model.asked("job")[0].text
    assert "copied node_modules" in (await blitz.cli("show", made[0].id)).out
    assert [each.added for each in run.attempts] == [0, 0]


@pytest.mark.long
async def test_the_person_who_hands_work_off_is_asked_about_the_network_once(
    blitz, model, npm_project, terminal
):
    model.respond(lambda _: say("Done."))
    handing_off = terminal("--bg", "--worktree", "--check", "npm test", "go")
    await handing_off.expect("$ npm ci", "Allow it?")

    handing_off.type("y\r")

    assert await handing_off.exit_code() == 0
    run = await blitz.run(worktree=NewWorktree(), mode=None, check=Check(command="npm test"))
    assert (run.state, await blitz.events(run.id, "request_opened")) == ("done", [])


@pytest.mark.long
async def test_a_no_fails_only_a_run_whose_check_needs_the_packages_and_trust_is_a_yes(
    blitz, model, npm_project
):
    model.respond(lambda _: say("Done."))
    options = {"worktree": NewWorktree(), "mode": None}
    checked, plain = await asyncio.gather(
        blitz.run(**options, no_input=True, check=Check(command="npm test")),
        blitz.run(**options, no_input=True),
    )
    assert (checked.reason, "blitz trust" in checked.error) == ("setup", True)
    assert (plain.state, "Missing: the packages" in model.requests[0].text) == ("done", True)

    waiting = await blitz.start(**options)
    await blitz.request(waiting.id)
    await blitz.cli("trust", "--yes")

    assert "installed the packages" in (await blitz.end(waiting.id)).prepared
