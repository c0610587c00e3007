"""The checkout that a run works in, made ready: its place, and the gate around it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from blitz.errors import BlitzError, ConflictError
from blitz.paths import Home
from blitz.v1.events_pb2 import CommandFinished, MessageQueued, WorktreeReady
from blitz.v1.types_pb2 import Checkout
from blitz.words import Access, Mode, Reason, Sender, State
from blitzd.core.errors import RunEndError
from blitzd.core.kit import Kit
from blitzd.policy.gate import Gate
from blitzd.runs.checks import run_command, run_logged
from blitzd.runs.committing import Committer
from blitzd.runs.inbox import InboxPerson
from blitzd.runs.install_consent import InstallConsent
from blitzd.runs.preparing.setup import Setup
from blitzd.runs.provisioning import Provisioner
from blitzd.runs.sessions import Sessions
from blitzd.runs.tree import RunNode, find_node
from blitzd.runs.verifying import check_of_worktree
from blitzd.runs.worktrees import Worktrees
from blitzd.store.artifacts import Publisher
from blitzd.store.notes import Notes
from blitzd.store.store import Store
from blitzd.system.masking.secrets import Secrets
from blitzd.system.outputs import Outputs
from blitzd.system.place import Place
from blitzd.system.worktrees.agent_repository import AgentRepository
from blitzd.system.worktrees.environment import environment_for
from blitzd.system.worktrees.link import WorktreeLink
from blitzd.system.worktrees.worktree import Worktree
from blitzd.tools.equipment import readable_folders


@dataclass(frozen=True)
class Workplace:
    place: Place
    gate: Gate
    own_worktree: Worktree | None = None
    """Not for a task that works in its parent's."""


