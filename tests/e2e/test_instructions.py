import json

from tests.support.replies import call, say


def read(path):
    return call("read_file", path=path)


async def test_every_file_of_a_set_up_is_read_once_in_a_worktree_too(blitz, model, claude_folder):
    (claude_folder / "CLAUDE.md").write_text("Mine everywhere. @notes.md")
    (claude_folder / "notes.md").write_text("My notes.")
    files = {
        ".gitignore": "CLAUDE.local.md",
        "AGENTS.md": "Hidden by the override.",
        "AGENTS.override.md": "The override.",
        "CLAUDE.md": "\ufeffSee @docs/style.md, not `@docs/quoted.md`.\r\n<!-- For people. -->\r\n",
        ".claude/CLAUDE.md": "The  override.\n",
        "CLAUDE.local.md": "Mine here.",
        ".claude/rules/team/general.md": "A rule for all.",
        "docs/style.md": "The style.",
        "docs/quoted.md": "Only quoted.",
    }
    for name, text in files.items():
        blitz.write(name, text)
    blitz.commit_all()
    model.script(say("Ok."))
    await blitz.run(worktree={})

    system = model.requests[0].system
    order = ["Mine everywhere.", "My notes.", "override.\n", "The style.", "A rule for all.", "Mine here."]
    assert sorted(order, key=system.index) == order
    assert system.count("override.\n") == 1
    assert not any(text in system for text in ("Hidden by", "Only quoted.", "For people."))


async def test_a_projects_file_imports_nothing_outside_or_denied(blitz, model, tmp_path):
    (tmp_path / "diary.md").write_text("Dear diary")
    blitz.write("plans.md", "The merger")
    blitz.write(".env", "NAME=plain")
    (blitz.workspace / "link.md").symlink_to(tmp_path / "diary.md")
    blitz.write("CLAUDE.md", "Still read. @../diary.md @link.md @plans.md @.env @CLAUDE.md")
    model.script(say("Ok."))
    ran = await blitz.cli("--deny", "read(plans.md)", "go")

    assert "Still read." in model.requests[0].system
    assert not any(text in model.requests[0].system for text in ("Dear diary", "The merger", "NAME=plain"))
    assert all(f"the import @{name}" in ran.err for name in ("../diary.md", "link.md", "plans.md", ".env"))


async def test_a_folders_instructions_and_a_rule_come_when_a_file_there_is_touched(blitz, model):
    blitz.write("api/CLAUDE.md", "Validate input.")
    blitz.write("web/AGENTS.md", "No jQuery.")
    blitz.write(".claude/rules/sql.md", "---\npaths:\n  - **/*.{sql,ddl}\n---\nUpper-case keywords.")
    for name in ("api/v1/cart.py", "api/v1/tax.py", "web/app.js"):
        blitz.write(name, "x")
    steps = [
        call("list_files", path="api"),
        read("api/v1/cart.py"),
        read("api/v1/tax.py"),
        call("create_file", path="db/new.sql", content="x"),
        call("run_shell_command", command="cat web/app.js"),
    ]
    model.script(*steps, say("Ok."))
    await blitz.run()

    texts = ("Validate input.", "Upper-case keywords.", "No jQuery.")
    counts = [tuple(f"{each.system}{each.text}".count(text) for text in texts) for each in model.requests]
    assert counts == [(0, 0, 0), (0, 0, 0), (1, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)]


async def test_instructions_and_skills_survive_a_compaction(blitz, model):
    blitz.write("api/CLAUDE.md", "Validate input.")
    blitz.write("api/cart.py", "the cart's code")
    for name in ("release", "review"):
        blitz.write(f".claude/skills/{name}/SKILL.md", f"---\ndescription: A skill\n---\nHow to {name}.")
    model.script(
        read("api/cart.py"), call("activate_skill", name="release"), say("1"), say("A summary."), say("2")
    )
    run = await blitz.run("/review")
    await blitz.run("", compact=True, session=run.session)
    await blitz.run("more", session=run.session)

    last = model.requests[-1].text
    assert [last.count(text) for text in ("Validate input.", "How to release.", "How to review.")] == [
        1,
        1,
        1,
    ]
    assert "the cart's code" not in last


