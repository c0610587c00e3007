"""What holds a run in: its gate, and the walls of its sandbox."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1.events_pb2 import Mandate
from blitz.v1.types_pb2 import Choices
from blitz.words import SandboxState, Verdict
from blitzd.core.rules import KINDS, Rule
from blitzd.library.agents.agent import Agent
from blitzd.mcp.names import is_mcp
from blitzd.policy.bounds import Bounds, survey
from blitzd.policy.gate import Gate
from blitzd.settings.layers import LayeredSettings
from blitzd.system.sandbox.backend import Backend, SandboxUnavailableError, find_backend
from blitzd.system.sandbox.bubblewrap import can_trap
from blitzd.system.sandbox.sandbox import Sandbox
from blitzd.system.sandbox.session import SandboxSession
from blitzd.system.watchdog import ResourceLimits
from blitzd.system.workspace import Shell
from blitzd.tools.base import Tool
from blitzd.tools.registry import TOOLS

_REACH = {
    "on": "have the network",
    "off": "have no network but their own localhost",
    "ask": 'have no network but their own localhost unless you pass `access: "network"`',
}


@dataclass(frozen=True)
class Confinement:
    gate: Gate
    backend: Backend | None
    trouble: SandboxUnavailableError | None
    """Why there is no sandbox, if the user did not turn it off."""
    limits: ResourceLimits
    _survey: Callable[[Path, Path | None], Bounds]

    async def around(
        self, root: Path, also_readable: Sequence[Path] = (), origin: Path | None = None
    ) -> Self:
        """The same confinement, for the checkout at `root` as it is now."""
        bounds = self.gate.bounds
        if root != bounds.workspace or origin:
            bounds = await asyncio.to_thread(self._survey, root, origin)
        if also_readable:
            bounds = replace(bounds, readable=[*bounds.readable, *also_readable])
        return replace(self, gate=replace(self.gate, bounds=bounds))

    def sandbox(self, sandbox_session: SandboxSession, also_readable: Sequence[Path] = ()) -> Sandbox | None:
        walls = self.gate.bounds.walls
        walls = replace(walls, readable=[*walls.readable, *also_readable])
        return Sandbox(self.backend, walls, sandbox_session) if self.backend else None

    @property
    def state(self) -> SandboxState:
        if self.backend:
            return SandboxState.ON
        return SandboxState.UNAVAILABLE if self.trouble else SandboxState.OFF

    @property
    def description(self) -> str:
        """What the model needs to know."""
        if not self.backend:
            return "Commands have no sandbox, so leave out `access`."
        network = self.gate.bounds.network
        reach = (
            _REACH[network]
            if isinstance(network, str)
            else f"can reach only {', '.join(network) or 'localhost'}"
        )
        writes = "can write only the workspace, $TMPDIR and package caches"
        ports = ", ".join(map(str, self.gate.bounds.ports))
        services = f" On localhost, the ports {ports} lead to the user's own services." if ports else ""
        return f"Commands run in a sandbox: they {writes}, and {reach}.{services}"


async def confine(
    shell: Shell,
    layered: LayeredSettings,
    chosen: Choices,
    home: Home,
    agent: Agent | None = None,
    mandate: Mandate | None = None,
) -> Confinement:
    settings = layered.settings.sandbox
    rules = [*_chosen_rules(chosen), *layered.rules]
    held_to: list[Sequence[str]] = [each.patterns for each in mandate.commands] if mandate else []
    if agent:
        rules += [parse_rule(text, Verdict.DENY, agent.source) for text in agent.denied]
        held_to += [] if agent.commands is None else [agent.commands]
    backend, trouble = None, None
    if chosen.sandbox if chosen.HasField("sandbox") else settings.enabled:
        try:
            backend = await find_backend(shell.env, shell.workspace)
        except SandboxUnavailableError as error:
            trouble = error
    # Tried now, since a trial on a disk that has filled up meanwhile would fail.
    await can_trap(backend)
    commands = [[Rule(Verdict.ALLOW, "shell", pattern, "") for pattern in each] for each in held_to]
    own = [home.root, home.socket.parent]

    def survey_at(root: Path, origin: Path | None = None) -> Bounds:
        return survey(
            Shell(root, root, shell.env),
            settings,
            rules,
            own,
            sandboxed=backend is not None,
            origin=origin or shell.workspace,
        )

    bounds = await asyncio.to_thread(survey_at, shell.workspace)
    return Confinement(
        Gate(bounds, rules, commands), backend, trouble, ResourceLimits.of(settings), survey_at
    )


def rule_warnings(rules: Sequence[Rule], held: Sequence[type[Tool]] = ()) -> list[str]:
    known = {*KINDS, *(tool.name for tool in (*TOOLS, *held))}
    return [
        f"{r.source}: the rule {r} has no effect, since there is no such tool."
        for r in rules
        if r.name not in known and not is_mcp(r.name)
    ]


def parse_rule(text: str, verdict: Verdict, source: str) -> Rule:
    try:
        return Rule.parse(text, verdict, source)
    except ValueError as error:
        raise UsageError(f"{one_line(text, 80)!r} is not a rule: {error}.") from None


def _chosen_rules(chosen: Choices) -> list[Rule]:
    return [
        parse_rule(text, verdict, f"--{verdict}") for verdict in Verdict for text in getattr(chosen, verdict)
    ]
