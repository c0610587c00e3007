"""Reading a session: `attach` and `logs`."""

import sys
from typing import TYPE_CHECKING

import click

from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Run
from blitzctl.commands.common import connect, examples, run_argument
from blitzctl.connection.caller import this_caller
from blitzctl.exits import exit_code
from blitzctl.following import find_terminal, follow_plainly, open_chat
from blitzctl.render.text import Buffer, hint
from blitzctl.render.transcript import JsonLines, Transcript

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_events_option = click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")


@click.command(epilog=examples("blitz attach run-3", "blitz attach run-3 --json | jq -r .type"))
@run_argument
@_events_option
def attach(reference: str, as_json: bool) -> int:
    """Replay a run's session, then follow it and take part.

    It opens the chat there: type to steer the run, and press Esc to stop it. Ctrl+C leaves, and the
    run goes on. With no terminal, it follows the run to its end and exits with the run's code.
    """
    client = connect()
    run = client.call(client.runs.GetRun, GetRunRequest(id=reference)).run
    terminal = find_terminal() if sys.stdout.isatty() and not as_json else None
    if terminal is None:
        watch = WatchSessionRequest(id=run.id, follow=True, until_end=True)
        return exit_code(_print(client, watch, as_json))
    from blitzctl.chat.opening import ChatTarget

    status = open_chat(ChatTarget(client, this_caller(), run.session), terminal, attached=True)
    if status.live_work:
        hint(status.exit_hint())
    return exit_code(status.last_end) if status.last_end and not status.live_run else 0


@click.command(epilog=examples("blitz logs run-3", "blitz logs -f -v run-3", "blitz logs s-2 --json"))
@run_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
@click.option("-v", "--verbose", is_flag=True, help="Also print each call's diff or output.")
@_events_option
def logs(reference: str, follow: bool, verbose: bool, as_json: bool) -> None:
    """Print the transcript of a run's session."""
    watch = WatchSessionRequest(id=reference, follow=follow, until_end=True)
    _print(connect(), watch, as_json, verbose)


def _print(client: "Client", watch: WatchSessionRequest, as_json: bool, verbose: bool = False) -> Run:
    buffer = Buffer()
    writer = buffer.writer(sys.stdout)
    view = JsonLines(writer) if as_json else Transcript(writer, writer, verbose=verbose)
    return follow_plainly(client, watch, view, buffer)
