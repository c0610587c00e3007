"""Every tool by name, and which of them an agent holds."""

import json
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from pydantic import ValidationError

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import ToolCall
from blitzd.core.errors import ToolError
from blitzd.core.model import APPEND
from blitzd.fs.paths import real
from blitzd.library.agents.agent import Agent
from blitzd.library.agents.tool_lists import ALIASES
from blitzd.library.saved_tools import tools_folder
from blitzd.library.skills import roster_lines
from blitzd.mcp.names import is_mcp
from blitzd.tools.apply_patch import ApplyPatch
from blitzd.tools.arguments import in_our_words, tool_name
from blitzd.tools.base import Tool, ToolConfig
from blitzd.tools.browser import Browser
from blitzd.tools.custom import custom_tool
from blitzd.tools.deferred import CALL_TOOL, LoadTools
from blitzd.tools.delegation import InvokeAgent, ListAgents, ListTasks, StopTask, TaskOutput
from blitzd.tools.dialogue import AskUserQuestion, ExitPlanMode, Todo
from blitzd.tools.export import ExportDocx, ExportPdf
from blitzd.tools.file_edits import CreateFile, DeleteFile, DeleteSnippet, ReplaceInFile, WriteFunction
from blitzd.tools.generate_audio import GenerateAudio
from blitzd.tools.glob import Glob
from blitzd.tools.grep import Grep
from blitzd.tools.list_files import ListFiles
from blitzd.tools.lsp import Lsp
from blitzd.tools.mcp import MCP_RESOURCES
from blitzd.tools.memory import MEMORY
from blitzd.tools.notebook_edit import NotebookEdit
from blitzd.tools.publish_artifacts import PublishArtifacts
from blitzd.tools.read_file import ReadFile
from blitzd.tools.search_workspace import SearchWorkspace
from blitzd.tools.shell import ManageBackgroundProcess, RunShellCommand
from blitzd.tools.skills import ActivateSkill, ListOrSearchSkills, ReadSkillFile, RunSkillScript
from blitzd.tools.universal_constructor import UniversalConstructor
from blitzd.tools.view import ViewDocument, ViewImage, ViewMedia
from blitzd.tools.web import WebFetch, WebSearch

WORKSPACE: list[type[Tool]] = [
    ReadFile,
    ListFiles,
    Glob,
    Grep,
    CreateFile,
    ReplaceInFile,
    WriteFunction,
    DeleteSnippet,
    DeleteFile,
    ApplyPatch,
    RunShellCommand,
    ManageBackgroundProcess,
    PublishArtifacts,
]

OPTIONAL: list[type[Tool]] = [
    SearchWorkspace,
    Lsp,
    NotebookEdit,
    WebFetch,
    WebSearch,
    Browser,
    ViewImage,
    ViewDocument,
    ViewMedia,
    ExportPdf,
    ExportDocx,
    GenerateAudio,
]
"""The tools that may need an extra, a program or a setting."""

DELEGATION: list[type[Tool]] = [ListAgents, InvokeAgent, ListTasks, TaskOutput, StopTask]

# Models are told of the tools in this order. It must be stable for prompt caches to hit.
TOOLS: list[type[Tool]] = [
    *WORKSPACE,
    *OPTIONAL,
    *DELEGATION,
    ListOrSearchSkills,
    ActivateSkill,
    RunSkillScript,
    *MCP_RESOURCES,
    *MEMORY,
    UniversalConstructor,
    AskUserQuestion,
    Todo,
    ExitPlanMode,
]

BY_NAME: dict[str, list[type[Tool]]] = {
    **{tool.name: [tool] for tool in TOOLS},
    "workspace": WORKSPACE,
    "memory": MEMORY,
    "write_todos": [Todo],
}
"""What each name or group in an agent file stands for."""


def tools_named(names: Iterable[str]) -> set[type[Tool]]:
    return {tool for name in names for tool in BY_NAME.get(name, [])}


def is_known(name: str) -> bool:
    return name in BY_NAME or is_mcp(name)


def is_reserved(name: str) -> bool:
    """Whether a custom tool may not take this name."""
    return is_known(name) or name in (*ALIASES, LoadTools.name, CALL_TOOL) or name.startswith("agent_")


def parse_call(call: ToolCall, held: Sequence[type[Tool]]) -> Tool:
    """Validate the model's call against the tools that the agent holds. Raises ToolError."""
    by_name = {tool.name: tool for tool in held}
    tool_class = by_name.get(tool_name(call.tool, by_name))
    if call.tool == CALL_TOOL and tool_class is None:
        raise ToolError("Nothing was run. Give `name`, and `arguments` as one JSON object.")
    if tool_class is None:
        names = one_line(", ".join(by_name), 2000) or "none"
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
    if isinstance(arguments, dict) and not tool_class.takes_raw_arguments:
        fields = {name: "list[" in str(field.annotation) for name, field in tool_class.model_fields.items()}
        arguments = in_our_words(tool_class.name, fields, arguments)
        if tool_name(call.tool, [APPEND]) == APPEND:
            arguments["append"] = True
    try:
        return tool_class.model_validate(arguments)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors())
        # The model may have called it without loading it.
        usage = f" Its arguments are: {tool_class.spec().parameters}" if call.envelope else ""
        raise ToolError(f"Nothing was run. {'; '.join(faults)}.{usage}") from error


