"""Reading what is committed."""

import re
from collections.abc import AsyncIterator, Iterable

from blitz.errors import NotFoundError
from blitz.text import one_line
from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Request, Run, Session
from blitzd.store.database import Database

_PAGE_BYTES = 2**20
_PAGE_ROWS = 1000
_RECENT_RUNS = 20

_ID = re.compile(r"(s|run|task|req)-\d{1,18}")
_LISTED_BY = {
    "run": "blitz agents --all",
    "task": "blitz tasks list",
    "s": "blitz sessions list",
    "req": "blitz inbox",
}
_NOUNS = {"run": "run", "task": "task", "s": "session", "req": "request"}


class Queries:
    def __init__(self, database: Database) -> None:
        self._read = database.read

    async def events(self, session: str, after_seq: int) -> tuple[list[Event], bool]:
        """The next megabyte or so of a log, and whether that is all of it."""
        sizes = await self._read(
            "SELECT seq, length(event) FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?",
            *(session, after_seq, _PAGE_ROWS),
        )
        last, total = after_seq, 0
        for seq, size in sizes:
            last, total = seq, total + size
            if total >= _PAGE_BYTES:
                break
        rows = await self._read(
            "SELECT event FROM events WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq",
            *(session, after_seq, last),
        )
        return [Event.FromString(data) for (data,) in rows], total < _PAGE_BYTES and len(rows) < _PAGE_ROWS

    async def whole_log(self, session: str) -> AsyncIterator[Event]:
        seq, complete = 0, False
        while not complete:
            page, complete = await self.events(session, seq)
            for event in page:
                seq = event.seq
                yield event

    async def event_with_key(self, idempotency_key: str) -> Event | None:
        rows = await self._read("SELECT event FROM events WHERE idempotency_key = ?", idempotency_key)
        return Event.FromString(rows[0][0]) if rows else None

    async def session(self, reference: str) -> Session:
        """The session with this id or name, or that holds this run."""
        rows = await self._read(
            """SELECT record FROM sessions
            WHERE id = ?1 OR name = ?1 OR id = (SELECT session FROM runs WHERE id = ?1)""",
            reference,
        )
        if not rows:
            raise await self._missing(reference)
        return Session.FromString(rows[0][0])

    async def session_named(self, name: str) -> str | None:
        rows = await self._read("SELECT id FROM sessions WHERE name = ?", name)
        return rows[0][0] if rows else None

    async def latest_session(self, workspace: str) -> str | None:
        rows = await self._read(
            """SELECT id FROM sessions WHERE workspace = ? AND parent IS NULL
            AND EXISTS (SELECT 1 FROM runs WHERE session = sessions.id) ORDER BY updated DESC LIMIT 1""",
            workspace,
        )
        return rows[0][0] if rows else None

    async def sessions(self, *, everything: bool) -> AsyncIterator[Session]:
        for (data,) in await self._read(
            "SELECT record FROM sessions WHERE parent IS NULL ORDER BY updated DESC"
        ):
            if (session := Session.FromString(data)).title or session.name or everything:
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

    async def live_runs(self) -> list[str]:
        return [
            run for (run,) in await self._read("SELECT id FROM runs WHERE ended IS NULL ORDER BY position")
        ]

    async def is_live(self, run: str) -> bool:
        return bool(await self._read("SELECT 1 FROM runs WHERE id = ? AND ended IS NULL", run))

    async def runs(self, *, everything: bool, session: str | None) -> AsyncIterator[Run]:
        """Newest first. By default: live or unmerged trees, and the last to end."""
        if session:
            ids = await self._read("SELECT id FROM runs WHERE session = ? ORDER BY position DESC", session)
        else:
            ids = await self._read(
                """WITH tops (id) AS (
                    SELECT coalesce(root, id) FROM runs WHERE ended IS NULL UNION
                    SELECT coalesce(root, id) FROM worktrees JOIN runs ON run = id WHERE NOT settled UNION
                    SELECT * FROM (
                        SELECT id FROM runs WHERE root IS NULL AND ended NOT NULL ORDER BY ended DESC LIMIT ?
                    )
                ) SELECT id FROM runs WHERE id IN tops OR root IN tops ORDER BY position DESC""",
                -1 if everything else _RECENT_RUNS,
            )
        async for run in self._each(run for (run,) in ids):
            yield run

    async def tasks(self, below: str) -> AsyncIterator[Run]:
        """Newest first: those below a run or a session, or given neither, all."""
        if not below:
            ids = [
                task
                for (task,) in await self._read("SELECT id FROM runs WHERE root NOT NULL ORDER BY position")
            ]
        else:
            session = await self.session(below)
            runs = self._each([below] if below in session.runs else session.runs)
            ids = [task async for run in runs for task in run.tasks]
        async for task in self._each(reversed(ids)):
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

    async def _each(self, ids: Iterable[str]) -> AsyncIterator[Run]:
        # One at a time, since each can be megabytes.
        for run in ids:
            if found := await self.find_run(run):
                yield found

    async def request(self, request: str) -> Request:
        rows = await self._read("SELECT record FROM requests WHERE id = ?", request)
        if not rows:
            raise await self._missing(request, kind="req")
        return Request.FromString(rows[0][0])

    async def open_requests(self) -> AsyncIterator[Request]:
        for (data,) in await self._read(
            "SELECT record FROM requests WHERE outcome IS NULL ORDER BY position"
        ):
            yield Request.FromString(data)

    async def find_run(self, run: str) -> Run | None:
        rows = await self._read(
            "SELECT record, prompt, result FROM runs JOIN run_texts ON run = id WHERE id = ?", run
        )
        if not rows:
            return None
        record, prompt, result = rows[0]
        found = Run(prompt=prompt, result=result)
        found.MergeFromString(record)
        return found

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
        latest = f"The latest is {kind}-{rows[0][0]}; see" if rows else "See"
        return NotFoundError(f"no {_NOUNS[kind]} {shown}. {latest} `{_LISTED_BY[kind]}`.")
