"""The list of runs and the open requests, for a watcher that is sent only what it lacks."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from blitz.errors import NotFoundError
from blitz.text import one_line
from blitz.v1.run_service_pb2 import Listing, WatchOverviewResponse
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, UNDER_WAY, LandingState, State
from blitzd.store.database import Database
from blitzd.store.queries import Queries
from blitzd.store.store import Store

# However busy the runs are, each watcher reads the store at most once in this time.
_GATHER_SECONDS = 0.1
_PROMPT_CHARACTERS = 200
_PART_BYTES = 2**20
_DAY_SECONDS = 24 * 3600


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

    def add_attention(self, listing: Listing, runs: Mapping[str, Run]) -> None:
        """Fill in which runs need a person, beyond those with a request."""
        unmerged = {path for (path,) in self._peek("SELECT path FROM worktrees WHERE NOT settled")}
        followed: set[str] = set()
        for run in runs.values():
            parent = runs.get(run.parent)
            if not run.agent or (parent and (parent.best_of or parent.worktree == run.worktree)):
                continue
            is_last = followed.isdisjoint(places := {run.session, run.worktree} - {""})
            followed |= places
            is_unmerged = any(path in unmerged for path in _worktrees_of(run))
            if not is_last or run.state not in ENDED or run.landing.state in UNDER_WAY:
                continue
            if run.state in (State.FAILED, State.LIMITED) or run.landing.state == LandingState.FAILED:
                if is_unmerged or not (parent or run.ended_at.seconds < time.time() - _DAY_SECONDS):
                    listing.failed.append(run.id)
            elif is_unmerged:
                listing.to_review.append(run.id)

    def open_request_ids(self) -> list[str]:
        rows = self._peek("SELECT id FROM requests WHERE outcome IS NULL ORDER BY position")
        return [request for (request,) in rows]


def _worktrees_of(run: Run) -> list[str]:
    return [run.worktree, *(attempt.checkout.path for attempt in run.attempts)]


_AsItStands = Callable[[Run, Queries], Awaitable[Run]]


@dataclass
class _EndedBatches:
    """A batch's record stops at its end, but its items' runs may go on."""

    as_it_stands: _AsItStands
    queries: Queries
    _progress: list[tuple[object, ...]] = field(default_factory=list)
    _batches: dict[str, Run] = field(default_factory=dict)

    async def among(self, runs: Mapping[str, Run]) -> dict[str, Run]:
        """Worked out again only when some run has moved on. One that is unchanged stays the same object."""
        progress = [_progress_of(run) for run in runs.values()]
        if progress != self._progress:
            earlier, self._progress, self._batches = self._batches, progress, {}
            for run in (run for run in runs.values() if run.items and run.state in ENDED):
                now = await self.as_it_stands(run, self.queries)
                self._batches[run.id] = earlier[run.id] if earlier.get(run.id) == now else now
        return self._batches


def _progress_of(run: Run) -> tuple[object, ...]:
    return run.id, run.state, run.open_requests, run.landing.state, run.landing.detail


async def watch_overview(
    store: Store, as_it_stands: _AsItStands, *, everything: bool
) -> AsyncGenerator[WatchOverviewResponse]:
    summaries = _RunSummaries(store.database)
    batches = _EndedBatches(as_it_stands, summaries)
    sent: dict[str, Run] = {}
    listed: Listing | None = None
    # Listening starts before the first read, so what that read misses wakes the next.
    with store.feed.run_changes(every_commit=True) as changes:
        while True:
            stored = {run.id: run async for run in summaries.runs(everything=everything, session=None)}
            runs = stored | await batches.among(stored)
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
            summaries.add_attention(listing, runs)
            if listing != listed:
                response.listing.CopyFrom(listing)
            if response.ListFields():
                yield response
            sent, listed, summaries.known = runs, listing, stored
            await asyncio.sleep(_GATHER_SECONDS)
            summaries.refresh(await changes.take())
