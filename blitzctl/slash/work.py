"""Commands about the session's work: its tasks, its cost and its context."""

from blitz.errors import UsageError
from blitz.text import count, one_line
from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.spend_service_pb2 import ListSpendRequest
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED
from blitzctl.render.runs import cost_of, dollars, model_label, state_of
from blitzctl.session import SessionHandle
from blitzctl.slash.command import Command, Output, fields, paragraphs, table


async def _tasks(session: SessionHandle, text: str) -> Output:
    client = session.client
    match text.split():
        case [] | ["list"]:
            tasks = await session.tasks()
            rows = [[t.id, t.agent, state_of(t)[0], cost_of(t), one_line(t.prompt, 40)] for t in tasks]
            if not rows:
                return paragraphs("This session has no tasks. To start one: @AGENT TEXT")
            return Output(table(["Task", "Agent", "State", "Cost", "Prompt"], rows))
        case ["show", task]:
            return _shown((await client.call(client.runs.GetRun, GetRunRequest(id=task))).run)
        case ["stop", task]:
            stopped = await session.stop(task)
            return paragraphs(f"{stopped.id} {state_of(stopped)[0]}")
    raise UsageError("write /tasks, /tasks show ID or /tasks stop ID.")


async def _task_completions(session: SessionHandle) -> list[str]:
    tasks = await session.tasks()
    return [*(f"show {t.id}" for t in tasks), *(f"stop {t.id}" for t in tasks if t.state not in ENDED)]


def _shown(task: Run) -> Output:
    facts = [
        (task.id, f"{task.agent} on {model_label(task.model)}"),
        ("State", state_of(task)[0]),
        ("Error", task.error),
        ("Prompt", task.prompt),
        ("Spent", f"{count(task.turns, 'turn')}, {cost_of(task)}"),
        ("Worktree", task.worktree),
        ("Changed", ", ".join(task.changed_files)),
    ]
    return Output(f"{fields(facts)}\n\n{task.result}".strip())


async def _cost(session: SessionHandle, _: str) -> Output:
    runs, record = [*await session.own_runs(), *await session.tasks()], await session.get()
    today = (await session.client.call(session.client.spend.ListSpend, ListSpendRequest(days=1))).spend
    read, cached = sum(run.input_tokens for run in runs), sum(run.cached_tokens for run in runs)
    known = record.HasField("cost_usd")
    unpriced = ", and more at no known price" if any(row.unpriced_calls for row in today) else ""
    facts = [
        ("This session", f"{cost_of(record)}, with its tasks" if known else "unknown: a model has no price"),
        ("Tokens", f"{read:,} in ({cached:,} cached), {sum(run.output_tokens for run in runs):,} out"),
        ("All sessions today", dollars(sum(row.cost_usd for row in today)) + unpriced),
    ]
    return Output(fields(facts))


async def _status(session: SessionHandle, _: str) -> Output:
    now, record = await session.outlook(), await session.get()
    live = [task.id for task in await session.tasks() if task.state not in ENDED]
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
    return Output(fields([*facts, *(("Warning", warning) for warning in now.warnings)]))


async def _compact(session: SessionHandle, keep: str) -> Output:
    if session.id is None:
        return paragraphs("There is nothing to compact yet.")
    return Output(sent=await session.compact(keep))


WORK_COMMANDS = [
    Command(
        "tasks", "[show ID | stop ID]", "List, show or stop this session's tasks", _tasks, _task_completions
    ),
    Command("cost", "", "Show what this session has cost", _cost),
    Command("status", "", "Show the session, its model, mode and context", _status),
    Command("compact", "[WHAT TO KEEP]", "Summarise the conversation, to make room", _compact),
]
