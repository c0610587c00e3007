"""Best-of: several attempts at one prompt, each in its own worktree, ranked by a judge."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import (
    AttemptsCompared,
    MessageQueued,
    MessagesDelivered,
    MessagesWithdrawn,
    ModelReplied,
    Notice,
    RunEnded,
    WorktreeReady,
)
from blitz.v1.types_pb2 import Attempt, Run
from blitz.words import Level, Reason, State
from blitzd.agent.context import without_middle
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.model import Finish
from blitzd.runs.sessions import Sessions
from blitzd.runs.tasks.team import RunTeam
from blitzd.runs.tree import find_node
from blitzd.runs.worktrees import Worktrees
from blitzd.store.journal import RunLog
from blitzd.system.masking.secrets import Secrets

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
    log: RunLog
    team: RunTeam
    worktrees: Worktrees
    sessions: Sessions

    async def run(self) -> RunEnded:
        """All but its last events can be done over, since each task is started only once."""
        transcript = self.team.node.session.transcript
        # No model here reads a report, such as an earlier judge's, and a run can't end while one waits.
        if reports := [seq for seq, each in transcript.undelivered.items() if each.task]:
            self.log.append(MessagesWithdrawn(messages=reports))
        if waiting := list(transcript.undelivered):
            await self.log.append(MessagesDelivered(messages=waiting))
        message = transcript.request
        try:
            tasks = await self._attempt(message)
            if compared := self.log.run.attempts:
                return _ending(tasks, any(attempt.rank for attempt in compared))
            attempts = [await self._measure(task) for task in tasks]
            passed = [attempt for attempt in attempts if attempt.state == State.DONE]
            ranked, reasons = await self._rank(message.text, passed) if len(passed) > 1 else (passed, "")
        except (ToolError, BlitzError) as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error
        for rank, attempt in enumerate(ranked, start=1):
            attempt.rank = rank
        self.log.append(AttemptsCompared(attempts=[*ranked, *(each for each in attempts if not each.rank)]))
        if ranked:
            best = next(task for task in tasks if task.id == ranked[0].task)
            said = "\n\n".join(filter(None, [f"The best attempt is {best.id}. {best.result}", reasons]))
            self.log.append(
                WorktreeReady(checkout=ranked[0].checkout), ModelReplied(text=said, finish=Finish.RELAYED)
            )
        return _ending(tasks, bool(ranked))

    async def _attempt(self, message: MessageQueued) -> list[Run]:
        options = self.team.setup.options
        models = islice(cycle(options.models or [None]), options.best_of)
        started = [
            await self.team.attempt(message, number, model) for number, model in enumerate(models, start=1)
        ]
        return [await self.team.collect(task.id) for task in started]

    async def _measure(self, task: Run) -> Attempt:
        facts = (await find_node(task.id, self.sessions)).session.facts
        attempt = Attempt(
            task=task.id,
            model=task.model,
            checkout=facts.checkout,
            state=task.state,
            reason=task.reason or None,
            check_passed=task.check_passed if task.HasField("check_passed") else None,
            cost_usd=task.cost_usd if task.HasField("cost_usd") else None,
            worked_seconds=task.worked_seconds,
        )
        if facts.worktree_ready:
            changes = await self.worktrees.changes(attempt.checkout, self.team.setup.options.shell.env)
            attempt.total_files, attempt.added, attempt.removed = (
                len(changes.files),
                changes.added,
                changes.removed,
            )
        return attempt

    async def _rank(self, prompt: str, attempts: Sequence[Attempt]) -> tuple[list[Attempt], str]:
        """The best first, and the judge's reasons."""
        judge = await self.team.start(
            _JUDGE, await self._brief(prompt, attempts), origin="judge", background=False
        )
        verdict = await self.team.collect(judge.id)
        lines = _RANKING.findall(verdict.result) if verdict.state == State.DONE else []
        ranking = re.findall(r"task-\d+", lines[-1]) if lines else []
        if not any(attempt.task in ranking for attempt in attempts):
            text = "The judge gave no ranking, so the smaller change ranks higher."
            self.log.append(Notice(level=Level.WARNING, text=text))

        def place(attempt: Attempt) -> tuple[int, bool, int]:
            named = ranking.index(attempt.task) if attempt.task in ranking else len(ranking)
            return named, not attempt.total_files, attempt.added + attempt.removed

        return sorted(attempts, key=place), f"The judge: {verdict.result.strip()}" if lines else ""

    async def _brief(self, prompt: str, attempts: Sequence[Attempt]) -> str:
        # The models' names stay out of it, so that they can't sway the judge.
        env, candidates = self.team.setup.options.shell.env, []
        trees = [Path(self.log.run.workspace), *(Path(attempt.checkout.path) for attempt in attempts)]
        secrets = Secrets(
            trees, env, workspace=trees[0], is_denied=self.team.setup.confinement.gate.is_denied
        )
        for attempt in attempts:
            diff = await self.worktrees.diff(attempt.checkout, env, own=True)
            diff = await asyncio.to_thread(secrets.for_model, diff)
            shown = without_middle(diff, _DIFF_CHARS // len(attempts)) or "No change."
            candidates.append(f'<candidate label="{attempt.task}">\n{shown}\n</candidate>')
        return _BRIEF.format(
            checked=", and each has passed the user's check" if self.log.run.HasField("check") else "",
            labels=", ".join("task-N" for _ in attempts),
            prompt=without_middle(prompt, _PROMPT_CHARS),
            candidates="\n\n".join(candidates),
        )


def _ending(tasks: Sequence[Run], has_winner: bool) -> RunEnded:
    if has_winner:
        return RunEnded(state=State.DONE)
    telling = next((task for task in tasks if task.reason == Reason.CHECK), tasks[0])
    message = f"none of the {len(tasks)} attempts is done. {telling.id}: {telling.error or telling.state}"
    raise RunEndError(State(telling.state), Reason(telling.reason), message)
