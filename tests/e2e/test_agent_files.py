import json
from pathlib import Path

import pytest

from tests.support.model_server import call, say

FILE = ".agents/agents/auditor.md"
AUDITOR = "---\ndescription: Audits\ntools: [grep]\n---\nFind faults.\n"
WITH_TOOL = "---\ncustom_tools: [{name: shout, command: tr a-z A-Z}]\n---\nShout.\n"


async def test_create_never_overwrites_and_the_listing_resolves_tools(blitz):
    flags = ["--project", "--description", "Use for: audits", "--tools", "Read,Bash(git diff, git log)"]
    made = await blitz.cli("agent", "create", "auditor", *flags, "--json")
    again = await blitz.cli("agent", "create", "auditor", "--description", "Other")

    listed = {each["name"]: each for each in (await blitz.cli("agent", "list", "--json")).json}

    assert (again.code, listed["auditor"]) == (1, made.json)
    assert (made.json["description"], made.json["commands"]) == ("Use for: audits", ["git diff", "git log"])
    assert made.json["tools"] == ["read_file", "run_shell_command"]
    assert {"todo", "invoke_agent"} <= set(listed["blitz"]["tools"])


async def test_create_asks_on_a_terminal(blitz, terminal):
    person = terminal("agent", "create", "auditor", "--project")
    for question, answer in (("What does it do", "Audits"), ("Its tools", "grep"), ("Its instructions", "")):
        await person.expect(question)
        person.type(f"{answer}\r")

    assert await person.exit_code() == 0
    assert "tools: [grep]" in blitz.read(FILE)


async def test_create_from_a_description_ends_in_the_users_folder(blitz, model, terminal):
    model.script(call("create_file", path=FILE, content=AUDITOR), say("Written."))
    person = terminal("agent", "create", "auditor", "--from", "audits code")
    await person.expect("Find faults")
    await blitz.answer((await blitz.cli("inbox", "--json")).json[0]["id"])

    assert await person.exit_code() == 0
    moved = blitz.home.root / "agents" / "auditor.md"
    assert (moved.read_text(), (blitz.workspace / FILE).exists()) == (AUDITOR, False)
    moved.unlink()


async def test_an_edit_that_would_not_load_is_kept_aside_and_a_good_one_is_saved(blitz, tmp_path):
    blitz.write(FILE, AUDITOR)

    async def edit(text):
        env = {"EDITOR": f"cp {blitz.write('typed', text)}", "TMPDIR": str(tmp_path)}
        return await blitz.cli("agent", "edit", "auditor", env=env)

    refused = await edit(AUDITOR.replace("]", ""))
    assert (refused.code, blitz.read(FILE)) == (2, AUDITOR)
    assert "[grep\n" in Path(refused.err.partition("kept in ")[2].splitlines()[0]).read_text()
    assert ((await edit(f"{AUDITOR}More.")).code, blitz.read(FILE)) == (0, f"{AUDITOR}More.")


@pytest.mark.long
async def test_check_names_the_line_and_watches_for_the_mend(blitz):
    blitz.write(FILE, AUDITOR.replace("]", ""))
    checked = await blitz.cli("agent", "check")
    assert (checked.code, "auditor.md:3: " in checked.out) == (1, True)

    watcher = await blitz.spawn("agent", "check", "--watch", "--json")
    try:
        await watcher.stdout.readline()
        blitz.write(FILE, AUDITOR)
        while json.loads(await watcher.stdout.readline())["checks"][0]["error"]:
            pass
    finally:
        watcher.terminate()
        await watcher.wait()


async def test_a_projects_custom_tool_runs_only_once_trusted_and_history_keeps_each_version(blitz, model):
    blitz.write(".agents/agents/crier.md", WITH_TOOL)
    model.respond(lambda request: say(request.results[-1]) if request.results else call("shout", text="hey"))
    prompt = ["--agent", "crier", "--permission-mode", "bypass", "go"]

    untrusted = await blitz.cli(*prompt)
    shown = await blitz.cli("trust", "--yes")
    blitz.write(".agents/agents/crier.md", f"{WITH_TOOL}Loudly.")
    trusted = await blitz.cli(*prompt)

    assert "no tool 'shout'" in untrusted.out
    assert "blitz trust" in untrusted.err
    assert "tr a-z A-Z" in shown.out
    assert '"HEY"' in trusted.out
    newer, older = (await blitz.cli("agent", "history", "crier", "--json")).json
    assert (newer["current"], older["current"]) == (True, False)
    assert (await blitz.cli("agent", "history", "crier", older["version"][:6])).out == WITH_TOOL


async def test_a_pin_holds_until_it_is_removed(blitz):
    await blitz.cli("agent", "pin", "qa", "test/small")
    assert (await blitz.cli("agent", "pin", "qa", "nowhere/m")).code == 2
    assert (await blitz.cli("agent", "show", "qa", "--json")).json["model"] == "test/small"

    await blitz.cli("agent", "unpin", "qa")

    assert (await blitz.cli("agent", "show", "qa", "--json")).json["model"] is None
