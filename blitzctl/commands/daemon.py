"""The `daemon` commands, and `status`."""

import json
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.errors import BlitzError, NotFoundError
from blitz.paths import Home
from blitz.text import count
from blitz.v1.daemon_service_pb2 import GetStatusRequest, GetStatusResponse
from blitzctl.commands.common import Count, connect, examples, json_option
from blitzctl.connection.units import unit_for_this_system
from blitzctl.render.json import as_dict as to_json
from blitzctl.render.json import print_json, report
from blitzctl.render.runs import age_of
from blitzctl.render.table import print_fields
from blitzctl.render.text import hint, out, safe

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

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
    _print_status(_started(), as_json)


@daemon.command(epilog=examples("blitz daemon stop"))
@json_option
def stop(as_json: bool) -> None:
    """Stop it. Live runs are parked, and go on when it next starts. So do workers.

    Running tool calls get daemon.stop_timeout, 10 seconds by default, to finish.
    """
    client = connect(autostart=False)
    was_up = client.is_up()
    if parked := client.link.stop():
        hint(f"Parked {', '.join(parked)}. To go on: blitz daemon start")
    if as_json:
        _print_status(client, as_json)
    else:
        out("The daemon has stopped." if was_up else "The daemon was not running.")


@daemon.command(epilog=examples("blitz daemon restart"))
@json_option
def restart(as_json: bool) -> None:
    """Stop it and start it again. Live runs go on, and attached clients stay."""
    connect(autostart=False).link.restart()
    _print_status(_started(), as_json)


@daemon.command(epilog=examples("blitz daemon logs -n 20", "blitz daemon logs -f"))
@click.option("-n", "--lines", type=Count(), default=100, show_default=True, metavar="N", help="How many.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing as it grows.")
@click.option("--json", "as_json", is_flag=True, help="Print each line as an object.")
def logs(lines: int, follow: bool, as_json: bool) -> None:
    """Print the last N lines of the daemon's own log."""
    path = Home.from_env().log
    if not path.exists():
        raise NotFoundError(f"{path} does not exist, since no daemon has run here yet.")
    for line in _tail(path, lines, follow):
        text = line.decode(errors="replace").rstrip()
        out(json.dumps({"line": text}) if as_json else safe(text))


def _tail(path: Path, lines: int, follow: bool) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from deque(file, maxlen=lines)
        offset = file.tell()
    if follow:
        from watchfiles import watch

        for _ in watch(path.parent, step=20, rust_timeout=1000, yield_on_timeout=True):
            with suppress(FileNotFoundError), path.open("rb") as file:
                # A log that has shrunk was rotated.
                file.seek(offset if offset <= path.stat().st_size else 0)
                yield from file
                offset = file.tell()


@daemon.command(epilog=examples("blitz daemon install", "blitz daemon install --print"))
@click.option("--print", "only_print", is_flag=True, help="Print the file, and install nothing.")
@json_option
def install(only_print: bool, as_json: bool) -> None:
    """Have systemd or launchd run it from each login."""
    unit, home = unit_for_this_system(), Home.from_env()
    text = unit.text(home)
    if only_print:
        report({"path": str(unit.path), "text": text}, text.rstrip(), as_json)
        return
    unit.path.parent.mkdir(parents=True, exist_ok=True)
    unit.path.write_text(text, "utf-8")
    # launchd refuses a file that the group can write.
    unit.path.chmod(0o644)
    hint(f"Wrote {unit.path}.")
    try:
        unit.enable()
        connect(home, autostart=False).link.restart(unit.start)
    except BlitzError as error:
        raise BlitzError(f"it is not started: {error} {_NOT_NEEDED}") from None
    if sys.platform == "linux":
        hint("To keep it running after you log out: loginctl enable-linger")
    report({"path": str(unit.path), "installed": True}, "It is enabled and started.", as_json)


@daemon.command(epilog=examples("blitz daemon uninstall"))
@json_option
def uninstall(as_json: bool) -> None:
    """Undo `install`. Sessions and settings stay."""
    unit, said = unit_for_this_system(), "Nothing is installed."
    if unit.path.exists():
        client = connect(Home.from_env(), autostart=False)
        now = _status_of(client) if client.is_up() else GetStatusResponse()
        try:
            unit.disable()
        except BlitzError as error:
            hint(str(error))
        unit.path.unlink()
        if now.live_runs or now.enabled_workers:
            # Start an on-demand daemon, so that the runs and workers go on.
            _started(client.home)
        said = f"Removed {unit.path}. {_NOT_NEEDED}"
    report({"path": str(unit.path), "installed": False}, said, as_json)


def _started(home: Home | None = None) -> "Client":
    client = connect(home)
    # Any call starts the daemon.
    _status_of(client)
    return client


def _status_of(client: "Client") -> GetStatusResponse:
    return client.call(client.daemon.GetStatus, GetStatusRequest())


def _print_status(client: "Client", as_json: bool) -> bool:
    """Print the status, and return whether the daemon is running."""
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
    age = f"running for {age_of(now.started_at)}"
    waiting = f"{count(now.open_requests, 'request')}: blitz inbox"
    print_fields(
        [
            ("daemon", (f"{age}, on demand" if now.on_demand else age, "green")),
            ("stalled", (now.stalled, "red") if now.stalled else ""),
            ("pid", str(now.pid)),
            ("version", now.version),
            ("socket", now.socket),
            ("runs", f"{now.live_runs} live: blitz agents" if now.live_runs else "none live"),
            ("workers", f"{now.enabled_workers} enabled: blitz workers list" if now.enabled_workers else ""),
            ("waiting", (waiting, "yellow") if now.open_requests else ""),
        ]
    )
    return True
