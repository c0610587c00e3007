"""Running commands outside a run's own place: the project's hooks, and a check in a scratch checkout."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from blitz.paths import Home
from blitz.v1.events_pb2 import CommandFinished
from blitz.v1.types_pb2 import Checkout, Choices
from blitz.words import Access
from blitzd.runs.checks import run_command
from blitzd.runs.install_consent import InstallConsent
from blitzd.runs.preparing.confinement import Confinement, confine
from blitzd.runs.preparing.setup import Setup, scrubbed_environment
from blitzd.runs.provisioning import Provisioner
from blitzd.runs.worktrees import CHECK_PREFIX
from blitzd.settings.layers import load_settings
from blitzd.settings.schema import Settings
from blitzd.system.masking.secrets import Secrets
from blitzd.system.outputs import Outputs
from blitzd.system.place import Place
from blitzd.system.processes import Processes
from blitzd.system.sandbox.session import SandboxSession
from blitzd.system.workspace import Shell
from blitzd.system.worktrees.agent_repository import AgentRepository
from blitzd.system.worktrees.environment import environment_for
from blitzd.system.worktrees.link import WorktreeLink


@dataclass(frozen=True)
class Workbench:
    shell: Shell
    env: Mapping[str, str]
    """For commands, so with no secret in it."""
    settings: Settings
    confinement: Confinement
    agents: AgentRepository | None
    sandbox_session: SandboxSession
    outputs: Outputs

    async def place(self) -> Place:
        """With the environment as it now is, which installing may change."""
        assert self.agents
        env = await asyncio.to_thread(environment_for, self.agents, self.env)
        link = WorktreeLink(self.agents, self.sandbox_session.users_commits)
        sandbox = self.confinement.sandbox(self.sandbox_session, link.readable)
        root, limits = self.agents.git.tree, self.confinement.limits
        return Place(root, env, self.outputs, Processes(), {}, 0, sandbox, worktree=link, limits=limits)


@dataclass(frozen=True)
class Workbenches:
    home: Home
    consent: InstallConsent

    @asynccontextmanager
    async def open(
        self, shell: Shell, checkout: Checkout, agents: AgentRepository | None, setup: Setup | None = None
    ) -> AsyncIterator[Workbench]:
        """With the `setup` of a run, it has that run's settings and walls."""
        if setup:
            settings, confinement = setup.settings, setup.confinement
        else:
            layered = await asyncio.to_thread(load_settings, self.home, Path(checkout.workspace), shell.env)
            settings, confinement = layered.settings, await confine(shell, layered, Choices(), self.home)
        env = setup.command_env if setup else scrubbed_environment(shell, settings)
        confinement = await confinement.around(
            agents.git.tree if agents else Path(checkout.path), origin=Path(checkout.workspace)
        )
        folder = tempfile.TemporaryDirectory(
            dir=self.home.root, prefix=CHECK_PREFIX, ignore_cleanup_errors=True
        )
        workspace, is_denied = Path(checkout.workspace), confinement.gate.is_denied
        secrets = Secrets(
            [Path(checkout.path), workspace], shell.env, workspace=workspace, is_denied=is_denied
        )
        session, outputs = (
            SandboxSession(Path(folder.name, "tmp")),
            Outputs(Path(folder.name, "outputs"), secrets),
        )
        try:
            yield Workbench(shell, env, settings, confinement, agents, session, outputs)
        finally:
            await session.close()
            await asyncio.to_thread(folder.cleanup)

    async def verify(
        self,
        shell: Shell,
        merged: Checkout,
        scratch: AgentRepository,
        check: str,
        setup: Setup | None,
        *,
        borrows: bool,
    ) -> CommandFinished:
        """Run the check in a scratch checkout of the worktree `merged`. Raises SetupError.

        `borrows`: it may get a copy of the packages that are installed in that worktree.
        """
        async with self.open(shell, merged, scratch, setup) as bench:
            settings = bench.settings

            async def run(line: str, access: Access) -> CommandFinished:
                return await run_command(
                    await bench.place(), "setup", line, settings.worktrees.setup_timeout, access
                )

            async def may_install(access: Access, _command: str, _is_needed: bool) -> bool:
                return bool(self.consent.standing(Path(merged.workspace), bench.confinement, access))

            withheld = None if borrows else Path(merged.path)
            provisioner = Provisioner(scratch, settings, shell.env, check, run, may_install, withheld)
            await provisioner.provide([Path(merged.path)] if borrows else [])
            return await run_command(
                await bench.place(), "check", check, settings.tools.check_timeout, Access.SANDBOX
            )
