"""What is kept of a run for as long as it is live, beside its log."""

from collections.abc import Mapping
from dataclasses import dataclass

from blitz.v1.events_pb2 import RunEnded
from blitz.v1.types_pb2 import Run
from blitz.words import Reason, State
from blitzd.core.events import now
from blitzd.store.database import Database
from blitzd.store.journal import record_row


@dataclass(frozen=True)
class LeftOver:
    run: str
    saved: str | None
    """None if it was started by a version that kept none, or comes from a backup."""
    worked_seconds: float
    ending: RunEnded | None
    strikes: int


class LiveRuns:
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

    def acquit(self, run: str) -> None:
        self._write(("UPDATE live_runs SET on_trial = 0, strikes = 0 WHERE run = ?", (run,)))

    async def left_over(self, *, after_crash: bool) -> list[LeftOver]:
        """Every run that an earlier daemon left live. After a crash, those on trial get a strike."""
        await self._write(
            ("UPDATE live_runs SET strikes = strikes + ?, on_trial = 0 WHERE on_trial", (after_crash,))
        )
        rows = await self._read(
            """SELECT id, saved, worked_seconds, ending, strikes FROM runs LEFT JOIN live_runs ON run = id
            WHERE ended IS NULL ORDER BY live_runs.rowid, position"""
        )
        return [
            LeftOver(run, saved, worked or 0, ending and RunEnded.FromString(ending), strikes or 0)
            for run, saved, worked, ending, strikes in rows
        ]

    async def write_off(self, run_id: str, error: str) -> Run:
        """List a run as failed whose log can't be read, and so can't be added to."""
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
