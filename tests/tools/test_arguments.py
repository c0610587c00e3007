import json

import pytest

from blitz.v1.events_pb2 import ToolCall
from blitzd.core.errors import ToolError
from blitzd.tools.editing.replacing import replace
from blitzd.tools.registry import TOOLS, parse_call


def parsed(tool, arguments):
    return parse_call(ToolCall(tool=tool, arguments=json.dumps(arguments)), TOOLS)


@pytest.mark.parametrize(
    ("tool", "given", "meant"),
    [
        ("Read", {"file_path": "a", "offset": "3"}, {"path": "a", "offset": 3}),
        (
            "read_file",
            {"filePath": "a", "start_line": 3, "end_line": 5},
            {"path": "a", "offset": 3, "limit": 3},
        ),
        ("write_file", {"path": "a", "file_path": "a", "file_text": "x"}, {"path": "a", "content": "x"}),
        ("append_to_file", {"path": "a", "content": "x"}, {"path": "a", "content": "x", "append": True}),
        (
            "Edit",
            {"file": "a", "old_string": "x", "newText": ""},
            {"path": "a", "old_text": "x", "new_text": ""},
        ),
        (
            "Bash",
            {"command": "ls", "description": "List", "timeout": 120_000},
            {"command": "ls", "timeout_seconds": 120},
        ),
        (
            "shell",
            {"command": ["bash", "-lc", "a | b"], "timeout": 30},
            {"command": "a | b", "timeout_seconds": 30},
        ),
        ("shell", {"cmd": ["echo", "a b", "$HOME"], "workdir": "."}, {"command": "echo 'a b' '$HOME'"}),
        ("shell", {"command": "ls", "cwd": "my src"}, {"command": "cd 'my src' || exit\nls"}),
        ("Glob", {"pattern": "*.py", "path": "src/"}, {"pattern": "src/**/*.py"}),
        (
            "Grep",
            {
                "pattern": "x",
                "-i": True,
                "-n": True,
                "-C": 2,
                "output_mode": "files_with_matches",
                "type": "ts",
            },
            {"pattern": "x", "ignore_case": True, "context": 2, "files_only": True, "glob": "*.{ts,tsx}"},
        ),
        (
            "grep",
            {"query": "x", "case_sensitive": False, "path": None},
            {"pattern": "x", "ignore_case": True},
        ),
    ],
)
def test_names_from_other_agents_are_taken(tool, given, meant):
    assert parsed(tool, given).model_dump(exclude_unset=True) == meant


@pytest.mark.parametrize(
    ("tool", "given", "cause"),
    [
        ("read_file", {"path": "a", "file_path": "b"}, "path is given twice"),
        ("bash", {"command": ["cd src", "make"]}, "several ways"),
        ("bash", {"command": ["make", "&&", "make", "test"]}, "several ways"),
        ("delete_file", {"path": "a", "dry_run": True}, "dry_run"),
    ],
)
def test_what_is_ambiguous_or_unknown_runs_nothing(tool, given, cause):
    with pytest.raises(ToolError, match=cause):
        parsed(tool, given)


@pytest.mark.parametrize(
    ("file", "old", "new", "after"),
    [
        (
            "It\u2019s 5\u00a0km, \u201cfar\u201d.\n",
            'It\'s 5 km, "far"',
            'It\'s 6 km, "far"',
            "It\u2019s 6\u00a0km, \u201cfar\u201d.\n",
        ),
        ('say("a")\r\n', "say(\u201ca\u201d)", "say(\u201ca\u201d, \u201cb\u201d)", 'say("a", "b")\r\n'),
        ("it's\nit\u2019s\n", "it's", "it is", "it is\nit\u2019s\n"),
    ],
)
def test_an_edit_applies_if_only_its_quotes_or_spaces_differ_and_keeps_the_file_s_own(file, old, new, after):
    assert replace(file.encode(), old, new).content.decode() == after


def test_such_an_edit_needs_a_single_place():
    with pytest.raises(ToolError, match="lines 1, 2"):
        replace("it\u2018s\nit\u2019s\n".encode(), "it's", "it is", everywhere=True)
