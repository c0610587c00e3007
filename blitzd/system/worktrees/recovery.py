"""Finishing or taking back the git work that a dead daemon had begun. Each step can be done twice."""

import asyncio
from pathlib import Path

from blitz.v1.types_pb2 import Checkout
from blitzd.store.worktrees import WorktreeTable
from blitzd.system.worktrees import commits, folders, making, merging
from blitzd.system.worktrees.git import Git
from blitzd.system.worktrees.intents import Intent, Step
from blitzd.system.worktrees.interrupted import Before, FastForward
from blitzd.system.worktrees.merge_records import MergeRecord
from blitzd.system.worktrees.worktree import Worktree

_MAKING = ("make", "rebuild", "check")


async def recover_intent(intent: Intent, table: WorktreeTable) -> None:
    step, checkout = intent.step, Checkout(**intent.checkout)
    path = merging.scratch_of(checkout) if step.kind == "check" else Path(checkout.path)
    if step.kind == "make" and await table.at(checkout.path):
        return
    if step.kind in _MAKING:
        # Nobody has worked there. This comes first, since the repository may be out of reach.
        await asyncio.to_thread(folders.delete, path)
    git = await Git.open(Path(intent.repository), intent.env)
    bare = Worktree(checkout, git, None)
    refs = (bare.ref, bare.merged_ref, bare.removed_ref, bare.built_ref)
    await asyncio.to_thread(folders.clear_leftovers, git.common, path, refs)
    if step.kind in _MAKING:
        await making.unmake(git, path)
        if step.cuts_branch:
            await making.delete_branch(git, checkout.branch)
    elif step.merge_record:
        # The user's checkout comes first, since the worktree may be out of reach.
        move = FastForward(git, step.target, step.head, step.merge_record.commit)
        await asyncio.to_thread(move.clear_locks, step.before)
        if await move.finish_or_take_back(step.before):
            await _finish_merge(await Worktree.open(checkout, intent.env, git), step.merge_record)
            await table.settle(checkout.path, True)
    else:
        await _finish(step, await Worktree.open(checkout, intent.env, git), table)


async def _finish(step: Step, worktree: Worktree, table: WorktreeTable) -> None:
    checkout = worktree.checkout
    match step.kind:
        case "remove":
            if worktree.git is None:
                await worktree.discard()
                await table.forget(checkout.path)
        case "commit":
            if (work := await worktree.work()).committed and not work.obstacle:
                await worktree.advance(work.parents[0])
        case "hand over":
            await _finish_handing_over(worktree, step)


async def _finish_merge(worktree: Worktree, merge_record: MergeRecord) -> None:
    # The user may have committed there since.
    if await worktree.repository.is_ancestor((await worktree.work()).parents[0], merge_record.tip):
        await worktree.advance(merge_record.tip)
    await merge_record.write(worktree.repository, worktree.merged_ref)


async def _finish_handing_over(worktree: Worktree, step: Step) -> None:
    """Only if the files hold just the markers. Otherwise it is taken back, and merging starts afresh."""
    if not (agents := worktree.agents):
        return
    theirs = await worktree.as_target(step.head, worktree.ref)
    marked = await commits.merge_trees(worktree.repository, worktree.ref, theirs)
    if (await worktree.work()).tree == marked.tree:
        await merging.leave_marked(agents, marked, step.head)
    elif agents.resolve("HEAD") == step.tip:
        await FastForward(agents.git, worktree.checkout.branch, step.tip, marked.tree).take_back(Before())
