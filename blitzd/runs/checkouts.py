"""The checkout that a run works in, made ready: its worktree, its packages, its sandbox and its gate."""

import asyncio
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from blitz.errors import BlitzError, ConflictError
from blitz.paths import Home
from blitz.v1.events_pb2 import CommandFinished, MessageQueued, ToolStarted, WorktreeReady
from blitz.v1.types_pb2 import Checkout
from blitz.words import Access, Mode, Reason, Sender, State
from blitzd.core.errors import RunEndError
from blitzd.policy.gate import Gate
from blitzd.process.output import Outputs
from blitzd.runs.inbox import Inbox, InboxPerson
from blitzd.runs.install_consent import InstallConsent
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.tree import RunNode, find_node
from blitzd.sandbox.workdir import Workdir
from blitzd.sessions.sessions import Sessions
from blitzd.tools.registry import readable_folders
from blitzd.worktrees.agent_repository import AgentRepository
from blitzd.worktrees.checks import run_command, run_logged
from blitzd.worktrees.committing import Committer
from blitzd.worktrees.environment import environment_for
from blitzd.worktrees.link import WorktreeLink
from blitzd.worktrees.manager import UNPREPARED, Worktrees
from blitzd.worktrees.provisioning import Provisioner, install_verdict
from blitzd.worktrees.worktree import Worktree

_INSTALL = ToolStarted(call="install", tool="install", summary="the project's packages")
"""What the question about the network is asked as. No call of the model's is behind it."""


@dataclass(frozen=True)
class OpenCheckout:
    workdir: Workdir
    gate: Gate
    own_worktree: Worktree | None = None
    """Not for a task that works in its parent's."""


