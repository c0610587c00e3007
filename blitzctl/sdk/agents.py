"""Reading and writing agents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from blitz.text import sendable
from blitz.v1 import agent_service_pb2 as pb
from blitz.words import READING_TOOLS
from blitzctl.sdk.base import Methods
from blitzctl.sdk.options import refuse_unknown

Words = str | Sequence[str]
"""A list, or one string with commas."""


class AgentKeys(TypedDict, total=False):
    """The keys of an agent's file that `update_agent` sets. None removes one."""

    display_name: str | None
    description: str | None
    tools: Words | None
    disallowed_tools: Words | None
    delegate_tools: Words | None
    model: str | None
    agency_level: str | None
    permission_mode: str | None
    max_turns: int | None
    background: bool | None
    isolation: str | None
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    effort: str | None
    thinking_budget: int | None
    persona: str | None
    skills: Words | None
    max_context_tokens: int | None
    summarizer_model: str | None
    env_allowlist: Words | None


@dataclass(frozen=True)
class AgentDefinition:
    agent: pb.Agent
    """The agent as this caller gets it: tools resolved, a pin applied, untrusted rights held back."""
    instructions: str
    keys: dict[str, str]
    """What the file says, under the names in AgentKeys."""
    digest: str
    """The file's digest, for `update_agent`. Empty for a built-in."""


class AgentMethods(Methods):
    async def list_agents(self) -> list[pb.Agent]:
        """The project's agents, the user's, the built-in ones, then those of other products."""
        listed = await self._call(self.api.agents.ListAgents, pb.ListAgentsRequest(caller=self._caller()))
        return list(listed.agents)

    async def get_agent(self, name: str) -> AgentDefinition:
        """An agent, with its instructions and its keys as written."""
        found = await self._call(
            self.api.agents.GetAgent, pb.GetAgentRequest(caller=self._caller(), name=name)
        )
        keys = {each.key: each.value for each in found.keys}
        return AgentDefinition(found.agent, found.instructions, keys, found.digest)

    async def create_agent(
        self,
        name: str,
        *,
        description: str,
        instructions: str = "",
        tools: Words = READING_TOOLS,
        model: str | None = None,
        permission_mode: str | None = None,
        max_turns: int | None = None,
        project: bool = False,
    ) -> pb.Agent:
        """Write a new agent in the user's folder, or the project's. A taken name raises ConflictError."""
        draft = pb.AgentDraft(
            description=sendable(description),
            instructions=sendable(instructions),
            tools=_as_text(tools),
            model=model or "",
            permission_mode=permission_mode or "",
            max_turns=max_turns,
        )
        request = pb.CreateAgentRequest(caller=self._caller(), name=name, project=project, draft=draft)
        return (await self._call(self.api.agents.CreateAgent, request)).agent

    async def update_agent(
        self,
        name: str,
        *,
        instructions: str | None = None,
        digest: str | None = None,
        **keys: Unpack[AgentKeys],
    ) -> pb.Agent:
        """Change what is given, and leave the rest of the file as it is. A key set to None is removed.

        With the `digest` from `get_agent`, a file that has changed since raises ConflictError.
        """
        refuse_unknown(keys, AgentKeys.__annotations__)
        request = pb.UpdateAgentRequest(
            caller=self._caller(),
            name=name,
            keys=[
                pb.AgentKey(key=key, value=_as_text(value))
                for key, value in keys.items()
                if value is not None
            ],
            remove=[key for key, value in keys.items() if value is None],
            instructions=instructions and sendable(instructions),
            digest=digest,
        )
        return (await self._call(self.api.agents.UpdateAgent, request)).agent


def _as_text(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return sendable(", ".join(value))
    return str(value).lower() if isinstance(value, bool) else sendable(str(value))
