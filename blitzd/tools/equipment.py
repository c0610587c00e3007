"""Which tools an agent holds."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from blitz.text import one_line
from blitzd.library.agents import BUILT_IN, Agent
from blitzd.tools.base import Circumstances, Tool
from blitzd.tools.custom import custom_tool
from blitzd.tools.delegation import InvokeAgent
from blitzd.tools.dialogue import ExitPlanMode, Todo
from blitzd.tools.names import is_absent, is_present, is_reserved, present_names, tools_named
from blitzd.tools.registry import DELEGATION, TOOLS


def equip(agent: Agent, inherited: Sequence[type[Tool]]) -> list[type[Tool]]:
    """Its tools in the registry's order, then the custom ones."""
    if agent.tools is None:
        held = set(inherited) - {*DELEGATION, Todo, ExitPlanMode}
    else:
        held = tools_named(agent.tools)
    custom = [custom_tool(tool) for tool in agent.custom_tools if not is_reserved(tool.name)]
    taken = tools_named(agent.disallowed_tools)
    held = _with_delegation(held - taken) - taken
    named = {tool.name.lower(): tool for tool in custom}
    for name in agent.disallowed_tools:
        named.pop(name.lower(), None)
    return [*(tool for tool in TOOLS if tool in held), *named.values()]


def hand_out(agent: Agent) -> list[type[Tool]]:
    """What its delegates may hold beyond its own tools."""
    if agent.delegate_tools == ("all",):
        return list(TOOLS)
    named = _with_delegation(tools_named(agent.delegate_tools))
    return [tool for tool in TOOLS if tool in named]


def tool_warnings(agent: Agent) -> list[str]:
    own = {tool.name.lower() for tool in agent.custom_tools}
    listed = dict.fromkeys([*(agent.tools or ()), *agent.delegate_tools, *agent.disallowed_tools])
    strange = [name for name in listed if not (is_present(name) or name == "all" or name.lower() in own)]
    problems = [_unknown(name) for name in strange if not is_absent(name)]
    absent = [name for name in strange if is_absent(name) and name not in agent.disallowed_tools]
    if absent and agent.source != BUILT_IN:
        problems.append(f"tools that this Blitz lacks: {one_line(', '.join(absent), 300)}.")
    problems += [
        f"a custom tool, {tool.name}, whose name is reserved. Rename it."
        for tool in agent.custom_tools
        if is_reserved(tool.name)
    ]
    return [f"The agent {agent.name} lists {problem}" for problem in problems]


def _with_delegation(tools: set[type[Tool]]) -> set[type[Tool]]:
    return tools.union(DELEGATION) if InvokeAgent in tools else tools


def _unknown(name: str) -> str:
    nearest = get_close_matches(name.lower()[:60], present_names(), 1, 0.75)
    return f"an unknown tool, {one_line(name, 60)}.{f' Did you mean {nearest[0]}?' if nearest else ''}"


def readable_folders(given: Circumstances, held: Sequence[type[Tool]]) -> list[Path]:
    """The real folders of a run's skills and custom tools. It blocks."""
    return []
