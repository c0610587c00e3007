"""The statements that store events and keep their indexes in step."""

from collections.abc import Iterator

from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Request, Run, Session
from blitzd.store.records import Record
from blitzd.store.writer import Statement

_TABLES = {Session: "sessions", Run: "runs", Request: "requests"}


def record_row(record: Record) -> Statement:
    """The record itself is the last of its values."""
    data = record.SerializeToString()
    match record:
        case Session():
            return (
                """INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET name = excluded.name, updated = excluded.updated, record = excluded.record""",
                (
                    record.id,
                    record.name or None,
                    record.parent or None,
                    record.workspace,
                    record.updated_at.ToMicroseconds(),
                    data,
                ),
            )
        case Run():
            return (
                """INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET ended = excluded.ended, record = excluded.record""",
                (
                    record.id,
                    record.session,
                    record.root or None,
                    record.ended_at.ToMicroseconds() or None,
                    data,
                ),
            )
        case Request():
            return (
                """INSERT INTO requests VALUES (NULL, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET outcome = excluded.outcome, record = excluded.record""",
                (record.id, record.session, record.outcome or None, data),
            )


def rewrite_row(record: Record, data: object) -> Statement:
    """For a record whose other columns stand. To set one, even to its old value, writes its indexes too."""
    return f"UPDATE {_TABLES[type(record)]} SET record = ? WHERE id = ?", (data, record.id)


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


def side_rows(event: Event) -> Iterator[Statement]:
    set_result = "UPDATE run_texts SET result = ? WHERE run = ?"
    match event.WhichOneof("body"):
        case "run_created":
            yield "INSERT INTO run_texts VALUES (?, ?, NULL)", (event.run, event.run_created.prompt)
        case "run_configured":
            yield set_result, (None, event.run)
        case "run_ended":
            yield set_result, (event.run_ended.result or None, event.run)
            yield "DELETE FROM live_runs WHERE run = ?", (event.run,)
