"""Reading what is committed."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence

from blitz.errors import NotFoundError
from blitz.text import one_line
from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Request, Run, Session
from blitzd.store.database import Database

_PAGE_BYTES = 2**20
_PAGE_ROWS = 1000
_FEW_ROWS = 50
_RUNS_AT_ONCE = 200
_RECENT_RUNS = 20

_ID = re.compile(r"(s|run|task|merge|batch|pr|req)-\d{1,18}")
_LISTED_BY = {
    "run": "blitz agents --all",
    "task": "blitz tasks list",
    **dict.fromkeys(["merge", "batch", "pr"], "blitz agents --all"),
    "s": "blitz sessions list",
    "req": "blitz inbox",
}
_NOUNS = {kind: kind for kind in _LISTED_BY} | {"pr": "run", "s": "session", "req": "request"}

_LISTED_RUNS = """WITH tops (id) AS (
    SELECT coalesce(root, id) FROM runs WHERE ended IS NULL UNION
    SELECT coalesce(root, id) FROM worktrees JOIN runs ON run = id WHERE NOT settled UNION
    SELECT * FROM (
        SELECT id FROM runs WHERE root IS NULL AND ended NOT NULL AND (?1 < 0 OR id NOT GLOB 'merge-*')
        ORDER BY ended DESC LIMIT ?1
    )
) SELECT id FROM runs WHERE id IN tops OR root IN tops ORDER BY position DESC"""
# CROSS JOIN fixes the order of the loops, so the rows come in the order of the ids with no sorting.
_THESE_RUNS = """SELECT key, record, prompt, result
    FROM json_each(?) CROSS JOIN runs ON runs.id = value CROSS JOIN run_texts ON run = value"""


class Queries:
    def __init__(self, database: Database) -> None:
        self._read = database.read
        self._peek = database.peek
        self._scan = database.scan

    async def events(self, session: str, after_seq: int) -> tuple[list[Event], bool]:
        """The next megabyte or so of a log, and whether that is all of it."""
        sizing = "SELECT seq, length(event) FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
        sizes = self._peek(sizing, session, after_seq, _FEW_ROWS)
        if is_far_behind := len(sizes) == _FEW_ROWS:
            sizes = await self._read(sizing, session, after_seq, _PAGE_ROWS)
        last, total = after_seq, 0
        for seq, size in sizes:
            last, total = seq, total + size
            if total >= _PAGE_BYTES:
                break
        query = "SELECT event FROM events WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq"
        if is_far_behind or total >= _PAGE_BYTES:
            rows = await self._read(query, session, after_seq, last)
        else:
            rows = self._peek(query, session, after_seq, last)
        return [Event.FromString(data) for (data,) in rows], total < _PAGE_BYTES and len(rows) < _PAGE_ROWS

    async def whole_log(self, session: str, after_seq: int = 0) -> AsyncIterator[Event]:
        seq, complete = after_seq, False
        while not complete:
            page, complete = await self.events(session, seq)
            for event in page:
                seq = event.seq
                yield event

    async def rewinds(self, session: str) -> list[Event]:
        sql = "SELECT event FROM events WHERE session = ? AND type = 'session_rewound' ORDER BY seq"
        return [Event.FromString(data) for (data,) in await self._read(sql, session)]

    async def event_with_key(self, idempotency_key: str) -> Event | None:
        rows = self._peek("SELECT event FROM events WHERE idempotency_key = ?", idempotency_key)
        return Event.FromString(rows[0][0]) if rows else None

    async def session(self, reference: str) -> Session:
        """The session with this id or name, or that holds this run."""
        rows = self._peek(
            """SELECT record FROM sessions
            WHERE id = ?1 OR name = ?1 OR id = (SELECT session FROM runs WHERE id = ?1)
            ORDER BY name IS ?1 DESC""",
            reference,
        )
        if not rows and reference.startswith("req-"):
            run = (await self.request(reference)).run
            raise NotFoundError(
                f"{reference} is a request of {run}, not a run or session. Name {run}, or see `blitz inbox`."
            )
        if not rows:
            raise await self._missing(reference)
        return Session.FromString(rows[0][0])

    async def session_named(self, name: str) -> str | None:
        rows = self._peek("SELECT id FROM sessions WHERE name = ?", name)
        return rows[0][0] if rows else None

    async def latest_session(self, workspace: str) -> str | None:
        rows = await self._read(
            """SELECT id FROM sessions WHERE workspace = ? AND parent IS NULL
            AND EXISTS (SELECT 1 FROM runs WHERE session = sessions.id AND id GLOB 'run-*')
            ORDER BY updated DESC LIMIT 1""",
            workspace,
        )
        return rows[0][0] if rows else None

    async def sessions(self, *, everything: bool) -> AsyncIterator[Session]:
        for (data,) in await self._read(
            "SELECT record FROM sessions WHERE parent IS NULL ORDER BY updated DESC"
        ):
            session = Session.FromString(data)
            is_conversation = all(run.startswith("run-") for run in session.runs[:1])
            if everything or ((session.title or session.name) and is_conversation):
                yield session

    async def run(self, reference: str) -> Run:
        """The run with this id, or the latest of the session with this id or name."""
        if found := await self.find_run(reference):
            return found
        session = await self.session(reference)
        if not session.runs:
            raise NotFoundError(f'{session.id} has no run yet. Start one: `blitz send {session.id} "TEXT"`.')
        if found := await self.find_run(session.runs[-1]):
            return found
        raise await self._missing(reference)

    async def follower_sessions(self, prompt: str) -> list[str]:
        """The sessions of the runs that follow one pull request, which their prompt names."""
        sql = "SELECT session FROM runs JOIN run_texts ON run = id WHERE id GLOB 'pr-*' AND prompt = ?"
        return [session for (session,) in await self._read(sql, prompt)]

    async def later_in_worktree(self, run: Run) -> list[Run]:
        """The runs of any session that worked in this run's worktree after it. Newest first."""
        sql = """SELECT id FROM runs WHERE position > (SELECT position FROM runs WHERE id = ?)
            AND instr(record, ?) ORDER BY position DESC"""
        ids = [later for (later,) in await self._read(sql, run.id, run.worktree.encode())]
        return [later async for later in self._each(ids) if later.worktree == run.worktree]

    async def live_runs(self) -> list[str]:
        return [
            run for (run,) in await self._read("SELECT id FROM runs WHERE ended IS NULL ORDER BY position")
        ]

    async def is_live(self, run: str) -> bool:
        return bool(self._peek("SELECT 1 FROM runs WHERE id = ? AND ended IS NULL", run))

    async def runs(self, *, everything: bool, session: str | None) -> AsyncIterator[Run]:
        """Newest first. By default: live or unmerged run trees, and the latest ended runs but merges."""
        if session:
            ids = await self._read("SELECT id FROM runs WHERE session = ? ORDER BY position DESC", session)
        elif everything:
            ids = await self._read(_LISTED_RUNS, -1)
        else:
            ids = self._peek(_LISTED_RUNS, _RECENT_RUNS)
        async for run in self._each([run for (run,) in ids]):
            yield run

    async def tasks(self, below: str) -> AsyncIterator[Run]:
        """The tasks below a run or a session, or all tasks if `below` is empty. Newest first."""
        if not below:
            ids = [
                task
                for (task,) in await self._read("SELECT id FROM runs WHERE root NOT NULL ORDER BY position")
            ]
        else:
            session = await self.session(below)
            runs = self._each([below] if below in session.runs else session.runs)
            ids = [task async for run in runs for task in run.tasks]
        async for task in self._each(ids[::-1]):
            yield task

    async def sessions_below(self, session: str) -> list[Session]:
        rows = await self._read(
            """WITH RECURSIVE below (id, record) AS (
                SELECT id, record FROM sessions WHERE parent = ? UNION ALL
                SELECT sessions.id, sessions.record FROM sessions JOIN below ON parent = below.id
            ) SELECT record FROM below""",
            session,
        )
        return [Session.FromString(data) for (data,) in rows]

    async def _each(self, ids: Sequence[str]) -> AsyncIterator[Run]:
        """The runs with these ids, read a page at a time, since each run can be megabytes."""
        while ids:
            page, size, taken = [], 0, _RUNS_AT_ONCE
            with self._scan(_THESE_RUNS, json.dumps(ids[:taken])) as rows:
                for index, record, prompt, result in rows:
                    page.append(_whole_run(record, prompt, result))
                    if (size := size + len(record) + len(prompt) + len(result or "")) >= _PAGE_BYTES:
                        taken = index + 1
                        break
            for run in page:
                yield run
            if ids := ids[taken:]:
                await asyncio.sleep(0)

    async def request(self, request: str) -> Request:
        rows = self._peek("SELECT record FROM requests WHERE id = ?", request)
        if not rows:
            raise await self._missing(request, kind="req")
        return Request.FromString(rows[0][0])

    async def open_requests(self) -> AsyncIterator[Request]:
        for (data,) in await self._read(
            "SELECT record FROM requests WHERE outcome IS NULL ORDER BY position"
        ):
            yield Request.FromString(data)

    async def find_run(self, run: str) -> Run | None:
        rows = self._peek(
            "SELECT record, prompt, result FROM runs JOIN run_texts ON run = id WHERE id = ?", run
        )
        return _whole_run(*rows[0]) if rows else None

    async def _missing(self, reference: str, kind: str | None = None) -> NotFoundError:
        kind = kind or reference.partition("-")[0]
        shown = one_line(reference, 80) or "with an empty id"
        if reference.isdecimal() or reference != reference.lower():
            meant = (
                f"{'req' if kind == 'req' else 'run'}-{reference}"
                if reference.isdecimal()
                else reference.lower()
            )
            if _ID.fullmatch(meant):
                return NotFoundError(f"no such id: {shown}. Did you mean {meant}?")
        if kind not in _NOUNS:
            return NotFoundError(f"no run or session {shown}. See `blitz agents` or `blitz sessions list`.")
        rows = await self._read("SELECT last FROM counters WHERE kind = ?", kind)
        is_own_kind = _ID.fullmatch(reference) and reference.startswith(f"{kind}-")
        if rows and is_own_kind and 0 < int(reference.partition("-")[2]) <= rows[0][0]:
            return NotFoundError(f"{reference} has been deleted. See `{_LISTED_BY[kind]}`.")
        latest = f"The latest is {kind}-{rows[0][0]}; see" if rows else "See"
        return NotFoundError(f"no {_NOUNS[kind]} {shown}. {latest} `{_LISTED_BY[kind]}`.")


def _whole_run(record: bytes, prompt: str, result: str | None) -> Run:
    run = Run(prompt=prompt, result=result)
    run.MergeFromString(record)
    return run
