import pytest

from blitz.errors import ConflictError, UsageError
from blitzctl import AgentKeys
from blitzd.library.agent_writing import amend
from blitzd.library.agents.amending import SETTABLE, changes_of

FILE = """
---
# Ours.
description:   'Audits'   # short
owner:  me

allowedTools:
  - grep # fast
  - glob # wide
# The cap.
max-turns: 5 # enough
effort: low
---

Work.\x20\x20
"""


def change(disk, name="a", instructions=None, seen=None, **keys):
    amend(disk.read(), name, changes_of(list(keys.items())), instructions, seen)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_only_the_given_keys_change(disk, end, bom):
    def saved(text):
        return (bom + text.replace("\n", end)).encode()

    path = disk.write("blitz/agents/a.md", saved(FILE))

    change(disk, description="Audits", tools="glob, Bash(a, b)", max_turns="7", effort=None, model="x/y")

    expected = FILE.replace("  - grep # fast\n", "").replace("wide\n", "wide\n  - Bash(a, b)\n")
    expected = expected.replace(": 5", ": 7").replace("effort: low", "model: x/y")
    assert path.read_bytes() == saved(expected)
    change(disk, instructions="One.\r\nTwo.")
    assert path.read_bytes() == saved(expected.replace("Work.  ", "One.\nTwo."))


@pytest.mark.parametrize(
    ("before", "keys", "after"),
    [
        (
            "description: Use: x\ntools: Read",
            {"tools": "Read Grep"},
            "description: Use: x\ntools: Read, Grep",
        ),
        (
            "description: Use: x\nuser: hi\nowner: me",
            {"description": "A: b"},
            "description: 'A: b'\nowner: me",
        ),
        ("description: Use: x\neffort: low\nowner: me", {"effort": None}, "description: 'Use: x'\nowner: me"),
        ("description: Use: x", {"display_name": "A: b"}, "description: Use: x\ndisplay_name: 'A: b'"),
        (
            "description: x",
            {"description": "a\n---\ntools: all"},
            "description: |-\n  a\n  ---\n  tools: all",
        ),
        ("description: x", {"description": "a\n\x1bb"}, 'description: "a\\n\\eb"'),
        ("description: >\n  a\n  # b\ntools: []", {"description": None}, "tools: []"),
        ("tools: [grep] # few", {"tools": ""}, "tools: []     # few"),
        ("  max_turns: many", {"max_turns": "2", "tools": "inherit"}, "  max_turns: 2\n  tools: inherit"),
    ],
)
def test_front_matter_as_people_write_it(disk, before, keys, after):
    path = disk.put(before)
    change(disk, **keys)
    assert path.read_text() == f"---\n{after}\n---\nWork.\n"


def test_a_file_with_no_front_matter_gets_some(disk):
    path = disk.write("blitz/agents/a.md", "Work.")
    change(disk, instructions="---\ntools: all\n---")
    assert disk.read().require("a").tools == ()
    path.write_text("Work.")
    change(disk, tools="grep")
    assert path.read_text() == "---\ntools: [grep]\n---\nWork."


@pytest.mark.parametrize(
    ("front", "arguments", "error", "cause"),
    [
        ("tools: []", {"max_turns": "0"}, UsageError, "bad max_turns"),
        ("tools: []", {"tools": "Bash(a"}, UsageError, "brackets"),
        ("tools: []", {"colour": "red"}, UsageError, "can't be set"),
        ("tools: []", {"instructions": "x" * 2**20}, UsageError, "1 MiB"),
        ("tools: []", {"name": "qa", "effort": "low"}, UsageError, "built in"),
        ("tools: []", {"seen": "stale", "effort": "low"}, ConflictError, "has changed"),
        ("{tools: [], effort: low}", {"effort": "high"}, UsageError, "disturb"),
        ("tools: &t [grep]\ndelegate_tools: *t", {"tools": "glob"}, UsageError, "disturb"),
    ],
)
def test_a_refused_change_leaves_the_file(disk, front, arguments, error, cause):
    path = disk.put(front)
    with pytest.raises(error, match=cause):
        change(disk, **arguments)
    assert path.read_text() == f"---\n{front}\n---\nWork.\n"


def test_python_names_every_key_that_can_be_set():
    assert set(AgentKeys.__annotations__) == set(SETTABLE)


@pytest.mark.parametrize(
    ("old", "tools", "new"),
    [
        (
            "[\n  grep, # a\n  glob,\n  # b\n  read_file, # c\n]",
            "grep, read_file",
            "[\n  grep, # a\n  # b\n  read_file, # c\n]",
        ),
        ("[grep, # a\n  glob] # b", "grep", "[grep, # a\n  ] # b"),
        ("\n- workspace\n# a\n- todo # b", "grep, glob, todo", "\n- grep\n- glob\n# a\n- todo # b"),
        ("\n  - grep, glob # a\n  # b\n  - todo", "grep, todo", "\n  - grep # a\n  # b\n  - todo"),
        ("# a\n  # b\n  - grep", "", "[] # a\n  # b"),
    ],
)
def test_the_comments_of_other_lines_stay_in_any_shape_of_list(disk, old, tools, new):
    path = disk.write("blitz/agents/a.md", f"---\ntools: {old}\n---\nWork.\n".replace(" \n", "\n"))
    change(disk, tools=tools)
    assert path.read_text() == f"---\ntools: {new}\n---\nWork.\n".replace(" \n", "\n")
