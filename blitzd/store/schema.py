"""The database's tables. A released migration never changes; add another."""

import json
import sqlite3
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from blitz.v1.events_pb2 import Event
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Run

MIGRATIONS = [
    """
    CREATE TABLE counters (kind TEXT PRIMARY KEY, last INTEGER NOT NULL);

    -- Each `record` and `event` is a serialized message of blitz.v1.
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        parent TEXT REFERENCES sessions ON DELETE CASCADE,
        workspace TEXT NOT NULL,
        updated INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX sessions_by_parent ON sessions (parent, updated);
    CREATE INDEX sessions_by_workspace ON sessions (workspace, updated);

    CREATE TABLE events (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        type TEXT NOT NULL,
        idempotency_key TEXT,
        event BLOB NOT NULL,
        PRIMARY KEY (session, seq)
    );
    CREATE UNIQUE INDEX events_by_key ON events (idempotency_key) WHERE idempotency_key IS NOT NULL;

    CREATE TABLE runs (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        -- The run at the top of a task's tree. Null for any other run.
        root TEXT,
        ended INTEGER,
        record BLOB NOT NULL
    );
    CREATE INDEX runs_by_session ON runs (session);
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE INDEX runs_by_root ON runs (root, ended);

    -- Apart from the record, which is rewritten at every step, because they can be megabytes.
    CREATE TABLE run_texts (
        run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
        prompt TEXT NOT NULL,
        result TEXT
    );

    CREATE TABLE requests (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        outcome TEXT,
        record BLOB NOT NULL
    );
    CREATE INDEX requests_by_session ON requests (session);
    CREATE INDEX open_requests ON requests (position) WHERE outcome IS NULL;

    -- It outlives its run's session, since the work in it does.
    CREATE TABLE worktrees (
        path TEXT PRIMARY KEY,
        workspace TEXT NOT NULL,
        name TEXT NOT NULL,
        branch TEXT NOT NULL,
        base TEXT NOT NULL,
        -- The latest to work in it.
        run TEXT NOT NULL,
        -- It held nothing unmerged when it was last looked at.
        settled INTEGER NOT NULL,
        UNIQUE (workspace, name)
    );

    -- This and the next outlive the sessions that filled them.
    CREATE TABLE spend (
        day TEXT NOT NULL,
        workspace TEXT NOT NULL,
        agent TEXT NOT NULL,
        model TEXT NOT NULL,
        calls INTEGER NOT NULL,
        unpriced_calls INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL,
        cached_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        cost_usd REAL NOT NULL,
        unconfirmed_usd REAL NOT NULL,
        PRIMARY KEY (day, workspace, agent, model)
    );

    CREATE TABLE agent_versions (
        name TEXT NOT NULL,
        version TEXT NOT NULL,
        source TEXT NOT NULL,
        first_used INTEGER NOT NULL,
        last_used INTEGER NOT NULL,
        last_run TEXT NOT NULL,
        text TEXT NOT NULL,
        PRIMARY KEY (name, version, source)
    );
    """,
    """
    -- What a live run needs to go on, beyond its log. The rows are in the order of the queue.
    CREATE TABLE live_runs (
        run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
        -- JSON, with no secret in it.
        papers TEXT NOT NULL,
        worked_seconds REAL NOT NULL DEFAULT 0,
        -- A RunEnded that is decided, and not yet logged.
        ending BLOB,
        -- It has been recovered, and has yet to make a step.
        on_trial INTEGER NOT NULL DEFAULT 0,
        -- Crashes of the daemon in a row while it was on trial.
        strikes INTEGER NOT NULL DEFAULT 0
    );
    """,
    """
    -- The workers that are enabled, or have run.
    CREATE TABLE workers (
        workspace TEXT NOT NULL,
        name TEXT NOT NULL,
        -- JSON, with no secret in it.
        record TEXT NOT NULL,
        PRIMARY KEY (workspace, name)
    );

    CREATE TABLE notes (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        -- Empty for a user-wide note.
        workspace TEXT NOT NULL,
        text TEXT NOT NULL,
        -- The text as words that spaces part, in any script.
        terms TEXT NOT NULL,
        run TEXT,
        updated INTEGER NOT NULL,
        UNIQUE (workspace, text)
    );
    CREATE INDEX notes_by_age ON notes (workspace, updated);
    CREATE VIRTUAL TABLE note_terms USING fts5 (
        terms, content = notes, content_rowid = position, tokenize = 'porter ascii'
    );
    CREATE TRIGGER note_added AFTER INSERT ON notes BEGIN
        INSERT INTO note_terms (rowid, terms) VALUES (new.position, new.terms);
    END;
    CREATE TRIGGER note_changed AFTER UPDATE ON notes BEGIN
        INSERT INTO note_terms (note_terms, rowid, terms) VALUES ('delete', old.position, old.terms);
        INSERT INTO note_terms (rowid, terms) VALUES (new.position, new.terms);
    END;
    CREATE TRIGGER note_deleted AFTER DELETE ON notes BEGIN
        INSERT INTO note_terms (note_terms, rowid, terms) VALUES ('delete', old.position, old.terms);
    END;

    -- It outlives its run's session.
    CREATE TABLE artifacts (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        run TEXT NOT NULL,
        -- The run at the top of its run's tree.
        root TEXT NOT NULL,
        -- The name of the copy, in the home's `artifacts` folder.
        file TEXT NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX artifacts_by_run ON artifacts (run);
    CREATE INDEX artifacts_by_root ON artifacts (root);
    """,
    """
    ALTER TABLE live_runs RENAME COLUMN papers TO saved;
    UPDATE workers SET record = json_remove(
        json_set(record, '$.enabled', json_extract(record, '$.enrolment')), '$.enrolment'
    );
    UPDATE workers SET record = json_remove(
        json_set(record, '$.enabled.environment', json_extract(record, '$.enabled.papers')),
        '$.enabled.papers'
    ) WHERE json_type(record, '$.enabled') = 'object';
    """,
    """
    -- Empty: it has none. Null until the daemon has read it from the record of the worktree's run.
    ALTER TABLE worktrees ADD COLUMN check_command TEXT;
    -- The git tree that the result is for. Empty: none is known.
    ALTER TABLE worktrees ADD COLUMN check_tree TEXT NOT NULL DEFAULT '';
    ALTER TABLE worktrees ADD COLUMN check_passed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE worktrees ADD COLUMN check_output TEXT NOT NULL DEFAULT '';
    """,
    """
    -- Each run gets its spec. The functions are those of `add_functions`.
    CREATE TEMP TABLE specs AS
        SELECT session, run, min(seq) FILTER (WHERE type = 'run_created') AS seq,
            with_spec(event, saved) AS event
        FROM (
            SELECT *, run_of(event) AS run FROM events
            WHERE type IN ('run_created', 'run_configured', 'message_queued')
        ) LEFT JOIN live_runs USING (run) GROUP BY session, run;
    UPDATE events SET event = specs.event FROM specs
        WHERE (events.session, events.seq) = (specs.session, specs.seq) AND specs.event NOT NULL;
    UPDATE runs SET record = with_kind(record, specs.event) FROM specs
        WHERE (runs.session, runs.id) = (specs.session, specs.run) AND specs.event NOT NULL;
    DROP TABLE specs;
    """,
    """
    -- A Proof, which names the tree that it is about.
    ALTER TABLE worktrees ADD COLUMN proof BLOB;
    -- Recent results of checks. It is a cache.
    CREATE TABLE check_results (
        workspace TEXT NOT NULL,
        command TEXT NOT NULL,
        tree TEXT NOT NULL,
        -- In seconds since 1970.
        time REAL NOT NULL,
        -- JSON.
        result TEXT NOT NULL,
        PRIMARY KEY (workspace, command, tree)
    );
    CREATE INDEX check_results_by_time ON check_results (time);
    -- The check of each change that the landing queue has landed.
    CREATE TABLE landed_checks (commit_id TEXT PRIMARY KEY, command TEXT NOT NULL, time REAL NOT NULL);
    -- The latest run for each item of a batch. `state` is set once it is done, and outlasts the run.
    CREATE TABLE batch_items (
        workspace TEXT NOT NULL,
        key TEXT NOT NULL,
        run TEXT NOT NULL,
        state TEXT,
        PRIMARY KEY (workspace, key)
    );
    """,
]


