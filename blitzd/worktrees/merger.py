"""Merging a run's worktree into the caller's branch, or pushing it, if its check passes on the result."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from blitz.errors import ConflictError
from blitz.text import one_line, sendable, some_of
from blitz.v1.run_spec_pb2 import MergeSpec
from blitz.v1.worktree_service_pb2 import (
    MergeWorktreeResponse,
    PushWorktreeRequest,
    PushWorktreeResponse,
)
from blitzd.core.caller import Caller
from blitzd.store.queries import Queries
from blitzd.store.tables import CheckResult
from blitzd.worktrees.changes import forced_dependencies
from blitzd.worktrees.checks import RunLogged
from blitzd.worktrees.commits import MergeRecord
from blitzd.worktrees.committing import CommitBuilder, Committer
from blitzd.worktrees.finding import FoundWorktree, changed_since_seen
from blitzd.worktrees.intents import Step
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merging import PlannedMerge, resolve_prompt
from blitzd.worktrees.verifying import Verifier
from blitzd.worktrees.worktree import Worktree


@dataclass(frozen=True)
class MergeHooks:
    """The callbacks through which a merge writes to its run's log."""

    run_check: RunLogged
    before_landing: Callable[[MergeWorktreeResponse], Awaitable[None]]
    """Given the outcome that the merge will have, just before the user's branch moves."""


