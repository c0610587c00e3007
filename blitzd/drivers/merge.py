"""Merging a worktree into the user's branch: its check, its conflicts, and the agent that resolves them."""

import asyncio
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from blitz.errors import BlitzError, ConflictError, NotFoundError
from blitz.text import sendable
from blitz.v1.events_pb2 import MergeEnded, MergeLanding, MessageQueued, ResolverStarted, RunEnded
from blitz.v1.run_service_pb2 import SendMessageRequest
from blitz.v1.worktree_service_pb2 import MergeWorktreeResponse
from blitz.words import Reason, Sender, State
from blitzd.core.concurrency import uncancellable
from blitzd.core.errors import RunEndError
from blitzd.process.git import Git
from blitzd.runs.admission import Admission, Submission
from blitzd.runs.lifecycle import Kind, LiveRun
from blitzd.runs.messages import PreparedMessage
from blitzd.runs.spec import for_message
from blitzd.worktrees.checks import run_logged
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merger import MergeHooks, Merger

# Other merges may land while the agent resolves, and bring new conflicts.
_MAX_RESOLVERS = 3


@dataclass(frozen=True)
class Merge:
    kind = Kind(
        "merge",
        uses_agent=False,
        queues_prompt=False,
        no_messages="{run} is a merge. Send to the worktree's run instead: see `blitz worktrees list`.",
        id_prefix="merge",
    )

    admission: Admission
    worktrees: Worktrees
    merger: Merger

    async def work(self, run: LiveRun) -> RunEnded:
        history = await run.history()
        if ended := next(
            (body for body in history if isinstance(body, MergeEnded) and not body.error_status), None
        ):
            return _ending(ended.outcome)
        try:
            if landing := next((body for body in history if isinstance(body, MergeLanding)), None):
                outcome = await _as_landed(run, landing.outcome)
            else:
                outcome = await self._merge(
                    run, [body.run for body in history if isinstance(body, ResolverStarted)]
                )
        except BlitzError as error:
            run.log.append(MergeEnded(error_status=error.status))
            return RunEnded(state=State.FAILED, reason=Reason.MERGE, error=sendable(str(error)))
        run.log.append(MergeEnded(outcome=outcome))
        return _ending(outcome)

    async def _merge(self, run: LiveRun, resolvers: list[str]) -> MergeWorktreeResponse:
        """`resolvers` are the runs that it has handed conflicts to so far."""
        asked = run.spec.merge
        # The last daemon may have died between starting one and logging that.
        if started := await self.admission.store.queries.event_with_key(_key(run, len(resolvers))):
            run.log.append(ResolverStarted(run=started.run, after_seq=started.seq - 1))
            resolvers.append(started.run)
        if not resolvers:
            outcome = await self._attempt(run, mark_conflicts=asked.mark_conflicts, seen_tree=asked.seen_tree)
            if not (asked.resolve and outcome.marked):
                return outcome
            resolvers.append(await self._start_resolver(run, outcome, 0))
        while True:
            await self._await_resolver(run, resolvers[-1])
            outcome = await self._attempt(run, mark_conflicts=False)
            has_new_conflicts = outcome.conflicts and not outcome.marked
            if not has_new_conflicts or len(resolvers) == _MAX_RESOLVERS:
                return outcome
            if not (outcome := await self._attempt(run, mark_conflicts=True)).marked:
                return outcome
            resolvers.append(await self._start_resolver(run, outcome, len(resolvers)))

    async def _attempt(
        self, run: LiveRun, *, mark_conflicts: bool, seen_tree: str = ""
    ) -> MergeWorktreeResponse:
        async def before_landing(outcome: MergeWorktreeResponse) -> None:
            run.pass_point_of_no_return()
            await run.log.append(MergeLanding(outcome=outcome))

        asked = deepcopy(run.spec.merge)
        asked.mark_conflicts, asked.seen_tree = mark_conflicts, seen_tree
        if not (entry := await self.worktrees.table.at(asked.worktree)):
            raise NotFoundError(f"{asked.worktree} has been removed. See `blitz worktrees list`.")
        hooks = MergeHooks(partial(run_logged, run.log, run.activity, "check"), before_landing)
        # As a step, so that a daemon that is leaving gives it time to finish.
        async with run.activity.step(), self.worktrees.finder.idle(entry, run.caller) as found:
            return await self.merger.merge(found, run.caller, asked, hooks)

    async def _start_resolver(self, run: LiveRun, conflict: MergeWorktreeResponse, number: int) -> str:
        session = await self.admission.store.queries.session(conflict.worktree.run)
        prompt = PreparedMessage(MessageQueued(sender=Sender.USER, text=conflict.resolve_prompt))
        asked = Submission(
            for_message(SendMessageRequest(interactive=run.spec.interactive)),
            await run.caller_with_keys(),
            prompt,
            _key(run, number),
        )
        try:
            async with self.admission.scheduler.parking_if_closed():
                started = await self.admission.send(session.id, asked)
        except asyncio.CancelledError:
            # The stop may have come after the run was admitted.
            await uncancellable(self._stop_unlogged(run, asked.key))
            raise
        run.log.append(
            ResolverStarted(run=started.run, after_seq=started.after_seq, conflicts=conflict.conflicts)
        )
        return started.run

    async def _await_resolver(self, run: LiveRun, resolver: str) -> None:
        """Other merges into the branch take their turns meanwhile."""
        try:
            await run.activity.wait(Reason.TASKS, run.until_ended(resolver))
        except asyncio.CancelledError:
            await uncancellable(self.admission.scheduler.stop_along_with(run, resolver))
            raise
        if (ended := await self.admission.store.queries.run(resolver)).state == State.STOPPED:
            raise RunEndError(
                State.STOPPED, Reason.USER, f"{resolver}, which resolved its conflicts, was stopped."
            )
        if ended.state != State.DONE:
            raise ConflictError(
                f"{resolver}, which was to resolve the conflicts, is {ended.state}. Nothing was merged. "
                f"To go on: blitz worktrees merge {resolver} --resolve"
            )

    async def _stop_unlogged(self, run: LiveRun, key: str) -> None:
        await run.log.journal.flush()
        if started := await self.admission.store.queries.event_with_key(key):
            await self.admission.scheduler.stop_along_with(run, started.run)


