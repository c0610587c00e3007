import asyncio
import shutil

import pytest
from acp import schema

from blitz.errors import UsageError
from blitz.v1.run_service_pb2 import NewWorktree
from blitzctl.connection.aio import AsyncClient
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.registry import COMMANDS, submit
from tests.support.editor import open_editor
from tests.support.model_server import call, say

OWN = ".agents/skills"


@pytest.fixture
def _tidy(blitz):
    yield
    shutil.rmtree(blitz.home.root / "skills", ignore_errors=True)


def skill(blitz, folder, name, more="", body="Step one."):
    text = f"---\nname: {name}\ndescription: Use for: {name} jobs\n{more}\n---\n{body}\n"
    return blitz.write(f"{folder}/{name}/SKILL.md", text).parent


@pytest.mark.usefixtures("_tidy")
async def test_skills_are_named_found_loaded_and_run(blitz, model):
    for number in range(300):
        users = skill(blitz, blitz.home.root / "skills", f"s{number}")
    skill(blitz, blitz.home.root / "skills", "release", body="The user's.")
    skill(blitz, OWN, "release", "allowed-tools: Bash\nmetadata: {a: b}", "The project's.")
    blitz.write(users / "scripts/say.sh", 'printf "<%s>" "$@"')
    model.script(
        call("activate_skill", name="release"),
        call("list_or_search_skills", query="s299"),
        call("run_skill_script", name="s299", script="scripts/say.sh", args=["a b", "$(echo c)"]),
        call("run_skill_script", name="s299", script="../s1/SKILL.md"),
        say("Done."),
    )

    await blitz.run()

    system, (loaded, found, ran, strayed) = model.requests[0].system, model.requests[-1].results
    assert "- release: Use for: release jobs" in system
    assert ("The project's." in system, "s299" in system) == (False, False)
    assert ("The project's." in loaded, found) == (True, "s299: Use for: s299 jobs")
    assert ("<a b><$(echo c)>" in ran, "has no file" in strayed) == (True, True)


async def test_an_agent_with_only_skills_reads_only_them_even_in_a_worktree(blitz, model):
    blitz.write("plans.txt", "private")
    blitz.commit_all()
    folder, other = skill(blitz, OWN, "style"), skill(blitz, OWN, "other")
    blitz.write(folder / "rules.md", "Be brief.")
    (folder / "link.md").symlink_to(blitz.workspace / "plans.txt")
    blitz.agent("stylist", "skills: [style]")
    paths = [folder / "rules.md", "plans.txt", folder / "link.md", other / "SKILL.md"]
    model.script(*(call("read_file", path=str(path)) for path in paths), say("Done."))

    await blitz.run(rules={"agent": "stylist"}, worktree=NewWorktree())

    rules, *refused = model.requests[-1].results
    assert ("Be brief." in rules, "other jobs" in model.requests[0].system) == (True, False)
    assert [("private" in each or "Step one" in each) for each in refused] == [False] * 3


async def test_check_names_lines_and_links_out_load_nothing(blitz, tmp_path):
    blitz.write(f"{OWN}/saved/skill.md", "\ufeff---\r\nName: Other\r\ndescription: a: b\r\n---\r\nDo.\r\n")
    skill(blitz, OWN, "broken", "user-invocable: perhaps")
    (blitz.workspace / OWN / "out").symlink_to(skill(blitz, tmp_path, "outside"))

    checked, listed = await asyncio.gather(
        blitz.cli("skills", "check"), blitz.cli("skills", "list", "--json")
    )

    assert [(each["name"], each["description"]) for each in listed.json] == [("other", "a: b")]
    assert checked.code == 1
    for finding in ("broken/SKILL.md:4: ", "out: it links out", "skill.md:2: its name"):
        assert finding in checked.out


async def test_a_person_invokes_a_skill_that_the_model_is_not_told_of(blitz, model):
    skill(blitz, OWN, "ship", "disable-model-invocation: true", "Ship $ARGUMENTS now.")
    skill(blitz, OWN, "cost", "disable-model-invocation: true")
    model.script(say("Done."))

    async def type_(line):
        async with AsyncClient.beside(blitz.client) as client:
            return await submit(SessionHandle(client, blitz.caller), Prompt(line), COMMANDS)

    await blitz.end((await type_("/ship v2")).sent.run.id)

    assert "Ship v2 now." in model.requests[0].text
    assert "activate_skill" not in model.requests[0].tools
    assert "/ship" in (await type_("/skills")).markdown
    assert (await type_("/cost")).sent is None
    with pytest.raises(UsageError, match="Did you mean /ship"):
        await type_("/shipp")


@pytest.mark.long
async def test_the_chat_and_an_editor_offer_a_skill_as_a_command(blitz, model, terminal):
    skill(blitz, OWN, "ship-it", "argument-hint: [version]", "Ship $ARGUMENTS now.")
    model.script(say("Shipped."), say("Again."))
    chat = terminal()

    async with open_editor(blitz) as editor:
        await editor.new()
        await editor.until(lambda: editor.updates("available_commands_update"))
        notes = schema.TextResourceContents(uri="file:///notes.md", text="Mind the tide.")
        await editor.prompt("/ship-it v1 ", schema.EmbeddedResourceContentBlock(resource=notes))
        offered = editor.updates("available_commands_update")[0]["availableCommands"][-1]
    await chat.shows("test/m")
    chat.type("/shi")
    await chat.shows("ship-it jobs")
    chat.type("\t v2\r")
    await chat.shows("Again.")

    assert (offered["name"], offered["input"]) == ("ship-it", {"hint": "[version]"})
    assert ("Ship v1" in model.requests[0].text, model.requests[0].text.count("the tide")) == (True, 1)
    assert ("Ship v2 now." in model.requests[1].text, chat.lines.count("> /ship-it v2")) == (True, 1)


async def test_a_tool_that_helios_tries_and_saves_serves_a_task_after_a_restart(fresh, model, sandboxed):
    tool = {
        "name": "shout",
        "description": "Shouts",
        "command": 'bash "$TOOL_DIR/main.sh"',
        "files": [{"path": "main.sh", "content": "tr a-z A-Z"}],
    }
    strays = [{"name": "grep"}, {"name": "../x"}, {"files": [{"path": "../x", "content": ""}]}]
    fresh.agent("herald", "tools: [shout]")
    model.script(
        call("universal_constructor", action="try", arguments={"text": "tried"}, **tool),
        *(call("universal_constructor", action="save", **tool | stray) for stray in strays),
        call("universal_constructor", action="save", **tool),
        call("universal_constructor", action="list"),
        say("Saved."),
        call("invoke_agent", agent_name="herald", prompt="Shout."),
        call("shout", text="kept"),
        say("Shouted."),
        say("Done."),
    )
    await fresh.cli("daemon", "start")

    run = await fresh.start(mode="accept-edits", rules={"agent": "helios"})
    request = await fresh.request(run.id)
    # Were it the trial that asked, the run would wait for a second answer.
    assert "# Save" in str(request)
    assert ("tr a-z A-Z" in str(request), (fresh.home.root / "uc_tools").exists()) == (True, False)
    await fresh.answer(request.id)
    await fresh.end(run.id)
    tried, *refused, _, listed = model.requests[-1].results
    assert (await fresh.cli("daemon", "restart")).code == 0
    await fresh.run()

    assert "TRIED" in tried
    assert "Shouts" in listed
    assert "KEPT" in model.requests[-2].results[0]
    assert all(
        why in text for why, text in zip(["reserved", "Give a name", "Bad path"], refused, strict=True)
    )
