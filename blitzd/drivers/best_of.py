"""Best-of: several attempts at one prompt, each in its own worktree, ranked by a judge."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from blitz.errors import BlitzError
from blitz.text import sendable
from blitz.v1.events_pb2 import (
    AttemptsCompared,
    MessageQueued,
    MessagesDelivered,
    MessagesWithdrawn,
    ModelReplied,
    Notice,
    ProofRecorded,
    RunEnded,
    WorktreeReady,
)
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Attempt, Choices, Limits, Run
from blitz.words import Level, ProofVerdict, Reason, State
from blitzd.agent.transcript import without_middle
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.events import Body
from blitzd.core.model import Finish
from blitzd.library.templates import command_text
from blitzd.mcp.names import EVERY_TOOL
from blitzd.runs.admission import Admission
from blitzd.runs.lifecycle import Kind, LiveRun
from blitzd.runs.tasks import RunTasks, plan_task
from blitzd.runs.tree import find_node
from blitzd.worktrees.manager import Worktrees

_JUDGE = "model-judge"
_DIFF_CHARS = 80_000
_PROMPT_CHARS = 16_000
_RANKING = re.compile(r"ranking\W*:(.*)", re.IGNORECASE)

_BRIEF = """\
Rank these attempts at one task. Each is a diff against the same commit{checked}. \
Give your reasons briefly, and end with one line that lists every label, the best first, like this:

RANKING: {labels}

<task>
{prompt}
</task>

