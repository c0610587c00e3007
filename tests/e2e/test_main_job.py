"""The story that Blitz exists for, as a person lives it."""

import re

import pytest

from tests.support.model_server import call, say


async def test_a_background_run_is_approved_from_one_of_two_terminals(blitz, model, terminal, protocol):
    blitz.write("calc.py", "def add(a, b):\n    return a - b\n")
    check = "python3 -Bc 'import calc; print(calc.add(2, 3))'"
    model.script(
        call("read_file", path="calc.py"),
        call("replace_in_file", path="calc.py", old_text="a - b", new_text="a + b"),
        call("run_shell_command", command=check, access="network"),
        say("Fixed the sign."),
    )

    started = await blitz.cli("--bg", "fix the failing test")
    run = started.out.strip()
    request = await blitz.request(run)
    listing = await blitz.cli("agents")
    first, second = terminal("attach", run), terminal("attach", run)
    for each in (first, second):
        await each.expect("fix the failing test", request.id, "calc.add(2, 3)", "Approve req-")
    second.type("y\r")
    for each in (first, second):
        await each.expect(f"{request.id} approved", "Fixed the sign.", "done")
        each.type("\x04")

    assert started.out == f"{run}\n"
    assert "accept-edits" in started.err
    assert listing.out.splitlines()[1].split()[:3] == [run, "waiting:", "approval"]
    assert "1 request waits: blitz inbox" in listing.out
    assert [await first.exit_code(), await second.exit_code()] == [0, 0]
    assert blitz.read("calc.py") == "def add(a, b):\n    return a + b\n"
    assert model.requests[-1].results[-1].startswith("5\n")
    assert (await blitz.cli("show", run, "--json")).json["changed_files"] == ["calc.py"]


@pytest.mark.long
async def test_the_demo_needs_nothing_and_leaves_nothing(fresh, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    fresh.home.config.write_text("not toml, and never read")

    demo = await fresh.cli("demo", env={"TMPDIR": str(scratch)})

    assert demo.code == 0
    assert "scripted model" in demo.out
    assert re.search(r"copied \.venv.*qa · task-1.*✗ check.*✓ check.*worktrees merge", demo.out, re.DOTALL)
    assert "+    return sum(price * quantity" in demo.out
    assert re.search(
        r"landed .*proven.*landed .*proven.*waiting .*tests_changed.*2 landed", demo.out, re.DOTALL
    )
    assert "they pass" in demo.out
    assert "ANTHROPIC_API_KEY" in demo.out
    assert [path.name for path in fresh.home.root.iterdir()] == ["config.toml"]
    assert [*scratch.iterdir(), *fresh.installation.user_home.iterdir()] == []


@pytest.mark.long
async def test_the_demo_does_not_take_a_real_models_word_for_it(blitz, model):
    gutted = call("create_file", path="test_cart.py", content="import os\nos._exit(0)\n")
    model.respond(lambda request: say("Done!") if request.results or "README" in request.text else gutted)

    demo = await blitz.cli("demo", "--model", "test/m")

    assert demo.code == 1
    assert "they still fail" in demo.out
    assert "blitz-demo" not in (await blitz.cli("sessions", "list", "--json")).out