@dataclass(frozen=True)
class Workplaces:
    home: Home
    store: Store
    worktrees: Worktrees
    sessions: Sessions
    committer: Committer
    consent: InstallConsent
    for_tools: Sequence[object]
    """The parts of the daemon that are in every run's kit."""

    async def open(self, node: RunNode, setup: Setup, person: InboxPerson) -> Workplace:
        """If a worktree can't be had, the run fails. It never falls back to the main checkout."""
        try:
            if setup.configured.HasField("checkout"):
                return await self._in_worktree(node, setup, person)
            # The user may have started it from inside a worktree.
            entry = await self.worktrees.table.at(node.run.workspace)
            agents = (
                (await self.worktrees.open(entry.checkout, setup.options.shell.env)).agents if entry else None
            )
            return await self._at(node, setup, agents)
        except BlitzError as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error

    async def _in_worktree(self, node: RunNode, setup: Setup, person: InboxPerson) -> Workplace:
        checkout, needs_setup = setup.configured.checkout, False
        is_guest, earlier = _is_guest(node, checkout), await self._predecessor(node, setup)
        if not is_guest:
            checkout, is_new = await self._ensure(node, setup, earlier)
            needs_setup = is_new or not node.session.facts.worktree_ready
        worktree = await self.worktrees.open(checkout, setup.options.shell.env)
        if worktree.agents is None:
            raise ConflictError(f"{checkout.path} has just been deleted. Resume the run to rebuild it.")
        if needs_setup:
            others = [earlier.path if earlier else "", node.parent.run.worktree if node.parent else ""]
            provisioner = self._provisioner(node, setup, worktree.agents, person)
            prepared = await provisioner.provide([Path(path) for path in others if path])
            told = [MessageQueued(sender=Sender.BLITZ, text=prepared)] if prepared else []
            await person.log.append(WorktreeReady(checkout=checkout, prepared=prepared), *told)
        # Only now, since deny rules must also cover what the set-up has made.
        return replace(
            await self._at(node, setup, worktree.agents), own_worktree=None if is_guest else worktree
        )

    async def _predecessor(self, node: RunNode, setup: Setup) -> Checkout | None:
        """The worktree whose result a new one is to start from."""
        asked = setup.options.worktree
        if not node.run.after or (asked and asked.base) or node.session.facts.worktree_ready:
            return None
        return (await find_node(node.run.after, self.sessions)).session.facts.checkout

    async def _ensure(self, node: RunNode, setup: Setup, earlier: Checkout | None) -> tuple[Checkout, bool]:
        asked, shell = setup.options.worktree, setup.options.shell
        if earlier and not await self.worktrees.table.at(setup.configured.checkout.path):
            await self.committer.commit_for_follower(earlier, shell)
        return await self.worktrees.ensure(
            setup.configured.checkout,
            shell,
            run=node.id,
            check=check_of_worktree(node, setup),
            include_changes=bool(asked and asked.include_changes),
            after=earlier,
        )

    def _provisioner(
        self, node: RunNode, setup: Setup, agents: AgentRepository, person: InboxPerson
    ) -> Provisioner:
        workspace, mode, confinement = agents.repository.tree, node.run.permission_mode, setup.confinement
        is_refused = mode == Mode.DONT_ASK

        async def run(line: str, access: Access) -> CommandFinished:
            place, seconds = (
                (await self._at(node, setup, agents)).place,
                setup.settings.worktrees.setup_timeout,
            )
            work = partial(run_command, place, "setup", line, seconds, access)
            return await run_logged(person.log, person.activity, "setup", line, work)

        async def may_install(access: Access, command: str, is_needed: bool) -> bool:
            nonlocal is_refused
            if (standing := self.consent.standing(workspace, confinement, access)) is not None:
                return standing
            if mode == Mode.BYPASS or is_refused or not is_needed:
                return mode == Mode.BYPASS
            is_refused = not await self.consent.ask(
                workspace, command, person, sandboxed=bool(confinement.backend)
            )
            return not is_refused

        check = setup.options.check.command if setup.options.check else ""
        return Provisioner(agents, setup.settings, setup.options.shell.env, check, run, may_install)

    async def _at(self, node: RunNode, setup: Setup, agents: AgentRepository | None) -> Workplace:
        root, env, link = Path(node.run.workspace), setup.command_env, None
        if agents:
            root, link = agents.git.tree, WorktreeLink(agents, node.session.sandbox_session.users_commits)
            env = await asyncio.to_thread(environment_for, agents, env)
        session, outputs = node.session, node.session.folder / "outputs"
        readable = await asyncio.to_thread(readable_folders, setup.circumstances, setup.tools)
        origin = agents.repository.tree if agents else None
        confinement = await setup.confinement.around(root, [outputs, *readable], origin)
        gate, bounds = confinement.gate, confinement.gate.bounds
        own = [bounds.user_home / name for name in (".", ".gradle", ".m2", ".nuget/NuGet", ".config/fish")]
        secrets = Secrets(
            [root, origin] if origin else [root],
            setup.options.shell.env,
            workspace=Path(node.run.workspace),
            folders=[*own, *bounds.private.opened, *bounds.readable, *bounds.writable],
            is_denied=gate.is_denied,
        )
        place = Place(
            root=root,
            env=env,
            outputs=Outputs(outputs, secrets),
            processes=session.processes,
            seen=session.facts.seen,
            shell_timeout=setup.settings.tools.shell_timeout,
            sandbox=confinement.sandbox(session.sandbox_session, link.readable if link else ()),
            origin=Path(node.run.workspace),
            readable=readable,
            kit=self._kit(node, setup),
            worktree=link,
            limits=confinement.limits,
        )
        return Workplace(place, gate)

    def _kit(self, node: RunNode, setup: Setup) -> Kit:
        return Kit(
            *self.for_tools,
            node.run,
            setup.model.info,
            setup.circumstances,
            Notes.of(self.store, node.run.workspace, node.id),
            Publisher(self.home, self.store, node.run),
        )


def _is_guest(node: RunNode, checkout: Checkout) -> bool:
    """Whether it works in its parent's worktree. A best-of only points to that of its best attempt."""
    if node.parent is None or node.parent.run.best_of:
        return False
    return node.parent.run.worktree == checkout.path and Path(checkout.path).is_dir()