def tools_of_agent(agent: Agent, inherited: Sequence[type[Tool]]) -> list[type[Tool]]:
    """The agent's built-in tools in the registry's order, then its custom tools."""
    if agent.tools is None:
        held = set(inherited) - {*DELEGATION, Todo, ExitPlanMode}
    else:
        held = tools_named(agent.tools)
    if agent.skills:
        held.add(ActivateSkill)
    custom = [custom_tool(tool) for tool in agent.custom_tools if not is_reserved(tool.name)]
    forbidden = tools_named(agent.disallowed_tools)
    if RunShellCommand in forbidden and agent.tools is None:
        # Whoever forbids the shell does not expect to inherit another way to run code.
        forbidden |= {RunSkillScript, UniversalConstructor}
    held = _with_delegation(held - forbidden) - forbidden
    named = {tool.name.lower(): tool for tool in custom}
    for name in agent.disallowed_tools:
        named.pop(name.lower(), None)
    return [*(tool for tool in TOOLS if tool in held), *named.values()]


def with_active_agent_tools(agent: Agent, tools: Sequence[type[Tool]]) -> list[type[Tool]]:
    """Add `todo` and `exit_plan_mode`, which the active agent gets unless it has no tools at all."""
    more: list[type[Tool]] = [Todo, ExitPlanMode] if tools else []
    forbidden = tools_named(agent.disallowed_tools)
    return [*tools, *(tool for tool in more if tool not in tools and tool not in forbidden)]


def missing_requirements(tools: Iterable[type[Tool]], config: ToolConfig) -> dict[str, str]:
    """What is missing -> the names of the tools that need it."""
    names: dict[str, list[str]] = {}
    for tool in tools:
        if lack := tool.lacks(config):
            names.setdefault(lack, []).append(tool.name)
    return {lack: ", ".join(each) for lack, each in names.items()}


def delegable_tools(agent: Agent) -> list[type[Tool]]:
    """The tools that the agent's delegates may hold beyond the agent's own."""
    if agent.delegate_tools == ("all",):
        return list(TOOLS)
    named = _with_delegation(tools_named(agent.delegate_tools))
    return [tool for tool in TOOLS if tool in named]


def tool_warnings(agent: Agent) -> list[str]:
    own = {tool.name.lower() for tool in agent.custom_tools}
    listed = dict.fromkeys([*(agent.tools or ()), *agent.delegate_tools, *agent.disallowed_tools])
    unknown = [name for name in listed if not (is_known(name) or name == "all" or name.lower() in own)]
    problems = [_unknown(name) for name in unknown]
    problems += [
        f"a custom tool, {tool.name}, whose name is reserved. Rename it."
        for tool in agent.custom_tools
        if is_reserved(tool.name)
    ]
    return [f"The agent {agent.name} lists {problem}" for problem in problems]


def _with_delegation(tools: set[type[Tool]]) -> set[type[Tool]]:
    return tools.union(DELEGATION) if InvokeAgent in tools else tools


def _unknown(name: str) -> str:
    nearest = get_close_matches(name.lower()[:60], BY_NAME, 1, 0.75)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return f"an unknown tool, {one_line(name, 60)}.{hint}"


def readable_folders(config: ToolConfig, held: Sequence[type[Tool]]) -> list[Path]:
    """The real folders of a run's skills, custom tools and plugins. Reads the disk: call it in a thread."""
    skills = config.catalogue.skills.of(config.agent) if held else []
    # An agent that names its skills opens only those.
    folders = [(s.plugin_root or s.folder) if config.agent.skills else s.opens for s in skills if s.opens]
    if UniversalConstructor in held or any(tool.folder for tool in config.agent.custom_tools):
        folders.append(real(tools_folder(config.catalogue.home)))
    # A plugin's command may send the model to the plugin's files.
    commands = config.catalogue.commands.by_name.values() if held else ()
    folders += [
        real(c.reach) for c in commands if c.reach and c.reach.name and str(c.reach) in c.template.body
    ]
    file = config.catalogue.files.get(config.agent.name)
    if file and file.folder.plugin:
        plugins = config.catalogue.plugins
        folders += [real(plugin.root) for plugin in plugins if plugin.name == file.folder.plugin]
    return list(dict.fromkeys(filter(None, folders)))


def skill_support_tools(config: ToolConfig, held: Sequence[type[Tool]]) -> list[type[Tool]]:
    """The further tools that an agent with `activate_skill` needs to find all skills and read their files."""
    if ActivateSkill not in held:
        return []
    aids: list[type[Tool]] = [] if ReadFile in held else [ReadSkillFile]
    offered = config.catalogue.skills.offered_to(config.agent)
    may_add = ListOrSearchSkills not in held and ListOrSearchSkills.name not in config.agent.disallowed_tools
    if may_add and len(roster_lines(offered)) < len(offered):
        aids.append(ListOrSearchSkills)
    return aids