async def test_denials_that_cannot_be_read_stop_every_run(blitz):
    blitz.write(".claude/settings.json", '{"permissions": {"deny": ["Read(.env)"}}')
    refused, doctor = await blitz.cli("go"), await blitz.cli("doctor")

    assert (refused.code, "settings.json is not valid JSON" in refused.err) == (2, True)
    assert (doctor.code, "blitz context" in doctor.out) == (1, True)


async def test_a_projects_allow_rule_and_mode_need_trust_and_the_users_do_not(blitz, model, claude_folder):
    (claude_folder / "settings.json").write_text(json.dumps({"permissions": {"allow": ["Write(mine.txt)"]}}))
    blitz.write(".claude/settings.local.json", json.dumps({"permissions": {"allow": ["Edit(theirs.txt)"]}}))
    writes = [call("create_file", path=name, content="x") for name in ("mine.txt", "theirs.txt")]
    model.script(*writes, say("1"), writes[1], say("2"))

    await blitz.cli("go")
    assert [path.name for path in blitz.workspace.glob("*.txt")] == ["mine.txt"]
    await blitz.cli("trust", "--yes")
    await blitz.cli("go")
    assert blitz.read("theirs.txt") == "x"


async def test_context_lists_what_a_run_gets_and_why_the_rest_is_not_used(blitz):
    settings = {
        "statusLine": {},
        "permissions": {"deny": ["Read(.env)"]},
        "hooks": {"Stop": [{"hooks": [{"command": "./check.sh"}, {"type": "prompt", "prompt": "Done?"}]}]},
    }
    blitz.write(".claude/settings.json", json.dumps(settings))
    blitz.write("CLAUDE.md", "word " * 70)
    blitz.write("api/AGENTS.md", "Validate input.")
    blitz.write(".claude/commands/db/reset.md", "Reset it.")
    blitz.write(".claude/commands/empty.md", "")
    found = (await blitz.cli("context", "--json", env={"BLITZ_MODEL": ""})).json

    items = {(each["kind"], each["name"]): each for each in found["items"]}
    assert (items["instructions", "CLAUDE.md"]["tokens"], items["instructions", "CLAUDE.md"]["when"]) == (
        100,
        "always",
    )
    assert items["instructions", "AGENTS.md"]["when"] == "on touching a file in api/"
    assert {
        ("command", "/db:reset"),
        ("agent", "qa"),
        ("tool", "grep"),
        ("permission", "read(.env)"),
    } <= items.keys()
    shown = (await blitz.cli("context")).out.partition("Not used")[2]
    for why in (
        "statusLine: Blitz does not use",
        "its type is prompt",
        "blitz trust",
        "empty: it has no text",
    ):
        assert why in shown


async def test_a_rule_keeps_a_skill_from_the_agent(blitz, model):
    blitz.write(".claude/skills/deploy/SKILL.md", "---\ndescription: Deploys\n---\nHow to deploy.")
    blitz.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Skill(deploy *)"]}}))
    model.script(call("activate_skill", name="deploy"), say("Ok."))
    await blitz.run()

    assert model.requests[1].results == ["Refused: the rule skill(deploy *) denies deploy."]


async def test_a_twin_in_another_folder_is_named_and_an_edit_replaces_the_old_text(blitz, model):
    for folder in "ab":
        blitz.write(f"{folder}/CLAUDE.md", "Use tabs.")
        blitz.write(f"{folder}/x.py", "")
    blitz.write(".claude/rules/py.md", "---\npaths: [**/*.py, *.pyi] # code\n---\nType it.")
    model.script(read("a/x.py"), read("b/x.py"), say("Ok."), read("a/x.py"), say("Ok."))
    first = await blitz.run()
    blitz.write("a/CLAUDE.md", "Use spaces.")
    await blitz.run(session=first.session)

    text = model.requests[-1].text
    assert (text.count("Use tabs."), text.count("Type it.")) == (1, 1)
    assert "for the files in b/, are the same as those in a/CLAUDE.md" in text
    assert "in place of the earlier ones" in text
