"""Finishing or taking back the git work that a dead daemon had begun. Each step can be done twice."""

import asyncio
from pathlib import Path

from blitz.v1.types_pb2 import Checkout
from blitzd.store.worktrees import WorktreeTable
from blitzd.system.worktrees import commits, folders, making, merging
from blitzd.system.worktrees.git import Git
from blitzd.system.worktrees.intents import Intent, Step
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
    refs = (bare.ref, bare.merged_ref, bare.removed_ref)
    await asyncio.to_thread(folders.clear_leftovers, git.common, path, refs)
    if step.kind in _MAKING:
        await making.unmake(git, path)
        if step.cuts_branch:
            await making.delete_branch(git, checkout.branch)
    else:
        await _finish(step, await Worktree.open(checkout, intent.env, git), table)


async def _finish(step: Step, worktree: Worktree, table: WorktreeTable) -> None:
    checkout, git = worktree.checkout, worktree.repository
    match step.kind:
        case "remove":
            if worktree.git is None:
                await worktree.discard()
                await table.forget(checkout.path)
        case "commit":
            if (work := await worktree.work()).committed and not work.obstacle:
                await worktree.advance(work.parents[0])
        case "hand over":
            await _finish_handing_over(worktree, step.head)
        case "merge":
            assert step.merge_record
            if await _has_landed(git, step, step.merge_record):
                await _finish_merge(worktree, step.merge_record)
                await table.settle(checkout.path, True)


async def _has_landed(git: Git, step: Step, merge_record: MergeRecord) -> bool:
    """Git moves the branch last. If it got as far as the files and the index, the branch follows now."""
    ref = f"refs/heads/{step.target}"
    if await git.maybe("symbolic-ref", "-q", "HEAD") == ref and await git.commit_of(ref) == step.head:
        changed = await git.paths("diff-tree", "-r", "--name-only", step.head, merge_record.commit)
        behind = await git.paths("diff-index", "--cached", "--name-only", merge_record.commit)
        if set(changed).isdisjoint(behind):
            await git.raw("update-ref", "-m", "merge", ref, merge_record.commit, step.head)
    return await git.is_ancestor(merge_record.commit, ref)


async def _finish_merge(worktree: Worktree, merge_record: MergeRecord) -> None:
    # The user may have committed there since.
    if await worktree.repository.is_ancestor((await worktree.work()).parents[0], merge_record.tip):
        await worktree.advance(merge_record.tip)
    await merge_record.write(worktree.repository, worktree.merged_ref)


async def _finish_handing_over(worktree: Worktree, head: str) -> None:
    """Only if the files hold just the markers. If they hold none, merging again starts afresh."""
    theirs = await worktree.as_target(head, worktree.ref)
    marked = await commits.merge_trees(worktree.repository, worktree.ref, theirs)
    if worktree.agents and (await worktree.work()).tree == marked.tree:
        await merging.leave_marked(worktree.agents, marked, head)
