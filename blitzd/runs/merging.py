"""Merging a run's worktree into the caller's branch, if its check still passes there."""

from dataclasses import dataclass

from blitz.text import one_line, sendable
from blitz.v1.worktree_service_pb2 import MergeWorktreeRequest, MergeWorktreeResponse
from blitzd.runs.committing import Commits, Committer
from blitzd.runs.workbench import Workbenches
from blitzd.runs.worktrees import Worktrees
from blitzd.store.queries import Queries
from blitzd.system.workspace import Shell
from blitzd.system.worktrees.changes import forced_dependencies
from blitzd.system.worktrees.finding import Found
from blitzd.system.worktrees.intents import Step
from blitzd.system.worktrees.merge_records import MergeRecord
from blitzd.system.worktrees.merging import Merge

_CHECK_OUTPUT_CHARACTERS = 8000

_RESOLVE = """{target} has been merged into this worktree, and these files conflict:
{files}

Resolve each so that the intent of both sides is kept, and remove every conflict marker. A file with no \
markers is binary, or was deleted or renamed on one side: see `git status`, and `git show :3:FILE` for \
{target}'s side, then `git add` or `git rm` it to say what stays. Don't abort the merge."""


@dataclass(frozen=True)
class Merger:
    worktrees: Worktrees
    queries: Queries
    committer: Committer
    workbenches: Workbenches

    async def merge(self, found: Found, shell: Shell, request: MergeWorktreeRequest) -> MergeWorktreeResponse:
        """The caller holds the worktree's lock."""
        merge = await Merge.work_out(found.worktree)
        response = MergeWorktreeResponse(worktree=found.record, target=merge.branch)
        if ignored := one_line(", ".join(found.record.ignored_files), 200):
            response.warnings.append(f"Git ignores these, so they stay in {found.record.path}: {ignored}.")
        if others := one_line(", ".join(found.record.other_refs), 200):
            response.warnings.append(
                f"The agent has more work, which is not merged, on {others} in {found.record.path}."
            )
        if found.record.merged or found.record.empty:
            return response
        if marked := await merge.unresolved():
            response.conflicts[:], response.marked = map(sendable, marked), True
        elif merge.result.conflicts and not request.resolve:
            response.conflicts[:] = map(sendable, merge.result.conflicts)
        else:
            warnings: list[str] = []
            async with self.committer.open(
                found.worktree, shell, warnings, request.message or None
            ) as commits:
                await self._commit(merge, commits, shell, request, response)
            response.warnings.extend(warnings)
        if response.marked:
            files = "\n".join(f"- {path}" for path in response.conflicts)
            response.resolve_prompt = _RESOLVE.format(target=merge.branch, files=files)
        return response

    async def _commit(
        self,
        planned: Merge,
        commits: Commits,
        shell: Shell,
        request: MergeWorktreeRequest,
        response: MergeWorktreeResponse,
    ) -> None:
        squash, git = request.squash, planned.worktree.git
        if not squash and git and await forced_dependencies(git):
            squash = True
            response.warnings.append(
                "The agent committed installed packages, so its work is merged as one commit without them."
            )
        await commits.pass_hooks(keeps_commits=not squash)
        merge = await Merge.work_out(planned.worktree) if commits.hooks else planned
        if merge.result.conflicts:
            response.conflicts[:], response.marked = map(sendable, merge.result.conflicts), request.resolve
            if request.resolve:
                tip = await commits.tip(merge.work)
                async with self.worktrees.intents.during(
                    merge.worktree, Step(kind="hand over", head=merge.head)
                ):
                    await merge.hand_over(tip)
                commits.note_committed()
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
        if await self._passes(merge, commit, shell, response, is_rewritten=merge.work != planned.work):
            await self._land(merge, MergeRecord(commit, tip, response.worktree.run), response)
            commits.note_committed()

    async def _land(self, merge: Merge, merge_record: MergeRecord, response: MergeWorktreeResponse) -> None:
        record, gain = response.worktree, await merge.gain()
        if await merge.brings_other_commits():
            response.warnings.append(f"{record.name} also brought the commits that it was cut from.")
        step = Step(kind="merge", target=merge.branch, head=merge.head, merge_record=merge_record)
        async with self.worktrees.intents.during(merge.worktree, step):
            await merge.apply(merge_record)
        await self.worktrees.table.settle(record.path, True)
        response.commit, record.merged = merge_record.commit, True
        record.total_files, record.added, record.removed = len(gain.files), gain.added, gain.removed

    async def _passes(
        self, merge: Merge, commit: str, shell: Shell, response: MergeWorktreeResponse, *, is_rewritten: bool
    ) -> bool:
        """The run's check saw neither what the target has gained since, nor what a hook just rewrote."""
        run = await self.queries.find_run(response.worktree.run)
        if not run or not run.check.command:
            return True
        if merge.head == response.worktree.base and not is_rewritten:
            if not run.check_passed:
                response.warnings.append(f"{run.id} never passed its check, `{run.check.command}`.")
            return True
        async with (
            self.worktrees.intents.during(merge.worktree, Step(kind="check")),
            merge.scratch(commit) as scratch,
        ):
            passed, output = await self.workbenches.verify(
                shell, merge.worktree.checkout, scratch, run.check.command
            )
        response.check, response.check_passed = run.check.command, passed
        response.check_output = "" if passed else sendable(output[-_CHECK_OUTPUT_CHARACTERS:])
        return passed
