"""Turning a spec into all that an agent's run needs. Nothing is logged until this succeeds."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import sendable
from blitz.v1.events_pb2 import Mandate, ModeChanged, RunConfigured, SystemChanged
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Check, Checkout
from blitz.words import Access, Agency, Layer, Mode, Verdict
from blitzd.agent.compaction import check_fit
from blitzd.agent.prompt import SystemPrompt, arrangements, delegates_section
from blitzd.core.caller import Caller, require_access
from blitzd.core.errors import parse_enum
from blitzd.core.model import KeySource, Model
from blitzd.core.rules import KINDS, Rule
from blitzd.hooks.definitions import gather_hooks
from blitzd.library.agents.agent import Agent
from blitzd.library.catalogue import Catalogue, Library
from blitzd.library.instructions import Instruction, InstructionReader
from blitzd.mcp.definitions import read_definitions
from blitzd.mcp.names import is_mcp
from blitzd.mcp.server import Server
from blitzd.models.registry import Models
from blitzd.policy.added_folders import checked_folder
from blitzd.policy.run_policy import RunPolicy, load_policy, own_folders, scrubbed_environment
from blitzd.process.git import Git
from blitzd.runs.selection import Selection
from blitzd.runs.spec import Inherited, limits_for
from blitzd.sessions.folds import merge_choices
from blitzd.settings.hooks import Hook
from blitzd.settings.layers import LayeredSettings, load_settings
from blitzd.settings.schema import Settings
from blitzd.tools.base import Tool, ToolConfig
from blitzd.tools.registry import TOOLS, tool_warnings
from blitzd.worktrees.dependencies.commands import find_test_command
from blitzd.worktrees.dependencies.projects import find_projects, manifests_of
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.provisioning import install_verdict, may_need_install

_AUTO = "auto"
_NONE = "none"


_SETUP_EVERYWHERE = (
    "worktrees.setup is in config.toml, so every project runs it in place of Blitz's own preparation. "
    "To drop it: blitz config unset worktrees.setup"
)


async def _choose_check(
    spec: RunSpec, caller: Caller, inherited: Inherited, settings: Settings, mode: Mode
) -> tuple[Check | None, str]:
    """The run's check, and a sentence that names it if the caller did not spell it out."""
    if inherited.continues:
        return inherited.check, ""
    check, origin = spec.check if spec.HasField("check") else inherited.check, ""
    is_first = not (inherited.has_session or inherited.mandate.depth or spec.worker)
    # In a chat in the user's own checkout, most answers are not the end of a piece of work.
    is_job = is_first and mode is not Mode.PLAN and (not spec.interactive or spec.HasField("worktree"))
    if check is None and is_job and settings.checks.command:
        check, origin = Check(command=settings.checks.command), "from checks.command"
    if check is None or check.command.strip().lower() == _NONE:
        return None, ""
    if check.command.strip().lower() == _AUTO:
        check, origin = Check.FromString(check.SerializeToString()), "the project's test command"
        check.command = await _find_check(caller)
    return check, f"The check is `{check.command}`, {origin}." if origin else ""


async def _find_check(caller: Caller) -> str:
    root = caller.workspace
    manifests = [Path(path.name) for path in root.iterdir()]
    with suppress(UsageError):
        manifests += await manifests_of(await Git.open(root, caller.env))

    def find() -> str | None:
        return find_test_command(find_projects(manifests, [root]), root, caller.directory.relative_to(root))

    if command := await asyncio.to_thread(find):
        return command
    raise UsageError(f"--check auto found no test command in {root}. Name one, such as --check 'pytest -q'.")


@dataclass(frozen=True)
class RunConfig:
    """What a spec comes to for a run that uses an agent."""

    spec: RunSpec
    caller: Caller
    mandate: Mandate
    check: Check | None
    configured: RunConfigured
    mode: ModeChanged
    system: SystemChanged
    settings: Settings
    catalogue: Catalogue
    agent: Agent
    agency: Agency
    session_model: str | None
    model: Model
    fallbacks: Sequence[Model]
    summarizer: Model
    reviewer: Model
    sources: Sequence[KeySource]
    policy: RunPolicy
    tools: Sequence[type[Tool]]
    servers: Sequence[Server]
    """The MCP servers. Their tools join `tools` only inside the run."""
    hooks: Sequence[Hook]
    instructions: Sequence[Instruction] = field(repr=False)
    """Those with `paths` are not in the system prompt."""
    warnings: list[str] = field(repr=False)
    check_choice: str = ""
    """A sentence that names the check, if the caller did not spell that out."""
    has_new_worktree: bool = False
    """Its worktree has been planned, and that one's name is held until it is made or abandoned."""
    may_ask_to_install: bool = False
    """Its new worktree is likely to need an install with the network, which takes a person's yes."""

    @property
    def tool_config(self) -> ToolConfig:
        return ToolConfig(self.settings, self.catalogue, self.agent)

    @property
    def command_env(self) -> Mapping[str, str]:
        return scrubbed_environment(self.caller, self.settings, self.agent.env_allowlist, self.servers)


