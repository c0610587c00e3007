"""Choosing a run's agent, its models and its tools."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from blitz.errors import UsageError
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Choices
from blitz.words import Effort
from blitzd.core.caller import Caller
from blitzd.core.errors import parse_enum
from blitzd.core.model import KeySource, Model, ModelInfo
from blitzd.library.agents.agent import BUILT_IN, Agent
from blitzd.library.catalogue import Catalogue
from blitzd.models.registry import Models
from blitzd.models.short_names import full_name
from blitzd.runs.spec import MAX_DEPTH, Inherited
from blitzd.settings.schema import Settings
from blitzd.tools.base import Tool, ToolConfig
from blitzd.tools.custom import CustomCall
from blitzd.tools.delegation import InvokeAgent, ListAgents, agent_as_tool
from blitzd.tools.dialogue import ExitPlanMode
from blitzd.tools.registry import (
    DELEGATION,
    OPTIONAL,
    TOOLS,
    missing_requirements,
    skill_support_tools,
    tools_of_agent,
    with_active_agent_tools,
)
from blitzd.tools.shell import RunShellCommand
from blitzd.tools.skills import ActivateSkill

_MAX_AGENT_TOOLS = 40
_MAX_FILE_WARNINGS = 5
_DEFAULT_AGENT = "blitz"


@dataclass(frozen=True)
class Selection:
    spec: RunSpec
    caller: Caller
    inherited: Inherited
    chosen: Choices
    settings: Settings
    catalogue: Catalogue
    models: Models
    notices: list[str] = field(default_factory=list)
    sources: list[KeySource] = field(default_factory=list)
    """Where the keys of all the chosen models come from."""

    def agent(self) -> Agent:
        if self.inherited.pinned_agent:
            return self.inherited.pinned_agent
        name = (self.chosen.agent or self.settings.blitz.default_agent).lower()
        if (
            name == self.inherited.last_agent
            and not self.spec.choices.agent
            and self.catalogue.agent_name(name) not in self.catalogue.files
        ):
            self.notices.append(f"The file of the agent {name} is gone, so the session carries on as blitz.")
            name = _DEFAULT_AGENT
        return self.catalogue.require(name)

    @property
    def session_model(self) -> str | None:
        return self.chosen.model or self.inherited.mandate.model or self.settings.blitz.default_model

    async def model(self, agent: Agent) -> Model:
        """A pin, then --model, then the command's, then the agent's own, then the session's."""
        if self.inherited.pinned_agent:
            return self._taken(await self._open(self.inherited.model, agent))
        pinned = self.catalogue.pins.get(self.catalogue.pin_of(agent.name))
        if pinned and self.spec.choices.model and not self.inherited.mandate.depth:
            self.notices.append(
                f"{agent.name} is pinned to {pinned} here. To undo that: blitz agent unpin {agent.name}"
            )
        if own := pinned or (None if self.chosen.model else self.spec.command_model or agent.model):
            try:
                model = await self._open(await full_name(own), agent)
            except UsageError as error:
                self.notices.append(f"{agent.name} runs on the session's model, not on {own}: {error}")
            else:
                return self._taken(model)
        return self._taken(await self._open(self.session_model or self.inherited.model, agent))

    async def fallbacks(self, agent: Agent, first: Model) -> list[Model]:
        """One from the settings that can't be used here is left out, with a warning."""
        models = {first.info.name: first}
        for name in self.chosen.fallback_models or self.settings.blitz.fallback_models:
            try:
                model = self._taken(await self._open(await full_name(name), agent))
            except UsageError as error:
                if name in self.spec.choices.fallback_models and not self.inherited.mandate.depth:
                    raise UsageError(f"can't fall back to {name}: {error}") from None
                self.notices.append(f"The run has no fallback to {name}: {error}")
            else:
                models.setdefault(model.info.name, model)
        return list(models.values())[1:]

    async def summarizer(self, agent: Agent, otherwise: Model) -> Model:
        """The agent's own summarizer if that opens. Its file may come from someone who has other keys."""
        if own := agent.summarizer_model:
            try:
                model = await self._open_helper(own)
            except UsageError as error:
                self.notices.append(f"{agent.name} goes without its summarizer_model, {own}: {error}")
            else:
                return self._taken(model)
        return await self.helper(self.settings.blitz.summarizer_model, otherwise)

    async def helper(self, name: str | None, otherwise: Model) -> Model:
        """The model for summaries or reviews."""
        return otherwise if name is None else self._taken(await self._open_helper(name))

    def tools(self, agent: Agent) -> list[type[Tool]]:
        mandate = self.inherited.mandate
        # The skills that its file names are as much its own as its prompt is.
        own: list[type[Tool]] = [ActivateSkill] if agent.skills else []
        if not mandate.depth:
            tools = self._as_active(agent, tools_of_agent(agent, TOOLS))
            broken = [f"skipped {each.error}" for each in self.catalogue.commands.skipped]
            self.notices.extend([*self.catalogue.skills.warnings, *broken][:_MAX_FILE_WARNINGS])
        else:
            tools = tools_of_agent(agent, [tool for tool in TOOLS if tool.name in mandate.inherited])
            tools = [tool for tool in tools if tool in own or self._is_mandated(tool)]
        given = ToolConfig(self.settings, self.catalogue, agent)
        if agent.source != BUILT_IN and agent.tools:
            lacking = missing_requirements((tool for tool in tools if tool in OPTIONAL), given)
            self.notices.extend(
                f"{agent.name} goes without {names}: {lack}" for lack, names in lacking.items()
            )
        tools = [tool for tool in tools if not tool.lacks(given)]
        return [*tools, *skill_support_tools(given, tools)]

    def _as_active(self, agent: Agent, tools: Sequence[type[Tool]]) -> list[type[Tool]]:
        extra: list[type[Tool]] = []
        if self.settings.agents.as_tools and InvokeAgent in tools:
            others = [other for other in self.catalogue.agents.values() if other.name != agent.name]
            if len(others) > _MAX_AGENT_TOOLS:
                self.notices.append(f"Only the first {_MAX_AGENT_TOOLS} agents are offered as tools.")
            offered = (agent_as_tool(other.name, other.description) for other in others[:_MAX_AGENT_TOOLS])
            extra += {tool.name: tool for tool in offered}.values()
        return [*with_active_agent_tools(agent, tools), *extra]

    def _is_mandated(self, tool: type[Tool]) -> bool:
        mandate = self.inherited.mandate
        if tool is ExitPlanMode:
            return False
        if tool in DELEGATION and (mandate.depth >= MAX_DEPTH or tool not in (InvokeAgent, ListAgents)):
            return False
        if issubclass(tool, CustomCall):
            # A custom tool runs a command, so it takes the right to run any.
            return RunShellCommand.name in mandate.tools and not mandate.commands
        return tool.name in mandate.tools

    async def _open(self, name: str | None, agent: Agent) -> Model:
        caller = self.caller
        effort = parse_enum(Effort, self.chosen.effort) if self.chosen.effort else None
        return await self.models.open(
            name,
            self.settings,
            caller.env,
            caller.directory,
            effort,
            agent.model_settings,
            agent.max_context_tokens,
        )

    async def _open_helper(self, name: str) -> Model:
        caller = self.caller
        return await self.models.open(await full_name(name), self.settings, caller.env, caller.directory)

    def _taken(self, model: Model) -> Model:
        if (
            self.inherited.capped
            or self.spec.limits.HasField("max_cost_usd")
            or self.settings.blitz.max_daily_cost_usd
        ):
            _require_price(model.info)
        self.sources.extend(model.info.sources)
        if (
            (like := model.info.treated_as)
            and not self.inherited.has_session
            and not self.inherited.mandate.depth
        ):
            self.notices.append(
                f"Blitz does not know {model.info.name} yet, and treats it as {like}. "
                "If its limits or its price differ, set them in [model_settings] and [pricing]."
            )
        return model


def _require_price(model: ModelInfo) -> None:
    if model.price is None:
        raise UsageError(
            f"a cost cap can't hold, because the price of {model.name} is unknown. Set input_per_mtok and "
            f'output_per_mtok under [pricing."{model.name}"] in config.toml.'
        )
