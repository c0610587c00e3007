"""SQLite's errors, sorted by what a person can do about them."""

import sqlite3
from pathlib import Path


def is_damage(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def obstacle(error: BaseException, path: Path) -> str | None:
    """The cause and the remedy, if this is a failure that can clear while the file stays sound."""
    match _code(error):
        case sqlite3.SQLITE_BUSY:
            return f"another program has locked {path}. Close that program, or end its transaction."
        case sqlite3.SQLITE_FULL:
            return f"the disk that holds {path} is full. Free some space there."
        # An exceeded quota gives this error, and so does a full disk when the WAL's index grows.
        case sqlite3.SQLITE_IOERR:
            return f"the disk that holds {path} is full, over a quota or failing. Free some space there."
    return None


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
