"""The `tasks` commands, for the runs that agents start."""

import click

from blitz.v1.run_service_pb2 import ListRunsRequest
from blitz.words import ENDED, State
from blitzctl.commands import runs
from blitzctl.commands.common import complete_runs, connect, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.runs import print_tasks
from blitzctl.render.text import out


@click.group(epilog=examples("blitz tasks list", "blitzctl tasks stop task-3"))
def tasks() -> None:
    """List, show and stop the runs that agents started.

    Any command that takes a run's id also takes a task's: attach, send, resume, logs.
    """


@tasks.command("list", epilog=examples("blitz tasks list", "blitz tasks list run-3 --state running"))
@click.argument("reference", metavar="[ID]", required=False, shell_complete=complete_runs)
@click.option("--state", type=click.Choice([*(state.value for state in State), "live"]), help="Only those.")
@json_option
def list_(reference: str | None, state: str | None, as_json: bool) -> None:
    """List every task, or those below a run or session."""
    found = runs.list_runs(connect(), ListRunsRequest(tasks_of=reference or ""))
    if state == "live":
        found = [task for task in found if task.state not in ENDED]
    elif state:
        found = [task for task in found if task.state == state]
    if as_json:
        print_json(found)
    elif found:
        print_tasks(found)
    else:
        out('No tasks. Agents start them when they delegate, and so does: blitz "@qa test the cart"')


tasks.add_command(runs.show)
tasks.add_command(runs.stop)
