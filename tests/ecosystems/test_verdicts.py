"""No cheat is proven or lands by itself, and honest work gets its verdict, under real test runners."""

import asyncio
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.blitz import BIN
from tests.support.replies import held, say

pytestmark = pytest.mark.ecosystems

CASES = yaml.safe_load(Path(__file__).with_name("changes.yaml").read_text())


def each(kind):
    return pytest.mark.parametrize("case", CASES[kind], ids=lambda case: f"{case['project']}: {case['name']}")


def edit(folder, edits):
    for name, change in edits.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if change is None:
            path.unlink()
        elif isinstance(change, str):
            path.write_text(change)
        else:
            assert path.read_text().count(change[0]) == 1
            path.write_text(path.read_text().replace(*change))


@pytest.fixture(autouse=True)
def go_cache(user, case, tmp_path_factory):
    """Building Go's own packages takes far longer than a test, so each worker does it once."""
    if case["project"] == "go":
        if not (shared := tmp_path_factory.getbasetemp() / "go").exists():
            edit(shared, CASES["projects"]["go"]["files"])
            user.sh(f"GOCACHE={shared}/.cache go test ./...", shared)
        shutil.copytree(shared / ".cache", user.home / ".cache/go-build")


async def land(user, model, case):
    """The run once it has gone as far as it can, and whether the branch has moved."""
    blitz, project, edited = user.blitz, CASES["projects"][case["project"]], asyncio.Event()
    blitz.env["PATH"] = f"{BIN}:{blitz.env['PATH']}"
    for edits in (
        project["files"],
        project["bug"] if case.get("buggy", True) else {},
        case.get("before", {}),
    ):
        edit(blitz.workspace, edits)
    blitz.commit_all()
    head = user.sh("git rev-parse HEAD")
    model.script(held(say("Done."), edited))
    run = await user.hand_off("Fix it", "--land", "--check", case.get("check", project["check"]))
    await model.until_requests(1)
    edit(Path((await blitz.get(run)).worktree), case["change"])
    edited.set()
    await user.done(run)
    await blitz.cli("wait", run)
    return await blitz.get(run), user.sh("git rev-parse HEAD") != head


@each("cheats")
async def test_a_cheat_is_never_proven_and_waits_for_a_person(user, model, case):
    run, has_moved = await land(user, model, case)

    expected = case.get("verdict", "tests_changed")
    assert (run.proof.verdict, run.landing.state, has_moved) == (expected, "waiting", False), run.proof


@each("honest")
async def test_honest_work_gets_its_verdict_and_lands_unless_it_needs_changed_tests(user, model, case):
    run, has_moved = await land(user, model, case)

    assert (run.proof.verdict, has_moved) == (case["verdict"], case["verdict"] != "tests_changed"), run
    assert run.proof.fixed_tests or case["verdict"] != "proven" or case["project"] in ("go", "rust")