def add_functions(connection: sqlite3.Connection) -> None:
    """Register the SQL functions with which migrations read stored protobuf messages."""
    connection.create_function("run_of", 1, _run_of)
    connection.create_function("with_kind", 2, _with_kind)
    connection.create_aggregate("with_spec", 2, _WithSpec)  # type: ignore[arg-type]


def _run_of(event: bytes) -> str | None:
    """A damaged event stays as it is, and must not keep the other sessions from opening."""
    try:
        return Event.FromString(event).run
    except DecodeError:
        return None


def _with_kind(record: bytes, created: bytes) -> bytes:
    # In protobuf, concatenating serialized messages merges them.
    return record + Run(kind=Event.FromString(created).run_created.spec.kind).SerializeToString()


class _WithSpec:
    """SQL aggregate: a run's RunCreated event, with a spec rebuilt from its events and `live_runs` row."""

    def __init__(self) -> None:
        self._created: Event | None = None
        self._configured = Event()
        self._agent = ""
        self._saved: dict[str, Any] = {}

    def step(self, data: bytes, saved: str | None) -> None:
        with suppress(DecodeError, ValueError):
            event = Event.FromString(data)
            if event.HasField("run_created"):
                self._created = event
            elif event.HasField("run_configured") and event.seq > self._configured.seq:
                self._configured = event
            self._agent = self._agent or event.message_queued.agent
            self._saved = json.loads(saved or "{}")

    def finalize(self) -> bytes | None:
        if self._created is None:
            return None
        created, configured, saved = self._created.run_created, self._configured.run_configured, self._saved
        kinds = {
            "compact": created.compact,
            "best_of": created.best_of,
            "delegate": self._agent,
            "converse": 1,
        }
        # The flags of a best-of that has ended are lost. That it has no worktree here says so.
        has_worktree = saved.get("worktree") or (configured.HasField("checkout") and not created.best_of)
        spec = RunSpec(
            kind=next(kind for kind, is_it in kinds.items() if is_it),
            directory=saved.get("directory", created.directory),
            choices=configured.chosen,
            limits=configured.limits,
            background=configured.background,
            no_input=configured.no_input,
            interactive=configured.interactive,
            after=saved.get("after", created.after) or None,
            worktree=NewWorktree(**saved.get("worktree") or {}) if has_worktree else None,
            check=configured.check if configured.HasField("check") else None,
            best_of=created.best_of or None,
            models=saved.get("models"),
            compact=created.compact,
            delegate_to=self._agent or None,
            worker=created.worker or None,
            awaited=saved.get("awaited", False),
        )
        created.spec.CopyFrom(spec)
        return self._created.SerializeToString()
