"""Reading a session: `attach` and `logs`."""

import sys
from functools import partial

import click

from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.words import ENDED
from blitzctl.caller import this_caller
from blitzctl.commands.common import connect, examples, run_argument
from blitzctl.exits import exit_code
from blitzctl.following import converse, events_of, find_keyboard
from blitzctl.render.text import hint, write
from blitzctl.render.transcript import JsonLines, Transcript

_events_option = click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")


@click.command(epilog=examples("blitz attach run-3", "blitz attach run-3 --json | jq -r .type"))
@run_argument
@_events_option
def attach(reference: str, as_json: bool) -> int:
    """Replay a run's session, then follow it and take part.

    Type to steer the run or to answer its requests. /stop stops it. Ctrl+C or Ctrl+D leaves, and the
    run goes on. With no terminal, it follows the run to its end and exits with the run's code.
    """
    client = connect()
    run = client.call(client.runs.GetRun, GetRunRequest(id=reference)).run
    keyboard = None if as_json else find_keyboard(sys.stdout)
    watch = WatchSessionRequest(id=run.id, follow=True, until_end=keyboard is None)
    if keyboard is None:
        _print(watch, as_json=as_json)
        return exit_code(client.call(client.runs.GetRun, GetRunRequest(id=run.id)).run)
    hint("Type to send a message. Ctrl+D leaves, and /stop stops the run.")
    run = converse(client, this_caller(), keyboard, watch) or run
    if run.state in ENDED:
        return exit_code(run)
    hint(f"{run.id} goes on. To come back: blitz attach {run.id}")
    return 0


@click.command(epilog=examples("blitz logs run-3", "blitz logs -f -v run-3", "blitz logs s-2 --json"))
@run_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
@click.option("-v", "--verbose", is_flag=True, help="Also print each call's diff or output.")
@_events_option
def logs(reference: str, follow: bool, verbose: bool, as_json: bool) -> None:
    """Print the transcript of a run's session."""
    _print(WatchSessionRequest(id=reference, follow=follow, until_end=True), as_json=as_json, verbose=verbose)


def _print(watch: WatchSessionRequest, *, as_json: bool, verbose: bool = False) -> None:
    writer = partial(write, sys.stdout)
    view = JsonLines(writer) if as_json else Transcript(writer, writer, verbose=verbose)
    for event in events_of(connect(), watch):
        view.show(event)
