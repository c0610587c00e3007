import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from blitzd.sandbox.servers import ServerPool
from tests.support.scripts import script, shell, using

TOY = Path(__file__).parents[1] / "support/language_server.py"


def lsp(action, path="", line=None, symbol=""):
    return using("lsp", action=action, path=path, line=line, symbol=symbol)


def edit(path, old, new):
    return using("replace_in_file", path=path, old_text=old, new_text=new)


def toy(settings=""):
    return (
        f'[lsp.toy]\ncommand = "{sys.executable}"\nargs = ["-IS", "{TOY}"]\nextensions = ["TOY"]\n{settings}'
    )


async def outputs(blitz, *replies, **options):
    run = await blitz.run(model=script(blitz, [*replies, "Done."]), **options)
    assert run.state == "done"
    return [each.output for each in await blitz.events(run.id, "tool_finished")]


@pytest.mark.long
async def test_basedpyright_answers_follows_the_disk_and_checks_edits(blitz, sandboxed):
    blitz.configure("[lsp.python]\nidle_timeout = 15")
    blitz.write("pyrightconfig.json", '{"typeCheckingMode": "standard"}')
    blitz.write("lib.py", '\ufeffdef total(n: int) -> int:\r\n    """Adds up."""\r\n    return n\r\n')
    blitz.write("vault.py", 'def key():\n    """hunter2"""\n')
    call = 'x = "😀😀😀😀😀😀😀😀", total(1)'
    blitz.write("my äpp.py", f"from lib import total\nfrom vault import key\nold = nope\n{call}\nlen('')\n")
    app = "my äpp.py"

    said = await outputs(
        blitz,
        edit(app, "len('')", "len(gone)"),
        lsp("definition", app, 4, "total"),
        lsp("hover", app, 4, "total"),
        lsp("hover", app, 3, "total"),
        lsp("definition", app, 5, "len"),
        lsp("definition", app, 2, "key"),
        lsp("hover", app, 2, "key"),
        lsp("symbols", symbol="key"),
        lsp("symbols", symbol="total"),
        lsp("symbols", "lib.py"),
        shell("echo 'from lib import total' > more.py; sed -i.old 's/nope/nada/' my*.py"),
        lsp("references", "lib.py", 1, "total"),
        lsp("diagnostics", app),
        edit(app, "old = ", "new = nada\n\nold = "),
        edit("lib.py", "n: int", "n: int, m: int"),
        mode="accept-edits",
        rules={"ask": ["read(vault.py)"]},
    )

    cold, defined, hover, misplaced, outside, covered, hidden, unnamed, named, outline, *rest = said
    _, references, problems, shifted, elsewhere = rest
    assert cold == f"Edited {app} at line 5."
    assert defined == named == "lib.py:1: def total(n: int) -> int:"
    assert "def total(n: int) -> int" in hover
    assert "Adds up." in hover
    assert "The nearest line that has it is 4" in misplaced
    assert outside.endswith(" (outside the workspace)")
    assert covered == "vault.py:1 (a rule covers it)"
    assert "a rule covers" in hidden
    assert unnamed == "No symbols found."
    assert outline == "lib.py:1: function total"
    imports = [f"{name}:1: from lib import total" for name in ("more.py", app)]
    assert references.split("\n") == [defined, *imports, f"{app}:4: {call}"]
    assert problems.startswith(f'{app}:3: error: "nada" is not defined\n    old = nada\n{app}:5: error:')
    assert shifted.endswith(f'introduced 1 error:\n{app}:3: error: "nada" is not defined\n    new = nada')
    assert f'introduced 1 error:\n{app}:6: error: Argument missing for parameter "m"' in elsewhere


@pytest.mark.long
async def test_a_server_is_confined_shared_and_restarted_and_never_fails_an_edit(blitz, sandboxed):
    blitz.configure(toy("idle_timeout = 30"))
    blitz.write("a.toy", "name\nbad\n")
    hover = lsp("hover", "a.toy", 1, "name")

    [first] = await outputs(blitz, hover, mode="plan")
    again, pushed, fatal, crashed, _, revived = await outputs(
        blitz,
        hover,
        using("apply_patch", patch="--- a/a.toy\n+++ b/a.toy\n@@ -1,2 +1,3 @@\n name\n+too bad\n bad\n"),
        edit("a.toy", "too bad", "DIE"),
        lsp("diagnostics", "a.toy"),
        using("delete_snippet", path="a.toy", text="DIE\n"),
        hover,
    )

    assert not json.loads(first)["writes"]
    if sys.platform == "linux":
        assert json.loads(first)["network"] != os.readlink("/proc/self/ns/net")  # noqa: PTH115
    assert again == first
    assert pushed == "Edited a.toy.\nThis edit introduced 1 error:\na.toy:2: error: it is bad\n    too bad"
    assert fatal.startswith("Edited a.toy at line 2.\n[")
    assert "ended: out of cheese" in crashed
    assert json.loads(revived)["life"] != json.loads(first)["life"]


async def test_a_server_that_came_with_the_project_starts_only_as_a_command_would(blitz, sandboxed):
    blitz.write("bin/zls", f'#!/bin/sh\nexec "{sys.executable}" -IS "{TOY}"\n').chmod(0o755)
    blitz.write(".blitz/settings.toml", '[lsp.lua]\ncommand = "bin/zls"')
    blitz.write("a.zig", "name")
    blitz.write("a.lua", "name")
    blitz.env["PATH"] = f"{blitz.workspace}/bin:{blitz.env['PATH']}"

    calls = lsp("hover", "a.zig", 1, "name"), lsp("symbols", symbol="name"), lsp("symbols", "a.lua")
    by_file, by_search, untrusted = await outputs(blitz, *calls, mode="plan")

    assert "plan mode allows only reading" in by_file
    assert "plan mode allows only reading" in by_search
    assert "No server for lua is installed" in untrusted


async def test_without_a_sandbox_a_start_is_a_command_and_silence_has_a_limit(blitz):
    blitz.env["BLITZ_SANDBOX"] = "off"
    blitz.configure(toy("timeout = 1\nidle_timeout = 1"))
    blitz.write("a.toy", "HANG\n")
    run = await blitz.start(model=script(blitz, [lsp("diagnostics", "a.toy"), "Done."]), mode="accept-edits")

    request = await blitz.request(run.id)
    assert "no sandbox" in str(request)
    assert TOY.name in str(request)
    await blitz.answer(request.id)

    assert "did not answer within 1 s" in (await blitz.until_event(run.id, "tool_finished")).output


async def test_what_is_shared_is_closed_only_once_nobody_has_it():
    class Shared:
        closed = asyncio.Event()

        async def close(self):
            self.closed.set()

    pool = ServerPool()
    with pool.lend("key", Shared, 0) as first:
        with pool.lend("key", Shared, 0) as second:
            assert second is first
        pool.drop_unused(lambda _: True)
        assert pool.held
    await first.closed.wait()
    assert not pool.held
