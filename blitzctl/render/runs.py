"""Runs as tables and summaries, and short labels for states, costs, ages and workspaces."""

import time
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from blitz.text import count, format_duration, one_line
from blitz.v1.events_pb2 import ModelRetried, RunEnded, TaskEnded
from blitz.v1.types_pb2 import Attempt, Run, Session
from blitz.words import ENDED, IN_QUEUE, ItemState, LandingState, Reason, State
from blitzctl.render.landings import (
    landing_line,
    landing_state,
    proof_line,
    verdict_of,
)
from blitzctl.render.table import Cell, print_table, table_text
from blitzctl.render.text import Style, out, paint

STATE_STYLES: dict[str, Style] = {
    State.QUEUED: "dim",
    State.RUNNING: "cyan",
    State.WAITING: "yellow",
    State.DONE: "green",
    State.LIMITED: "yellow",
    State.FAILED: "red",
    State.STOPPED: "dim",
}


_SHORT_WAIT_SECONDS = 60
_HEADINGS = ["STATE", "AGENT", "AGE", "COST", "WHERE", "PROMPT"]
_DISPENSABLE = ["AGENT", "AGE", "WHERE", "COST"]

NO_RUNS = 'No runs yet. Start one: blitz --bg "PROMPT"'


def state_of(run: Run | RunEnded | TaskEnded | Attempt) -> tuple[str, Style]:
    if isinstance(run, Run) and run.state == State.DONE and run.needs_person:
        nothing = ", no changes" if run.no_changes else ""
        return "done, some wait" if run.items else f"done{nothing}, with refusals", "yellow"
    if isinstance(run, Run) and run.items and run.reason == Reason.TASKS:
        return ("running", "cyan") if run.state == State.WAITING else ("ended, with failures", "red")
    if run.no_changes:
        return "done, no changes", "yellow"
    if isinstance(run, Run) and run.retry_at.seconds > time.time() + _SHORT_WAIT_SECONDS:
        return f"{run.state}: {run.reason}, until {clock_time(run.retry_at.seconds)}", "yellow"
    return f"{run.state}: {run.reason}" if run.reason else run.state, STATE_STYLES.get(run.state, "plain")


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:.2f}"


def cost_of(record: Run | Session | Attempt) -> str:
    return dollars(record.cost_usd) if record.HasField("cost_usd") else "?"


def age_of(moment: Timestamp) -> str:
    seconds = max(time.time() - moment.seconds, 0)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{int(seconds)}s"


def clock_time(seconds: float) -> str:
    """A local time, with its date unless that is today."""
    moment = time.localtime(seconds)
    return time.strftime("%H:%M" if moment[:3] == time.localtime()[:3] else "%b %d %H:%M", moment)


def retry_line(retried: ModelRetried) -> str:
    when = f" in {format_duration(retried.delay_seconds)}" if retried.delay_seconds else ""
    if retried.delay_seconds > _SHORT_WAIT_SECONDS:
        when += f", at {clock_time(retried.retry_at.seconds)}" if retried.HasField("retry_at") else ""
    step = f"Going on with {retried.next_model}" if retried.next_model else "Trying again"
    return f"{retried.error} {step}{when}."


def is_scripted(model: str) -> bool:
    return model.startswith("script/")


def model_label(model: str) -> str:
    return f"script/{Path(model).name} (scripted)" if is_scripted(model) else model


def workspace_label(workspace: str) -> str:
    return one_line(Path(workspace).name or workspace, 24)


def short_path(folder: Path) -> str:
    if folder.is_relative_to(Path.cwd()):
        return str(folder.relative_to(Path.cwd()))
    return f"~/{folder.relative_to(Path.home())}" if folder.is_relative_to(Path.home()) else str(folder)


class Row(NamedTuple):
    run: Run
    depth: int


def waits_for_person(run: Run) -> bool:
    return run.open_requests > 0


def _needs_person(run: Run) -> bool:
    return waits_for_person(run) or run.landing.state == LandingState.WAITING


def print_runs(runs: Sequence[Run]) -> None:
    """A run's own line tells of its landing, so the run that lands it gets none."""
    told = {run.landing.run for run in runs if run.landing.run != run.id}
    out(runs_table(as_rows([run for run in runs if run.id not in told])))