@dataclass(frozen=True)
class Checkouts:
    home: Home
    worktrees: Worktrees
    sessions: Sessions
    committer: Committer
    inbox: Inbox
    consent: InstallConsent

    async def open(self, run: LiveRun) -> OpenCheckout:
        """If a worktree can't be had, the run fails. It never falls back to the main checkout."""
        try:
            if run.config.configured.HasField("checkout"):
                return await self._in_worktree(run)
            # The user may have started it from inside a worktree.
            entry = await self.worktrees.table.at(run.record.workspace)
            agents = (await self.worktrees.open(entry.checkout, run.caller.env)).agents if entry else None
            return await self._at(run, agents)
        except BlitzError as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error

    async def _in_worktree(self, run: LiveRun) -> OpenCheckout:
        checkout, needs_setup, parent = run.config.configured.checkout, False, run.node.parent
        is_guest, earlier = _is_guest(run.node, checkout), await self._predecessor(run)
        if not is_guest:
            checkout, is_new = await self._ensure(run, earlier)
            needs_setup = is_new or not run.session.config.worktree_ready
        worktree = await self.worktrees.open(checkout, run.caller.env)
        if worktree.agents is None:
            raise ConflictError(f"{checkout.path} has just been deleted. Resume the run to rebuild it.")
        if needs_setup or (not is_guest and worktree.agents.resolve(UNPREPARED)):
            others = [earlier.path if earlier else "", parent.run.worktree if parent else ""]
            prepared = await self._provisioner(run, worktree.agents).provide(
                [Path(path) for path in others if path]
            )
            told = [MessageQueued(sender=Sender.BLITZ, text=prepared)] if prepared else []
            await run.log.append(WorktreeReady(checkout=checkout, prepared=prepared), *told)
            worktree.agents.set_ref(UNPREPARED, None)
        # Only now, since deny rules must also cover what the set-up has made.
        return replace(await self._at(run, worktree.agents), own_worktree=None if is_guest else worktree)

    async def _predecessor(self, run: LiveRun) -> Checkout | None:
        """The worktree whose result a new one is to start from. An attempt has that of its best-of."""
        parent = run.node.parent
        after = parent.run.after if parent and parent.run.best_of else run.record.after
        if not after or run.spec.worktree.base or run.session.config.worktree_ready:
            return None
        return (await find_node(after, self.sessions)).session.config.checkout

    async def _ensure(self, run: LiveRun, earlier: Checkout | None) -> tuple[Checkout, bool]:
        checkout, check = run.config.configured.checkout, run.config.check
        if earlier and not await self.worktrees.table.at(checkout.path):
            await self.committer.commit_for_follower(earlier, run.caller)
        elif (
            run.record.after
            and not run.spec.worktree.base
            and str(run.caller.workspace) == checkout.workspace
        ):
            # What it followed, such as a merge, had no worktree, and may have moved the user's HEAD.
            head = await (await self.worktrees.git_at(run.caller)).commit_of("HEAD")
            checkout = deepcopy(checkout)
            checkout.base = head or checkout.base
        # With no check of its own, the worktree keeps one from another session, but not one that
        # this session has dropped with `--check none`.
        has_dropped = any(each.check.command for each in run.session.journal.records.runs.values())
        return await self.worktrees.ensure(
            checkout,
            run.caller,
            run=run.id,
            check=check.command if check else "" if has_dropped else None,
            include_changes=run.spec.worktree.include_changes,
            after=earlier,
        )

    def _provisioner(self, run: LiveRun, agents: AgentRepository) -> Provisioner:
        workspace, mode, config = agents.repository.tree, run.record.permission_mode, run.config
        is_refused = mode == Mode.DONT_ASK

        async def run_setup(line: str, access: Access) -> CommandFinished:
            workdir, seconds = (await self._at(run, agents)).workdir, config.settings.worktrees.setup_timeout
            work = partial(run_command, workdir, "setup", line, seconds, access)
            return await run_logged(run.log, run.activity, "setup", line, work)

        async def may_install(access: Access, command: str, is_needed: bool) -> bool:
            nonlocal is_refused
            if (verdict := install_verdict(self.home, workspace, config.policy, access)) is not None:
                return verdict
            if mode == Mode.BYPASS or is_refused or not is_needed:
                return mode == Mode.BYPASS
            person = InboxPerson(self.inbox, run, _INSTALL)
            is_refused = not await self.consent.ask(
                workspace, command, person, sandboxed=bool(config.policy.backend)
            )
            return not is_refused

        check = config.check.command if config.check else ""
        return Provisioner(agents, config.settings, run.caller.env, check, run_setup, may_install)

    async def _at(self, run: LiveRun, agents: AgentRepository | None) -> OpenCheckout:
        node, config = run.node, run.config
        root, env, link = Path(node.run.workspace), config.command_env, None
        if agents:
            root, link = agents.git.tree, WorktreeLink(agents, node.session.sandbox_session.users_commits)
            env = await asyncio.to_thread(environment_for, agents, env)
        session, outputs = node.session, node.session.folder / "outputs"
        readable = await asyncio.to_thread(readable_folders, config.tool_config, config.tools)
        origin = agents.repository.tree if agents else None
        policy = await config.policy.around(root, [outputs, *readable], origin)
        trees = [root, *([origin] if origin else [])]
        secrets = policy.secrets(trees, config.caller.env, Path(node.run.workspace))
        workdir = Workdir(
            root=root,
            env=env,
            outputs=Outputs(outputs, secrets),
            processes=session.processes,
            seen=session.seen,
            shell_timeout=config.settings.tools.shell_timeout,
            sandbox=policy.sandbox(session.sandbox_session, link.readable if link else ()),
            origin=Path(node.run.workspace),
            readable=readable,
            worktree=link,
            limits=policy.limits,
            added=policy.gate.path_policy.added,
        )
        return OpenCheckout(workdir, policy.gate)


def _is_guest(node: RunNode, checkout: Checkout) -> bool:
    """Whether it works in its parent's worktree. A best-of only points to that of its best attempt."""
    if node.parent is None or node.parent.run.best_of:
        return False
    return node.parent.run.worktree == checkout.path and Path(checkout.path).is_dir()
