"""The `ui` command, which serves the local web page."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.paths import find_workspace
from blitz.v1.daemon_service_pb2 import GetStatusRequest
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import connect, dir_option, examples
from blitzctl.render.text import hint, out

if TYPE_CHECKING:
    from blitzctl.web.guards import Guards


@click.command(epilog=examples("blitz ui", "blitz ui --no-open --port 7420"))
@click.option("--no-open", is_flag=True, help="Only print the address.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", default=0, help="Default: any free one.")
@dir_option
def ui(no_open: bool, port: int, caller: Caller) -> None:
    """Serve a local page with every run, and open it.

    Whoever has the address can run commands as you. Runs that the page starts get this shell's environment,
    and go on when it is closed.
    """
    workspace, client = find_workspace(Path(caller.directory).resolve()), connect()
    client.call(client.daemon.GetStatus, GetStatusRequest())

    import asyncio
    import threading

    from blitzctl.web.browser import open_browser
    from blitzctl.web.server import serve

    def show(address: str) -> None:
        if not open_browser(address):
            hint("No browser could be opened. Open the address yourself.")

    def announce(guards: "Guards") -> None:
        out(guards.address)
        sys.stdout.flush()
        hint("Keep this address to yourself. Ctrl+C ends the page, and no run.")
        if not no_open:
            threading.Thread(target=show, args=[guards.address_for_one_use()], daemon=True).start()

    asyncio.run(serve(workspace, port, announce))
