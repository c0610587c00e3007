"""What runs have used, which outlives their sessions: the cost of calls, and versions of agent files."""

import time
from datetime import date
from typing import NamedTuple

from blitz.v1.events_pb2 import UsageRecorded
from blitz.v1.spend_service_pb2 import Spend
from blitz.v1.types_pb2 import Run
from blitzd.store.database import Database, Statement

_KEYS = ("day", "workspace", "agent", "model")
_SUMS = (
    "calls",
    "unpriced_calls",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "cost_usd",
    "unconfirmed_usd",
)
_COLUMNS = ", ".join(_KEYS + _SUMS)
_ADD = f"""INSERT INTO spend ({_COLUMNS}) VALUES ({", ".join("?" for _ in _KEYS + _SUMS)})
    ON CONFLICT ({", ".join(_KEYS)}) DO UPDATE SET {", ".join(f"{s} = {s} + excluded.{s}" for s in _SUMS)}"""


# JOINED: The running totals of what calls to models have cost.


def spend_row(run: Run, usage: UsageRecorded) -> Statement:
    key = date.today().isoformat(), run.workspace, run.agent, usage.model
    tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens
    return _ADD, (*key, 1, not usage.HasField("cost_usd"), *tokens, usage.cost_usd, usage.unconfirmed_usd)


async def read_spend(database: Database, days: int) -> list[Spend]:
    """So many days up to and with today, or for 0 all."""
    first = date.fromordinal(max(date.today().toordinal() - days + 1, 1)) if days > 0 else date.min
    rows = await database.read(
        f"SELECT {_COLUMNS} FROM spend WHERE day >= ? ORDER BY day DESC", first.isoformat()
    )
    return [Spend(**dict(zip(_KEYS + _SUMS, row, strict=True))) for row in rows]


# JOINED: The versions of agent files that runs have used.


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
