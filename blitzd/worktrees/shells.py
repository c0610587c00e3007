"""Running commands in a worktree with no session: the project's hooks, and a check on a merged tree."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from blitz.paths import Home
from blitz.v1.events_pb2 import CommandFinished
from blitz.v1.types_pb2 import Checkout, Choices
from blitz.words import Access
from blitzd.core.caller import Caller
from blitzd.policy.run_policy import RunPolicy, load_policy, scrubbed_environment
from blitzd.process.command import Processes
from blitzd.process.output import Outputs
from blitzd.sandbox.sandbox import SandboxSession
from blitzd.sandbox.workdir import Workdir
from blitzd.settings.layers import load_settings
from blitzd.settings.schema import Settings
from blitzd.worktrees.agent_repository import AgentRepository
from blitzd.worktrees.checks import run_check, run_command
from blitzd.worktrees.environment import environment_for
from blitzd.worktrees.link import WorktreeLink
from blitzd.worktrees.manager import CHECK_PREFIX
from blitzd.worktrees.proofs.reports import RunnerReport
from blitzd.worktrees.provisioning import Provisioner, install_verdict


class ShellConfig(Protocol):
    """The part of a run's config that its commands go by."""

    @property
    def caller(self) -> Caller: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def policy(self) -> RunPolicy: ...
    @property
    def command_env(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class WorktreeShell:
    caller: Caller
    env: Mapping[str, str]
    """The environment for commands, with no secret in it."""
    settings: Settings
    policy: RunPolicy
    agents: AgentRepository | None
    sandbox_session: SandboxSession
    outputs: Outputs

    async def workdir(self) -> Workdir:
        """A `Workdir` with the present environment, which an install may change."""
        assert self.agents
        env = await asyncio.to_thread(environment_for, self.agents, self.env)
        link = WorktreeLink(self.agents, self.sandbox_session.users_commits)
        sandbox = self.policy.sandbox(self.sandbox_session, link.readable)
        root, limits = self.agents.git.tree, self.policy.limits
        return Workdir(root, env, self.outputs, Processes(), {}, 0, sandbox, worktree=link, limits=limits)


@dataclass(frozen=True)
class WorktreeShells:
    home: Home

    @asynccontextmanager
    async def open(
        self,
        caller: Caller,
        checkout: Checkout,
        agents: AgentRepository | None,
        config: ShellConfig | None = None,
    ) -> AsyncIterator[WorktreeShell]:
        """Open a shell with the settings and policy of a run's `config`, or else of the workspace."""
        if config:
            settings, policy = config.settings, config.policy
        else:
            layered = await asyncio.to_thread(load_settings, self.home, Path(checkout.workspace), caller.env)
            settings, policy = layered.settings, await load_policy(caller, layered, Choices(), self.home)
        env = config.command_env if config else scrubbed_environment(caller, settings)
        policy = await policy.around(
            agents.git.tree if agents else Path(checkout.path), origin=Path(checkout.workspace)
        )
        folder = tempfile.TemporaryDirectory(
            dir=self.home.root, prefix=CHECK_PREFIX, ignore_cleanup_errors=True
        )
        workspace = Path(checkout.workspace)
        secrets = policy.secrets([Path(checkout.path), workspace], caller.env, workspace)
        session, outputs = (
            SandboxSession(Path(folder.name, "tmp")),
            Outputs(Path(folder.name, "outputs"), secrets),
        )
        try:
            yield WorktreeShell(caller, env, settings, policy, agents, session, outputs)
        finally:
            await session.close()
            await asyncio.to_thread(folder.cleanup)

    async def verify(
        self,
        caller: Caller,
        merged: Checkout,
        scratch: AgentRepository,
        check: str,
        config: ShellConfig | None,
        *,
        borrows: bool,
    ) -> tuple[CommandFinished, RunnerReport]:
        """Run the check in a scratch checkout of the worktree `merged`. Raises SetupError.

        `borrows`: the scratch checkout may get a copy of the packages installed in that worktree.
        """
        async with self.open(caller, merged, scratch, config) as shell:
            settings = shell.settings

            async def run(line: str, access: Access) -> CommandFinished:
                return await run_command(
                    await shell.workdir(), "setup", line, settings.worktrees.setup_timeout, access
                )

            async def may_install(access: Access, _command: str, _is_needed: bool) -> bool:
                return bool(install_verdict(self.home, Path(merged.workspace), shell.policy, access))

            withheld = None if borrows else Path(merged.path)
            provisioner = Provisioner(scratch, settings, caller.env, check, run, may_install, withheld)
            await provisioner.provide([Path(merged.path)] if borrows else [])
            return await run_check(await shell.workdir(), check, settings)
