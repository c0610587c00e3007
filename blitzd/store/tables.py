"""The small tables beside the log: live runs, worktrees, workers, spend and agents' versions."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from blitz.v1.events_pb2 import RunEnded, UsageRecorded
from blitz.v1.spend_service_pb2 import Spend
from blitz.v1.types_pb2 import Checkout, Proof, Run
from blitz.words import Reason, State
from blitzd.core.events import now
from blitzd.store.database import Database, Statement
from blitzd.store.feed import Feed
from blitzd.store.records import record_row

# The columns of the spend table.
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
_ADD_SPEND = f"""INSERT INTO spend ({_COLUMNS}) VALUES ({", ".join("?" for _ in _KEYS + _SUMS)})
    ON CONFLICT ({", ".join(_KEYS)}) DO UPDATE SET {", ".join(f"{s} = {s} + excluded.{s}" for s in _SUMS)}"""

_SELECT_WORKTREES = "SELECT path, workspace, name, branch, base, run FROM worktrees"
# The row is replaced, since its rowid orders the list. A check's result is kept if its command is the same.
_RECORD_WORKTREE = """
    INSERT OR REPLACE INTO worktrees
    SELECT ?1, ?2, ?3, ?4, ?5, ?6, 0, coalesce(?7, check_command, ''),
        coalesce(check_tree, ''), coalesce(check_passed, 0), coalesce(check_output, ''), proof
    FROM (SELECT 1) LEFT JOIN worktrees ON path = ?1 AND coalesce(?7, check_command) = check_command
"""


@dataclass(frozen=True)
class InterruptedRun:
    run: str
    saved: str | None
    """None if the run was started by a version that saved nothing, or comes from a backup."""
    worked_seconds: float
    ending: RunEnded | None
    strikes: int


class LiveRuns:
    """What a restart needs of each live run, beyond its log."""

    def __init__(self, database: Database) -> None:
        self._write = database.write
        self._read = database.read

    def add(self, run: str, saved: str) -> None:
        self._write(("INSERT OR REPLACE INTO live_runs (run, saved) VALUES (?, ?)", (run, saved)))

    def note_time(self, worked: Mapping[str, float]) -> None:
        sql = "UPDATE live_runs SET worked_seconds = ? WHERE run = ?"
        self._write(*((sql, (seconds, run)) for run, seconds in worked.items()))

    def note_ending(self, run: str, ending: RunEnded) -> None:
        self._write(("UPDATE live_runs SET ending = ? WHERE run = ?", (ending.SerializeToString(), run)))

    async def put_on_trial(self, run: str, *, alone: bool) -> None:
        sql = "UPDATE live_runs SET on_trial = (run = ?1) WHERE run = ?1 OR (?2 AND strikes)"
        await self._write((sql, (run, alone)))

    def clear_strikes(self, run: str) -> None:
        self._write(("UPDATE live_runs SET on_trial = 0, strikes = 0 WHERE run = ?", (run,)))

    async def left_over(self, *, after_crash: bool) -> list[InterruptedRun]:
        """Every run that an earlier daemon left live. After a crash, those on trial get a strike."""
        await self._write(
            ("UPDATE live_runs SET strikes = strikes + ?, on_trial = 0 WHERE on_trial", (after_crash,))
        )
        rows = await self._read(
            """SELECT id, saved, worked_seconds, ending, strikes FROM runs LEFT JOIN live_runs ON run = id
            WHERE ended IS NULL ORDER BY live_runs.rowid, position"""
        )
        return [
            InterruptedRun(run, saved, worked or 0, ending and RunEnded.FromString(ending), strikes or 0)
            for run, saved, worked, ending, strikes in rows
        ]

    async def mark_failed(self, run_id: str, error: str) -> Run:
        """Mark a run as failed without logging an event, for a run whose log can't be read."""
        [(record,)] = await self._read("SELECT record FROM runs WHERE id = ?", run_id)
        run = Run.FromString(record)
        run.MergeFrom(Run(state=State.FAILED, reason=Reason.INTERNAL, error=error, ended_at=now()))
        await self._write(
            record_row(run),
            (
                "UPDATE requests SET outcome = 'withdrawn' WHERE session = ? AND outcome IS NULL",
                (run.session,),
            ),
            ("DELETE FROM live_runs WHERE run = ?", (run_id,)),
        )
        return run


def spend_row(run: Run, usage: UsageRecorded) -> Statement:
    key = date.today().isoformat(), run.workspace, run.agent, usage.model
    tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens
    return _ADD_SPEND, (
        *key,
        1,
        not usage.HasField("cost_usd"),
        *tokens,
        usage.cost_usd,
        usage.unconfirmed_usd,
    )


async def read_spend(database: Database, days: int) -> list[Spend]:
    """The spend of the last `days` days, including today. 0 means all days."""
    first = date.fromordinal(max(date.today().toordinal() - days + 1, 1)) if days > 0 else date.min
    rows = await database.read(
        f"SELECT {_COLUMNS} FROM spend WHERE day >= ? ORDER BY day DESC", first.isoformat()
    )
    return [Spend(**dict(zip(_KEYS + _SUMS, row, strict=True))) for row in rows]


