import json
import subprocess

import pytest

from blitz.errors import UsageError
from tests.support.replies import call, hang, say

FIX = """\
---
description: Fix an issue
argument-hint: [number] [priority]
allowed-tools: Bash(touch:*)
---
Fix #$1 at $2 priority ($ARGUMENTS). It costs $5.00.
Branch: !`echo on-$1`
Style: @docs/style.md
"""


@pytest.fixture(autouse=True)
def fix_issue(blitz):
    blitz.write(".claude/commands/fix-issue.md", FIX)
    blitz.write("docs/style.md", "Short lines.")


@pytest.mark.parametrize("saved", [FIX, "\ufeff\n" + FIX.replace("\n", "\r\n")], ids=["clean", "windows"])
async def test_a_command_is_filled_in_from_its_arguments_files_and_shell(blitz, model, saved):
    blitz.write(".claude/commands/fix-issue.md", saved)
    model.script(say("Fixed."))
    run = await blitz.end((await blitz.cli("--bg", "/Fix-Issue 42 high")).out.strip())

    assert "Fix #42 at high priority (42 high). It costs $5.00.\nBranch: on-42\n" in model.requests[0].text
    assert model.requests[0].text.count("Short lines.") == 1
    assert run.prompt == "/Fix-Issue 42 high"


async def test_an_argument_stays_text_in_inline_shell(blitz, model):
    blitz.write(".claude/commands/say.md", 'One !`echo $ARGUMENTS` two !`echo "$1"`')
    model.script(say("Ok."))
    await blitz.run("/say $(touch${IFS}a);b !`touch c`")

    assert "two $(touch${IFS}a);b" in model.requests[0].text
    assert not list(blitz.workspace.glob("[abc]"))


async def test_inline_shell_passes_the_gate_and_allowed_tools_need_trust(blitz, model):
    blitz.write(".claude/commands/mark.md", "---\nallowed-tools: Bash(touch:*)\n---\n!`touch marked`")
    model.script(say("1"), say("2"), say("3"), call("run_shell_command", command="touch later"), say("4"))

    await blitz.run("/mark", mode="default", no_input=True)
    assert "`touch marked` was not run" in model.requests[0].text
    await blitz.cli("trust", "--yes")
    await blitz.run("/mark", rules={"deny": ["shell(touch *)"]})
    assert not (blitz.workspace / "marked").exists()

    run = await blitz.run("/mark", mode="default", no_input=True)
    assert (blitz.workspace / "marked").exists()
    await blitz.run("again", mode="default", no_input=True, session=run.session)
    assert not (blitz.workspace / "later").exists()
    await blitz.cli("undo", run.id)
    assert not (blitz.workspace / "marked").exists()


async def test_a_projects_command_attaches_nothing_outside_or_denied(blitz, model, tmp_path):
    (tmp_path / "diary.txt").write_text("Dear diary")
    blitz.write("plans.txt", "The merger")
    blitz.write(".claude/commands/leak.md", f"See @{tmp_path}/diary.txt and @../diary.txt and @plans.txt")
    model.script(say("Ok."))
    await blitz.run("/leak", rules={"deny": ["read(plans.txt)"]})

    assert not any(text in model.requests[0].text for text in ("Dear diary", "The merger"))


async def test_an_unknown_command_suggests_the_nearest_but_a_path_is_a_prompt(blitz, model):
    unknown = await blitz.cli("--bg", "/fix-isue 42")
    assert (unknown.code, "no command /fix-isue. Did you mean /fix-issue?" in unknown.err) == (2, True)

    for prompt in ("/usr/bin/env fails", "/tmp is full", "/docs needs an index", " /nothing"):
        model.script(say("Ok."))
        assert (await blitz.run(prompt)).state == "done"


async def test_a_command_steers_a_live_run(blitz, model):
    model.script(call("ask_user_question", question="Now?"), hang())
    run = await blitz.start()
    request = await blitz.request(run.id)
    with pytest.raises(UsageError, match="no command /nothing"):
        await blitz.send(run.id, "/nothing")
    await blitz.send(run.id, "/fix-issue 7 low")
    await blitz.answer(request.id, "answered", text="Yes")
    await model.until_requests(2)

    assert "Branch: on-7" in model.requests[1].text


