"""The running totals of what calls to models have cost."""

from datetime import date

from blitz.v1.events_pb2 import UsageRecorded
from blitz.v1.spend_service_pb2 import Spend
from blitz.v1.types_pb2 import Run
from blitzd.store.database import Database
from blitzd.store.writer import Statement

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
