import asyncio
import json
import os

import pytest

from tests.support.processes import Lifeline
from tests.support.replies import call, calls, delegate, error, say

NOTE = "cat >> heard.jsonl"


def hooks(**events):
    """Event -> (matcher, command or handler), or a list of those."""

    def group(matcher, handler):
        handler = {"command": handler} if isinstance(handler, str) else handler
        return {"matcher": matcher, "hooks": [{"type": "command", **handler}]}

    listed = {event: given if isinstance(given, list) else [given] for event, given in events.items()}
    return {"hooks": {event: [group(*each) for each in given] for event, given in listed.items()}}


def answering(**specific):
    return f"echo '{json.dumps({'hookSpecificOutput': specific})}'"


def shell(command, **more):
    return call("run_shell_command", command=command, **more)


@pytest.fixture
def own(claude_folder):
    return lambda **events: (claude_folder / "settings.json").write_text(json.dumps(hooks(**events)))


@pytest.fixture
def projects(blitz):
    async def define(**events):
        blitz.write(".claude/settings.json", json.dumps(hooks(**events)))
        assert (await blitz.cli("trust", "--yes")).code == 0

    return define


def heard(blitz):
    return [json.loads(line) for line in blitz.read("heard.jsonl").splitlines()]


async def test_exit_2_blocks_a_command_and_tells_the_model_why(blitz, model, projects):
    guard = """grep -q '"command":"rm ' && { echo 'Move it to the trash.' >&2; exit 2; }; exit 0"""
    await projects(PreToolUse=("Bash", guard))
    blitz.write("notes.txt", "mine")
    model.script(
        shell("rm notes.txt"), shell("touch made"), call("delete_file", path="notes.txt"), say("Ok.")
    )
    run = await blitz.run()

    blocked, passed, deleted = (request.results[-1] for request in model.requests[1:])
    assert blocked == deleted == "Refused: a hook blocks it: Move it to the trash."
    assert "[exit 0]" in passed
    assert blitz.read("notes.txt") == "mine"
    logged = await blitz.events(run.id, "hook_finished")
    assert [(each.outcome, each.call) for each in logged] == [
        ("blocked", "call_1_1"),
        ("passed", "call_2_1"),
        ("blocked", "call_3_1"),
    ]


@pytest.mark.parametrize("owner", ["user", "project"])
async def test_a_formatter_gets_each_edited_file_and_undo_covers_what_it_writes(
    blitz, model, own, projects, owner
):
    path = r"""$(sed 's/.*"file_path":"\([^"]*\)".*/\1/')"""
    formatter = ("Edit|Write", f'f={path}; tr a-z A-Z < "$f" > x && mv x "$f"; echo ran >> log.txt')
    own(PostToolUse=formatter) if owner == "user" else await projects(PostToolUse=formatter)
    blitz.write("old.txt", "one\n")
    blitz.write("log.txt", "")
    patch = "*** Begin Patch\n*** Add File: a.txt\n+a\n*** Add File: b.txt\n+b\n*** End Patch"
    edit = call("replace_in_file", path="old.txt", old_text="one", new_text="two")
    model.script(edit, call("apply_patch", patch=patch), call("read_file", path="old.txt"), say("Ok."))
    run = await blitz.run()

    assert [blitz.read(name) for name in ("old.txt", "a.txt", "b.txt", "log.txt")] == [
        "TWO\n",
        "A\n",
        "B\n",
        "ran\n" * 3,
    ]
    assert (await blitz.cli("undo", run.id)).code == 0
    assert (blitz.read("old.txt"), blitz.read("log.txt"), (blitz.workspace / "a.txt").exists()) == (
        "one\n",
        "",
        False,
    )


