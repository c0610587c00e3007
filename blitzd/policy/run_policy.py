"""What a run may do: its gate, its sandbox, its resource limits and its commands' environment."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1.events_pb2 import Mandate
from blitz.v1.types_pb2 import Choices
from blitz.words import MCP_SERVERS_VARIABLE, SandboxState, Verdict
from blitzd.core.caller import Caller
from blitzd.core.rules import Rule
from blitzd.core.unused import Unused
from blitzd.library.agents.agent import Agent
from blitzd.masking.detection import command_environment
from blitzd.masking.open_folders import Reach
from blitzd.masking.secrets import Secrets
from blitzd.mcp.context import ServerContext
from blitzd.mcp.server import Server
from blitzd.policy.added_folders import added_folders
from blitzd.policy.gate import Gate
from blitzd.policy.paths import PathPolicy, build_path_policy
from blitzd.process.watchdog import ResourceLimits
from blitzd.sandbox.backend import Backend, SandboxUnavailableError, find_backend
from blitzd.sandbox.bubblewrap import can_trap
from blitzd.sandbox.git_queries import tracked_files
from blitzd.sandbox.policy import closed_by
from blitzd.sandbox.sandbox import Sandbox, SandboxSession
from blitzd.settings.layers import LayeredSettings
from blitzd.settings.schema import Settings

_REACH = {
    "on": "have the network",
    "off": "have no network but their own localhost",
    "ask": 'have no network but their own localhost unless you pass `access: "network"`',
}


@dataclass(frozen=True)
class RunPolicy:
    gate: Gate
    backend: Backend | None
    trouble: SandboxUnavailableError | None
    """Why there is no sandbox, if the user did not turn it off."""
    limits: ResourceLimits
    _survey: Callable[[Path, Path | None], PathPolicy]
    unused: Sequence[Unused] = ()
    """The added folders that it goes without."""

    async def around(
        self, root: Path, also_readable: Sequence[Path] = (), origin: Path | None = None
    ) -> Self:
        """The same policy, for the checkout at `root` as it is now."""
        path_policy = self.gate.path_policy
        if root != path_policy.workspace or origin:
            path_policy = await asyncio.to_thread(self._survey, root, origin)
        if also_readable:
            path_policy = replace(path_policy, readable=[*path_policy.readable, *also_readable])
        return replace(self, gate=replace(self.gate, path_policy=path_policy))

    def sandbox(self, sandbox_session: SandboxSession, also_readable: Sequence[Path] = ()) -> Sandbox | None:
        sandbox_policy = self.gate.path_policy.sandbox_policy
        sandbox_policy = replace(sandbox_policy, readable=[*sandbox_policy.readable, *also_readable])
        return Sandbox(self.backend, sandbox_policy, sandbox_session) if self.backend else None

    def secrets(self, trees: Sequence[Path], env: Mapping[str, str], workspace: Path) -> Secrets:
        """The secrets in `trees`, in `env`, and in whatever else commands can read under this policy."""
        paths = self.gate.path_policy

        def reach() -> Reach:
            @cache
            def closed() -> Callable[[str], bool]:
                private = paths.private.as_of_now(paths.user_home, env)
                return closed_by(replace(paths.sandbox_policy, private=private))

            now = paths.private.with_new_toolchains(paths.user_home, env)
            toolchains = [path for path in now.opened if path not in paths.private.dependencies]
            own = [*paths.private.dependencies, *paths.readable, *paths.writable]
            tracked = partial(tracked_files, workspace=paths.sandbox_policy.workspace, env=env)
            # Most of the time no file has changed, and nothing is asked.
            return Reach(toolchains, own, now.programs, lambda path: closed()(path), tracked)

        trees = [*trees, *paths.added]
        return Secrets(trees, env, workspace=workspace, reach=reach, is_denied=self.gate.is_denied)

    @property
    def state(self) -> SandboxState:
        if self.backend:
            return SandboxState.ON
        return SandboxState.UNAVAILABLE if self.trouble else SandboxState.OFF

    @property
    def description(self) -> str:
        """The sandbox, described for the system prompt."""
        if not self.backend:
            return "Commands have no sandbox, so leave out `access`."
        network = self.gate.path_policy.network
        reach = (
            _REACH[network]
            if isinstance(network, str)
            else f"can reach only {', '.join(network) or 'localhost'}"
        )
        others = ", its added folders" if self.gate.path_policy.added else ""
        writes = f"can write only the workspace{others}, $TMPDIR and package caches"
        ports = ", ".join(map(str, self.gate.path_policy.ports))
        services = f" On localhost, the ports {ports} lead to the user's own services." if ports else ""
        return f"Commands run in a sandbox: they {writes}, and {reach}.{services}"


async def load_policy(
    caller: Caller,
    layered: LayeredSettings,
    chosen: Choices,
    home: Home,
    agent: Agent | None = None,
    mandate: Mandate | None = None,
) -> RunPolicy:
    settings = layered.settings.sandbox
    rules = [*_chosen_rules(chosen), *layered.rules]
    allowlists: list[Sequence[str]] = [each.patterns for each in mandate.commands] if mandate else []
    if agent:
        rules += [parse_rule(text, Verdict.DENY, agent.source) for text in agent.denied]
        allowlists += [] if agent.commands is None else [agent.commands]
    backend, trouble = None, None
    if chosen.sandbox if chosen.HasField("sandbox") else settings.enabled:
        try:
            backend = await find_backend(caller.env, caller.workspace)
        except SandboxUnavailableError as error:
            trouble = error
    # Probe now, since the probe would fail later if the disk filled up meanwhile.
    await can_trap(backend)
    commands = [[Rule(Verdict.ALLOW, "shell", pattern, "") for pattern in each] for each in allowlists]
    own = own_folders(home)
    listed = [(folder, "--add-dir") for folder in chosen.add_dirs]
    listed += [
        (folder, layered.origins["blitz", "add_dirs"][1]) for folder in layered.settings.blitz.add_dirs
    ]
    added, unused = await asyncio.to_thread(added_folders, listed, caller, own) if listed else ([], [])

    def survey_at(root: Path, origin: Path | None = None) -> PathPolicy:
        return build_path_policy(
            Caller(root, root, caller.env),
            settings,
            rules,
            own,
            sandboxed=backend is not None,
            origin=origin or caller.workspace,
            added=added,
        )

    path_policy = await asyncio.to_thread(survey_at, caller.workspace)
    return RunPolicy(
        Gate(path_policy, rules, commands), backend, trouble, ResourceLimits.of(settings), survey_at, unused
    )


def own_folders(home: Home) -> list[Path]:
    return [home.root, home.socket.parent]


def parse_rule(text: str, verdict: Verdict, source: str) -> Rule:
    try:
        return Rule.parse(text, verdict, source)
    except ValueError as error:
        raise UsageError(f"{one_line(text, 80)!r} is not a rule: {error}.") from None


def _chosen_rules(chosen: Choices) -> list[Rule]:
    return [
        parse_rule(text, verdict, f"--{verdict}") for verdict in Verdict for text in getattr(chosen, verdict)
    ]


def secret_variables(settings: Settings, servers: Sequence[Server]) -> set[str]:
    """The names of the environment variables that count as secret whatever their values look like."""
    of_servers = (name for server in servers for name in server.secret_variables)
    return {*settings.key_variables, *of_servers, MCP_SERVERS_VARIABLE}


def scrubbed_environment(
    caller: Caller, settings: Settings, also_allowed: Sequence[str] = (), servers: Sequence[Server] = ()
) -> dict[str, str]:
    return command_environment(
        caller.env,
        secrets=secret_variables(settings, servers),
        allow=[*settings.sandbox.env_allowlist, *also_allowed],
    )


def server_context(
    policy: RunPolicy, caller: Caller, settings: Settings, servers: Sequence[Server]
) -> ServerContext:
    """Agents share an MCP server, so the server gets no variable that only one agent's commands may see."""
    scrubbed = scrubbed_environment(caller, settings, servers=servers)
    return ServerContext(
        caller.workspace,
        policy.gate.path_policy.sandbox_policy,
        policy.backend,
        scrubbed,
        caller.env,
        policy.limits,
    )
