"""Turning what a caller asked for into all that a run needs. Nothing is logged until this succeeds."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1.events_pb2 import ModeChanged, RunConfigured, SystemChanged
from blitz.v1.types_pb2 import Choices, Limits
from blitz.words import Agency, Effort, Mode
from blitzd.agent.prompt import system_for
from blitzd.core.model import Model
from blitzd.core.words import word_of
from blitzd.library.agents import Agent, find_agent
from blitzd.library.instructions import read_instructions
from blitzd.models.registry import Models
from blitzd.runs.confinement import Confinement, confine, rule_warnings
from blitzd.runs.limits import limits_for, require_price
from blitzd.settings.layers import load_settings
from blitzd.settings.schema import Settings
from blitzd.system.environment import command_environment
from blitzd.system.workspace import Shell
from blitzd.tools.base import Tool
from blitzd.tools.dialogue import ExitPlanMode
from blitzd.tools.registry import tools_named

_SMALL_WINDOW = 16_384


@dataclass(frozen=True)
class Order:
    """What a caller asks of a run, apart from its prompt."""

    shell: Shell
    choices: Choices = field(default_factory=Choices)
    limits: Limits = field(default_factory=Limits)
    background: bool = False
    no_input: bool = False
    interactive: bool = False
    default_mode: Mode = Mode.DEFAULT
    """The mode if none is set anywhere."""
    default_model: str | None = None


@dataclass(frozen=True)
class Setup:
    configured: RunConfigured
    mode: ModeChanged
    system: SystemChanged
    settings: Settings
    model: Model
    summarizer: Model
    reviewer: Model
    confinement: Confinement
    tools: Sequence[type[Tool]]
    command_env: Mapping[str, str] = field(repr=False)
    warnings: list[str]


async def prepare(order: Order, earlier: Choices, home: Home, models: Models) -> Setup:
    """Raises UsageError. `earlier` is what has been chosen for the session so far."""
    shell = order.shell
    layered = await asyncio.to_thread(load_settings, home, shell.workspace, shell.env)
    settings, general = layered.settings, layered.settings.blitz
    chosen = _chosen(earlier, order.choices)
    mode = word_of(Mode, chosen.permission_mode or general.permission_mode or order.default_mode)
    confinement = await confine(shell, layered, chosen, home)
    if confinement.trouble and mode is Mode.BYPASS:
        raise UsageError(
            f"bypass mode needs the sandbox, and {confinement.trouble.cause} "
            "Run `blitz doctor` for the remedy, or add --no-sandbox to go without."
        )

    async def open_model(name: str | None, effort: Effort | None = None) -> Model:
        opened = await models.open(name, settings, shell.env, shell.directory, effort)
        if order.limits.HasField("max_cost_usd"):
            require_price(opened.info)
        return opened

    limits = limits_for(order.limits, general, background=order.background)
    effort = word_of(Effort, chosen.effort) if chosen.effort else None
    model = await open_model(chosen.model or general.default_model or order.default_model, effort)
    summarizer = await open_model(general.summarizer_model) if general.summarizer_model else model
    reviewer = (
        await open_model(general.reviewer_model) if general.reviewer_model and mode is Mode.AUTO else model
    )

    agent = await asyncio.to_thread(find_agent, chosen.agent or general.default_agent, home)
    tools, tool_warnings = _tools(agent, model, mode)
    instructions, instruction_warnings = await asyncio.to_thread(read_instructions, shell)
    agency = word_of(Agency, chosen.agency or general.agency_level)

    mode_changed = ModeChanged(permission_mode=mode, chosen=bool(chosen.permission_mode))
    chosen.ClearField("permission_mode")
    if chosen.model:
        chosen.model = model.info.name
    secrets = [provider.api_key_env for provider in settings.providers.values() if provider.api_key_env]
    return Setup(
        configured=RunConfigured(
            agent=agent.name,
            model=model.info.name,
            limits=limits,
            background=order.background,
            no_input=order.no_input,
            interactive=order.interactive,
            chosen=chosen,
            sandbox=confinement.state,
            priced=model.info.price is not None,
        ),
        mode=mode_changed,
        system=system_for(agent, agency, tools, shell, instructions, confinement.description),
        settings=settings,
        model=model,
        summarizer=summarizer,
        reviewer=reviewer,
        confinement=confinement,
        tools=tools,
        command_env=command_environment(shell.env, secrets=secrets, allow=settings.sandbox.env_allowlist),
        warnings=[
            *layered.warnings,
            *rule_warnings(confinement.gate.rules),
            *tool_warnings,
            *instruction_warnings,
        ],
    )


def _chosen(earlier: Choices, now: Choices) -> Choices:
    chosen = Choices()
    chosen.MergeFrom(earlier)
    chosen.MergeFrom(now)
    for rules in (chosen.allow, chosen.ask, chosen.deny):
        rules[:] = list(dict.fromkeys(rules))
    return chosen


def _tools(agent: Agent, model: Model, mode: Mode) -> tuple[list[type[Tool]], list[str]]:
    tools, unknown = tools_named(agent.tools)
    if model.info.context_window <= _SMALL_WINDOW:
        tools = [tool for tool in tools if tool.core or (tool is ExitPlanMode and mode is Mode.PLAN)]
    return tools, [f"The agent {agent.name} lists an unknown tool, {one_line(name, 60)}." for name in unknown]
