"""Appending to one session's log, and the rows that store and index its events."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeGuard, TypeVar

from blitz.v1.events_pb2 import Event, UsageRecorded
from blitz.v1.types_pb2 import Run
from blitzd.core.events import Body, body_of, make_event
from blitzd.store.database import Database, Statement
from blitzd.store.feed import Draft, Feed
from blitzd.store.records import Record, Records, record_row, rewrite_row
from blitzd.store.tables import spend_row


def event_row(event: Event, idempotency_key: str) -> Statement:
    return (
        "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
        (
            event.session,
            event.seq,
            event.WhichOneof("body"),
            idempotency_key or None,
            event.SerializeToString(),
        ),
    )


def related_rows(event: Event) -> Iterator[Statement]:
    set_result = "UPDATE run_texts SET result = ? WHERE run = ?"
    match event.WhichOneof("body"):
        case "run_created":
            yield "INSERT INTO run_texts VALUES (?, ?, NULL)", (event.run, event.run_created.prompt)
        case "run_configured":
            yield set_result, (None, event.run)
        case "run_ended":
            yield set_result, (event.run_ended.result or None, event.run)
            yield "DELETE FROM live_runs WHERE run = ?", (event.run,)


class Fold(Protocol):
    """State that is worked out from a session's events alone, one event at a time."""

    def apply(self, body: Body | None, event: Event) -> None: ...


AnyFold = TypeVar("AnyFold", bound=Fold)


class Journal:
    """A session's log, with its folds. A session must have only one Journal at a time."""

    def __init__(self, session: str, database: Database, feed: Feed) -> None:
        self.session = session
        self.seq = 0
        self.records = Records()
        self._database = database
        self._feed = feed
        self._folds: list[Fold] = []
        self._appended = asyncio.Event()
        self._columns: dict[str, Sequence[object]] = {}

    def add_fold(self, fold: AnyFold) -> AnyFold:
        self._folds.append(fold)
        return fold

    def remove_fold(self, fold: Fold) -> None:
        self._folds = [each for each in self._folds if each is not fold]

    def fold(self, event: Event) -> list[Record]:
        self.seq = event.seq
        self._appended.set()
        body = body_of(event)
        for fold in self._folds:
            fold.apply(body, event)
        return self.records.apply(event)

    def append(
        self, *bodies: Body, run: str | None = None, idempotency_key: str = ""
    ) -> asyncio.Future[None]:
        """Log events, all or none. The future is set once they are on disk and clients can see them.

        The folds have them before this returns.
        """
        events = [
            make_event(body, session=self.session, run=run, seq=seq)
            for seq, body in enumerate(bodies, start=self.seq + 1)
        ]
        changed = {record.id: record for event in events for record in self.fold(event)}
        self._database.write(
            *map(self._row_for, changed.values()),
            *(event_row(event, idempotency_key if event is events[0] else "") for event in events),
            *(row for event in events for row in related_rows(event)),
            *(spend_row(self.records.runs[run], body) for body in bodies if run and _is_own_usage(body)),
        ).add_done_callback(lambda _: self._feed.committed(self.session, run if run in changed else None))
        return self._database.write()

    def transaction(self) -> AbstractContextManager[None]:
        """Reads of folds and appends inside the block are one atomic step, and commit together.

        That holds across journals. The block must not await.
        """
        return self._database.transaction()

    async def next_event(self) -> None:
        self._appended.clear()
        await self._appended.wait()

    async def flush(self) -> None:
        await self._database.flush()

    def copy(self, events: Sequence[Event]) -> asyncio.Future[None]:
        """Copy another session's events into this fork. They keep their `seq`, by which others cite them."""
        for event in events:
            event.session = self.session
            self.fold(event)
        rows = (event_row(event, "") for event in events)
        return self._database.write(record_row(self.records.session), *rows)

    @contextmanager
    def draft(self, run: str) -> Iterator[Draft]:
        """Show a reply to watchers while it is being written."""
        draft = Draft(run, self.seq, on_growth=lambda: self._feed.wake(self.session))
        self._feed.drafts[self.session] = draft
        try:
            yield draft
        finally:
            del self._feed.drafts[self.session]

    def _row_for(self, record: Record) -> Statement:
        sql, values = record_row(record)
        if self._columns.get(record.id) == values[:-1]:
            return rewrite_row(record, values[-1])
        self._columns[record.id] = values[:-1]
        return sql, values


@dataclass(frozen=True)
class RunLog:
    """One run's handle on its session's journal."""

    journal: Journal
    id: str
    listeners: Sequence[Callable[[Body], None]] = ()
    """Called with each body as it is logged. Whatever a listener logs commits in the same transaction."""

    @property
    def run(self) -> Run:
        return self.journal.records.runs[self.id]

    def append(self, *bodies: Body, idempotency_key: str = "") -> asyncio.Future[None]:
        stored = self.journal.append(*bodies, run=self.id, idempotency_key=idempotency_key)
        for body in bodies:
            for listener in self.listeners:
                listener(body)
        return stored


def _is_own_usage(body: Body) -> TypeGuard[UsageRecorded]:
    return isinstance(body, UsageRecorded) and not body.task
