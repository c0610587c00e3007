"""Checking the database file, and migrating it to this version. All of this does blocking I/O."""

import sqlite3
from contextlib import closing
from pathlib import Path

from blitz.errors import BlitzError, UnavailableError
from blitzd.store import backups, faults
from blitzd.store.schema import MIGRATIONS, add_functions

PATIENCE_SECONDS = 2
"""How long a write may be held up before anyone is told."""


def prepare(path: Path) -> None:
    """Create or migrate the database. A damaged one is set aside, and the first client is told so."""
    try:
        try:
            _prepare(path)
        except backups.DamagedError:
            _prepare(path)
    except (sqlite3.Error, OSError) as error:
        if obstacle := faults.obstacle(error, path):
            # On this error the supervisor keeps trying, so runs go on once it clears.
            raise UnavailableError(f"{obstacle} The database is unchanged.") from error
        raise BlitzError(
            f"can't open {path} ({error}). It is unchanged; mend that, or move it aside."
        ) from error


def _prepare(path: Path) -> None:
    wal = Path(f"{path}-wal")
    has_wal = path.exists() and wal.exists() and wal.stat().st_size > 0
    # SQLite would take an empty file for a new database, and delete the WAL.
    if has_wal and path.stat().st_size == 0:
        raise backups.set_aside(path)
    try:
        # Read-only if there is a WAL, since a writable connection checkpoints it on closing.
        with closing(_connect(path, "ro" if has_wal else "rwc")) as connection:
            [(version,)] = connection.execute("PRAGMA user_version")
            if version > len(MIGRATIONS):
                raise BlitzError(f"{path} was written by a newer Blitz. Upgrade Blitz to open it.")
            connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        with closing(_connect(path, "rw")) as connection:
            _migrate(connection, path, version)
    except sqlite3.Error as error:
        if faults.is_damage(error):
            raise backups.set_aside(path) from error
        raise


def read_only(path: Path) -> closing[sqlite3.Connection]:
    """For a thread or a process that can't use the daemon's own connections."""
    return closing(_connect(path, "ro"))


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(address, uri=True, isolation_level=None, timeout=PATIENCE_SECONDS)


def _migrate(connection: sqlite3.Connection, path: Path, version: int) -> None:
    """Writes even when there is nothing to migrate, so that a lock or a full disk is found now."""
    if 0 < version < len(MIGRATIONS):
        try:
            backups.back_up(connection, path, version)
        except OSError as error:
            raise BlitzError(
                f"can't back up {path} before upgrading it ({error}). Mend that. Nothing in it was changed."
            ) from error
    add_functions(connection)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; BEGIN IMMEDIATE;"
        f"{''.join(MIGRATIONS[version:])} PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;"
    )