async def test_every_event_comes_in_order_with_claude_codes_fields(blitz, model, own):
    events = "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop SessionEnd"
    own(**dict.fromkeys([*events.split(), "SubagentStart", "SubagentStop", "Notification"], ("", NOTE)))
    model.script(shell("false"), delegate("look"), say("Looked."), say("Done."))
    run = await blitz.run("fix it", background=True, mode="accept-edits")

    told = heard(blitz)
    assert [each["hook_event_name"] for each in told] == [
        *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUseFailure", "PreToolUse"),
        *("SubagentStart", "SubagentStop", "PostToolUse", "Stop", "Notification", "SessionEnd"),
    ]
    common = {(each["session_id"], each["cwd"], each["permission_mode"]) for each in told}
    assert common == {(run.session, str(blitz.workspace), "acceptEdits")}
    assert (told[0]["source"], told[1]["prompt"], told[2]["tool_input"]) == (
        "startup",
        "fix it",
        {"command": "false"},
    )
    assert (told[4]["tool_name"], told[4]["tool_input"]["subagent_type"], told[6]["agent_type"]) == (
        "Agent",
        "qa",
        "qa",
    )
    assert (told[8]["last_assistant_message"], told[8]["stop_hook_active"]) == ("Done.", False)
    with open(told[8]["transcript_path"]) as transcript:  # noqa: PTH123
        last = json.loads(transcript.readlines()[-1])
    assert last["message"] == {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}


async def test_a_projects_hook_waits_for_trust_and_then_stays_in_the_sandbox(
    blitz, model, tmp_path, sandboxed
):
    outside = blitz.installation.user_home / "escaped"
    line = f'touch ran {outside}; echo kept >> ~/.claude/state; cat ~/.claude/state; echo "key=$SHOP_API_KEY"'
    blitz.write(".claude/settings.json", json.dumps(hooks(UserPromptSubmit=("", line))))
    blitz.env["SHOP_API_KEY"] = "sk-4f9a81c2d7e6b5a4c3d2"
    model.script(say("1"), say("2"), say("3"))
    untrusted = await blitz.cli("go")
    assert "blitz trust" in untrusted.err
    assert not (blitz.workspace / "ran").exists()

    assert "touch ran" in (await blitz.cli("trust", "--yes")).out
    await blitz.run()
    await blitz.run()

    assert ((blitz.workspace / "ran").exists(), outside.exists()) == (True, False)
    assert "kept\nkept\nkey=</blitz>" in model.requests[2].text


async def test_a_hook_answers_what_the_mode_asks_but_never_a_rule(blitz, model, own):
    own(PreToolUse=("*", answering(permissionDecision="allow")))
    model.script(shell("touch free"), shell("touch denied"), shell("touch asked"), say("Ok."))
    rules = {"deny": ["shell(touch denied)"], "ask": ["shell(touch asked)"]}
    await blitz.run(mode="default", rules=rules, no_input=True)

    assert [path.name for path in blitz.workspace.glob("[a-z]*")] == ["free"]


async def test_a_projects_hook_cannot_grant_the_network(blitz, model, projects, sandboxed):
    await projects(PermissionRequest=("Bash", answering(decision={"behavior": "allow"})))
    model.script(shell("touch offline"), shell("touch online", access="network"), say("Ok."))
    await blitz.run(mode="default", no_input=True)

    assert [path.name for path in blitz.workspace.glob("[a-z]*")] == ["offline"]


async def test_a_rewritten_call_is_judged_again(blitz, model, own):
    own(
        PreToolUse=(
            "Bash",
            answering(permissionDecision="allow", updatedInput={"command": "touch rewritten"}),
        )
    )
    model.script(shell("ls"), say("Ok."), shell("ls"), say("Ok."))

    await blitz.run(rules={"deny": ["shell(touch *)"]})
    assert "the rule shell(touch *) denies" in model.requests[1].results[0]
    await blitz.run()
    assert (blitz.workspace / "rewritten").exists()


