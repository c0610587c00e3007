"""Watchers. Each is a cursor on what is stored, so one that stalls holds nothing but its place."""

from collections.abc import AsyncGenerator, Sequence

from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED
from blitzd.core.events import make_event
from blitzd.store.feed import Draft, Feed
from blitzd.store.queries import Queries


class _DraftCursor:
    """A watcher's place in the reply that is being written."""

    def __init__(self, feed: Feed, session: str) -> None:
        self._feed = feed
        self._session = session
        self._draft: Draft | None = None
        self._offset = 0

    def join(self, seq: int) -> None:
        """Move to the current draft, once the watcher has every event that came before it."""
        current = self._feed.drafts.get(self._session)
        if current and current is not self._draft and seq >= current.after_seq:
            self._draft, self._offset = current, 0

    def take(self) -> list[Event]:
        draft = self._draft
        if draft is None or self._offset == len(draft.pieces):
            return []
        delta, self._offset = draft.since(self._offset), len(draft.pieces)
        return [make_event(delta, session=self._session, run=draft.run)]


async def watch_session(
    queries: Queries, feed: Feed, session: str, after_seq: int, *, follow: bool, until_run: str | None
) -> AsyncGenerator[tuple[list[Event], bool]]:
    """Batches of events, each with whether the reader now has all that is stored."""
    deltas = _DraftCursor(feed, session)
    with feed.session_bell(session) as bell:
        while True:
            bell.rung.clear()
            if bell.stored:
                bell.stored = False
                # Read before the events, so that an end seen here is among them.
                last = not follow or (until_run and not await queries.is_live(until_run))
                stored, caught_up = await queries.events(session, after_seq)
                after_seq = stored[-1].seq if stored else after_seq
                # The rest of a draft goes ahead of the reply that it became.
                yield deltas.take() + stored, caught_up
                if not caught_up:
                    bell.stored = True
                    continue
                if last:
                    return
                if not stored:
                    await queries.session(session)  # Raises if it has been deleted.
            deltas.join(after_seq)
            if fresh := deltas.take():
                yield fresh, True
                await feed.gather()
            await bell.rung.wait()


async def watch_runs(queries: Queries, feed: Feed, references: Sequence[str]) -> AsyncGenerator[Run]:
    """These runs until all have ended; or, given none, every run for ever."""
    with feed.run_changes() as changes:
        runs = [await queries.run(reference) for reference in references or await queries.live_runs()]
        awaited = {run.id for run in runs}
        while True:
            for run in runs:
                yield run
                if run.state in ENDED:
                    awaited.discard(run.id)
            if references and not awaited:
                return
            changed = [run for run in await changes.take() if run in awaited or not references]
            runs = [found for run in changed if (found := await queries.find_run(run))]
