"""The versions of agent files that runs have used."""

import time
from typing import NamedTuple

from blitzd.store.database import Database


class Version(NamedTuple):
    version: str
    source: str
    first_used: int
    """In nanoseconds since 1970, as is `last_used`."""
    last_used: int
    last_run: str


def record_use(database: Database, *, name: str, version: str, source: str, text: str, run: str) -> None:
    """Queue the write."""
    now = time.time_ns()
    statement = """INSERT INTO agent_versions VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (name, version, source)
        DO UPDATE SET last_used = excluded.last_used, last_run = excluded.last_run"""
    database.write((statement, (name, version, source, now, now, run, text)))


async def versions_of(database: Database, name: str) -> list[Version]:
    """The last to be used comes first."""
    rows = await database.read(
        """SELECT version, source, first_used, last_used, last_run FROM agent_versions
        WHERE name = ? ORDER BY last_used DESC""",
        name,
    )
    return [Version(*row) for row in rows]


async def text_of(database: Database, name: str, version: str) -> str:
    rows = await database.read(
        "SELECT text FROM agent_versions WHERE name = ? AND version = ?", name, version
    )
    return str(rows[0][0])