def _key(run: LiveRun, number: int) -> str:
    """The idempotency key of a resolver."""
    return f"resolver {run.id} {run.session.progress.started_seq} {number}"


async def _as_landed(run: LiveRun, outcome: MergeWorktreeResponse) -> MergeWorktreeResponse:
    """The last daemon died as the branch moved, and this one has finished that or taken it back."""
    git = await Git.open(run.caller.workspace, run.caller.env)
    if not await git.is_ancestor(outcome.commit, f"refs/heads/{outcome.target}"):
        raise ConflictError(f"a crash cut it off, so it was undone. To try again: blitz resume {run.id}")
    return outcome


def _ending(outcome: MergeWorktreeResponse) -> RunEnded:
    name, target, files = outcome.worktree.name, outcome.target, ", ".join(outcome.conflicts)
    again = f"`blitz worktrees merge {name} --resolve`"
    if outcome.marked:
        error = (
            f"conflicts remain in {files}. Remove the markers or `git add` your choice in "
            f"{outcome.worktree.path}, or run {again}."
        )
    elif outcome.conflicts:
        error = (
            f"{name} conflicts with {target} in {files}. Nothing changed. "
            f"To have the agent resolve it, run {again}."
        )
    elif outcome.refusal:
        return RunEnded(state=State.FAILED, reason=Reason.CHECK, error=outcome.refusal)
    elif outcome.commit:
        return RunEnded(state=State.DONE, result=f"Merged {name} into {target} at {outcome.commit[:7]}.")
    else:
        said = "has no changes" if outcome.worktree.empty else f"was already merged into {target}"
        return RunEnded(state=State.DONE, result=f"{name} {said}.")
    return RunEnded(state=State.FAILED, reason=Reason.MERGE, error=error)
