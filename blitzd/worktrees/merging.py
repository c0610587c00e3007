"""Merging a worktree into the user's branch: worked out apart, then applied in one step."""

import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blitz.errors import ConflictError, UsageError
from blitz.text import sendable
from blitz.v1.types_pb2 import Checkout
from blitzd.core.concurrency import uncancellable
from blitzd.process.git import Git, join_paths
from blitzd.worktrees import commits, making
from blitzd.worktrees.agent_repository import AgentRepository
from blitzd.worktrees.changes import Changes, changes_between
from blitzd.worktrees.commits import MergedTree, MergeRecord
from blitzd.worktrees.interrupted import FastForward, PreMergeState
from blitzd.worktrees.worktree import Work, Worktree

logger = logging.getLogger(__name__)

_AS_LEFT = "AUTO_MERGE"
"""Git's name for the tree that a merge left in the files, markers and all."""
UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
# Only the markers that `hand_over` leaves, since a project's fixtures may hold others.
_MARKER = r"^(<{7,} refs/heads/blitz/|>{7,} [0-9a-f]{40})"

_RESOLVE = """{target} has been merged into this worktree, and these files conflict:
{files}

Resolve each so that the intent of both sides is kept, and remove every conflict marker. A file with no \
markers is binary, or was deleted or renamed on one side: see `git status`, and `git show :3:FILE` for \
{target}'s side, then `git add` or `git rm` it to say what stays. Don't abort the merge."""


@dataclass(frozen=True)
class PlannedMerge:
    """A merge of a worktree into the checkout that the worktree was opened from."""

    worktree: Worktree
    work: Work
    branch: str
    head: str
    result: MergedTree

    @classmethod
    async def work_out(cls, worktree: Worktree, target: tuple[str, str] | None = None) -> Self:
        """`target` is a branch and its commit, if not the one that the checkout is on."""
        git, work = worktree.repository, await worktree.work()
        branch, head = target or await target_of(git, worktree.checkout)
        if work.obstacle:
            raise ConflictError(work.obstacle)
        if worktree.agents:
            # For a person who goes there to resolve a conflict by hand.
            await worktree.agents.mirror.renew(but=worktree.ref)
        tip = await worktree.trial_tip(work)
        result = await commits.merge_trees(git, await worktree.as_target(head, tip), tip)
        if result.tree == await git.tree_of(head):
            await _refuse_if_reverted(worktree, head)
        return cls(worktree, work, branch, head, result)

    @property
    def _git(self) -> Git:
        return self.worktree.repository

    async def unresolved(self) -> list[str]:
        """Files that still hold markers, and conflicts that nobody has either edited or staged."""
        base, tree, agents = self.worktree.checkout.base, self.work.tree, self.worktree.agents
        names = ("diff-tree", "-r", "--name-only")
        marked = await self._git.paths(*names, "--diff-filter=d", f"-G{_MARKER}", base, tree)
        if agents is None or not (as_left := agents.resolve(_AS_LEFT)):
            return marked
        git = agents.git
        if not (unmerged := commits.paths_of(await git.paths("ls-files", "--unmerged"))):
            return marked
        return sorted({*marked, *set(unmerged).difference(await git.paths(*names, as_left, tree))})

    async def gain(self) -> Changes:
        return await changes_between(self._git, self.head, self.result.tree)

    async def brings_other_commits(self) -> bool:
        """Whether the worktree was cut from a commit that the user's branch does not have."""
        return not await self._git.is_ancestor(self.worktree.checkout.base, self.head)

    async def commit(self, parents: Sequence[str], message: str) -> str:
        """The merged tree as a commit, on no branch yet."""
        return await commits.commit(self._git, self.result.tree, parents, message)

    async def prepare(self, merge_record: MergeRecord) -> PreMergeState:
        """Make the last checks before `apply`. Returns the state needed to mend a merge that is cut off."""
        if await target_of(self._git, self.worktree.checkout) != (self.branch, self.head):
            raise ConflictError(f"{self.branch} moved meanwhile, so nothing was merged. Merge again.")
        if await self.worktree.work() != self.work:
            raise ConflictError("the worktree changed meanwhile, so nothing was merged. Merge again.")
        # Git counts a file that was deleted and not staged as free to be written.
        written = await self._git.paths(
            "diff-tree", "-r", "--name-only", "--diff-filter=d", self.head, merge_record.commit
        )
        if deleted := sorted(set(written).intersection(await self._git.paths("ls-files", "--deleted"))):
            raise ConflictError(
                f"nothing was merged: it would bring back {sendable(', '.join(deleted[:20]))}, which you "
                "deleted. Commit or restore that, then merge again."
            )
        edited = await self._fast_forward(merge_record).edited_paths()
        return PreMergeState(time=time.time(), edited=edited)

    async def apply(self, merge_record: MergeRecord, before: PreMergeState) -> None:
        logger.info(
            "moving %s in %s from %s to %s", self.branch, self._git.tree, self.head, merge_record.commit
        )
        await uncancellable(self._move(merge_record, before))

    async def hand_over(self, tip: str) -> None:
        """Begin the opposite merge in the worktree, at `tip`, and leave its conflicts marked in the files."""
        worktree = self.worktree
        if worktree.agents is None:
            raise ConflictError(
                f"{worktree.checkout.path} is gone. Send its run a message to rebuild it, then merge again."
            )
        await worktree.advance(tip)
        theirs = await worktree.as_target(self.head, worktree.ref)
        marked = await commits.merge_trees(self._git, worktree.ref, theirs)
        await leave_marked(worktree.agents, marked, self.head)

    def _fast_forward(self, merge_record: MergeRecord) -> FastForward:
        return FastForward(self._git, self.branch, self.head, merge_record.commit)

    async def _move(self, merge_record: MergeRecord, before: PreMergeState) -> None:
        await self._fast_forward(merge_record).run(before, f"merge {self.worktree.checkout.branch}")
        await self.worktree.advance(merge_record.tip)
        await merge_record.write(self._git, self.worktree.merged_ref)


