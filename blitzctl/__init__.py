"""Blitz from Python, and its command line.

from blitzctl import Client

with Client() as blitz:
    print(blitz.run("Describe this project").result)
"""

# Every `blitz` command imports this file, so the exports load on first use, and `typing` is not imported.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from blitz.errors import (
        BlitzError,
        ConflictError,
        NotFoundError,
        StalledError,
        UnavailableError,
        UsageError,
    )
    from blitz.v1.agent_service_pb2 import Agent
    from blitz.v1.artifact_service_pb2 import Artifact
    from blitz.v1.events_pb2 import Event
    from blitz.v1.memory_service_pb2 import Note
    from blitz.v1.search_service_pb2 import Hit, SearchResponse
    from blitz.v1.types_pb2 import Landing, Proof, Request, Run
    from blitzctl.render.json import as_dict
    from blitzctl.sdk.agents import AgentDefinition, AgentKeys
    from blitzctl.sdk.clients import AsyncClient, Client
    from blitzctl.sdk.messages import Message, ToolCall
    from blitzctl.sdk.options import ResumeOptions, StartOptions

__all__ = [
    "Agent", "AgentDefinition", "AgentKeys", "Artifact", "AsyncClient", "BlitzError", "Client",
    "ConflictError", "Event", "Hit", "Landing", "Message", "NotFoundError", "Note", "Proof", "Request",
    "ResumeOptions", "Run", "SearchResponse", "StalledError", "StartOptions", "ToolCall", "UnavailableError",
    "UsageError", "as_dict",
]  # fmt: skip

_MODULES = {
    "blitz.errors": [name for name in __all__ if name.endswith("Error")],
    "blitz.v1.agent_service_pb2": ["Agent"],
    "blitz.v1.artifact_service_pb2": ["Artifact"],
    "blitz.v1.events_pb2": ["Event"],
    "blitz.v1.memory_service_pb2": ["Note"],
    "blitz.v1.search_service_pb2": ["Hit", "SearchResponse"],
    "blitz.v1.types_pb2": ["Landing", "Proof", "Request", "Run"],
    "blitzctl.render.json": ["as_dict"],
    "blitzctl.sdk.agents": ["AgentDefinition", "AgentKeys"],
    "blitzctl.sdk.clients": ["AsyncClient", "Client"],
    "blitzctl.sdk.messages": ["Message", "ToolCall"],
    "blitzctl.sdk.options": ["ResumeOptions", "StartOptions"],
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
