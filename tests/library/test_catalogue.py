import os
from dataclasses import replace

import pytest

from blitz.errors import UsageError
from blitzd.library.agents import parsing
from blitzd.settings.trust import TrustFile
from blitzd.tools.registry import tool_warnings

PROJECT = "shop/.agents/agents"
WEAKEST_FIRST = [
    "user/.claude/agents",
    "user/.polyglot/agents",
    "blitz/agents",
    "shop/.claude/agents",
    "shop/.polyglot/agents",
    PROJECT,
]
LOOSE = (
    "tools: []\nmodel: script/x.yaml\nsummarizer_model: x/y\nenv_allowlist: TOKEN\nmax_tokens: 9\n"
    "temperature: 1\npermission_mode: auto\nmax_turns: 51\ncustom_tools: [{name: t, command: make}]"
)


def test_each_folder_beats_those_before_it_at_any_depth(disk):
    for folder in WEAKEST_FIRST:
        path = disk.put("tools: []", f"{folder}/deep/down")
        assert disk.read().require("a").source == str(path)


def test_agents_are_named_the_projects_first_and_other_products_last(disk):
    for name, folder in (("a", WEAKEST_FIRST[0]), ("y", "blitz/agents"), ("z", PROJECT)):
        disk.put("tools: []", folder, name)

    names = list(disk.read().agents)

    assert (names[:2], names[-1]) == (["z", "y"], "a")


def test_the_built_ins_load_cleanly_and_keep_their_names(disk):
    disk.put("name: blitz", PROJECT)

    catalogue = disk.read()

    assert "built-in" in catalogue.warnings[0]
    for agent in catalogue.agents.values():
        assert (agent.source, agent.may_loosen) == ("built-in", False)
        assert [*agent.warnings, *tool_warnings(agent)] == []


def test_a_broken_file_does_not_let_a_weaker_one_stand_in(disk):
    disk.put("tools: workspace")
    disk.put("name: a\ntools: [grep", PROJECT, "careful")

    with pytest.raises(UsageError, match=r"careful\.md:3"):
        disk.read().require("a")


def test_odd_files_are_skipped_and_the_rest_load(disk):
    folder = disk.put("tools: []", PROJECT).parent
    os.mkfifo(folder / "pipe.md")
    (folder / "cycle").symlink_to(folder)
    (folder / "self.md").symlink_to("self.md")
    (folder / "key.md").symlink_to(disk.write("user/id_rsa", "secret"))
    disk.write(f"{PROJECT}/huge.md", "x" * (2**20 + 1))
    disk.write(f"{PROJECT}/latin.md", b"---\n\xe9\n---")
    disk.write(f"{PROJECT}/README.md", "# Our agents")
    disk.write("shop/.claude/agents/titled.md", "# Title\n---\ntools: Read\n---")

    catalogue = disk.read()

    assert [each.name for each in catalogue.skipped] == ["huge", "key", "latin", "pipe", "self", "titled"]
    assert [name for name, agent in catalogue.agents.items() if agent.source != "built-in"] == ["a"]


def test_blitz_no_agents_leaves_the_built_ins(disk):
    disk.put("tools: []")
    disk.shell = replace(disk.shell, env={**disk.shell.env, "BLITZ_NO_AGENTS": "1"})

    assert "a" not in disk.read().agents
    with pytest.raises(UsageError, match="Did you mean blitz"):
        disk.read().require("blits")


def test_only_a_changed_file_is_parsed_again(disk, monkeypatch):
    for number in range(500):
        disk.put("max_turns: 1", name=f"a{number}")
    disk.read()
    parsed, parse = [], parsing.parse_agent
    monkeypatch.setattr(
        parsing, "parse_agent", lambda *args, **more: parsed.append(args) or parse(*args, **more)
    )

    disk.put("max_turns: 2", name="a7")

    assert (disk.read().require("a7").max_turns, len(parsed)) == (2, 1)


def test_a_projects_agent_loosens_nothing_until_it_is_trusted_as_it_is(disk):
    held = disk.load(LOOSE, PROJECT)
    assert (held.custom_tools, held.env_allowlist, held.model, held.summarizer_model) == ((), (), None, None)
    assert (held.model_settings.model_fields_set, held.may_loosen) == ({"temperature"}, False)
    assert "blitz trust" in held.warnings[0]
    assert len(disk.read().grants) == 7

    TrustFile(disk.home, disk.shell.workspace).replace(disk.read().grants)

    trusted = disk.load(f"{LOOSE}\ndescription: reworded", PROJECT)
    assert (trusted.may_loosen, len(trusted.custom_tools), trusted.warnings) == (True, 1, ())
    assert not disk.load(LOOSE.replace("make", "make all"), PROJECT).may_loosen


def test_a_project_file_with_nothing_to_trust_may_not_loosen(disk):
    assert not disk.load("permission_mode: default", PROJECT).may_loosen


def test_the_nearest_persona_wins(disk):
    disk.write("blitz/personas/terse.md", "Be brief.")
    disk.write("shop/.agents/personas/terse.md", "\ufeff---\r\nname: terse\r\n---\r\nBe curt.\r\n")

    assert disk.read().persona("terse") == "Be curt."
    with pytest.raises(UsageError, match="terse"):
        disk.read().persona("../agents/a")


@pytest.mark.parametrize("name", ["agent-creator", "harness-update", "project-setup"])
def test_the_agents_that_write_agents_are_told_the_formats(disk, name):
    agent = disk.read().require(name)

    assert ("SKILL.md" in agent.prompt, "{file_formats}" in agent.text) == (True, False)