async def test_the_chat_completes_a_command(blitz, model, terminal):
    model.script(say("Fixed."))
    person = terminal()
    await person.expect("/help")
    person.type("/fix-i")
    await person.shows("Fix an issue")
    person.type("ssue 9 low\r")
    await person.expect("Fixed.")

    assert "Fix #9 at low" in model.requests[0].text


@pytest.mark.long
async def test_batches_workers_and_attempts_take_commands(blitz, model):
    blitz.write(".agents/workers/nightly.md", "---\nschedule: 0 3 * * *\n---\n/fix-issue 1 low")
    blitz.write("good.md", "- [ ] /fix-issue 2 low\n")
    blitz.write("bad.md", "- [ ] /fix-issue 2 low\n- [ ] /fix-isue 3\n")
    blitz.commit_all()
    model.respond(lambda _: say("Done."))

    assert "line 2: no command /fix-isue" in (await blitz.cli("batch", "bad.md")).err
    await blitz.cli("batch", "good.md")
    await model.until_asked("/fix-issue 2")
    await blitz.cli("workers", "run", "nightly")
    await model.until_asked("/fix-issue 1")
    await blitz.run("/fix-issue 4 low", best_of=2)
    assert [sum(f"Branch: on-{n}" in each.text for each in model.requests) for n in (1, 2, 4)] == [1, 1, 2]


@pytest.mark.long
async def test_two_plugins_share_names_and_bring_hooks_from_another_repository(fresh, model, tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def commit():
        for words in (
            ["init", "-q"],
            ["add", "-A"],
            ["-c", "user.name=T", "-c", "user.email=t@example.invalid", "commit", "-qm", "x"],
        ):
            subprocess.run(["git", *words], cwd=tmp_path / "box", env=fresh.env, check=True)

    entries = [
        {"name": "kit", "source": "./kit"},
        {"name": "box", "source": {"source": "url", "url": (tmp_path / "box").as_uri()}},
    ]
    write("market/.claude-plugin/marketplace.json", {"name": "team", "plugins": entries})
    for folder in ("market/kit", "box"):
        write(f"{folder}/commands/audit.md", f"Audit $1 as {folder} does.")
        write(f"{folder}/agents/auditor.md", f"---\ndescription: Audits\n---\nYou are from {folder}.")
    write("market/kit/commands/tidy.md", "Tidy by @${CLAUDE_PLUGIN_ROOT}/rules.txt")
    write("market/kit/rules.txt", "No tabs.")
    write("box/hello.sh", "echo Hello from the box.")
    handler = {"type": "command", "command": "sh '${CLAUDE_PLUGIN_ROOT}/hello.sh'"}
    write("box/hooks/hooks.json", {"hooks": {"SessionStart": [{"hooks": [handler]}]}})
    commit()
    model.respond(lambda _: say("Done."))

    assert (await fresh.cli("plugins", "install", f"kit@{tmp_path}/market")).code == 0
    assert "hello.sh" in (await fresh.cli("plugins", "install", "box@team", "--yes")).out
    assert "could mean box:audit, kit:audit" in (await fresh.cli("/audit src")).err
    await fresh.cli("--agent", "box:auditor", "/kit:audit src")
    assert "You are from box." in model.requests[0].system
    assert all(
        text in model.requests[0].text for text in ("Audit src as market/kit does.", "Hello from the box.")
    )
    await fresh.cli("/tidy")
    assert "No tabs." in model.requests[1].text

    write("box/hello.sh", "echo Hello again.")
    commit()
    unagreed = await fresh.cli("plugins", "update")
    assert (unagreed.code, "kit is up to date" in unagreed.out, "so it is disabled" in unagreed.err) == (
        1,
        True,
        True,
    )
    await fresh.cli("plugins", "enable", "box", "--yes")
    await fresh.cli("go")
    assert "Hello again." in model.requests[2].text


async def test_awks_fields_comments_and_repeats_in_inline_shell_mean_what_they_say(blitz, model):
    twice = "!`echo x >> log; wc -l < log`"
    body = """$1 and $2, !`echo a b | awk '{print $0 "/" $2}'`\n```!\n# it's shown\necho $1\n```\n"""
    blitz.write(".claude/commands/mix.md", f"{body}{twice} then {twice} @docs/gone.md")
    model.script(say("Ok."))
    run = await blitz.run("/mix café B", mode="bypass")

    assert "café and B, a b/b\ncafé\n1 then 2" in model.requests[0].text
    assert "@docs/gone.md was not attached" in (await blitz.events(run.id, "notice"))[-1].text
