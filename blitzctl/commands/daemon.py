"""`daemon`, and the `status` at a glance."""

from collections import deque
from typing import TYPE_CHECKING

import click

from blitz.errors import BlitzError, NotFoundError, UsageError
from blitz.paths import Home
from blitz.v1.daemon_service_pb2 import GetStatusRequest, GetStatusResponse, ShutdownRequest
from blitzctl.commands.common import Count, connect, examples, json_option
from blitzctl.launcher import wait_until_gone
from blitzctl.render.json import as_json as to_json
from blitzctl.render.json import print_json
from blitzctl.render.runs import age_of
from blitzctl.render.table import print_fields
from blitzctl.render.text import count, hint, out, safe
from blitzctl.units import unit_for_this_system

if TYPE_CHECKING:
    from blitzctl.client import Client

_NOT_NEEDED = "Blitz works without it: any command starts the daemon."


@click.command("status", epilog=examples("blitz status"))
@json_option
def overview(as_json: bool) -> None:
    """Say what the daemon is doing. `blitzctl` alone is the same."""
    _print_status(connect(autostart=False), as_json)


@click.group(epilog=examples("blitz daemon status", "blitz daemon logs -f", "blitz daemon install"))
def daemon() -> None:
    """Manage the daemon. Any command starts it when it is needed."""


@daemon.command(epilog=examples("blitz daemon status --json"))
@json_option
def status(as_json: bool) -> int:
    """Say whether it is running, and exit 1 if not. This never starts it."""
    return 0 if _print_status(connect(autostart=False), as_json) else 1


@daemon.command(epilog=examples("blitz daemon start"))
@json_option
def start(as_json: bool) -> None:
    """Start it, unless it is running."""
    client = connect()
    _status_of(client)
    _print_status(client, as_json)


@daemon.command(epilog=examples("blitz daemon stop"))
@json_option
def stop(as_json: bool) -> None:
    """Stop it. Live runs are stopped too, and can be resumed."""
    client = connect(autostart=False)
    was_up = shut_down(client)
    if as_json:
        _print_status(client, as_json)
    else:
        out("The daemon has stopped." if was_up else "The daemon was not running.")


@daemon.command(epilog=examples("blitz daemon restart"))
@json_option
@click.pass_context
def restart(context: click.Context, as_json: bool) -> None:
    """Stop it and start it again."""
    shut_down(connect(autostart=False))
    context.invoke(start, as_json=as_json)


@daemon.command(epilog=examples("blitz daemon logs -n 20", "blitz daemon logs -f"))
@click.option("-n", "--lines", type=Count(), default=100, show_default=True, metavar="N")
@click.option("-f", "--follow", is_flag=True, help="Go on printing as it grows.")
def logs(lines: int, follow: bool) -> None:
    """Print the last N lines of the daemon's own log."""
    path = Home.from_env().log
    if not path.exists():
        raise NotFoundError(f"{path} does not exist, since no daemon has run here yet.")
    content = path.read_bytes()
    for line in deque(content.decode(errors="replace").splitlines(), maxlen=lines):
        out(safe(line))
    if follow:
        from watchfiles import watch

        offset = len(content)
        for _ in watch(path.parent, step=20, rust_timeout=1000, yield_on_timeout=True):
            if path.exists() and path.stat().st_size != offset:
                content = path.read_bytes()
                # A log that has shrunk was rotated.
                out(safe(content[offset if len(content) > offset else 0 :].decode(errors="replace").rstrip()))
                offset = len(content)


@daemon.command(epilog=examples("blitz daemon install", "blitz daemon install --print"))
@click.option("--print", "only_print", is_flag=True, help="Print the file, and install nothing.")
def install(only_print: bool) -> None:
    """Have systemd or launchd run it from each login."""
    unit, client = unit_for_this_system(), connect(autostart=False)
    if only_print:
        out(unit.text(client.home).rstrip())
        return
    unit.path.parent.mkdir(parents=True, exist_ok=True)
    unit.path.write_text(unit.text(client.home), "utf-8")
    out(safe(f"Wrote {unit.path}."))
    busy = client.is_up() and _status_of(client).live_runs > 0
    try:
        unit.enable(now=False)
        if not busy:
            shut_down(client)
            unit.enable(now=True)
    except BlitzError as error:
        raise BlitzError(f"it is not enabled: {error} {_NOT_NEEDED}") from None
    out(
        "It takes over at your next login, since runs are live now."
        if busy
        else "The daemon now runs from it."
    )


@daemon.command(epilog=examples("blitz daemon uninstall"))
def uninstall() -> None:
    """Undo `install`. Sessions and settings stay."""
    unit = unit_for_this_system()
    if not unit.path.exists():
        out("Nothing is installed.")
        return
    try:
        unit.disable()
    except BlitzError as error:
        hint(str(error))
    unit.path.unlink()
    out(safe(f"Removed {unit.path}. {_NOT_NEEDED}"))


def _status_of(client: "Client") -> GetStatusResponse:
    return client.call(client.daemon.GetStatus, GetStatusRequest())


def shut_down(client: "Client") -> bool:
    """Whether there was a daemon to stop."""
    if not client.is_local:
        raise UsageError("BLITZ_SOCKET names a daemon elsewhere. Manage it there, or unset the variable.")
    if not client.is_up():
        return False
    pid = _status_of(client).pid
    for run in client.call(client.daemon.Shutdown, ShutdownRequest()).runs:
        hint(f"Stopped {run}. To go on: blitz resume {run}")
    wait_until_gone(client.home, pid)
    return True


def _print_status(client: "Client", as_json: bool) -> bool:
    """Whether the daemon is running."""
    if not client.is_up():
        if as_json:
            unknown = dict.fromkeys(to_json(GetStatusResponse()))
            print_json({"running": False, **unknown, "socket": str(client.socket)})
        else:
            out("The daemon is not running. Any command that needs it starts it.")
        return False
    now = _status_of(client)
    if as_json:
        print_json({"running": True, **to_json(now)})
        return True
    print_fields(
        [
            ("daemon", (f"running for {age_of(now.started_at)}{', on demand' * now.on_demand}", "green")),
            ("pid", str(now.pid)),
            ("version", now.version),
            ("socket", now.socket),
            ("runs", f"{now.live_runs} live: blitz agents" if now.live_runs else "none live"),
            (
                "waiting",
                (f"{count(now.open_requests, 'request')}: blitz inbox", "yellow")
                if now.open_requests
                else "",
            ),
        ]
    )
    return True
