"""The runs and requests as they are now, from the daemon's stream of changes."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass

from blitz.v1.run_service_pb2 import Listing, WatchOverviewRequest, WatchOverviewResponse
from blitz.v1.types_pb2 import Request, Run
from blitz.words import IN_QUEUE
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.client import Client


@dataclass(frozen=True)
class Overview:
    runs: dict[str, Run]
    """Newest first."""
    requests: dict[str, Request]
    """Oldest first."""
    failed: frozenset[str] = frozenset()
    """As in Listing, like `to_review`."""
    to_review: frozenset[str] = frozenset()

    @property
    def landing(self) -> list[Run]:
        """The changes in landing queues, in the order that they joined."""
        queued = [
            run for run in self.runs.values() if run.landing.state in IN_QUEUE and run.landing.run != run.id
        ]
        return sorted(queued, key=lambda run: int(run.landing.run.rpartition("-")[2] or 0))

    def requests_of(self, run: Run) -> list[Request]:
        """The pending requests of the run and its tasks."""
        return [request for request in self.requests.values() if request.run in (run.id, *run.tasks)]


class Overviews:
    """Yields an Overview at each change. Iterate it, or `stream` it on an event loop."""

    def __init__(self, client: Client, everything: bool) -> None:
        self._client = client
        self._request = WatchOverviewRequest(all=everything)
        self._runs: dict[str, Run] = {}
        self._requests: dict[str, Request] = {}
        self._listing: Listing | None = None

    def __iter__(self) -> Iterator[Overview]:
        for response in self._client.stream(self._client.runs.WatchOverview, self._request):
            if overview := self._take(response):
                yield overview

    async def stream(self, client: AsyncClient) -> AsyncGenerator[Overview]:
        async for response in client.stream(client.runs.WatchOverview, self._request):
            if overview := self._take(response):
                yield overview

    def _take(self, response: WatchOverviewResponse) -> Overview | None:
        """Apply one response. Each listing drops what it leaves out, even what went while disconnected."""
        self._runs |= {run.id: run for run in response.runs}
        self._requests |= {request.id: request for request in response.requests}
        if response.HasField("listing"):
            self._listing = response.listing
        if self._listing is None:
            return None
        runs = {name: self._runs[name] for name in self._listing.runs}
        requests = {name: self._requests[name] for name in self._listing.requests}
        if response.HasField("listing"):
            self._runs, self._requests = dict(runs), dict(requests)
        return Overview(runs, requests, frozenset(self._listing.failed), frozenset(self._listing.to_review))
