import json
import os

import pytest

from blitz.v1.events_pb2 import ToolCall
from blitzd.core.effects import Execute
from blitzd.core.errors import ToolError
from blitzd.library.saved_tools import delete_tool, save_tool
from blitzd.process.command import Processes
from blitzd.process.output import Outputs
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.registry import parse_call, tool_warnings, tools_of_agent
from tests.support.tools import tool_context

ECHO = """
custom_tools:
  - name: echo
    description: Repeats
    command: cat | cat
    parameters: {properties: {text: {type: string}, more: {$ref: elsewhere.json}}, required: [text]}
"""


def parsed(disk, **arguments):
    return parse_call(
        ToolCall(tool="echo", arguments=json.dumps(arguments)), tools_of_agent(disk.load(ECHO), [])
    )


async def test_arguments_arrive_on_stdin_and_the_shell_expands_none_of_them(disk):
    text = "$(touch x) `touch x` '\" \\ é\nARGUMENTS\ntouch x"
    place = Workdir(disk.root, {"PATH": os.environ["PATH"]}, Outputs(disk.root / "out"), Processes(), {}, 60)
    call = parsed(disk, text=text)

    result = await call.run(tool_context(place))

    assert call.effects(tool_context(place)) == [Execute("cat | cat")]
    assert json.loads(result.text.splitlines()[0]) == {"text": text}
    assert not (disk.root / "x").exists()


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({}, "'text' is a required"),
        ({"text": 1}, "text: 1 is not"),
        ({"text": "", "more": 1}, "leads nowhere"),
    ],
)
def test_arguments_are_held_to_the_schema(disk, arguments, why):
    with pytest.raises(ToolError, match=why):
        parsed(disk, **arguments)


def test_a_custom_tool_cannot_pose_as_a_built_in_one(disk):
    agent = disk.load(ECHO.replace("echo", "read_file"))

    assert tools_of_agent(agent, []) == []
    assert "reserved" in tool_warnings(agent)[0]


def test_aliases_are_understood(disk):
    held = tools_of_agent(disk.load("tools: workspace"), [])

    assert parse_call(ToolCall(tool="bash", arguments='{"command": "ls"}'), held).name == "run_shell_command"


def test_a_saved_tool_reads_the_same_however_an_editor_saved_it(disk):
    clean = "description: Says: hi\ncommand: |-\n  echo a\n  echo b\ntimeout: 30s\n"
    capitals = clean.replace("desc", "Desc").replace("command", "COMMAND")
    for saved in (clean, f"\ufeff{clean}", clean.replace("\n", "\r\n"), f"\n\n{clean.rstrip()}", capitals):
        disk.write("blitz/uc_tools/hi/tool.yaml", saved)

        (tool,) = disk.load("tools: [Hi]").custom_tools

        assert (tool.description, tool.command, tool.timeout) == ("Says: hi", "echo a\necho b", 30)


def test_the_last_version_of_a_replaced_or_deleted_tool_is_kept(disk):
    def kept():
        return sorted(file.read_text() for file in disk.home.root.glob("uc_tools/.versions/*/tool.yaml"))

    disk.write("blitz/uc_tools/hi/tool.yaml", "command: by-hand")
    save_tool(disk.home, "hi", {"tool.yaml": "command: one"})
    assert kept() == ["command: by-hand", "command: one"]
    save_tool(disk.home, "hi", {"tool.yaml": "command: two"})
    assert (disk.read().saved["hi"].command, kept()) == ("two", ["command: one", "command: two"])

    disk.write("blitz/uc_tools/own/tool.yaml", "command: own")
    for name in ("hi", "own"):
        delete_tool(disk.home, name)
    assert (disk.read().saved, kept()) == ({}, ["command: own", "command: two"])
