"""The `workers` commands, for prompts that run on a schedule."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.text import sendable
from blitz.v1 import worker_service_pb2 as pb
from blitz.v1.types_pb2 import Caller
from blitz.words import ENDED
from blitzctl.commands.common import completer, connect, dir_option, examples, json_option
from blitzctl.commands.prompt import announce
from blitzctl.connection.caller import new_key, this_caller
from blitzctl.connection.units import unit_for_this_system
from blitzctl.render.json import print_json, report
from blitzctl.render.text import hint, out, warn
from blitzctl.render.workers import print_enabled, print_workers

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_NO_UNIT = (
    "Nothing starts the daemon after a reboot, so workers wait for your next blitz command. "
    "To change that: blitz daemon install"
)


def _listed(client: "Client", caller: Caller) -> list[pb.Worker]:
    return list(client.call(client.workers.ListWorkers, pb.ListWorkersRequest(caller=caller)).workers)


@completer
def _complete(client: "Client") -> Iterable[tuple[str, str]]:
    return ((worker.name, worker.description or worker.schedule) for worker in _listed(client, this_caller()))


_name_argument = click.argument("name", shell_complete=_complete)


@click.group(
    epilog=examples("blitz workers list", "blitz workers run nightly", "blitz workers enable nightly")
)
def workers() -> None:
    """Run prompts on a schedule.

    A worker is a file, .agents/workers/NAME.md: a prompt, under front matter that has a `schedule`
    such as `0 9 * * 1-5`, `@daily` or `every 2h`.
    """


@workers.command("list", epilog=examples("blitz workers list", "blitz workers list --json"))
@dir_option
@json_option
def list_(caller: Caller, as_json: bool) -> None:
    """List the workers here, and the enabled ones elsewhere."""
    found = _listed(connect(), caller)
    if as_json:
        print_json(found)
    elif found:
        print_workers(found)
        warn(*(warning for worker in found for warning in worker.warnings))
    else:
        out("No workers. Write a prompt with a schedule in .agents/workers/NAME.md.")


@workers.command(epilog=examples("blitz workers enable nightly"))
@_name_argument
@dir_option
@json_option
def enable(name: str, caller: Caller, as_json: bool) -> None:
    """Run it on its schedule, with this shell's environment.

    The file is pinned as it is now. After an edit it does not run until you enable it again.
    """
    client = connect()
    enabled = client.call(client.workers.EnableWorker, pb.EnableWorkerRequest(caller=caller, name=name))
    if as_json:
        print_json(enabled)
    else:
        print_enabled(enabled)
    warn(*enabled.worker.warnings)
    if not unit_for_this_system().serves(client.home):
        warn(_NO_UNIT)


@workers.command(
    epilog=examples("blitz workers disable nightly", "blitz workers disable nightly --dir ~/shop")
)
@_name_argument
@click.option(
    "--dir", "directory", type=click.Path(path_type=Path), help="Its workspace, which may be gone by now."
)
@json_option
def disable(name: str, directory: Path | None, as_json: bool) -> None:
    """End its schedule. A live run goes on."""
    client = connect()
    workspace = sendable(str(directory.absolute())) if directory else None
    request = pb.DisableWorkerRequest(caller=this_caller(), name=name, workspace=workspace)
    worker = client.call(client.workers.DisableWorker, request).worker
    report(worker, f"{worker.name} is disabled.", as_json)
    last = worker.last_run
    if last.id and last.state not in ENDED:
        hint(f"{last.id} goes on. To end it: blitz stop {last.id}")


@workers.command(epilog=examples("blitz workers run nightly", 'blitz wait "$(blitz workers run nightly)"'))
@_name_argument
@dir_option
@json_option
def run(name: str, caller: Caller, as_json: bool) -> int:
    """Start it now, enabled or not, and print the run's id."""
    client = connect()
    request = pb.RunWorkerRequest(caller=caller, name=name, idempotency_key=new_key())
    started = client.call(client.workers.RunWorker, request)
    return announce(started.run, started.warnings, "json" if as_json else "text")
