"""Turning what a caller asked for into all that a run needs. Nothing is logged until this succeeds."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.errors import UsageError
from blitz.mcp import MCP_SERVERS_VARIABLE
from blitz.paths import Home
from blitz.v1.events_pb2 import ModeChanged, RunConfigured, SystemChanged
from blitz.v1.types_pb2 import Checkout, Choices
from blitz.words import Agency, Layer, Mode
from blitzd.agent.compaction import check_fit
from blitzd.agent.prompt import SystemPrompt, arrangements, delegates_section
from blitzd.core.model import KeySource, Model
from blitzd.core.words import word_of
from blitzd.library.agents.agent import Agent
from blitzd.library.catalogue import Catalogue, Library
from blitzd.library.instructions import read_instructions
from blitzd.mcp.definitions import read_definitions
from blitzd.mcp.server import Server
from blitzd.mcp.site import Site
from blitzd.models.registry import Models
from blitzd.runs.preparing.check_choice import choose_check
from blitzd.runs.preparing.confinement import Confinement, confine, rule_warnings
from blitzd.runs.preparing.limits import limits_for
from blitzd.runs.preparing.options import RunOptions, merged
from blitzd.runs.preparing.selection import Selection
from blitzd.runs.provisioning import may_need_install
from blitzd.runs.worktrees import Worktrees
from blitzd.settings.layers import LayeredSettings, load_settings
from blitzd.settings.schema import Settings
from blitzd.settings.trust import TrustFile
from blitzd.system.environment import command_environment
from blitzd.system.workspace import Shell, require_access
from blitzd.system.worktrees.git import Git
from blitzd.tools.base import Circumstances, Tool
from blitzd.tools.equipment import tool_warnings

_SETUP_EVERYWHERE = (
    "worktrees.setup is in config.toml, so every project runs it in place of Blitz's own preparation. "
    "To drop it: blitz config unset worktrees.setup"
)


@dataclass(frozen=True)
class Setup:
    options: RunOptions
    configured: RunConfigured
    mode: ModeChanged
    system: SystemChanged
    settings: Settings
    catalogue: Catalogue
    agent: Agent
    agency: Agency
    session_model: str | None
    model: Model
    summarizer: Model
    reviewer: Model
    sources: Sequence[KeySource]
    confinement: Confinement
    tools: Sequence[type[Tool]]
    servers: Sequence[Server]
    """Their tools join the others only inside the run."""
    warnings: list[str] = field(repr=False)
    check_choice: str = ""
    """Says which check it has, if the caller did not spell that out."""
    may_install: bool = False
    """Its new worktree is likely to need more than a copy of what the checkout has installed."""

    @property
    def circumstances(self) -> Circumstances:
        return Circumstances(self.settings, self.catalogue, self.agent)

    @property
    def command_env(self) -> Mapping[str, str]:
        return scrubbed_environment(self.options.shell, self.settings, self.agent.env_allowlist, self.servers)


def secret_variables(settings: Settings, servers: Sequence[Server]) -> set[str]:
    """Those that are secret whatever they look like."""
    of_servers = (name for server in servers for name in server.secret_variables)
    return {*settings.key_variables, *of_servers, MCP_SERVERS_VARIABLE}


def scrubbed_environment(
    shell: Shell, settings: Settings, also_allowed: Sequence[str] = (), servers: Sequence[Server] = ()
) -> dict[str, str]:
    return command_environment(
        shell.env,
        secrets=secret_variables(settings, servers),
        allow=[*settings.sandbox.env_allowlist, *also_allowed],
    )


def server_site(
    confinement: Confinement, shell: Shell, settings: Settings, servers: Sequence[Server]
) -> Site:
    """Agents share a server, so it gets nothing that only one agent's commands may see."""
    scrubbed = scrubbed_environment(shell, settings, servers=servers)
    return Site(
        shell.workspace,
        confinement.gate.bounds.walls,
        confinement.backend,
        scrubbed,
        shell.env,
        confinement.limits,
    )


