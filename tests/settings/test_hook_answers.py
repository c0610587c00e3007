import json

import pytest

from blitz.words import Verdict
from blitzd.hooks.answers import Answer, read_answer
from blitzd.settings.hooks import Hook, HookEvent, parse_hooks

DENY = json.dumps({"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "No."}})


@pytest.mark.parametrize(
    ("event", "code", "stdout", "expected"),
    [
        ("PreToolUse", 0, "chatter", Answer()),
        ("PreToolUse", 1, "chatter", None),
        ("PreToolUse", 2, "", Answer(Verdict.DENY, "On stderr.")),
        ("PreToolUse", 2, '{"decision": "approve"}', Answer(Verdict.DENY, "On stderr.")),
        ("PreToolUse", 1, DENY, Answer(Verdict.DENY, "No.")),
        ("PreToolUse", 0, '{"permissionDecision": "Deny"}', Answer(Verdict.DENY)),
        ("PreToolUse", 0, '{"decision": "approve", "hookSpecificOutput": 7}', Answer(Verdict.ALLOW)),
        ("PermissionRequest", 2, "", None),
        ("SessionStart", 0, "{not JSON\n", Answer(context="{not JSON")),
        ("SessionStart", 2, "", None),
        (
            "Stop",
            0,
            '{"hookSpecificOutput": {"additionalContext": "Test it."}}',
            Answer(Verdict.DENY, "Test it."),
        ),
        ("Stop", 0, '{"decision": "block", "continue": false}', Answer()),
    ],
)
def test_an_exit_code_and_output_mean_what_they_do_to_claude_code(event, code, stdout, expected):
    assert read_answer(HookEvent(event), code, stdout, "On stderr.\n") == expected


@pytest.mark.parametrize(
    ("matcher", "matched"),
    [
        ("", "Edit NotebookEdit mcp__db__query"),
        ("*", "Edit NotebookEdit mcp__db__query"),
        ("edit | Write", "Edit"),
        ("Edit.*", "Edit NotebookEdit"),
        ("mcp__db__.*", "mcp__db__query"),
    ],
)
def test_a_matcher_is_a_list_of_names_or_a_regular_expression(matcher, matched):
    [hook] = parse_hooks({"PreToolUse": [{"matcher": matcher, "hooks": [{"command": "x"}]}]}, "", "user")

    assert [
        name for name in ("Edit", "NotebookEdit", "mcp__db__query") if hook.matches([name])
    ] == matched.split()


@pytest.mark.parametrize(
    "bad", [{"matcher": "(", "command": "x"}, {"command": "x", "timeout": -1}, {"command": " "}, 7]
)
def test_a_bad_hook_is_named_and_the_others_load(bad):
    skipped, kept = parse_hooks({"stop": [bad, {"hooks": [{"command": "y"}]}]}, "settings.json", "user")

    assert skipped.warns
    assert skipped.warning.startswith("settings.json: skipped the stop hook")
    assert isinstance(kept, Hook)
