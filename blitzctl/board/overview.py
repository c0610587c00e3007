"""The runs and requests as they are now, from the daemon's stream of changes."""

from collections.abc import Iterator
from dataclasses import dataclass

from blitz.v1.run_service_pb2 import Listing, WatchOverviewRequest
from blitz.v1.types_pb2 import Request, Run
from blitzctl.client import Client


@dataclass(frozen=True)
class Overview:
    runs: dict[str, Run]
    """Newest first."""
    requests: dict[str, Request]
    """Oldest first."""

    def requests_of(self, run: Run) -> list[Request]:
        """Its own and its tasks'."""
        return [request for request in self.requests.values() if request.run in (run.id, *run.tasks)]


def follow(client: Client, everything: bool) -> Iterator[Overview]:
    """A stream that is reopened begins anew, so its first listing sweeps out whatever went meanwhile."""
    runs: dict[str, Run] = {}
    requests: dict[str, Request] = {}
    listing: Listing | None = None
    for news in client.stream(client.runs.WatchOverview, WatchOverviewRequest(all=everything)):
        runs |= {run.id: run for run in news.runs}
        requests |= {request.id: request for request in news.requests}
        if news.HasField("listing"):
            listing = news.listing
        if listing is not None:
            now = Overview({i: runs[i] for i in listing.runs}, {i: requests[i] for i in listing.requests})
            if news.HasField("listing"):
                runs, requests = dict(now.runs), dict(now.requests)
            yield now
