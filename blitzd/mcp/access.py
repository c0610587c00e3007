"""Which MCP tools one agent may use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.v1.events_pb2 import Mandate
from blitzd.library.agents.agent import Agent
from blitzd.library.names import short
from blitzd.mcp.names import EVERY_TOOL, PREFIX, common, covers, is_mcp, resource_name, with_server_renamed
from blitzd.mcp.server import Server

RESOURCE_TOOLS = ("list_mcp_resources", "read_mcp_resource")


def patterns_in(names: Sequence[str]) -> list[str]:
    """The MCP tool patterns that a list of tool names amounts to."""
    if "all" in names:
        return [EVERY_TOOL]
    return [*filter(is_mcp, names), *(resource_name("*", name) for name in RESOURCE_TOOLS if name in names)]


@dataclass(frozen=True)
class McpToolAccess:
    agent: Agent
    mandate: Mandate

    def needs(self, server: Server) -> bool:
        """Whether the agent may use any tool of the server. This is known without starting the server."""
        refused = _patterns_for(server, self.agent.disallowed_tools)
        return any(not covers(refused, pattern) for pattern in self._patterns(server))

    def holds(self, server: Server, *names: str) -> bool:
        """Whether the agent may use a tool. `names` are the spellings of that tool's full name."""
        granted, refused = self._patterns(server), _patterns_for(server, self.agent.disallowed_tools)
        return any(covers(granted, name) for name in names) and not any(covers(refused, n) for n in names)

    def _patterns(self, server: Server) -> list[str]:
        agent, mandate, only = self.agent, self.mandate, server.entry.agents
        if agent.tools == () or (
            only is not None and not {agent.name, short(agent.name)} & set(map(str.lower, only))
        ):
            return []
        if only is not None:
            wanted = [EVERY_TOOL]
        elif agent.tools is None:
            wanted = list(mandate.inherited) if mandate.depth else [EVERY_TOOL]
        else:
            wanted = _patterns_for(server, [name for name in agent.tools if name != "all"])
        patterns = common(wanted, [PREFIX + server.name])
        return common(patterns, mandate.tools) if mandate.depth else patterns


def _patterns_for(server: Server, names: Sequence[str]) -> list[str]:
    if not server.plugin_root:
        return patterns_in(names)
    # Claude Code's name for a plugin's server, which the plugin's agents use.
    prefix = f"{Path(server.plugin_root).name.replace('.', '_')}_"
    alias = f"plugin_{prefix}{server.name.removeprefix(prefix)}"
    return [with_server_renamed(pattern, alias, server.name) for pattern in patterns_in(names)]