def queue_name(worktree: str, branch: str) -> str:
    """The scheduler's queue for all that moves this branch. A repository's worktrees share one folder."""
    return f"merges into {branch} of {Path(worktree).parent}"


def resolve_prompt(target: str, conflicts: Sequence[str]) -> str:
    return _RESOLVE.format(target=target, files="\n".join(f"- {sendable(path)}" for path in conflicts))


def scratch_of(checkout: Checkout) -> Path:
    return Path(checkout.path).with_name(f"_merging-{Path(checkout.path).name}")


@asynccontextmanager
async def scratch_checkout(worktree: Worktree, commit: str) -> AsyncIterator[AgentRepository]:
    """A checkout of `commit`, for as long as it takes to test it."""
    path = scratch_of(worktree.checkout)
    try:
        yield await making.make(worktree.repository, path, commit)
    finally:
        await uncancellable(making.unmake(worktree.repository, path))


async def leave_marked(agents: AgentRepository, marked: MergedTree, head: str) -> None:
    """Put a worktree in the state that `git merge` leaves when it meets conflicts."""
    git = agents.git
    await git.raw("read-tree", "--reset", "-u", marked.tree)
    conflicted = commits.paths_of(marked.stages)
    # A sparse checkout may have left some out, and a missing file would count as resolved by deletion.
    wanted = join_paths(set(conflicted).intersection(await git.paths("ls-files")))
    await git.raw("checkout-index", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin", input=wanted)
    dropped = [f"0 {'0' * len(marked.tree)} 0\t{path}" for path in conflicted]
    entries = join_paths([*dropped, *marked.stages])
    await git.raw("update-index", "-z", "--index-info", input=entries)
    agents.set_ref(_AS_LEFT, marked.tree)
    agents.set_ref("MERGE_HEAD", head)
    # Nothing but the agent's index refers to the marked files, and the user's `git gc` does not see that.
    await agents.mirror.renew(but=agents.ref)


async def _refuse_if_reverted(worktree: Worktree, head: str) -> None:
    """Git counts reverted work as merged, so merging it again would quietly bring nothing."""
    git, checkout = worktree.repository, worktree.checkout
    merge_record = await MergeRecord.read(git, worktree.merged_ref)
    if merge_record and (reverts := await merge_record.reverts(git, checkout.base, head)):
        raise ConflictError(
            f"{checkout.name} was merged and then reverted. To bring it back: git revert {' '.join(reverts)}"
        )


async def target_of(git: Git, checkout: Checkout) -> tuple[str, str]:
    ref, found = await git.maybe("symbolic-ref", "-q", "HEAD"), await git.existing("HEAD", *UNFINISHED)
    if not ref or not (head := found.pop("HEAD", None)):
        raise ConflictError(f"{git.tree} is on no branch with a commit. Switch to the one to merge into.")
    branch = ref.removeprefix("refs/heads/")
    if branch == checkout.branch:
        raise UsageError(f"you are on {branch} itself. Merge from {checkout.workspace}, on another branch.")
    if found:
        raise ConflictError(f"git is in the middle of something in {git.tree}. See `git status`.")
    return branch, head