@dataclass(frozen=True)
class Preparer:
    home: Home
    models: Models
    library: Library
    worktrees: Worktrees

    async def settings(self, caller: Caller) -> Settings:
        return (await asyncio.to_thread(load_settings, self.home, caller.workspace, caller.env)).settings

    async def checked_folders(self, typed: Sequence[str], caller: Caller) -> list[str]:
        """The real paths of the folders that a person adds. Raises UsageError."""
        own = own_folders(self.home)
        return [sendable(str(await asyncio.to_thread(checked_folder, each, caller, own))) for each in typed]

    async def prepare(
        self,
        spec: RunSpec,
        caller: Caller,
        prompt: str,
        inherited: Inherited,
        *,
        only_delegates: bool = False,
    ) -> RunConfig:
        """Raises UsageError. `only_delegates` is as in `Kind`."""
        await asyncio.to_thread(require_access, caller.workspace)
        layered = await asyncio.to_thread(load_settings, self.home, caller.workspace, caller.env)
        if layered.unreadable:
            raise UsageError(layered.unreadable[0])
        catalogue, defined = await asyncio.to_thread(
            lambda: (self.library.read(caller), read_definitions(self.home, caller, layered))
        )
        hooks, _ = gather_hooks(layered, catalogue.plugins)
        settings, general = layered.settings, layered.settings.blitz
        chosen = merge_choices(inherited.choices, spec.choices)
        limits = limits_for(spec, general)
        mode = parse_enum(
            Mode, chosen.permission_mode or general.permission_mode or spec.default_mode or Mode.DEFAULT
        )
        agency = parse_enum(Agency, chosen.agency or general.agency_level)

        check, check_choice = await _choose_check(spec, caller, inherited, settings, mode)
        if spec.land and not check:
            raise UsageError(
                "--land needs a check, since only what passes may land. Add --check CMD, or --check auto."
            )
        selection = Selection(spec, caller, inherited, chosen, settings, catalogue, self.models)
        agent = selection.agent()
        policy = await load_policy(caller, layered, chosen, self.home, agent, inherited.mandate)
        _check_bypass(mode, policy, layered)
        instructions = await asyncio.to_thread(InstructionReader(caller, policy.gate.is_private).at_start)
        model = await selection.model(agent)
        fallbacks = await selection.fallbacks(agent, model)
        tools = selection.tools(agent)
        persona = catalogue.persona(name) if (name := chosen.persona or agent.persona) else ""
        summarizer = await selection.summarizer(agent, model)
        reviewer = await selection.helper(general.reviewer_model if mode is Mode.AUTO else None, model)
        for name in spec.models:
            await selection.helper(name, model)
        check_fit(prompt, model.info)
        # Last of what can fail, since it holds a name for the worktree.
        planned, advice = await self._plan_worktree(spec, caller, prompt, inherited, layered)
        if planned and only_delegates:
            # Only its tasks get worktrees. The plan has shown that they can.
            self.worktrees.abandon(planned)
        checkout = (None if only_delegates else planned) if planned else inherited.checkout
        installs = not (inherited.mandate.depth or settings.worktrees.setup)
        may_ask = bool(
            planned and installs and await self._may_ask_to_install(planned, caller, policy, check)
        )
        system_prompt = SystemPrompt(
            agent,
            agency,
            persona,
            tools,
            as_seen_from(checkout, caller),
            instructions.always,
            policy.description,
            delegates_section(agent, catalogue.agents.values()),
            is_task=inherited.mandate.depth > 0,
            arrangements=arrangements(checkout, check, policy.gate.path_policy.added),
            catalogue=catalogue,
        )
        shared = [
            *layered.warnings,
            *catalogue.warnings,
            *rule_warnings(policy.gate.rules, tools),
            *instructions.warnings,
            *(each.warning for each in policy.unused),
            *defined.warnings,
            *_unconfined(defined.servers, hooks, policy),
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
            background=spec.background,
            no_input=spec.no_input,
            interactive=spec.interactive,
            chosen=chosen,
            sandbox=policy.state,
            checkout=checkout,
            check=check,
        )
        return RunConfig(
            spec=spec,
            caller=caller,
            mandate=inherited.mandate,
            check=check,
            configured=configured,
            mode=mode_changed,
            system=system_prompt.system(),
            settings=settings,
            catalogue=catalogue,
            agent=agent,
            agency=agency,
            session_model=selection.session_model,
            model=model,
            fallbacks=fallbacks,
            summarizer=summarizer,
            reviewer=reviewer,
            sources=selection.sources,
            policy=policy,
            tools=tools,
            servers=defined.servers,
            hooks=hooks,
            instructions=instructions.found,
            # A task's parent has been told of all but its agent.
            warnings=[
                *([] if inherited.mandate.depth else shared),
                *agent.warnings,
                *tool_warnings(agent),
                *selection.notices,
            ],
            check_choice=check_choice,
            has_new_worktree=planned is not None and not only_delegates,
            may_ask_to_install=may_ask,
        )

    async def _plan_worktree(
        self, spec: RunSpec, caller: Caller, prompt: str, inherited: Inherited, layered: LayeredSettings
    ) -> tuple[Checkout | None, list[str]]:
        """A new worktree, if the run is to have one, and warnings."""
        had, is_task = inherited.checkout, inherited.mandate.depth > 0
        if inherited.continues or not spec.HasField("worktree"):
            return None, []
        if had and not is_task and not spec.best_of and spec.worktree.name in ("", had.name):
            return None, []
        planned, advice = await self.worktrees.plan(
            caller, spec.worktree, prompt, within=had if is_task else None, for_worker=bool(spec.worker)
        )
        if layered.settings.worktrees.setup and layered.origins["worktrees", "setup"][0] is Layer.USER:
            advice.append(_SETUP_EVERYWHERE)
        return planned, advice

    async def _may_ask_to_install(
        self, planned: Checkout, caller: Caller, policy: RunPolicy, check: Check | None
    ) -> bool:
        workspace = Path(planned.workspace)
        if install_verdict(self.home, workspace, policy, Access.NETWORK) is not None:
            return False
        git = await Git.open(workspace, caller.env)
        return await may_need_install(git, planned.base, caller.env, check.command if check else "")


