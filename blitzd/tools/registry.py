"""Every tool, by name."""

import json
from collections.abc import Sequence
from itertools import chain

from pydantic import ValidationError

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import ToolCall
from blitzd.core.errors import ToolError
from blitzd.library.tool_lists import ALIASES
from blitzd.tools.artifacts import ARTIFACTS
from blitzd.tools.base import Tool
from blitzd.tools.browser import BROWSER
from blitzd.tools.constructor import CONSTRUCTION
from blitzd.tools.delegation import InvokeAgent, ListAgents, ListTasks, StopTask, TaskOutput
from blitzd.tools.dialogue import AskUserQuestion, ExitPlanMode, Todo
from blitzd.tools.editing import CreateFile, DeleteFile, DeleteSnippet, ReplaceInFile
from blitzd.tools.exporting import EXPORTS
from blitzd.tools.lsp import LSP
from blitzd.tools.mcp import MCP_RESOURCES
from blitzd.tools.memory import MEMORY
from blitzd.tools.notebooks import NOTEBOOKS
from blitzd.tools.patching import ApplyPatch
from blitzd.tools.ranked_search import RANKED_SEARCH
from blitzd.tools.reading import ListFiles, ReadFile
from blitzd.tools.searching import Glob, Grep
from blitzd.tools.shell import ManageBackgroundProcess, RunShellCommand
from blitzd.tools.skills import SKILLS
from blitzd.tools.speech import SPEECH
from blitzd.tools.viewing import VIEWING
from blitzd.tools.web import WEB

WORKSPACE: list[type[Tool]] = [
    ReadFile,
    ListFiles,
    Glob,
    Grep,
    CreateFile,
    ReplaceInFile,
    DeleteSnippet,
    DeleteFile,
    ApplyPatch,
    RunShellCommand,
    ManageBackgroundProcess,
    *ARTIFACTS,
]

OPTIONAL: list[type[Tool]] = [
    *RANKED_SEARCH,
    *LSP,
    *NOTEBOOKS,
    *WEB,
    *BROWSER,
    *VIEWING,
    *EXPORTS,
    *SPEECH,
]
"""Those that may need an extra, a program or a setting."""

DELEGATION: list[type[Tool]] = [ListAgents, InvokeAgent, ListTasks, TaskOutput, StopTask]

# This is the order in which models are told of them. It must be stable for prompt caches to hit.
TOOLS: list[type[Tool]] = [
    *WORKSPACE,
    *OPTIONAL,
    *DELEGATION,
    *SKILLS,
    *MCP_RESOURCES,
    *MEMORY,
    *CONSTRUCTION,
    AskUserQuestion,
    Todo,
    ExitPlanMode,
]


def is_parallel(call: ToolCall, held: Sequence[type[Tool]]) -> bool:
    name = ALIASES.get(call.tool, call.tool)
    return any(tool.parallel for tool in chain(TOOLS, held) if tool.name == name)


def parse_call(call: ToolCall, held: Sequence[type[Tool]]) -> Tool:
    """The model's call as a checked one. Raises ToolError."""
    by_name = {tool.name: tool for tool in held}
    meant = by_name.get(ALIASES.get(call.tool, call.tool))
    if meant is None:
        names = ", ".join(by_name) or "none"
        raise ToolError(f"There is no tool {one_line(call.tool, 60)!r}. Your tools: {names}.")
    try:
        arguments = json.loads(call.arguments or "{}", strict=False)
        # JSON can spell a lone surrogate, which no file or command can hold.
        arguments = json.loads(sendable(json.dumps(arguments, ensure_ascii=False)))
    except (ValueError, RecursionError) as error:
        raise ToolError(
            f"The arguments are not valid JSON ({error}), so nothing was run. "
            "If your reply was cut off, send less at a time."
        ) from error
    try:
        return meant.model_validate(arguments)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors())
        raise ToolError(f"Nothing was run. {'; '.join(faults)}.") from error
