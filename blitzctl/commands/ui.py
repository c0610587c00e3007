"""The `ui` commands, which serve the web page and say which devices may use it."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.errors import NotFoundError, UsageError
from blitz.paths import Home, find_workspace
from blitz.text import count, format_duration, one_line
from blitz.v1.daemon_service_pb2 import GetStatusRequest
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import connect, dir_option, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.runs import clock_time
from blitzctl.render.table import print_table
from blitzctl.render.text import hint, out, say
from blitzctl.web.devices import CODE_SECONDS, Devices, public_origin

if TYPE_CHECKING:
    from blitzctl.web.guards import Guards
    from blitzctl.web.public import PublicGate

# A proxy must be told the port, so with one it can't be left to chance.
_PROXIED_PORT = 7420


@click.group(
    invoke_without_command=True,
    epilog=examples(
        "blitz ui", "blitz ui --no-open --port 7420", "blitz ui --public-url https://blitz.example"
    ),
)
@click.option("--no-open", is_flag=True, help="Only print the address.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"Default: any free one, or with --public-url {_PROXIED_PORT}.",
)
@click.option(
    "--public-url",
    metavar="URL",
    help="Also serve paired devices, behind your own HTTPS proxy at this address.",
)
@dir_option
def ui(no_open: bool, port: int | None, public_url: str | None, caller: Caller) -> None:
    """Serve a local page with every run, and open it.

    Whoever has the address can run commands as you. Runs that the page starts get this shell's environment,
    and go on when it is closed.
    """
    if click.get_current_context().invoked_subcommand:
        return
    origin = None if public_url is None else public_origin(public_url)
    workspace, client = find_workspace(Path(caller.directory).resolve()), connect()
    client.call(client.daemon.GetStatus, GetStatusRequest())

    import asyncio
    import threading

    from blitzctl.web.browser import open_browser
    from blitzctl.web.server import serve

    def show(address: str) -> None:
        if not open_browser(address):
            hint("No browser could be opened. Open the address yourself.")

    def announce(guards: "Guards", public: "PublicGate | None") -> None:
        out(guards.address)
        hint("Keep this address to yourself. Ctrl+C closes the page; runs go on.")
        if public:
            _announce_public(public.origin, public.port)
        sys.stdout.flush()
        if not (no_open or origin):
            threading.Thread(target=show, args=[guards.address_for_one_use()], daemon=True).start()

    asyncio.run(
        serve(workspace, (_PROXIED_PORT if origin else 0) if port is None else port, origin, announce)
    )


@ui.command(epilog=examples("blitz ui pair"))
def pair() -> None:
    """Show a QR code with which one device can pair."""
    _print_code(_devices())


@ui.command(epilog=examples("blitz ui devices"))
@json_option
def devices(as_json: bool) -> None:
    """List the paired devices."""
    found = _devices().all()
    if as_json:
        print_json(map(asdict, found))
    elif found:
        rows = ([each.id, each.name, clock_time(each.paired_at), clock_time(each.seen_at)] for each in found)
        print_table(["ID", "DEVICE", "PAIRED", "LAST OPENED"], rows)
    else:
        out("No device is paired. To pair one: blitz ui pair")


@ui.command(epilog=examples("blitz ui revoke 3f9a1c2e", "blitz ui revoke --all"))
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="Every device.")
def revoke(ids: Sequence[str], everything: bool) -> None:
    """Shut devices out at once. The runs that they started go on."""
    if everything == bool(ids):
        raise UsageError("name the devices, or give --all, but not both. See `blitz ui devices`.")
    known = {device.id: device for device in _devices().all()}
    if unknown := [each for each in ids if each not in known]:
        raise NotFoundError(f"no device {one_line(unknown[0], 40)}. See `blitz ui devices`.")
    for device in (known[each] for each in dict.fromkeys(ids or known)):
        _devices().revoke(device)
        say(f"Revoked {device.id}, {device.name}.")


def _devices() -> Devices:
    return Devices(Home.from_env())


def _announce_public(origin: str, port: int) -> None:
    known = _devices()
    known.publish(origin)
    hint(f"Have your proxy pass {origin} to http://127.0.0.1:{port}, with WebSockets.")
    if paired := known.all():
        hint(f"{count(len(paired), 'device')} paired. To pair another: blitz ui pair")
    else:
        _print_code(known)


def _print_code(known: Devices) -> None:
    import segno

    # After the #, the code reaches no proxy's log.
    link = f"{known.origin}/pair#{(code := known.new_code())}"
    out(link)
    if sys.stdout.isatty():
        segno.make(link, micro=False).terminal(compact=True, border=2)
    hint(f"Scan that, or type {code} at {known.origin}. It works once, for {format_duration(CODE_SECONDS)}.")