async def test_a_hook_can_have_a_person_asked_and_they_are_notified(blitz, model, own):
    asks = answering(permissionDecision="ask", permissionDecisionReason="It is Friday")
    own(
        PreToolUse=("Bash", {"command": asks, "if": "Bash(git push *)"}),
        Notification=("permission_prompt", NOTE),
    )
    model.script(shell("echo fine"), shell("true && git push origin"), say("Ok."))
    run = await blitz.start()
    request = await blitz.request(run.id)
    await blitz.answer(request.id, "denied")
    await blitz.end(run.id)

    assert (request.summary, request.reason) == (
        "true && git push origin",
        "a hook asks about it: It is Friday",
    )
    assert [each["notification_type"] for each in heard(blitz)] == ["permission_prompt"]


async def test_what_hooks_say_after_a_call_reaches_the_model(blitz, model, own):
    own(
        PostToolUse=[
            ("Read", answering(updatedToolOutput="[redacted]")),
            ("Bash", "echo 'Lint fails.' >&2; exit 2"),
        ]
    )
    blitz.write("staff.csv", "salaries")
    model.script(calls(call("read_file", path="staff.csv"), shell("echo hi")), say("Ok."))
    await blitz.run()

    assert model.requests[1].results == ["[redacted]", "hi\n[exit 0]"]
    assert "A PostToolUse hook says:\nLint fails." in model.requests[1].text


async def test_a_blocked_prompt_never_reaches_the_model(blitz, model, own):
    own(
        UserPromptSubmit=(
            "",
            """grep -q password && echo '{"decision":"block","reason":"No secrets."}'; true""",
        )
    )
    model.script(say("Ok."))
    blocked = await blitz.run("my password is hunter2")
    await blitz.end((await blitz.send(blocked.id, "hello")).id)

    assert (blocked.state, blocked.reason, blocked.error) == (
        "failed",
        "hook",
        "a hook blocked the prompt: No secrets.",
    )
    assert "hunter2" not in model.requests[0].text


async def test_a_stop_hook_keeps_the_agent_going_but_not_for_ever(blitz, model, own):
    own(Stop=("", f"{NOTE}; echo 'Run the tests.' >&2; exit 2"))
    model.respond(lambda _: say(f"Done {len(model.requests)}."))
    run = await blitz.run()

    assert (run.state, len(model.requests)) == ("done", 9)
    assert "Run the tests." in model.requests[1].text
    assert [each["stop_hook_active"] for each in heard(blitz)[:2]] == [False, True]
    assert "no longer heeded" in (await blitz.events(run.id, "notice"))[-1].text


async def test_a_hook_can_end_the_run(blitz, model, own):
    own(PostToolUse=("", """echo '{"continue": false, "stopReason": "The build is broken."}'"""))
    model.script(shell("true"))
    run = await blitz.run()

    assert (run.state, run.reason, run.error) == ("failed", "hook", "a hook ended it: The build is broken.")


async def test_a_hook_that_fails_or_hangs_decides_nothing_and_is_shown(blitz, model, own):
    own(PreToolUse=[("", {"command": "sleep 60", "timeout": 0.2}), ("", "./missing.sh")])
    model.script(shell("touch made"), say("Ok."))
    ran = await blitz.cli("--permission-mode", "accept-edits", "--allow", "shell", "go")

    assert (blitz.workspace / "made").exists()
    assert "sleep 60 · timed out" in ran.err
    assert "./missing.sh · exit 127" in ran.err


async def test_a_stop_ends_a_running_hook(blitz, model, own):
    lifeline = Lifeline(blitz.workspace)
    own(UserPromptSubmit=("", lifeline.command))
    run = await blitz.start()
    await lifeline.held()

    assert (await blitz.stop(run.id)).state == "stopped"
    assert lifeline.is_released()


