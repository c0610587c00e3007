"""Backups of the database, and damaged databases that were set aside. All of this does blocking I/O."""

import logging
import shlex
import sqlite3
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from blitz.errors import BlitzError

logger = logging.getLogger(__name__)

_UNTOLD = ".untold"
_FORGET_LIVE_RUNS = "PRAGMA secure_delete = ON; DELETE FROM live_runs;"


class DamagedError(BlitzError):
    """The database was damaged, and has been set aside."""


def back_up(connection: sqlite3.Connection, path: Path, version: int) -> None:
    backup = path.parent / "backups" / f"{path.stem}-v{version}.db"
    backup.parent.mkdir(exist_ok=True)
    draft = backup.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(draft)) as copy:
            connection.backup(copy)
            # Otherwise a restore would resume runs from an old log, and repeat what they have done since.
            copy.executescript(_FORGET_LIVE_RUNS if version > 1 else "")
        draft.replace(backup)
    finally:
        draft.unlink(missing_ok=True)


def set_aside(path: Path) -> BlitzError:
    """Move a damaged database away. Call it before closing a connection, which would checkpoint the WAL."""
    stem = f"{path.stem}-damaged-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (f"{stem}-{n}" for n in count(1))
    aside = path.with_name(next(name for name in names if not any(path.parent.glob(f"{name}.*"))) + ".db")
    try:
        aside.with_suffix(_UNTOLD).touch()
        for suffix in ("-wal", "-journal", "-shm", ""):
            if (part := Path(f"{path}{suffix}")).exists():
                part.rename(f"{aside}{suffix}")
    except OSError as error:
        return BlitzError(f"{path} is damaged and can't be moved ({error.strerror}). Move it aside yourself.")
    logger.error("%s", message := damage_message(aside, path))
    return DamagedError(message)


def damaged(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{path.stem}-damaged-*.db"))


def untold(path: Path) -> list[Path]:
    """The damaged databases that no client has been told of."""
    return [aside for aside in damaged(path) if aside.with_suffix(_UNTOLD).exists()]


def mark_told(path: Path) -> None:
    for aside in damaged(path):
        aside.with_suffix(_UNTOLD).unlink(missing_ok=True)


def damage_message(aside: Path, path: Path) -> str:
    backups = path.parent.glob(f"backups/{path.stem}-v*.db")
    newest = max(backups, key=lambda backup: backup.stat().st_mtime_ns, default=None)
    return (
        f"the database was damaged, so it is set aside as {aside}, and Blitz goes on with an empty one. "
        "Its runs are over; your files, worktrees and branches are as they were. "
        f"{f'The newest backup is {newest}' if newest else 'There is no backup'}. "
        f"To salvage it: `sqlite3 -readonly {shlex.quote(str(aside))} '.clone saved.db'`, give saved.db "
        f"the same `PRAGMA user_version`, run `blitz daemon stop`, and move saved.db to {path}."
    )
