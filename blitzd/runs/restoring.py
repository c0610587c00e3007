"""Bringing back a removed worktree. Its session remembers where it was, and a ref holds its work."""

from pathlib import Path

from blitz.errors import ConflictError, NotFoundError
from blitz.text import one_line
from blitz.v1.types_pb2 import Run
from blitzd.core.caller import Caller
from blitzd.sessions.sessions import Sessions
from blitzd.store.queries import Queries
from blitzd.store.tables import WorktreeRow
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.worktree import REMOVED


async def restore_worktree(
    name: str, caller: Caller, sessions: Sessions, worktrees: Worktrees
) -> WorktreeRow:
    run = await _last_to_work_in(name, caller, sessions.queries)
    async with sessions.hold(run.session) as session:
        checkout, check = session.config.checkout, session.config.check
        if checkout is None or session.live_run:
            raise ConflictError(f"{session.live_run or run.id} has yet to make its worktree. Wait for it.")
        await worktrees.restore(checkout, caller, run=run.id, check=check.command if check else "")
    return WorktreeRow(checkout, run.id)


async def _last_to_work_in(name: str, caller: Caller, queries: Queries) -> Run:
    named = await queries.find_run(name)
    if named and not named.worktree:
        raise ConflictError(f"{name} had no worktree. To take back its changes instead: blitz undo {name}")
    async for run in queries.runs(everything=True, session=None):
        is_named = run.branch in (name, f"blitz/{name}") and Path(run.workspace) == caller.workspace
        # A best-of only points to its best attempt's worktree, and a task may be a guest in its parent's.
        if (run.worktree == named.worktree if named else is_named) and not run.best_of:
            parent = await queries.find_run(run.parent)
            if not parent or parent.best_of or parent.worktree != run.worktree:
                return run
    raise NotFoundError(
        f"no run here has worked in a worktree {one_line(name, 80)}. If its session was deleted, its work is "
        f"among: git for-each-ref {REMOVED}"
    )