def as_rows(runs: Sequence[Run], failed: Container[str] = (), to_review: Container[str] = ()) -> list[Row]:
    """Runs with requests, failures, work to review, live runs and the rest; each above its tasks."""
    listed = {run.id for run in runs}
    below: dict[str, list[Run]] = {}
    for run in reversed(runs):
        below.setdefault(run.parent or run.batch, []).append(run)

    def tree(run: Run, depth: int) -> Iterator[Row]:
        yield Row(run, depth)
        tasks = below.get(run.id, [])
        for task in sorted(tasks, key=_needs_person, reverse=True) if run.items else tasks:
            yield from tree(task, depth + 1)

    def order(top: Run) -> tuple[bool, ...]:
        family = [top, *(run for run in below.get(top.id, []) if run.batch)]
        needs_person = any(map(_needs_person, family))
        unlisted = (all(run.id not in listed for run in family) for listed in (failed, to_review))
        return not needs_person, *unlisted, top.state in ENDED and top.landing.state not in IN_QUEUE

    tops = sorted((run for run in runs if (run.parent or run.batch) not in listed), key=order)
    return [row for run in tops for row in tree(run, 0)]


def runs_table(rows: Sequence[Row], columns: int = 0) -> str:
    cells = ([" " * depth + run.id, *_columns(run)] for run, depth in rows)
    return table_text(["ID", *_HEADINGS], cells, _DISPENSABLE, columns)


def requests_wait(number: int) -> str:
    return "1 request waits" if number == 1 else f"{number} requests wait"


def print_tasks(tasks: Sequence[Run]) -> None:
    print_table(
        ["ID", "PARENT", *_HEADINGS], ([t.id, t.parent, *_columns(t)] for t in tasks), _DISPENSABLE[1:]
    )


def _columns(run: Run) -> list[Cell]:
    return [
        _outcome(run),
        run.agent or run.kind,
        age_of(run.created_at),
        cost_of(run),
        workspace_label(run.workspace) + (f" ({workspace_label(run.worktree)})" if run.worktree else ""),
        _labels(run)
        + (f"{one_line(run.prompt, 40)} · {note}" if (note := _note(run)) else run.prompt.lstrip()),
    ]


def _outcome(run: Run) -> tuple[str, Style]:
    """Its state or, once it is done, what has become of its change."""
    (state, style), (verdict, verdict_style) = state_of(run), verdict_of(run.proof)
    if run.state != State.DONE:
        return state, style
    if run.no_changes and run.landing.state in ("", LandingState.EMPTY):
        return state, style
    if run.HasField("landing"):
        state, style = landing_state(run.landing)
    elif verdict and not run.needs_person:
        style = verdict_style
    return ", ".join(filter(None, [state, verdict])), style


def _note(run: Run) -> str:
    """What a person needs to know first of a run's outcome."""
    if run.items:
        return run.result or run.error
    is_held_up = run.landing.state in (LandingState.WAITING, LandingState.FAILED)
    is_about_proof = run.landing.state == LandingState.WAITING and run.proof.needs_review
    return run.landing.detail if is_held_up and not is_about_proof else run.proof.evidence


def _labels(run: Run) -> str:
    worker = f"[worker {run.worker}] " if run.worker else ""
    return f"[scripted] {worker}" if is_scripted(run.model) else worker


def attempts_table(attempts: Sequence[Attempt]) -> str:
    headings = ["RANK", "TASK", "STATE", "CHECK", "DIFF", "COST", "TIME", "MODEL"]
    return table_text(headings, map(_attempt_row, attempts), dispensable=["STATE"])


def _attempt_row(attempt: Attempt) -> list[Cell]:
    check: Cell = ("passed", "green") if attempt.check_passed else ("failed", "red")
    check = verdict_of(attempt.proof) if attempt.HasField("proof") else check
    return [
        str(attempt.rank or "-"),
        attempt.task,
        state_of(attempt),
        check if attempt.HasField("check_passed") else "-",
        f"+{attempt.added} -{attempt.removed} in {attempt.total_files}",
        cost_of(attempt),
        format_duration(attempt.worked_seconds),
        model_label(attempt.model),
    ]


