"""`load_tools` and `call_tool`: how a model reaches the tools of which it is told only the names.

A loaded tool's description comes as a result. The request's own tools never change, so prompt caches hit.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from pydantic import Field

from blitz.text import count
from blitz.v1.events_pb2 import ToolCall, ToolSpec
from blitzd.core.effects import Effect
from blitzd.mcp.names import is_mcp
from blitzd.tools.base import Result, Tool, ToolContext, best_first

CALL_TOOL = "call_tool"

# An agent with no more than this in tools gains little from deferring some, and would lose a turn.
_MAX_UNDEFERRED_BYTES = 6000
_MAX_MCP_NAME_BYTES = 600
_MAX_FOUND = 5

# `arguments` is a string, since some providers let a model write only the fields that a schema lists.
_CALL_SPEC = ToolSpec(
    name=CALL_TOOL,
    description="Call one of the tools that load_tools names.",
    parameters='{"type":"object","properties":{"name":{"type":"string"},'
    '"arguments":{"type":"string","description":"A JSON object"}},"required":["name","arguments"]}',
)


class LoadTools(Tool):
    """Learn how to call more tools:"""

    name = "load_tools"
    read_only = True
    core = True

    held: ClassVar[Sequence[type[Tool]]] = ()

    names: list[str] = Field(min_length=1, description="Or words to search for")

    def summary(self) -> str:
        return ", ".join(self.names)

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        specs = {tool.name: tool.spec() for tool in self.held}
        chosen = [name for name in self.names if name in specs]
        more: list[str] = []
        if words := " ".join(name for name in self.names if name not in specs):
            deferred = (
                (name.lower(), f"{name} {spec.description}")
                for name, spec in specs.items()
                if spec.deferrable
            )
            found = [about.partition(" ")[0] for _, about in best_first(words.replace("_", " "), deferred)]
            chosen, more = [*chosen, *found[:_MAX_FOUND]], found[_MAX_FOUND:]
        parts = [
            f"# {name}\n{specs[name].description}\nArguments: {specs[name].parameters}"
            for name in dict.fromkeys(chosen)
        ]
        others = [f"These match too: {', '.join(more)}."] if more else []
        return Result("\n\n".join([*parts, *others]) or "No tool matches.", count(len(parts), "tool"))


def with_loader(held: Sequence[type[Tool]]) -> list[type[Tool]]:
    """`held`, and a `load_tools` for them if any can be deferred."""
    if all(tool.core for tool in held):
        return list(held)
    members = {"__module__": __name__, "__doc__": LoadTools.__doc__, "held": held}
    return [*held, type(LoadTools.__name__, (LoadTools,), members)]


def offered_tools(specs: Sequence[ToolSpec]) -> list[ToolSpec]:
    """The tools of a request, for an agent that holds `specs`."""
    deferred = [spec.name for spec in specs if spec.deferrable]
    if not deferred or sum(spec.ByteSize() for spec in specs) <= _MAX_UNDEFERRED_BYTES:
        return list(specs)
    loader = LoadTools.spec()
    listing = ToolSpec(
        name=loader.name,
        description=f"{loader.description} {_names(deferred)}.",
        parameters=loader.parameters,
    )
    return [*(spec for spec in specs if not spec.deferrable), listing, _CALL_SPEC]


def _names(deferred: Sequence[str]) -> str:
    """A server whose tools would pass the budget is named as a whole."""
    names = [name for name in deferred if not is_mcp(name)]
    servers: dict[str, list[str]] = {}
    for name in filter(is_mcp, deferred):
        servers.setdefault(name.split("__")[1], []).append(name)
    room = _MAX_MCP_NAME_BYTES
    for server, tools in servers.items():
        if len(listed := ", ".join(tools)) <= room:
            room -= len(listed)
            names.append(listed)
        else:
            names.append(f"{len(tools)} of the MCP server {server}")
    return ", ".join(names)


def unwrapped(call: ToolCall) -> ToolCall:
    """The call that a `call_tool` stands for, so that the gate, the log and clients see the real tool."""
    if call.tool == CALL_TOOL:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            envelope = json.loads(call.arguments, strict=False)
            name = envelope.pop("name")
            arguments = envelope.pop("arguments", None) or envelope
            written = arguments if isinstance(arguments, str) else json.dumps(arguments)
            return ToolCall(
                tool=name, arguments=written, provider_id=call.provider_id, envelope=call.arguments
            )
    return call


def as_written(call: ToolCall) -> ToolCall:
    """The call as the model made it, which is how it must be sent back."""
    if not call.envelope:
        return call
    return ToolCall(id=call.id, tool=CALL_TOOL, arguments=call.envelope, provider_id=call.provider_id)
