"""The runs and requests as they are now, from the daemon's stream of changes."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass

from blitz.v1.run_service_pb2 import Listing, WatchOverviewRequest, WatchOverviewResponse
from blitz.v1.types_pb2 import Request, Run
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.client import Client


@dataclass(frozen=True)
class Overview:
    runs: dict[str, Run]
    """Newest first."""
    requests: dict[str, Request]
    """Oldest first."""

    def requests_of(self, run: Run) -> list[Request]:
        """Its own and its tasks'."""
        return [request for request in self.requests.values() if request.run in (run.id, *run.tasks)]


class Overviews:
    """Iterate it, or `stream` it on an event loop."""

    def __init__(self, client: Client, everything: bool) -> None:
        self._client = client
        self._request = WatchOverviewRequest(all=everything)
        self._runs: dict[str, Run] = {}
        self._requests: dict[str, Request] = {}
        self._listing: Listing | None = None

    def __iter__(self) -> Iterator[Overview]:
        for news in self._client.stream(self._client.runs.WatchOverview, self._request):
            if overview := self._take(news):
                yield overview

    async def stream(self, client: AsyncClient) -> AsyncGenerator[Overview]:
        async for news in client.stream(client.runs.WatchOverview, self._request):
            if overview := self._take(news):
                yield overview

    def _take(self, news: WatchOverviewResponse) -> Overview | None:
        """A stream that is reopened begins anew, so its first listing sweeps out whatever went meanwhile."""
        self._runs |= {run.id: run for run in news.runs}
        self._requests |= {request.id: request for request in news.requests}
        if news.HasField("listing"):
            self._listing = news.listing
        if self._listing is None:
            return None
        runs = {name: self._runs[name] for name in self._listing.runs}
        requests = {name: self._requests[name] for name in self._listing.requests}
        if news.HasField("listing"):
            self._runs, self._requests = dict(runs), dict(requests)
        return Overview(runs, requests)