def summary_of(run: Run) -> str:
    """One painted line on how a run ended, and others on its proof, its landing and any loss."""
    facts = [
        count(len(run.items), "item") if run.items else count(run.turns, "turn"),
        duration_of(run),
        cost_of(run) if run.HasField("cost_usd") else "cost unknown",
    ]
    if run.changed_files:
        facts.append(f"{count(len(run.changed_files), 'file')} changed")
    if is_scripted(run.model):
        facts.append("scripted model")
    proof = f"\n  {proof_line(run.proof)}" if run.HasField("proof") else ""
    if run.landing.state == LandingState.WAITING and run.proof.evidence in run.landing.detail and proof:
        proof += f"\n  {paint(f'It waits for your review, to land on {run.landing.target}.', 'yellow')}"
    elif run.HasField("landing") and run.landing.state != LandingState.PLANNED:
        proof += f"\n  {landing_line(run.landing)}"
    lost = f"\n  {paint(losses_of(run), 'yellow')}" if run.losses else ""
    return f"{run.id} {paint(*state_of(run))}{paint(' · '.join(['', *facts]), 'dim')}{proof}{lost}"


def losses_of(run: Run) -> str:
    names = one_line(", ".join(run.losses), 300)
    return names and f"An approved command destroyed what undo can't bring back: {names}"


def next_step(run: Run, *, is_settled: bool = False) -> str:
    """A hint on what to do next, if any. `is_settled`: the run's worktree has nothing left to merge."""
    if waits_for_person(run):
        return "It waits for you: blitz inbox"
    if run.reason == Reason.CREDENTIALS:
        return key_hint(run)
    if run.state not in ENDED:
        return (
            f"{run.id} goes on. Follow it with `blitz attach {run.id}`, or end it with `blitz stop {run.id}`."
        )
    if run.state != State.DONE:
        return _how_to_go_on(run)
    return _after_done(run, is_settled=is_settled)


def _after_done(run: Run, *, is_settled: bool) -> str:
    if run.landing.state == LandingState.WAITING and run.proof.needs_review and run.agent:
        return f"To review it: blitz worktrees diff {run.id}\nTo land it: blitz land {run.id}"
    if run.landing.state in IN_QUEUE or run.landing.state == LandingState.LANDED:
        return ""
    if run.items:
        return "To see what waits: blitz inbox   To land one: blitz land ID" if run.needs_person else ""
    if run.needs_person and not run.refused_calls and not run.tasks:
        return f'It ended on a question. To answer it: blitz send {run.id} "TEXT"'
    if run.needs_person:
        return "What needed approval was refused. Use a terminal, --bg or a looser --permission-mode."
    if run.worktree and Path(run.worktree).exists():
        if is_settled:
            return "Its worktree has nothing left to merge. To remove it: blitz worktrees prune"
        if run.no_changes:
            return f'It made no changes. To ask for more: blitz send {run.id} "TEXT"'
        land = f"To land it as one commit: blitz land {run.id}\n" if run.check_passed else ""
        return (
            f"To review it: blitz worktrees diff {run.id}\n{land}To merge it: blitz worktrees merge {run.id}"
        )
    return ""


def key_hint(run: Run) -> str:
    return f"{run.id} waits for the key that it began with. See the end of `blitz logs {run.id}`."


def _how_to_go_on(run: Run) -> str:
    if run.capped_by:
        return f"To go on: blitz resume {run.capped_by} --max-cost-usd AMOUNT"
    if run.reason == Reason.MAX_COST:
        return f"To go on, raise max_daily_cost_usd or wait for tomorrow, then: blitz resume {run.id}"
    if run.items:
        waits = "To see what waits: blitz inbox   " * any(
            item.state == ItemState.WAITING for item in run.items
        )
        return f"{waits}To try the unfinished items again: blitz resume {run.id}"
    if run.reason == Reason.CHECK:
        return f"To read the check's output: blitz logs -v {run.id}\nTo go on: blitz resume {run.id}"
    # In a run that never began, the prompt is one of the unread messages. Don't count it.
    began = run.turns or (run.worked_seconds and run.reason != Reason.SETUP)
    unread = run.unread_messages if began else run.unread_messages - 1
    waiting = f"It never read {count(unread, 'message')}. " if unread > 0 else ""
    return f"{waiting}To go on: blitz resume {run.id}"


def duration_of(run: Run) -> str:
    end = run.ended_at.ToMilliseconds() / 1000 or time.time()
    return format_duration(max(end - run.created_at.ToMilliseconds() / 1000, 0))