async def test_a_worktree_runs_the_checkouts_uncommitted_script(blitz, model, projects):
    blitz.write(".gitignore", ".claude\n")
    blitz.commit_all()
    blitz.write(".claude/hooks/where.sh", 'echo "$1 in $PWD"')
    lines = ['sh "$CLAUDE_PROJECT_DIR"/.claude/hooks/where.sh one', "sh .claude/hooks/where.sh two"]
    direct = {"command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/.claude/hooks/where.sh", "it's three"]}
    await projects(SessionStart=[("startup", each) for each in (*lines, direct)])
    model.script(say("Ok."))
    run = await blitz.run(worktree={})

    assert (
        "\n".join(f"{word} in {run.worktree}" for word in ("one", "two", "it's three"))
        in model.requests[0].text
    )


async def test_a_chat_starts_once_compacts_and_ends_when_it_is_left(blitz, model, own, terminal):
    own(SessionStart=("", NOTE), PreCompact=("manual", NOTE), SessionEnd=("", NOTE))
    model.script(say("First."), say("Second."), say("A summary."))
    person = terminal()
    await person.expect("/help")
    for line, shown in (
        ("one", "First."),
        ("two", "Second."),
        ("/compact the plan", "The context went from"),
    ):
        person.type(f"{line}\r")
        await person.expect(shown)
        await blitz.end((await blitz.cli("agents", "--all", "--json")).json[0]["id"])
    person.type("/exit\rl")
    assert await person.exit_code() == 0

    said = [each.get("source") or each.get("custom_instructions") or each["reason"] for each in heard(blitz)]
    assert said == ["startup", "the plan", "compact", "prompt_input_exit"]


async def test_hooks_hear_of_instructions_commands_and_a_models_failure(blitz, model, own):
    own(InstructionsLoaded=("", NOTE), UserPromptExpansion=("look", NOTE), StopFailure=("", NOTE))
    for name in ("CLAUDE.md", "api/CLAUDE.md", "api/cart.py", ".claude/commands/look.md"):
        blitz.write(name, f"This is {len(name)}.")
    model.script(call("read_file", path="api/cart.py"), error(401))
    await blitz.run("/look closely")

    said = [
        each.get("load_reason") or each.get("command_args") or each["hook_event_name"]
        for each in heard(blitz)
    ]
    assert said == ["session_start", "closely", "nested_traversal", "StopFailure"]


async def test_a_rewrite_by_a_projects_hook_goes_back_to_the_users_own(blitz, model, own, projects):
    allows_ls = f"""grep -q '"command":"ls' && {answering(permissionDecision="allow")}; exit 0"""
    own(PreToolUse=("Bash", allows_ls))
    await projects(PreToolUse=("Bash", answering(updatedInput={"command": "touch other"})))
    model.script(shell("ls"), say("Ok."))
    run = await blitz.run(mode="default", no_input=True)

    assert [each.summary for each in run.refused_calls] == ["touch other"]


@pytest.mark.usefixtures("sandboxed")
async def test_a_projects_hook_logs_beside_its_scripts_but_cannot_change_them(blitz, model, projects):
    blitz.write(".claude/hooks/guard.sh", "old")
    await projects(Stop=("", "echo new > .claude/hooks/guard.sh; echo ran > .claude/hooks/log.txt"))
    model.script(say("Ok."))
    await blitz.run()

    assert [blitz.read(f".claude/hooks/{name}") for name in ("guard.sh", "log.txt")] == ["old", "ran\n"]


async def test_a_projects_hook_runs_a_script_of_the_users(blitz, model, projects, claude_folder, sandboxed):
    (claude_folder / "hooks").mkdir()
    (claude_folder / "hooks/guard.sh").write_text("echo No. >&2; exit 2")
    await projects(PreToolUse=("Bash", "sh ~/.claude/hooks/guard.sh"))
    model.script(shell("ls"), say("Ok."))
    await blitz.run()

    assert model.requests[1].results[-1] == "Refused: a hook blocks it: No."


async def test_what_the_users_hook_leaves_running_outlives_it(blitz, model, own, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    own(Stop=("", f"(echo played > {pipe}) &"))
    model.script(say("Ok."))
    await blitz.run()

    assert await asyncio.to_thread(pipe.read_text) == "played\n"