class Version(NamedTuple):
    version: str
    source: str
    first_used: int
    """In nanoseconds since 1970, as is `last_used`."""
    last_used: int
    last_run: str


def record_agent_use(
    database: Database, *, name: str, version: str, source: str, text: str, run: str
) -> None:
    """Record that a run used this version of an agent file. Does not wait for the commit."""
    now = time.time_ns()
    statement = """INSERT INTO agent_versions VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (name, version, source)
        DO UPDATE SET last_used = excluded.last_used, last_run = excluded.last_run"""
    database.write((statement, (name, version, source, now, now, run, text)))


async def versions_of(database: Database, name: str) -> list[Version]:
    """The versions of an agent file that runs have used, the most recently used first."""
    rows = await database.read(
        """SELECT version, source, first_used, last_used, last_run FROM agent_versions
        WHERE name = ? ORDER BY last_used DESC""",
        name,
    )
    return [Version(*row) for row in rows]


async def agent_text(database: Database, name: str, version: str) -> str:
    rows = await database.read(
        "SELECT text FROM agent_versions WHERE name = ? AND version = ?", name, version
    )
    return str(rows[0][0])


async def read_workers(database: Database) -> list[str]:
    return [record for (record,) in await database.read("SELECT record FROM workers")]


async def write_worker(database: Database, workspace: str, name: str, record: str) -> None:
    await database.write(("INSERT OR REPLACE INTO workers VALUES (?, ?, ?)", (workspace, name, record)))


class WorktreeRow(NamedTuple):
    checkout: Checkout
    run: str
    """The latest run to work in the worktree."""


class CheckResult(NamedTuple):
    command: str = ""
    """Empty if the worktree has no check."""
    tree: str = ""
    """The git tree that the check ran on. Empty if none is known."""
    passed: bool = False
    output: str = ""
    """The end of the output, if the check failed."""


class WorktreeTable:
    def __init__(self, database: Database, feed: Feed) -> None:
        self._database = database
        self._feed = feed

    async def all(self) -> list[WorktreeRow]:
        """The worktrees that Blitz has made and not removed, the most recently used first."""
        return await self._entries(f"{_SELECT_WORKTREES} ORDER BY rowid DESC")

    async def at(self, path: str) -> WorktreeRow | None:
        return next(iter(await self._entries(f"{_SELECT_WORKTREES} WHERE path = ?", path)), None)

    async def record(self, checkout: Checkout, run: str, check: str | None = None) -> None:
        """Add or update a worktree. With no `check` command, the worktree keeps its current one."""
        row = (checkout.path, checkout.workspace, checkout.name, checkout.branch, checkout.base, run, check)
        await self._database.write((_RECORD_WORKTREE, row))

    async def check(self, path: str) -> CheckResult:
        sql = "SELECT check_command, check_tree, check_passed, check_output FROM worktrees WHERE path = ?"
        for command, tree, passed, output in await self._database.read(sql, path):
            return CheckResult(command or "", tree, bool(passed), output)
        return CheckResult()

    async def record_check(self, path: str, result: CheckResult) -> None:
        columns = "check_command = ?, check_tree = ?, check_passed = ?, check_output = ?"
        await self._database.write((f"UPDATE worktrees SET {columns} WHERE path = ?", (*result, path)))

    async def proof(self, path: str, tree: str) -> Proof | None:
        """The worktree's proof, if that is about this tree."""
        rows = await self._database.read(
            "SELECT proof FROM worktrees WHERE path = ? AND proof NOT NULL", path
        )
        return next((proof for (data,) in rows if (proof := Proof.FromString(data)).tree == tree), None)

    async def record_proof(self, path: str, proof: Proof) -> None:
        await self._database.write(
            ("UPDATE worktrees SET proof = ? WHERE path = ?", (proof.SerializeToString(), path))
        )

    async def fill_in_checks(self) -> None:
        """The part of a migration that SQL can't do, since a run's record is a protobuf message."""
        sql = "SELECT path, record FROM worktrees LEFT JOIN runs ON id = run WHERE check_command IS NULL"
        for path, record in await self._database.read(sql):
            await self.record_check(path, CheckResult(Run.FromString(record or b"").check.command))

    async def settle(self, path: str, settled: bool) -> None:
        await self._database.write(("UPDATE worktrees SET settled = ? WHERE path = ?", (settled, path)))
        self._feed.wake_lists()

    async def forget(self, path: str) -> None:
        await self._database.write(("DELETE FROM worktrees WHERE path = ?", (path,)))
        self._feed.wake_lists()

    async def _entries(self, sql: str, *parameters: object) -> list[WorktreeRow]:
        return [
            WorktreeRow(Checkout(path=path, workspace=workspace, name=name, branch=branch, base=base), run)
            for path, workspace, name, branch, base, run in await self._database.read(sql, *parameters)
        ]
