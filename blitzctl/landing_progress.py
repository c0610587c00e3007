"""Following changes through the landing queue."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from blitz.v1.run_service_pb2 import GetRunRequest, WatchRunsRequest
from blitz.v1.types_pb2 import Landing, Run
from blitz.words import ENDED, IN_QUEUE, Reason, State
from blitzctl.render.landings import landing_line
from blitzctl.render.runs import key_hint
from blitzctl.render.text import hint, safe, write

if TYPE_CHECKING:
    from blitzctl.connection.client import Client


def follow_landings(
    client: "Client", landings: Mapping[str, Landing], *, is_patient: bool, timeout: float | None = None
) -> dict[str, Landing]:
    """Show their progress, by name, until each has ended or needs a review. Returns them as they then are.

    `is_patient`: also wait for one that the user's own work stands in the way of.
    """
    latest = dict(landings)
    names = {landing.run: name for name, landing in landings.items() if landing.state in IN_QUEUE}
    if not (unsettled := set(names)):
        return latest
    for change in client.stream(client.runs.WatchRuns, WatchRunsRequest(ids=names), timeout=timeout):
        run, name = change.run, names[change.run.id]
        is_settled = (
            run.state in ENDED or run.open_requests or (run.reason == Reason.BRANCH and not is_patient)
        )
        if run.reason == Reason.CREDENTIALS:
            hint(key_hint(run))
        elif (
            not is_settled
            and run.landing.detail
            and run.landing.state in IN_QUEUE
            and run.landing != latest[name]
        ):
            write(sys.stderr, f"{safe(name)} {landing_line(run.landing)}\n")
        latest[name] = run.landing
        (unsettled.discard if is_settled else unsettled.add)(run.id)
        if not unsettled:
            break
    return latest


def after_landing(client: "Client", run: Run, *, is_patient: bool, timeout: float | None = None) -> Run:
    """A run that is done, once its change has landed or can get no further. Any other, as it is."""
    if run.state != State.DONE or run.landing.state not in IN_QUEUE:
        return run
    follow_landings(client, {run.id: run.landing}, is_patient=is_patient, timeout=timeout)
    return client.call(client.runs.GetRun, GetRunRequest(id=run.id)).run
