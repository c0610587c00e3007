"""Watching sessions and runs.

A watcher is only told that there is something new, and reads it from the store, so none can hold up a run.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from blitz.v1.events_pb2 import Delta, Event
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED
from blitzd.core.events import make_event
from blitzd.store.queries import Queries

_MIN_GATHER_SECONDS = 0.02
_MAX_GATHER_SECONDS = 0.2
_DELTAS_A_SECOND = 200


@dataclass
class Draft:
    """A reply that is being written. All watchers share it, each at its own offset."""

    run: str
    after_seq: int
    on_growth: Callable[[], None]
    pieces: list[tuple[str, str]] = field(default_factory=list)

    def add(self, delta: Delta) -> None:
        self.pieces.append((delta.text, delta.reasoning))
        self.on_growth()

    def since(self, offset: int) -> Delta:
        fresh = self.pieces[offset:]
        return Delta(
            text="".join(text for text, _ in fresh), reasoning="".join(thought for _, thought in fresh)
        )


class RunChanges:
    """The runs that changed since a watcher last looked."""

    def __init__(self) -> None:
        self._ids: dict[str, None] = {}
        self._any = asyncio.Event()

    def add(self, run: str) -> None:
        self._ids[run] = None
        self.wake()

    def wake(self) -> None:
        self._any.set()

    async def take(self) -> list[str]:
        await self._any.wait()
        self._any.clear()
        taken, self._ids = self._ids, {}
        return list(taken)


class Feed:
    def __init__(self) -> None:
        self.drafts: dict[str, Draft] = {}
        self._signals: defaultdict[str, set[SessionSignal]] = defaultdict(set)
        self._run_watchers: set[RunChanges] = set()
        self._list_watchers: set[RunChanges] = set()
        self._gathering = 0

    async def gather(self) -> None:
        """Sleep so that deltas batch up. Each message is costly, so all watchers share one rate limit."""
        self._gathering += 1
        try:
            share = self._gathering / _DELTAS_A_SECOND
            await asyncio.sleep(min(max(share, _MIN_GATHER_SECONDS), _MAX_GATHER_SECONDS))
        finally:
            self._gathering -= 1

    def committed(self, session: str, changed_run: str | None = None) -> None:
        for signal in self._signals.get(session, ()):
            signal.stored = True
        self.wake(session)
        if changed_run:
            for watcher in self._run_watchers:
                watcher.add(changed_run)
        self.wake_lists()

    def wake_lists(self) -> None:
        """Which runs are listed may have changed, though no run has."""
        for watcher in self._list_watchers:
            watcher.wake()

    def wake(self, session: str) -> None:
        for signal in self._signals.get(session, ()):
            signal.changed.set()

    @contextmanager
    def session_signal(self, session: str) -> Iterator["SessionSignal"]:
        signal = SessionSignal()
        self._signals[session].add(signal)
        try:
            yield signal
        finally:
            self._signals[session].remove(signal)
            if not self._signals[session]:
                del self._signals[session]

    @contextmanager
    def run_changes(self, *, every_commit: bool = False) -> Iterator[RunChanges]:
        """With `every_commit`, the watcher also wakes for commits that name no run, such as a deletion."""
        watcher = RunChanges()
        self._run_watchers.add(watcher)
        if every_commit:
            self._list_watchers.add(watcher)
        try:
            yield watcher
        finally:
            self._run_watchers.remove(watcher)
            self._list_watchers.discard(watcher)


class SessionSignal:
    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self.stored = True
        """There may be stored events that the watcher has not read. If not, only the draft grew."""


class _DraftCursor:
    """A watcher's position in the reply that is being written."""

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
    with feed.session_signal(session) as signal:
        while True:
            signal.changed.clear()
            if signal.stored:
                signal.stored = False
                # Check this before reading the events, so that they include the end of a run seen to be over.
                last = not follow or (until_run and not await queries.is_live(until_run))
                stored, caught_up = await queries.events(session, after_seq)
                after_seq = stored[-1].seq if stored else after_seq
                # The rest of a draft goes ahead of the reply that it became.
                yield deltas.take() + stored, caught_up
                if not caught_up:
                    signal.stored = True
                    continue
                if last:
                    return
                if not stored:
                    await queries.session(session)  # Raises if it has been deleted.
            deltas.join(after_seq)
            if fresh := deltas.take():
                yield fresh, True
                await feed.gather()
            await signal.changed.wait()


async def watch_runs(queries: Queries, feed: Feed, references: Sequence[str]) -> AsyncGenerator[Run]:
    """Yield these runs as they change, until all have ended. With no `references`, every run for ever."""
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
