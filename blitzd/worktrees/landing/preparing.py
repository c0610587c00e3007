"""The steps in a worktree before and after its change is in a landing queue."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from blitz.errors import BlitzError, ConflictError
from blitz.text import one_line, sendable, some_of
from blitz.v1.types_pb2 import Landing, Proof
from blitzd.agent.transcript import without_middle
from blitzd.core.caller import Caller
from blitzd.process.git import Git
from blitzd.settings.schema import Settings
from blitzd.store.tables import WorktreeRow
from blitzd.worktrees.commits import MergeRecord
from blitzd.worktrees.committing import Committer
from blitzd.worktrees.finding import changed_since_seen
from blitzd.worktrees.landing.branches import TargetBranch
from blitzd.worktrees.landing.changes import Change, Owner
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merging import PlannedMerge
from blitzd.worktrees.verifying import CheckSite, Verifier
from blitzd.worktrees.worktree import Work, Worktree

# A project's hooks can be as heavy as its tests.
_AT_ONCE = 4
_MAX_DIFF_CHARS = 100_000


@dataclass(frozen=True)
class NothingNew:
    is_empty: bool
    """The worktree has no changes. Otherwise the branch has them already."""


@dataclass(frozen=True)
class Conflicted:
    paths: Sequence[str]


@dataclass(frozen=True)
class Unreviewed:
    tree: str
    why: str
    diff: str
    """The tests come first."""


@dataclass(frozen=True)
class Lander:
    worktrees: Worktrees
    committer: Committer
    verifier: Verifier
    _few: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))
    # Apart, so that disk is freed without waiting for every change that is yet to be prepared.
    _few_removals: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))

    async def prepare(
        self,
        entry: WorktreeRow,
        target: str,
        caller: Caller,
        settings: Settings,
        reviewed: set[str],
        owner: Owner,
        *,
        only_reviewed: bool = False,
    ) -> Change | NothingNew | Conflicted | Unreviewed:
        """Commit the worktree's work, if it may land. `reviewed` are trees that need no proof.

        What the project's hooks make of a reviewed tree is added to them.
        """
        warnings: list[str] = []
        async with self._few, self.worktrees.locks[entry.checkout.path]:
            merge = await self._plan(entry, target, caller)
            worktree, git, is_reviewed = (
                merge.worktree,
                merge.worktree.repository,
                merge.work.tree in reviewed,
            )
            if only_reviewed and not is_reviewed:
                raise changed_since_seen(entry.checkout.name)
            if marked := await merge.unresolved():
                return Conflicted(marked)
            if merge.result.tree == await git.tree_of(merge.head) and not merge.result.conflicts:
                return NothingNew(merge.work.tree == await git.tree_of(worktree.checkout.base))
            if not (command := (await self.worktrees.table.check(entry.checkout.path)).command):
                raise ConflictError(
                    f"it has no check. To take it as it is: blitz worktrees merge {entry.checkout.name}"
                )
            async with self.committer.open(worktree, caller, warnings) as commits:
                # Before the proof, which must cover what they rewrite.
                await commits.pass_hooks(keeps_commits=False)
                merge = await self._plan(entry, target, caller) if commits.hooks else merge
                work, tip = merge.work, await worktree.trial_tip(merge.work)
                since = await git.text("merge-base", await worktree.as_target(merge.head, tip), tip)
                site, others = (
                    await CheckSite.of(worktree, work, command, caller),
                    await _other_commits(worktree, since),
                )
                if is_reviewed:
                    reviewed.add(work.tree)
                else:
                    owner.note_proof(proof := await self._proof(site, work, since, settings))
                    if others or proof.needs_review:
                        why = others or f"its verdict is {proof.verdict}: {proof.evidence}"
                        return Unreviewed(proof.tree, why, await _diff_for_review(git, proof))
                if merge.result.conflicts:
                    return Conflicted(merge.result.conflicts)
                message = await commits.squash_message(since, work)
                await self.committer.advance(commits, tip := await worktree.tip(work, message))
        for warning in filter(None, [*warnings, others and f"{entry.checkout.name}: {others}."]):
            owner.warn(warning)
        return Change(site, tip, message, owner)

    async def hand_over(self, entry: WorktreeRow, target: str, caller: Caller) -> None:
        """Begin a merge of the branch in the worktree, for its agent to finish. One that is begun stays."""
        async with self.worktrees.locks[entry.checkout.path]:
            merge = await self._plan(entry, target, caller)
            worktree = merge.worktree
            if await merge.unresolved() or await worktree.repository.is_ancestor(
                merge.head, await worktree.trial_tip(merge.work)
            ):
                return
            async with self.committer.open(worktree, caller, []) as commits:
                await self.committer.hand_over(commits, merge)

    async def has_landed(self, landing: Landing, caller: Caller) -> bool:
        git = await Git.open(caller.workspace, caller.env)
        return await git.is_ancestor(landing.commit, TargetBranch(git, landing.target).ref)

    async def clear_away(self, path: str, landing: Landing, caller: Caller) -> list[str]:
        """Remove a landed worktree, if it is still there. Returns what a person should know of that."""
        if not (entry := await self.worktrees.table.at(path)):
            return []
        try:
            async with self._few_removals, self.worktrees.finder.idle(entry, caller) as found:
                worktree, git = found.worktree, found.worktree.repository
                await MergeRecord(landing.commit, landing.tip, entry.run).write(git, worktree.merged_ref)
                if found.work.tree != await git.tree_of(landing.tip):
                    raise ConflictError("it has changed since.")
                await self.worktrees.remove(found)
        except BlitzError as error:
            return [f"Its worktree stays: {error}"]
        kept = {
            worktree.removed_ref: some_of(found.record.ignored_files, 5),
            worktree.kept_refs: some_of(found.record.other_refs, 5),
        }
        return [f"Not landed, and kept at {ref}: {names}." for ref, names in kept.items() if names]

    async def _plan(self, entry: WorktreeRow, target: str, caller: Caller) -> PlannedMerge:
        worktree: Worktree = await self.worktrees.finder.open(entry, caller)
        return await PlannedMerge.work_out(
            worktree, (target, await TargetBranch(worktree.repository, target).head())
        )

    async def _proof(self, site: CheckSite, work: Work, since: str, settings: Settings) -> Proof:
        """The proof of all that the branch would gain, which includes any run that this one followed."""
        git, path = site.worktree.repository, site.worktree.checkout.path
        proof = await self.worktrees.table.proof(path, work.tree)
        if proof and proof.base_tree == await git.tree_of(since):
            return proof
        if not (whole := await self.verifier.check_unless_passed(site, work.tree, since)).passed:
            last = one_line(whole.output[-300:], 300)
            raise ConflictError(f"`{one_line(site.command, 80)}` fails on the work in {path}: {last}")
        return await self.verifier.prove(site, work, since, settings.checks.test_files)


async def _other_commits(worktree: Worktree, since: str) -> str:
    """Names any commits that it was cut from and the branch lacks. The user may have dropped them."""
    options = ("--no-show-signature", "--format=%h %s", f"{since}..{worktree.checkout.base}", "--")
    others = (await worktree.repository.text("log", *options)).splitlines()
    return f"it also brings commits that the branch lacks: {some_of(others, 3)}" if others else ""


async def _diff_for_review(git: Git, proof: Proof) -> str:
    git, sides = (
        git.with_env(GIT_LITERAL_PATHSPECS="0"),
        ("-r", "-M", "--patch", proof.base_tree, proof.tree, "--"),
    )
    tests = (
        await git.raw("diff-tree", *sides, *(f":(literal){path}" for path in proof.test_files))
        if proof.test_files
        else ""
    )
    code = await git.raw("diff-tree", *sides, *(f":(literal,exclude){path}" for path in proof.test_files))
    return sendable(without_middle(tests + code, _MAX_DIFF_CHARS))
