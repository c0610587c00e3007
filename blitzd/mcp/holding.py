"""Which of the servers' tools one agent holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from blitz.v1.events_pb2 import Mandate
from blitzd.library.agents import Agent
from blitzd.mcp.names import EVERY_TOOL, PREFIX, common, covers, is_mcp, resource_name
from blitzd.mcp.server import Server

RESOURCE_TOOLS = ("list_mcp_resources", "read_mcp_resource")


def patterns_in(names: Sequence[str]) -> list[str]:
    """What a list of an agent's file says of MCP."""
    if "all" in names:
        return [EVERY_TOOL]
    return [*filter(is_mcp, names), *(resource_name("*", name) for name in RESOURCE_TOOLS if name in names)]


@dataclass(frozen=True)
class Holding:
    agent: Agent
    mandate: Mandate

    def needs(self, server: Server) -> bool:
        """Whether it may hold any of its tools, which is known without starting it."""
        refused = patterns_in(self.agent.disallowed_tools)
        return any(not covers(refused, pattern) for pattern in self._patterns(server))

    def holds(self, server: Server, *names: str) -> bool:
        """`names` are the spellings of one tool's full name."""
        granted, refused = self._patterns(server), patterns_in(self.agent.disallowed_tools)
        return any(covers(granted, name) for name in names) and not any(covers(refused, n) for n in names)

    def _patterns(self, server: Server) -> list[str]:
        agent, mandate, only = self.agent, self.mandate, server.entry.agents
        if agent.tools == () or (only is not None and agent.name not in map(str.lower, only)):
            return []
        if only is not None:
            wanted = [EVERY_TOOL]
        elif agent.tools is None:
            wanted = list(mandate.inherited) if mandate.depth else [EVERY_TOOL]
        else:
            wanted = patterns_in([name for name in agent.tools if name != "all"])
        patterns = common(wanted, [PREFIX + server.name])
        return common(patterns, mandate.tools) if mandate.depth else patterns
