"""The checkout that a run works in, made ready: its place, and the gate around it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import WorktreeReady
from blitz.v1.types_pb2 import Checkout
from blitz.words import Reason, State
from blitzd.core.errors import RunEndError
from blitzd.core.pace import Pace
from blitzd.mcp.pool import McpPool
from blitzd.policy.gate import Gate
from blitzd.runs.checks import last_words, run_logged
from blitzd.runs.lending import Lender
from blitzd.runs.posts import Post, find_post
from blitzd.runs.sessions import Sessions
from blitzd.runs.setup import Setup
from blitzd.runs.worktrees import Worktrees
from blitzd.store.journal import RunLog
from blitzd.store.queries import Queries
from blitzd.system.outputs import Outputs
from blitzd.system.place import Place
from blitzd.tools.equipment import readable_folders


@dataclass(frozen=True)
class Ground:
    place: Place
    gate: Gate


@dataclass(frozen=True)
class Groundwork:
    worktrees: Worktrees
    queries: Queries
    sessions: Sessions
    lender: Lender
    mcp: McpPool

    async def lay(self, post: Post, log: RunLog, pace: Pace, setup: Setup) -> Ground:
        """If a worktree can't be had, the run fails. It never falls back to the main checkout."""
        if not setup.configured.HasField("checkout"):
            return await self._ground(post, setup, Path(post.run.workspace), setup.command_env)
        checkout, needs_setup = setup.configured.checkout, False
        try:
            if not _is_guest(post, checkout):
                checkout, is_new = await self._ensure(post, setup)
                needs_setup = is_new or not post.session.memory.worktree_ready
            env = await self.worktrees.environment(checkout, setup.command_env)
        except BlitzError as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error
        ground = await self._ground(post, setup, Path(checkout.path), env)
        if needs_setup:
            await _set_up(ground.place, log, pace, setup)
            await log.append(WorktreeReady(checkout=checkout))
            # Deny rules must also cover what the set-up command has made.
            ground = await self._ground(post, setup, Path(checkout.path), env)
        return ground

    async def _ensure(self, post: Post, setup: Setup) -> tuple[Checkout, bool]:
        asked, after = setup.order.worktree, None
        if post.run.after and not (asked and asked.base):
            after = (await find_post(post.run.after, self.queries, self.sessions)).session.memory.checkout
        return await self.worktrees.ensure(
            setup.configured.checkout,
            setup.order.shell,
            run=post.id,
            include_changes=bool(asked and asked.include_changes),
            after=after,
        )

    async def _ground(self, post: Post, setup: Setup, root: Path, env: Mapping[str, str]) -> Ground:
        session, outputs = post.session, post.session.folder / "outputs"
        readable = await asyncio.to_thread(readable_folders, setup.circumstances, setup.tools)
        confinement = await setup.confinement.around(root, [outputs, *readable])
        place = Place(
            root=root,
            env=env,
            outputs=Outputs(outputs),
            processes=session.processes,
            seen=session.memory.seen,
            shell_timeout=setup.settings.tools.shell_timeout,
            sandbox=confinement.sandbox(session.enclosure),
            origin=Path(post.run.workspace),
            readable=readable,
            kit=self.lender.kit(post, setup),
        )
        return Ground(place, confinement.gate)


def _is_guest(post: Post, checkout: Checkout) -> bool:
    """Whether it works in its parent's worktree. A best-of only points to that of its best attempt."""
    if post.parent is None or post.parent.run.best_of:
        return False
    return post.parent.run.worktree == checkout.path and Path(checkout.path).is_dir()


async def _set_up(place: Place, log: RunLog, pace: Pace, setup: Setup) -> None:
    settings = setup.settings.worktrees
    if settings.setup:
        ran = await run_logged(log, pace, place, "setup", settings.setup, settings.setup_timeout)
        if not ran.passed:
            raise RunEndError(State.FAILED, Reason.SETUP, f"the set-up command failed {last_words(ran)}")
