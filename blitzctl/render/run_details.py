"""All that `blitz show` says of one run."""

import re
from collections.abc import Sequence

from blitz.text import format_duration, one_line
from blitz.v1.types_pb2 import Run
from blitz.words import LandingState, State
from blitzctl.render.landings import (
    items_table,
    landing_state,
    landing_text,
    verdict_of,
)
from blitzctl.render.runs import (
    age_of,
    attempts_table,
    cost_of,
    dollars,
    duration_of,
    losses_of,
    model_label,
    next_step,
    state_of,
)
from blitzctl.render.table import Cell, print_fields
from blitzctl.render.text import out, paint, safe

_TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(test_|conftest\.)|[._-](test|spec)s?\.|[a-z]Tests?\."
)
_MAX_TESTS_SHOWN = 10


def print_run(run: Run, tasks: Sequence[Run], artifacts: str, *, is_settled: bool) -> None:
    cached = f" ({run.cached_tokens:,} cached)" if run.cached_tokens else ""
    cap = f" of at most {dollars(run.limits.max_cost_usd)}" if run.limits.HasField("max_cost_usd") else ""
    limit = f" (limit {format_duration(run.limits.timeout_seconds)})" if run.limits.timeout_seconds else ""
    cost = f"{cost_of(run)}{cap}" if run.HasField("cost_usd") else "unknown: the model has no price"
    refused = [f"{call.tool} {call.summary}: {call.reason}" for call in run.refused_calls]
    verdict, verdict_style = verdict_of(run.proof)
    print_fields(
        [
            ("Run", f"{run.id} in {run.session}{f', for {run.parent}' if run.parent else ''}"),
            ("State", state_of(run)),
            ("Summary" if run.items else "Error", run.error),
            ("Worker", run.worker),
            ("Prompt", one_line(run.prompt, 400)),
            ("Where", run.workspace),
            ("Worktree", run.worktree and f"{run.worktree}, on {run.branch}"),
            ("Prepared", run.prepared),
            ("Check", _check_line(run)),
            ("Proof", run.proof.verdict and (f"{verdict}: {run.proof.evidence}", verdict_style)),
            ("Fixed", _some_tests(run.proof.fixed_tests)),
            ("Removed", _some_tests(run.proof.removed_tests)),
            ("Skipped", _some_tests(run.proof.skipped_tests)),
            ("Landing", _landing(run)),
            ("Pull request", run.pull_request),
            ("Batch", run.batch),
            (
                "Agent",
                run.agent and f"{run.agent} on {model_label(run.model)}, in {run.permission_mode} mode",
            ),
            ("Sandbox", run.sandbox),
            ("Time", f"started {age_of(run.created_at)} ago, {duration_of(run)} in all{limit}"),
            ("Turns", run.agent and f"{run.turns} of {run.limits.max_turns}"),
            ("Tokens", run.agent and f"{run.input_tokens:,} in{cached}, {run.output_tokens:,} out"),
            ("Cost", cost),
            ("Tasks", "\n".join(_task_line(task) for task in reversed(tasks) if not task.batch)),
            ("Artifacts", artifacts),
            ("Refused", "\n".join(refused)),
            ("Lost", losses_of(run)),
        ]
    )
    if run.result:
        label = "" if run.state == State.DONE else paint("Its last message:", "dim") + "\n"
        out(f"\n{label}{safe(run.result.strip())}")
    if run.attempts:
        out(f"\n{attempts_table(run.attempts)}")
    if run.items:
        out(f"\n{items_table(run.items)}")
    if run.changed_files:
        out(f"\n{paint('Changed:', 'dim')}")
        out("\n".join(_changed_line(run, path) for path in run.changed_files))
    step = next_step(run, is_settled=is_settled)
    if not step and (run.changed_files or run.undoable) and not run.worktree and not run.undone:
        step = f"To take it back: blitz undo {run.id}"
    if step:
        out(f"\n{paint(step, 'dim')}")


def _landing(run: Run) -> Cell:
    if run.landing.state == LandingState.PLANNED:
        return f"on {run.landing.target}, once it is done and passes its check"
    return run.landing.state and (landing_text(run.landing), landing_state(run.landing)[1])


def _some_tests(names: Sequence[str]) -> str:
    more = ["and more: see --json"] if len(names) > _MAX_TESTS_SHOWN else []
    return "\n".join([*names[:_MAX_TESTS_SHOWN], *more])


def _check_line(run: Run) -> str:
    if not run.HasField("check") or run.best_of:
        return run.check.command
    if not run.HasField("check_passed"):
        return f"{run.check.command} (not run)"
    return f"{run.check.command} ({'passed' if run.check_passed else 'failed'})"


def _changed_line(run: Run, path: str) -> str:
    """A changed file's line. Tests are flagged, since a check proves little if the agent rewrote them."""
    suspect = run.HasField("check") and (path in run.proof.test_files or _TEST_FILE.search(path))
    suspect = suspect and (run.proof.needs_review or not run.proof.verdict)
    mark = paint("  a test: see that the check still means something", "yellow") if suspect else ""
    return f"  {safe(path)}{mark}"


def _task_line(task: Run) -> str:
    return f"{task.id} {task.agent}, {state_of(task)[0]}, {cost_of(task)}: {one_line(task.prompt, 40)}"
