"""The `doctor` command, which checks the installation."""

from collections.abc import Iterator

import click

from blitz import __version__
from blitz.errors import BlitzError
from blitz.v1.daemon_service_pb2 import DiagnoseRequest, Finding, GetStatusRequest
from blitz.v1.types_pb2 import Caller
from blitz.words import Health
from blitzctl.commands.common import connect, dir_option, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.text import Style, out, paint, safe

_MARKS: dict[str, tuple[str, Style]] = {
    Health.OK: ("✓", "green"),
    Health.WARNING: ("!", "yellow"),
    Health.PROBLEM: ("✗", "red"),
}


@click.command(epilog=examples("blitz doctor"))
@dir_option
@json_option
def doctor(caller: Caller, as_json: bool) -> int:
    """Check the set-up, and say how to mend what is wrong.

    It contacts no provider. It exits 1 if a run could not start here.
    """
    findings = list(_findings(caller))
    if as_json:
        print_json(findings)
    else:
        width = max(len(finding.name) for finding in findings)
        for finding in findings:
            out(f"{paint(*_MARKS[finding.status])} {safe(f'{finding.name:{width}}  {finding.detail}')}")
            for line in finding.remedy.splitlines():
                out(f"  {'':{width}}  {paint(line, 'dim')}")
    return int(any(finding.status == Health.PROBLEM for finding in findings))


def _findings(caller: Caller) -> Iterator[Finding]:
    client = connect()
    try:
        status = client.call(client.daemon.GetStatus, GetStatusRequest())
    except BlitzError as error:
        yield Finding(name="daemon", status=Health.PROBLEM, detail=str(error))
        return
    daemon = Finding(name="daemon", status=Health.OK, detail=f"version {status.version}, pid {status.pid}")
    if status.version != __version__:
        daemon.status, daemon.remedy = Health.WARNING, f"This command is {__version__}: blitz daemon restart"
    yield daemon
    yield from client.call(client.daemon.Diagnose, DiagnoseRequest(caller=caller)).findings