def as_seen_from(checkout: Checkout | None, caller: Caller) -> Caller:
    if checkout is None:
        return caller
    root = Path(checkout.path)
    return Caller(root / caller.directory.relative_to(caller.workspace), root, caller.env)


def _unconfined(servers: Sequence[Server], hooks: Sequence[Hook], policy: RunPolicy) -> list[str]:
    kinds = {
        "these MCP servers": [each.name for each in servers if each.entry.command and each.entry.sandbox],
        "the hooks of these files": list(
            dict.fromkeys(each.source for each in hooks if each.owner != "user")
        ),
    }
    return [
        f"There is no sandbox, so {kind} run with all your rights: {', '.join(names)}."
        for kind, names in kinds.items()
        if names and policy.trouble
    ]


def _check_bypass(mode: Mode, policy: RunPolicy, layered: LayeredSettings) -> None:
    if layered.bypass_forbidden_by and mode is Mode.BYPASS:
        raise UsageError(f"{layered.bypass_forbidden_by} forbids bypass mode. Choose another mode.")
    if policy.trouble and mode is Mode.BYPASS:
        raise UsageError(
            f"bypass mode needs the sandbox. {policy.trouble.cause} "
            "Run `blitz doctor` for the remedy, or add --no-sandbox to go without."
        )


def is_for_no_tool(rule: Rule, held: Sequence[type[Tool]] = ()) -> bool:
    return not (
        rule.name in KINDS or is_mcp(rule.name) or any(tool.name == rule.name for tool in (*TOOLS, *held))
    )


def rule_warnings(rules: Sequence[Rule], held: Sequence[type[Tool]] = ()) -> list[str]:
    """Claude Code's settings allow many a tool that Blitz lacks, which does no harm."""
    return [
        f"{rule.source}: the rule {rule} has no effect, since there is no such tool."
        for rule in rules
        if is_for_no_tool(rule, held)
        and not (rule.verdict is Verdict.ALLOW and rule.source.endswith(".json"))
    ]