{candidates}"""


@dataclass(frozen=True)
class BestOf:
    kind = Kind(
        "best_of",
        only_delegates=True,
        no_messages="{run} only compares attempts. You can send to one of them: `blitz tasks list {run}`.",
    )

    admission: Admission
    worktrees: Worktrees

    async def work(self, run: LiveRun) -> RunEnded:
        return await _Comparison(run, RunTasks(run, run.config, self.admission), self.worktrees).work()


@dataclass(frozen=True)
class _Comparison:
    run: LiveRun
    tasks: RunTasks
    worktrees: Worktrees

    async def work(self) -> RunEnded:
        """All but its last events can be done over, since each task is started only once."""
        transcript = self.run.session.transcript
        # No model here reads a report, such as an earlier judge's, and a run can't end while one waits.
        if reports := [seq for seq, each in transcript.undelivered.items() if each.task]:
            self.run.log.append(MessagesWithdrawn(messages=reports))
        if waiting := list(transcript.undelivered):
            await self.run.log.append(MessagesDelivered(messages=waiting))
        message = transcript.request
        try:
            tasks = await self._attempt(message)
            if compared := self.run.record.attempts:
                return _ending(tasks, next((attempt for attempt in compared if attempt.rank), None))
            attempts = [await self._measure(task) for task in tasks]
            passed = [attempt for attempt in attempts if attempt.state == State.DONE]
            prompt = f"{message.text}\n\n{command_text(message.invocation.parts)}".strip()
            ranked, reasons = await self._rank(prompt, passed) if len(passed) > 1 else (passed, "")
        except (ToolError, BlitzError) as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error
        for rank, attempt in enumerate(ranked, start=1):
            attempt.rank = rank
        events: list[Body] = [
            AttemptsCompared(attempts=[*ranked, *(each for each in attempts if not each.rank)])
        ]
        if ranked:
            best = next(task for task in tasks if task.id == ranked[0].task)
            said = "\n\n".join(filter(None, [f"The best attempt is {best.id}. {best.result}", reasons]))
            events += [
                WorktreeReady(checkout=ranked[0].checkout),
                ModelReplied(text=said, finish=Finish.RELAYED),
            ]
            events += [ProofRecorded(proof=best.proof)] if best.HasField("proof") else []
        self.run.log.append(*events)
        return _ending(tasks, next(iter(ranked), None))

    async def _attempt(self, message: MessageQueued) -> list[Run]:
        models = islice(cycle(list(self.run.spec.models) or [""]), self.run.spec.best_of)
        started = [await self._start(message, number, model) for number, model in enumerate(models, start=1)]
        return [await self.tasks.collect(task.id) for task in started]

    async def _start(self, message: MessageQueued, number: int, model: str) -> Run:
        """An attempt is the run itself, made once more: it has the same mode, limits and check."""
        run, origin = self.run, f"attempt-{number}"
        if not (run.spec.HasField("worktree") or await self.tasks.before_resume(origin)):
            raise ToolError(f"Blitz 0.3.0 did not store the flags of {run.id}. Start it afresh.")
        plan = plan_task(run, run.config, run.config.agent, background=True, by_person=True)
        choices = Choices(
            model=model or None, agency=run.config.agency, permission_mode=run.record.permission_mode
        )
        plan.spec.limits.CopyFrom(Limits(max_turns=run.record.limits.max_turns))
        plan.spec.MergeFrom(
            RunSpec(
                choices=choices,
                worktree=run.spec.worktree,
                check=run.config.check,
                after=run.spec.after or None,
                command_model=run.spec.command_model or None,
            )
        )
        if plan.spec.worktree.name:
            plan.spec.worktree.name += f"-{number}"
        # The run that compares them starts no MCP server, and so has none of their tools to hand down.
        plan.inherited.mandate.inherited.append(EVERY_TOOL)
        try:
            return await self.tasks.start_or_resume(plan, message, origin)
        except ToolError as error:
            if not (earlier := await self.tasks.before_resume(origin)):
                raise
            run.log.append(
                Notice(level=Level.WARNING, text=sendable(f"{earlier.id} is not resumed: {error}"))
            )
            return earlier

    async def _measure(self, task: Run) -> Attempt:
        theirs = (await find_node(task.id, self.tasks.admission.sessions)).session.config
        attempt = Attempt(
            task=task.id,
            model=task.model,
            checkout=theirs.checkout,
            state=task.state,
            reason=task.reason or None,
            check_passed=task.check_passed if task.HasField("check_passed") else None,
            cost_usd=task.cost_usd if task.HasField("cost_usd") else None,
            worked_seconds=task.worked_seconds,
            no_changes=task.no_changes,
            proof=task.proof if task.HasField("proof") else None,
        )
        if theirs.worktree_ready:
            changes = await self.worktrees.changes(attempt.checkout, self.run.caller.env)
            attempt.total_files, attempt.added, attempt.removed = (
                len(changes.files),
                changes.added,
                changes.removed,
            )
        return attempt

    async def _rank(self, prompt: str, attempts: Sequence[Attempt]) -> tuple[list[Attempt], str]:
        """The best first, and the judge's reasons."""
        judge = await self.tasks.start(
            _JUDGE, await self._brief(prompt, attempts), origin="judge", background=False
        )
        verdict = await self.tasks.collect(judge.id)
        lines = _RANKING.findall(verdict.result) if verdict.state == State.DONE else []
        ranking = re.findall(r"task-\d+", lines[-1]) if lines else []
        if not any(attempt.task in ranking for attempt in attempts):
            text = "The judge gave no ranking, so the smaller change ranks higher."
            self.run.log.append(Notice(level=Level.WARNING, text=text))

        def rank(attempt: Attempt) -> tuple[int, int, bool, int]:
            named = ranking.index(attempt.task) if attempt.task in ranking else len(ranking)
            worth = list(ProofVerdict).index(ProofVerdict(attempt.proof.verdict or ProofVerdict.PASSED))
            return worth, named, not attempt.total_files, attempt.added + attempt.removed

        return sorted(attempts, key=rank), f"The judge: {verdict.result.strip()}" if lines else ""

    async def _brief(self, prompt: str, attempts: Sequence[Attempt]) -> str:
        # The models' names stay out of it, so that they can't sway the judge.
        env, candidates = self.run.caller.env, []
        trees = [Path(self.run.record.workspace), *(Path(attempt.checkout.path) for attempt in attempts)]
        secrets = self.run.config.policy.secrets(trees, env, trees[0])
        for attempt in attempts:
            diff = await self.worktrees.diff(attempt.checkout, env, own=True)
            diff = await asyncio.to_thread(secrets.for_model, diff)
            shown = without_middle(diff, _DIFF_CHARS // len(attempts)) or "No change."
            candidates.append(f'<candidate label="{attempt.task}">\n{shown}\n</candidate>')
        return _BRIEF.format(
            checked=", and each has passed the user's check" if self.run.record.HasField("check") else "",
            labels=", ".join("task-N" for _ in attempts),
            prompt=without_middle(prompt, _PROMPT_CHARS),
            candidates="\n\n".join(candidates),
        )


def _ending(tasks: Sequence[Run], winner: Attempt | None) -> RunEnded:
    if winner:
        return RunEnded(state=State.DONE, no_changes=winner.no_changes)
    telling = next((task for task in tasks if task.reason == Reason.CHECK), tasks[0])
    message = f"none of the {len(tasks)} attempts is done. {telling.id}: {telling.error or telling.state}"
    raise RunEndError(State(telling.state), Reason(telling.reason), message)
