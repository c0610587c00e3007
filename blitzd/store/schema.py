"""The database's tables. A released migration never changes; add another."""

MIGRATIONS = [
    """
    CREATE TABLE counters (kind TEXT PRIMARY KEY, last INTEGER NOT NULL);

    -- Each `record` and `event` is a serialized message of blitz.v1.
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        workspace TEXT NOT NULL,
        updated INTEGER NOT NULL,
        record BLOB NOT NULL
    );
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
        ended INTEGER,
        record BLOB NOT NULL
    );
    CREATE INDEX runs_by_session ON runs (session);
    CREATE INDEX runs_by_end ON runs (ended);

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
    """,
]