@dataclass(frozen=True)
class Preparer:
    home: Home
    models: Models
    library: Library
    worktrees: Worktrees

    async def prepare(
        self, options: RunOptions, prompt: str, earlier: Choices, last_agent: str | None = None
    ) -> Setup:
        """Raises UsageError. `earlier` is what has been chosen for the session so far."""
        shell = options.shell
        await asyncio.to_thread(require_access, shell.workspace)
        layered = await asyncio.to_thread(load_settings, self.home, shell.workspace, shell.env)
        catalogue = await asyncio.to_thread(self.library.read, shell)
        (instructions, instruction_warnings), defined = await asyncio.to_thread(
            lambda: (read_instructions(shell), read_definitions(self.home, shell, layered))
        )
        settings, general = layered.settings, layered.settings.blitz
        chosen = merged(earlier, options.choices)
        limits = limits_for(options.limits, general, background=options.background)
        mode = word_of(Mode, chosen.permission_mode or general.permission_mode or options.default_mode)
        agency = word_of(Agency, chosen.agency or general.agency_level)

        check, check_choice = await choose_check(options, settings, only_plans=mode is Mode.PLAN)
        options = replace(options, check=check)
        selection = Selection(options, chosen, settings, catalogue, self.models)
        agent = selection.agent(last_agent)
        confinement = await confine(shell, layered, chosen, self.home, agent, options.mandate)
        _check_bypass(mode, confinement)
        model = await selection.model(agent)
        tools = selection.tools(agent, model, mode)
        persona = catalogue.persona(name) if (name := chosen.persona or agent.persona) else ""
        summarizer = await selection.summarizer(agent, model)
        reviewer = await selection.helper(general.reviewer_model if mode is Mode.AUTO else None, model)
        for name in options.models:
            await selection.helper(name, model)
        check_fit(prompt, model.info)
        # Last of what can fail, since it holds a name for the worktree.
        checkout, advice, may_install = await self._checkout(options, prompt, layered)
        system_prompt = SystemPrompt(
            agent,
            agency,
            persona,
            tools,
            as_seen_from(checkout, shell),
            instructions,
            confinement.description,
            delegates_section(agent, catalogue.agents.values()),
            is_task=options.mandate.depth > 0,
            arrangements=arrangements(checkout, options.check),
            catalogue=catalogue,
        )
        shared = [
            *layered.warnings,
            *catalogue.warnings,
            *rule_warnings(confinement.gate.rules, tools),
            *instruction_warnings,
            *defined.warnings,
            *_unconfined(defined.servers, confinement),
            *advice,
        ]

        mode_changed = ModeChanged(permission_mode=mode, chosen=bool(chosen.permission_mode))
        chosen.ClearField("permission_mode")
        if chosen.model.startswith("script/") and model.info.scripted:
            chosen.model = model.info.name
        configured = RunConfigured(
            agent=agent.name,
            agent_version=agent.version,
            model=model.info.name,
            priced=model.info.price is not None,
            limits=limits,
            background=options.background,
            no_input=options.no_input,
            interactive=options.interactive,
            chosen=chosen,
            sandbox=confinement.state,
            checkout=checkout,
            check=options.check,
        )
        return Setup(
            options=options,
            configured=configured,
            mode=mode_changed,
            system=system_prompt.system(),
            settings=settings,
            catalogue=catalogue,
            agent=agent,
            agency=agency,
            session_model=selection.session_model,
            model=model,
            summarizer=summarizer,
            reviewer=reviewer,
            sources=selection.sources,
            confinement=confinement,
            tools=tools,
            servers=defined.servers,
            # A task's parent has been told of all but its agent.
            warnings=[
                *([] if options.mandate.depth else shared),
                *agent.warnings,
                *tool_warnings(agent),
                *selection.notices,
            ],
            check_choice=check_choice,
            may_install=may_install,
        )

    async def _checkout(
        self, options: RunOptions, prompt: str, layered: LayeredSettings
    ) -> tuple[Checkout | None, list[str], bool]:
        """With warnings, and whether it is likely to need an install."""
        asked, had, shell = options.worktree, options.checkout, options.shell
        is_task = options.mandate.depth > 0
        if asked is None or options.recovered:
            return had, [], False
        if had and not is_task and not options.best_of and asked.name in ("", had.name):
            return had, [], False
        planned, advice = await self.worktrees.plan(
            shell, asked, prompt, within=had if is_task else None, for_worker=bool(options.worker)
        )
        if options.best_of:
            # Only its attempts get worktrees. This has shown that they can.
            self.worktrees.abandon(planned)
        may_install = False
        if layered.settings.worktrees.setup:
            if layered.origins["worktrees", "setup"][0] is Layer.USER:
                advice.append(_SETUP_EVERYWHERE)
        elif not is_task and not TrustFile(self.home, Path(planned.workspace)).allows_installs:
            git = await Git.open(Path(planned.workspace), shell.env)
            may_install = await may_need_install(
                git, planned.base, shell.env, options.check.command if options.check else ""
            )
        return None if options.best_of else planned, advice, may_install


def as_seen_from(checkout: Checkout | None, shell: Shell) -> Shell:
    if checkout is None:
        return shell
    root = Path(checkout.path)
    return Shell(root / shell.directory.relative_to(shell.workspace), root, shell.env)


def _unconfined(servers: Sequence[Server], confinement: Confinement) -> list[str]:
    names = [each.name for each in servers if each.entry.command and each.entry.sandbox]
    if not (names and confinement.trouble):
        return []
    return [f"There is no sandbox, so these MCP servers run with all your rights: {', '.join(names)}."]


def _check_bypass(mode: Mode, confinement: Confinement) -> None:
    if confinement.trouble and mode is Mode.BYPASS:
        raise UsageError(
            f"bypass mode needs the sandbox. {confinement.trouble.cause} "
            "Run `blitz doctor` for the remedy, or add --no-sandbox to go without."
        )
