"""The `land` command, which puts finished work into the landing queue."""

from collections.abc import Sequence

import click

from blitz.text import count
from blitz.v1.landing_service_pb2 import StartLandingsRequest
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import complete_runs, connect, dir_option, examples, json_option
from blitzctl.exits import FAILED, STOPPED, landing_code, worst
from blitzctl.following import find_terminal
from blitzctl.landing_progress import follow_landings
from blitzctl.render.json import print_json
from blitzctl.render.landings import landing_line
from blitzctl.render.text import hint, out, paint, safe


@click.command(epilog=examples("blitz land run-12 run-15", "blitz land --all --bg"))
@click.argument("names", metavar="[ID]...", nargs=-1, shell_complete=complete_runs)
@click.option(
    "-a", "--all", "everything", is_flag=True, help="All that is finished, checked and needs no review."
)
@click.option("--bg", "background", is_flag=True, help="Queue them, and return.")
@dir_option
@json_option
def land(names: Sequence[str], everything: bool, background: bool, caller: Caller, as_json: bool) -> int:
    """Check finished runs together, and land each as a commit.

    The branch moves only to a tree that passed. A conflict or a clash goes back to the run's agent. To name
    a run is to approve of any tests that it changed. It exits 0 only if all landed.

    The queue is the daemon's, so Ctrl+C only leaves. `blitz stop ID` takes a change out.
    """
    client = connect()
    request = StartLandingsRequest(caller=caller, names=names, all=everything, background=background)
    started = client.call(client.landings.StartLandings, request)
    if not as_json:
        for left in started.left:
            out(f"{safe(left.name)} {paint('is left', 'yellow')}: {safe(left.reason)}")
    landings = {change.name: change.landing for change in started.queued}
    unnamed = [safe(name) for name in landings if name not in names]
    if unnamed and any(name.startswith("run-") for name in names):
        hint(f"A worktree lands under the id of its latest run: {', '.join(unnamed)}.")
    if landings and not background:
        hint(f"Landing {count(len(landings), 'change')}.")
        try:
            landings = follow_landings(client, landings, is_patient=find_terminal() is not None)
        except KeyboardInterrupt:
            hint("They stay in the queue. To take one out: blitz stop ID")
            return STOPPED
    if as_json:
        queued = [{"name": name, "landing": landing} for name, landing in landings.items()]
        print_json({"queued": queued, "left": list(started.left)})
    else:
        out(
            "\n".join(f"{safe(name)} {landing_line(each)}" for name, each in landings.items())
            or "Nothing to land."
        )
    codes = [] if background else map(landing_code, landings.values())
    return FAILED if names and started.left else worst(codes)
