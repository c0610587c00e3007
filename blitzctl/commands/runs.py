"""Looking after runs: `agents`, `show`, `wait` and `stop`."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.errors import NotFoundError
from blitz.text import format_duration
from blitz.v1.run_service_pb2 import GetRunRequest, ListRunsRequest, StopRunRequest, WatchRunsRequest
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, IN_QUEUE, UNDER_WAY, Reason, State
from blitzctl.commands.common import Duration, complete_runs, connect, examples, json_option, run_argument
from blitzctl.exits import FAILED, NEEDS_PERSON, exit_code, is_asking, worst
from blitzctl.landing_progress import after_landing
from blitzctl.render.json import print_json
from blitzctl.render.run_details import print_run
from blitzctl.render.runs import (
    NO_RUNS,
    key_hint,
    print_runs,
    requests_wait,
    summary_of,
)
from blitzctl.render.text import hint, out, paint, print_error, safe

if TYPE_CHECKING:
    from blitzctl.connection.client import Client


def list_runs(client: "Client", request: ListRunsRequest) -> list[Run]:
    return [run for part in client.stream(client.runs.ListRuns, request) for run in part.runs]


@click.command(epilog=examples("blitz agents", "blitz agents --watch", "blitz agents --all --json"))
@click.option("-a", "--all", "everything", is_flag=True, help="Every run that is stored.")
@click.option("-w", "--watch", is_flag=True, help="Keep the list live, with keys to act on it.")
@json_option
def agents(everything: bool, watch: bool, as_json: bool) -> None:
    """List runs: live, unmerged, and the last 20 others.

    It covers every workspace. `blitz runs` is the same.

    --watch opens the board, where keys attach, approve, stop and show the diff. With --json or no
    terminal, it prints a line for each change.
    """
    client = connect()
    if watch:
        _watch(client, everything, as_json)
        return
    runs = list_runs(client, ListRunsRequest(all=everything))
    if as_json:
        print_json(runs)
    elif not runs:
        out(NO_RUNS)
    else:
        print_runs(runs)
        if waiting := sum(run.open_requests for run in runs if not run.parent):
            out(f"\n{paint(f'{requests_wait(waiting)}: blitz inbox', 'yellow')}")
        if keyless := next((run for run in runs if run.reason == Reason.CREDENTIALS), None):
            out(f"\n{paint(key_hint(keyless), 'yellow')}")


def _watch(client: "Client", everything: bool, as_json: bool) -> None:
    from blitzctl.board.overview import Overviews

    overviews = Overviews(client, everything)
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        from blitzctl.board.lines import print_changes

        print_changes(overviews, as_json)
    else:
        from blitzctl.board.app import show_board

        show_board(client, overviews)


@click.command(epilog=examples("blitz show run-3", "blitz show run-3 --json"))
@run_argument
@json_option
def show(reference: str, as_json: bool) -> None:
    """Show one run: its state, result, cost and changed files."""
    client = connect()
    run = client.call(client.runs.GetRun, GetRunRequest(id=reference)).run
    if as_json:
        print_json(run)
        return
    from blitzctl.commands.artifacts import artifact_lines

    tasks = list_runs(client, ListRunsRequest(tasks_of=run.id)) if run.tasks else []
    print_run(run, tasks, artifact_lines(client, run.id), is_settled=_is_settled(client, run))


def _is_settled(client: "Client", run: Run) -> bool:
    """Whether `prune` would remove its worktree. Git is asked, since a person may have merged it by hand."""
    if run.state != State.DONE or not run.worktree or not Path(run.workspace).is_dir():
        return False
    from blitz.v1.worktree_service_pb2 import ListWorktreesRequest
    from blitzctl.connection.caller import this_caller

    request = ListWorktreesRequest(caller=this_caller(Path(run.workspace)), name=run.id)
    try:
        [found] = client.call(client.worktrees.ListWorktrees, request).worktrees
    except NotFoundError:
        return False
    return (found.merged or found.empty) and not found.ignored_files


@click.command(
    epilog=examples("blitz wait run-3 run-4", 'blitz wait --no-input "$(blitz --bg "fix the test")"')
)
@click.argument("references", metavar="ID...", nargs=-1, required=True, shell_complete=complete_runs)
@click.option("--timeout", type=Duration(), help="Give up after this long, and exit 1. The runs go on.")
@click.option("--no-input", is_flag=True, help="Exit 4 as soon as one of them waits for a person.")
@json_option
def wait(references: Sequence[str], timeout: float | None, no_input: bool, as_json: bool) -> int:
    """Wait for runs to end, and exit with the worst of their codes.

    For a run whose change is in the landing queue, it also waits for that.

    From best to worst: 0 done, 4 needs a person, 3 limited, 130 stopped, 1 failed.
    """
    client = connect()
    found = (client.call(client.runs.GetRun, GetRunRequest(id=reference)).run for reference in references)
    runs = {run.id: run for run in found}
    began, blocked = time.monotonic(), False
    with suppress(TimeoutError):
        blocked = _await_ends(client, runs, timeout, no_input=no_input, is_quiet=as_json)
        for run in [run for run in runs.values() if run.landing.state in IN_QUEUE and not blocked]:
            left = timeout and max(timeout - (time.monotonic() - began), 0.001)
            runs[run.id] = after_landing(client, run, is_patient=not no_input, timeout=left)
            if not as_json:
                _print_end(runs[run.id])
    if as_json:
        print_json(next(iter(runs.values())) if len(references) == 1 else runs.values())
    if blocked:
        return NEEDS_PERSON
    if live := [run.id for run in runs.values() if run.state not in ENDED or run.landing.state in UNDER_WAY]:
        print_error(f"{', '.join(live)} did not end within {format_duration(timeout or 0)}, and will go on.")
        return FAILED
    return worst(map(exit_code, runs.values()))


def _await_ends(
    client: "Client", runs: dict[str, Run], timeout: float | None, *, no_input: bool, is_quiet: bool
) -> bool:
    """Keep `runs` up to date until all have ended. True if it gave up because one waits for a person."""
    told: set[str] = set()
    # Report ended runs first, since the timeout may expire before the stream sends anything.
    ended = [run for run in runs.values() if run.state in ENDED]
    watched = [run.id for run in runs.values() if run.state not in ENDED]
    for run in chain(ended, _changes(client, watched, timeout)):
        runs[run.id] = run
        if run.state in ENDED:
            if run.landing.state not in IN_QUEUE and not is_quiet:
                _print_end(run)
        elif (asks := is_asking(run)) or run.reason == Reason.CREDENTIALS:
            if run.id not in told:
                told.add(run.id)
                hint(f"{run.id} waits for a person: blitz inbox" if asks else key_hint(run))
            if asks and no_input:
                return True
    return False


def _print_end(run: Run) -> None:
    out(summary_of(run) + (f"\n  {safe(said)}" if (said := run.error or (run.items and run.result)) else ""))


def _changes(client: "Client", ids: Sequence[str], timeout: float | None) -> Iterator[Run]:
    if ids:
        for change in client.stream(client.runs.WatchRuns, WatchRunsRequest(ids=ids), timeout=timeout):
            yield change.run


@click.command(epilog=examples("blitz stop run-3"))
@run_argument
@json_option
def stop(reference: str, as_json: bool) -> None:
    """Stop a run with all that it started.

    Its change leaves the landing queue. It returns when they are gone. `blitz resume` continues the run.
    """
    client = connect()
    run = client.call(client.runs.StopRun, StopRunRequest(id=reference)).run
    if as_json:
        print_json(run)
    else:
        out(summary_of(run))
