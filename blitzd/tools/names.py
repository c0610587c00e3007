"""What the names and groups in an agent file stand for."""

from collections.abc import Iterable

from blitzd.library.tool_lists import ALIASES
from blitzd.mcp.names import is_mcp
from blitzd.tools.base import Tool
from blitzd.tools.dialogue import Todo
from blitzd.tools.memory import MEMORY
from blitzd.tools.registry import TOOLS, WORKSPACE

_NAMES: dict[str, list[type[Tool]]] = {
    **{tool.name: [tool] for tool in TOOLS},
    "workspace": WORKSPACE,
    "memory": MEMORY,
    "write_todos": [Todo],
}


def tools_named(names: Iterable[str]) -> set[type[Tool]]:
    return {tool for name in names for tool in _NAMES.get(name, [])}


def is_present(name: str) -> bool:
    return name in _NAMES or is_mcp(name)


def is_reserved(name: str) -> bool:
    return is_present(name) or name in ALIASES or name.startswith("agent_")


def present_names() -> list[str]:
    return list(_NAMES)