@dataclass(frozen=True)
class Merger:
    worktrees: Worktrees
    queries: Queries
    committer: Committer
    verifier: Verifier

    async def merge(
        self, found: FoundWorktree, caller: Caller, asked: MergeSpec, hooks: MergeHooks
    ) -> MergeWorktreeResponse:
        """The caller holds the worktree's lock."""
        merge = await PlannedMerge.work_out(found.worktree)
        _require_as_asked(merge, asked)
        response = MergeWorktreeResponse(worktree=found.record, target=merge.branch)
        if ignored := one_line(", ".join(found.record.ignored_files), 200):
            response.warnings.append(f"Git ignores these, so they stay in {found.record.path}: {ignored}.")
        if others := one_line(", ".join(found.record.other_refs), 200):
            response.warnings.append(
                f"The agent has more work, which is not merged, on {others} in {found.record.path}."
            )
        if found.record.merged or found.record.empty:
            return response
        if (proof := found.record.proof).needs_review:
            files = f" It changes {some_of(list(proof.test_files))}." if proof.test_files else ""
            response.warnings.append(f"{found.record.name} is {proof.verdict}: {proof.evidence}.{files}")
        if marked := await merge.unresolved():
            response.conflicts[:], response.marked = map(sendable, marked), True
        elif merge.result.conflicts and not asked.mark_conflicts:
            response.conflicts[:] = map(sendable, merge.result.conflicts)
        elif not asked.force and (failed := await self._failure(found.worktree, merge.result.tree)):
            await self._report(failed, merge, response)
        else:
            warnings = await self._skipped(found.worktree, merge.result.tree) if asked.force else []
            async with self.committer.open(
                found.worktree, caller, warnings, asked.message or None, with_hooks=not asked.force
            ) as commits:
                await self._commit(merge, commits, caller, asked, response, hooks)
            response.warnings.extend(warnings)
        if response.marked:
            response.resolve_prompt = resolve_prompt(merge.branch, response.conflicts)
        return response

    async def push(
        self, found: FoundWorktree, caller: Caller, asked: PushWorktreeRequest
    ) -> PushWorktreeResponse:
        """The caller holds the worktree's lock."""
        worktree, record = found.worktree, found.record
        if not asked.force and (failed := await self._failure(worktree, found.work.tree)):
            raise await self._push_refusal(failed, found)
        warnings = await self._skipped(worktree, found.work.tree) if asked.force else []
        async with self.committer.open(
            worktree, caller, warnings, asked.message or None, with_hooks=not asked.force
        ) as commits:
            await commits.pass_hooks()
            tip = await commits.tip(work := await worktree.work())
            check = (
                None
                if asked.force
                else await self.verifier.verify(worktree, work, tip, caller, lambda _, run: run())
            )
            if check and not check.passed:
                raise await self._push_refusal(check, found)
            if await worktree.work() != work:
                raise ConflictError("the worktree changed meanwhile, so nothing was pushed. Push again.")
            await self.committer.advance(commits, tip)
        remote, said = await worktree.push()
        return PushWorktreeResponse(worktree=record, remote=remote, output=said, warnings=warnings)

    async def _commit(
        self,
        planned: PlannedMerge,
        commits: CommitBuilder,
        caller: Caller,
        asked: MergeSpec,
        response: MergeWorktreeResponse,
        hooks: MergeHooks,
    ) -> None:
        squash, git = asked.squash, planned.worktree.git
        if not squash and git and await forced_dependencies(git):
            squash = True
            response.warnings.append(
                "The agent committed installed packages, so its work is merged as one commit without them."
            )
        await commits.pass_hooks(keeps_commits=not squash)
        merge = await PlannedMerge.work_out(planned.worktree) if commits.hooks else planned
        if merge.result.conflicts:
            response.conflicts[:], response.marked = (
                map(sendable, merge.result.conflicts),
                asked.mark_conflicts,
            )
            if asked.mark_conflicts:
                await self.committer.hand_over(commits, merge)
            return
        if squash:
            message = await commits.message(await merge.worktree.since(merge.work), merge.work.tree)
            tip, commit = (
                await merge.worktree.tip(merge.work, message),
                await merge.commit([merge.head], message),
            )
        else:
            commit = tip = await commits.tip(merge.work)
            if not await merge.worktree.repository.is_ancestor(merge.head, tip):
                commit = await merge.commit(
                    [merge.head, tip], await commits.merge_message(merge.head, merge.work, tip)
                )
        check = (
            None
            if asked.force
            else await self.verifier.verify(merge.worktree, merge.work, commit, caller, hooks.run_check)
        )
        if check:
            await self._report(check, merge, response)
        if not check or check.passed:
            await self._land(merge, MergeRecord(commit, tip, response.worktree.run), response, hooks)
            commits.note_committed()

    async def _land(
        self,
        merge: PlannedMerge,
        merge_record: MergeRecord,
        response: MergeWorktreeResponse,
        hooks: MergeHooks,
    ) -> None:
        record, gain = response.worktree, await merge.gain()
        if await merge.brings_other_commits():
            response.warnings.append(f"{record.name} also brought the commits that it was cut from.")
        before = await merge.prepare(merge_record)
        response.commit, record.merged = merge_record.commit, True
        record.total_files, record.added, record.removed = len(gain.files), gain.added, gain.removed
        await hooks.before_landing(response)
        step = Step(
            kind="merge", target=merge.branch, head=merge.head, merge_record=merge_record, before=before
        )
        async with self.worktrees.intents.during(merge.worktree, step):
            await merge.apply(merge_record, before)
        await self.worktrees.table.settle(record.path, True)

    async def _failure(self, worktree: Worktree, tree: str) -> CheckResult | None:
        """A failed check on this very tree. Knowing it early saves running the hooks and asking the model."""
        known = await self.verifier.known(worktree, tree)
        return known if known and not known.passed else None

    async def _skipped(self, worktree: Worktree, tree: str) -> list[str]:
        """The warning for --force, if it makes a difference to the check."""
        check = await self.worktrees.table.check(worktree.checkout.path)
        if not check.command or (check.tree == tree and check.passed):
            return []
        return [f"This work has not passed its check, `{check.command}`."]

    async def _report(self, check: CheckResult, merge: PlannedMerge, response: MergeWorktreeResponse) -> None:
        response.check, response.check_passed, response.check_output = (
            check.command,
            check.passed,
            check.output,
        )
        if check.passed:
            return
        name, is_own = response.worktree.name, check.tree == merge.work.tree
        where = f"on the work in {name}" if is_own else f"once {name} is merged with {merge.branch}"
        task = "fix the check" if is_own else f"merge {merge.branch} and fix the check"
        remedy = await self._remedy(response.worktree.run, merge.worktree, task)
        response.refusal = (
            f"`{check.command}` fails {where}. Nothing changed. {remedy}, or merge it anyway with --force."
        )

    async def _push_refusal(self, check: CheckResult, found: FoundWorktree) -> ConflictError:
        remedy = await self._remedy(found.record.run, found.worktree, "fix the check")
        return ConflictError(
            f"`{check.command}` fails on the work in {found.record.name}, so nothing was pushed. {remedy}, "
            f"or push it anyway with --force.\n\n{check.output}".rstrip()
        )

    async def _remedy(self, run: str, worktree: Worktree, task: str) -> str:
        if await self.queries.find_run(run):
            return f'Have it fixed with `blitz send {run} "{task}"`'
        return f"Mend it in {worktree.checkout.path}"


def _require_as_asked(merge: PlannedMerge, asked: MergeSpec) -> None:
    if merge.branch != asked.target:
        raise ConflictError(f"you have left {asked.target}, so nothing was merged. Merge again.")
    if asked.seen_tree not in ("", merge.work.tree):
        raise changed_since_seen(merge.worktree.checkout.name)
