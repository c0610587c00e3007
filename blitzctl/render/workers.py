"""The table of workers, and the summary of a newly enabled one."""

import time
from collections.abc import Sequence

from blitz.text import format_duration, one_line
from blitz.v1.worker_service_pb2 import EnableWorkerResponse, Worker
from blitzctl.render.runs import age_of, dollars, model_label, state_of, workspace_label
from blitzctl.render.table import Cell, print_fields, print_table
from blitzctl.render.text import Style, out, paint, safe

_STYLES: dict[str, Style] = {"enabled": "green", "held": "yellow", "broken": "red", "disabled": "dim"}


def print_workers(workers: Sequence[Worker]) -> None:
    rows: list[list[Cell]] = [
        [
            each.name,
            (each.state, _STYLES.get(each.state, "plain")),
            _schedule(each),
            _next(each),
            workspace_label(each.workspace),
            _last(each),
        ]
        for each in workers
    ]
    print_table(["NAME", "STATE", "SCHEDULE", "NEXT", "WHERE", "LAST RUN"], rows, ["WHERE"])
    notes = [f"{each.name} is {each.state}: {each.reason}" for each in workers if each.reason]
    notes += [
        f"{each.name}, in {each.last_run.id}: {each.last_run.error}"
        for each in workers
        if each.last_run.error
    ]
    if notes:
        out("\n" + "\n".join(paint(one_line(note, 600), "yellow") for note in notes))


def print_enabled(enabled: EnableWorkerResponse) -> None:
    worker, choices, limits = enabled.worker, enabled.choices, enabled.limits
    cap = f", {dollars(limits.max_cost_usd)}" if limits.HasField("max_cost_usd") else ""
    checkout_kind = f"a new worktree from {enabled.base}" if enabled.base else "the checkout itself"
    print_fields(
        [
            ("Enabled", f"{worker.source}, version {worker.version}"),
            ("Schedule", _schedule(worker)),
            ("Next", _next(worker)),
            ("Where", f"{worker.workspace}, in {checkout_kind}"),
            ("Agent", f"{choices.agent} on {model_label(choices.model)}, in {choices.permission_mode} mode"),
            ("Limits", f"{limits.max_turns} turns, {format_duration(limits.timeout_seconds)}{cap} a run"),
            ("Allow", "\n".join(choices.allow)),
            ("Ask", "\n".join(choices.ask)),
            ("Deny", "\n".join(choices.deny)),
            ("Check", enabled.check),
        ]
    )
    out(f"\n{safe(enabled.prompt)}\n")


def _schedule(worker: Worker) -> str:
    is_interval = "every" in worker.schedule.lower()
    return worker.schedule + (f" ({worker.timezone})" if worker.timezone and not is_interval else "")


def _next(worker: Worker) -> str:
    if not worker.HasField("next_at"):
        return ""
    left = worker.next_at.ToMilliseconds() / 1000 - time.time()
    when = time.strftime("%b %d %H:%M", time.localtime(worker.next_at.seconds))
    return f"{when}, in {format_duration(left)}" if left > 0 else "due"


def _last(worker: Worker) -> Cell:
    if not worker.HasField("last_run"):
        return ""
    run = worker.last_run
    state, style = state_of(run)
    return f"{run.id} {state}, {age_of(run.created_at)} ago", style
