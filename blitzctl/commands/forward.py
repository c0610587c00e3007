"""The `forward` command, which lets a browser reach a server inside a run's sandbox."""

import sys
from contextlib import suppress

import click

from blitz.errors import UsageError
from blitz.v1.run_service_pb2 import WatchForwardRequest
from blitzctl.commands.common import connect, examples, json_option, run_argument
from blitzctl.render.json import json_line
from blitzctl.render.text import hint, out, warn


@click.command(epilog=examples("blitz forward run-7 3000", "blitz forward run-7 3000 --local-port 4000"))
@run_argument
@click.argument("port", type=click.IntRange(1, 65535))
@click.option(
    "--local-port", type=click.IntRange(0, 65535), metavar="N", help="Default: PORT, or any if that is taken."
)
@json_option
def forward(reference: str, port: int, local_port: int | None, as_json: bool) -> None:
    """Reach a dev server inside a run's sandbox, on 127.0.0.1, until Ctrl+C."""
    client = connect()
    if not client.is_local:
        raise UsageError("the daemon is on another machine, so its loopback is too. Run this there.")
    request = WatchForwardRequest(id=reference, port=port, local_port=local_port)
    with suppress(KeyboardInterrupt):
        for listening in client.stream(client.runs.WatchForward, request):
            warn(*listening.warnings)
            out(json_line(listening) if as_json else f"http://127.0.0.1:{listening.local_port}/")
            sys.stdout.flush()
            hint(
                f"That leads to port {port} in the sandbox of {reference}. Ctrl+C ends this; the run goes on."
            )
