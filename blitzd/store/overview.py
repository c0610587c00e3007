"""The list of runs and the open requests, for a watcher that is sent only what it lacks."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import suppress

from blitz.errors import NotFoundError
from blitz.text import one_line
from blitz.v1.run_service_pb2 import Listing, WatchOverviewResponse
from blitz.v1.types_pb2 import Run
from blitzd.store.database import Database
from blitzd.store.queries import Queries
from blitzd.store.store import Store

# However busy the runs are, each watcher reads the store at most once in this time.
_GATHER_SECONDS = 0.1
_PROMPT_CHARACTERS = 200
_PART_BYTES = 2**20


class _RunSummaries(Queries):
    """Caches runs with a short prompt and no result, since those can be megabytes. See `refresh`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.known: dict[str, Run] = {}

    async def _each(self, ids: Sequence[str]) -> AsyncIterator[Run]:
        async for whole in super()._each([run for run in ids if run not in self.known]):
            whole.prompt = one_line(whole.prompt.lstrip(), _PROMPT_CHARACTERS)
            whole.ClearField("result")
            # Copied, since a protobuf message never frees the memory of a cleared field.
            self.known[whole.id] = Run.FromString(whole.SerializeToString())
        for run in ids:
            if run in self.known:
                yield self.known[run]

    def refresh(self, runs: Iterable[str]) -> None:
        for run in self.known.keys() & runs:
            for (record,) in self._peek("SELECT record FROM runs WHERE id = ?", run):
                self.known[run] = Run(prompt=self.known[run].prompt)
                self.known[run].MergeFromString(record)

    def open_request_ids(self) -> list[str]:
        rows = self._peek("SELECT id FROM requests WHERE outcome IS NULL ORDER BY position")
        return [request for (request,) in rows]


async def watch_overview(store: Store, *, everything: bool) -> AsyncGenerator[WatchOverviewResponse]:
    summaries = _RunSummaries(store.database)
    sent: dict[str, Run] = {}
    listed: Listing | None = None
    # Listening starts before the first read, so what that read misses wakes the next.
    with store.feed.run_changes(every_commit=True) as changes:
        while True:
            runs = {run.id: run async for run in summaries.runs(everything=everything, session=None)}
            listing, response, size = Listing(runs=runs), WatchOverviewResponse(), 0
            for run in runs.values():
                if run is not sent.get(run.id):
                    response.runs.append(run)
                    if (size := size + run.ByteSize()) >= _PART_BYTES:
                        yield response
                        response, size = WatchOverviewResponse(), 0
            for request in summaries.open_request_ids():
                with suppress(NotFoundError):
                    if listed is None or request not in listed.requests:
                        response.requests.append(await summaries.request(request))
                    listing.requests.append(request)
                if response.ByteSize() >= _PART_BYTES:
                    yield response
                    response = WatchOverviewResponse()
            if listing != listed:
                response.listing.CopyFrom(listing)
            if response.ListFields():
                yield response
            sent, listed, summaries.known = runs, listing, dict(runs)
            await asyncio.sleep(_GATHER_SECONDS)
            summaries.refresh(await changes.take())
