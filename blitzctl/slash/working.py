"""Commands about the session's work: its tasks, its cost and its changes."""

from blitz.errors import NotFoundError, UsageError
from blitz.text import one_line
from blitz.v1.run_service_pb2 import GetRunRequest, StartRunRequest, StopRunRequest
from blitz.v1.spend_service_pb2 import ListSpendRequest
from blitz.v1.types_pb2 import Run
from blitz.v1.undo_service_pb2 import DiffWorkRequest, UndoRunRequest
from blitz.words import ENDED
from blitzctl.render.text import count
from blitzctl.render.words import cost_of, dollars, model_label, state_of
from blitzctl.slash.command import Answer, Command, fields, said, table
from blitzctl.slash.seat import Seat

_MOST_NAMED = 20


def _tasks(seat: Seat, text: str) -> Answer:
    client = seat.client
    match text.split():
        case [] | ["list"]:
            rows = [[t.id, t.agent, state_of(t)[0], cost_of(t), one_line(t.prompt, 40)] for t in seat.tasks()]
            if not rows:
                return said("This session has no tasks. To start one: @AGENT TEXT")
            return Answer(table(["Task", "Agent", "State", "Cost", "Prompt"], rows))
        case ["show", task]:
            return _shown(client.call(client.runs.GetRun, GetRunRequest(id=task)).run)
        case ["stop", task]:
            stopped = client.call(client.runs.StopRun, StopRunRequest(id=task)).run
            return said(f"{stopped.id} {state_of(stopped)[0]}")
    raise UsageError("write /tasks, /tasks show ID or /tasks stop ID.")


def _task_words(seat: Seat) -> list[str]:
    tasks = seat.tasks()
    return [*(f"show {t.id}" for t in tasks), *(f"stop {t.id}" for t in tasks if t.state not in ENDED)]


def _shown(task: Run) -> Answer:
    facts = [
        (task.id, f"{task.agent} on {model_label(task.model)}"),
        ("State", state_of(task)[0]),
        ("Error", task.error),
        ("Prompt", task.prompt),
        ("Spent", f"{count(task.turns, 'turn')}, {cost_of(task)}"),
        ("Worktree", task.worktree),
        ("Changed", ", ".join(task.changed_files)),
    ]
    return Answer(f"{fields(facts)}\n\n{task.result}".strip())


def _cost(seat: Seat, _: str) -> Answer:
    runs, record = [*seat.own_runs(), *seat.tasks()], seat.record()
    today = seat.client.call(seat.client.spend.ListSpend, ListSpendRequest(days=1)).spend
    read, cached = sum(run.input_tokens for run in runs), sum(run.cached_tokens for run in runs)
    known = record.HasField("cost_usd")
    unpriced = ", and more at no known price" if any(row.unpriced_calls for row in today) else ""
    facts = [
        ("This session", f"{cost_of(record)}, with its tasks" if known else "unknown: a model has no price"),
        ("Tokens", f"{read:,} in ({cached:,} cached), {sum(run.output_tokens for run in runs):,} out"),
        ("All sessions today", dollars(sum(row.cost_usd for row in today)) + unpriced),
    ]
    return Answer(fields(facts))


def _status(seat: Seat, _: str) -> Answer:
    now, record = seat.outlook(), seat.record()
    live = [task.id for task in seat.tasks() if task.state not in ENDED]
    share = now.context_tokens / now.context_budget
    facts = [
        ("Session", f"{record.id} {record.name}".strip() or "not begun"),
        ("Latest run", f"{record.runs[-1]} {record.state}" if record.runs else ""),
        ("Where", now.worktree or now.workspace),
        ("Agent", f"{now.agent} on {model_label(now.model)}"),
        ("Mode", f"{now.permission_mode}, with the sandbox {now.sandbox}"),
        ("Agency", now.agency),
        ("Effort", now.effort),
        ("Context", f"about {now.context_tokens:,} of {now.context_budget:,} tokens ({share:.0%})"),
        ("Cost", cost_of(record)),
        ("Live tasks", ", ".join(live)),
    ]
    return Answer(fields([*facts, *(("Warning", warning) for warning in now.warnings)]))


def _compact(seat: Seat, keep: str) -> Answer:
    if seat.session is None:
        return said("There is nothing to compact yet.")
    return Answer(sent=seat.start(StartRunRequest(prompt=keep, compact=True)))


def _diff(seat: Seat, reference: str) -> Answer:
    request = DiffWorkRequest(caller=seat.caller, id=reference or seat.session)
    diff = "".join(part.text for part in seat.client.stream(seat.client.undo.DiffWork, request))
    return Answer(diff=diff) if diff else said("There are no uncommitted changes.")


def _undo(seat: Seat, reference: str) -> Answer:
    run = reference or next((run.id for run in seat.own_runs() if run.changed_files and not run.undone), None)
    if run is None:
        raise NotFoundError(
            "this session has no changes left to undo. For another run, or to redo one: /undo ID"
        )
    done = seat.client.call(seat.client.undo.UndoRun, UndoRunRequest(caller=seat.caller, id=run))
    if not done.files:
        return said(f"Nothing to undo for {done.run}.", *done.warnings)
    names = ", ".join(file.path for file in done.files[:_MOST_NAMED])
    more = f" and {done.total_files - _MOST_NAMED} more" if done.total_files > _MOST_NAMED else ""
    did = f"{'Redid' if done.redo else 'Undid'} {done.run}: {names}{more}."
    return said(f"{did} To take that back: /undo {done.run}", *done.warnings)


WORKING = [
    Command("tasks", "[show ID | stop ID]", "List, show or stop this session's tasks", _tasks, _task_words),
    Command("cost", "", "Show what this session has cost", _cost),
    Command("status", "", "Show the session, its model, mode and context", _status),
    Command("compact", "[WHAT TO KEEP]", "Summarise the conversation, to make room", _compact),
    Command("diff", "[ID]", "Show the uncommitted changes, or the worktree's", _diff),
    Command("undo", "[ID]", "Restore the files that the last run changed", _undo),
]
