"""The sessions that are in use, each loaded once."""

import asyncio
import re
import shutil
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from weakref import WeakValueDictionary

from blitz.errors import ConflictError, UsageError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1 import types_pb2
from blitz.v1.events_pb2 import Event, Fork, MessageQueued, MessagesDelivered, SessionCreated, SessionRenamed
from blitz.words import ENDED, IN_QUEUE
from blitzd.agent.transcript import Transcript
from blitzd.core.concurrency import KeyedLocks
from blitzd.core.events import Body
from blitzd.process.command import Processes
from blitzd.sandbox.sandbox import SandboxSession
from blitzd.sessions.conversation import Conversation
from blitzd.sessions.folds import Approvals, InFlight, RunProgress, SeenFiles, SessionConfig, SessionTasks
from blitzd.store.journal import Journal
from blitzd.store.store import Store
from blitzd.undo.recorder import Recorder
from blitzd.web.browser.pool import BrowserPool

_KEPT_LOADED = 4
_MAX_NAME = 100
_LOOKS_LIKE_ID = re.compile(r"(s|run|task|merge|batch|pr|req)-\d+")


class Session:
    """A loaded session: its log, the folds over that, and what outlasts each of its runs."""

    def __init__(
        self, journal: Journal, folder: Path, browsers: BrowserPool, rewinds: Sequence[Event] = ()
    ) -> None:
        """`journal` must not have folded any event yet. `rewinds` are those that it is about to fold."""
        self.journal = journal
        self.conversation = journal.add_fold(Conversation(rewinds))
        self.config = journal.add_fold(SessionConfig())
        self.progress = journal.add_fold(RunProgress())
        self.tasks = journal.add_fold(SessionTasks())
        self.approvals = journal.add_fold(Approvals())
        self.in_flight = journal.add_fold(InFlight())
        self.folder = folder
        self.sandbox_session = SandboxSession(folder / "tmp")
        self.browsers = browsers
        self.processes = Processes()
        self.recorder: Recorder | None = None
        self.on_leave: Callable[[str], Awaitable[object]] | None = None
        """Runs its SessionEnd hooks, given the reason. It is set from its SessionStart until it is left."""

    async def leave(self, reason: str = "other") -> None:
        on_leave, self.on_leave = self.on_leave, None
        if on_leave:
            await on_leave(reason)

    async def release(self, *, but_browser: bool = False) -> None:
        """End its browser, its processes and its sandbox's network. A later run can start each afresh."""
        if not but_browser:
            await self.browsers.end(self.id)
        await self.processes.close()
        await self.sandbox_session.close()

    def tell_model(self, message: MessageQueued, run: str | None = None) -> None:
        """Call it in a transaction."""
        self.journal.append(message, run=run)
        # Left in the queue, the message would be withdrawn along with a stopped run's unread messages.
        if not self.live_run:
            self.journal.append(MessagesDelivered(messages=[self.journal.seq]), run=run)

    def go_on_with(self, conversation: Conversation) -> None:
        self.journal.remove_fold(self.conversation)
        self.conversation = self.journal.add_fold(conversation)

    @property
    def transcript(self) -> Transcript:
        return self.conversation.transcript

    @property
    def seen(self) -> SeenFiles:
        return self.conversation.seen

    @property
    def id(self) -> str:
        return self.journal.session

    @property
    def live_run(self) -> str | None:
        run = self.journal.records.latest_run
        return None if run.state in ENDED else run.id or None


class Sessions:
    def __init__(self, store: Store, home: Home, browsers: BrowserPool) -> None:
        self._browsers = browsers
        self._store = store
        self.queries = store.queries
        self._home = home
        # A session stays in memory for as long as a run, a call or its processes' timer refers to it.
        self._loaded: WeakValueDictionary[str, Session] = WeakValueDictionary()
        # The last few stay loaded, or each prompt of a conversation would fold its whole log again.
        self._recent: deque[Session] = deque(maxlen=_KEPT_LOADED)
        self._locks = KeyedLocks()
        self._names = KeyedLocks()

    def create(
        self, created: SessionCreated, idempotency_key: str = "", *more: Body, rewinds: Sequence[Event] = ()
    ) -> Session:
        session = self._blank(self._store.new_id("s"), rewinds)
        session.journal.append(created, *more, idempotency_key=idempotency_key)
        return self._keep(session)

    @asynccontextmanager
    async def hold(self, session_id: str) -> AsyncIterator[Session]:
        """The session, with nobody else starting, renaming or deleting anything in it."""
        async with self._locks[session_id]:
            session = self._loaded.get(session_id)
            if session is None:
                session = self._blank(session_id, await self.queries.rewinds(session_id))
                await self._store.replay(session.journal)
                self._keep(session)
            yield session

    @asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[str | None]:
        """The id of the session with this name, if any. Nobody else can take the name meanwhile."""
        if not 0 < len(name) <= _MAX_NAME or name != name.strip() or not name.isprintable():
            raise UsageError(f"a session's name must be 1 to {_MAX_NAME} printable characters.")
        if _LOOKS_LIKE_ID.fullmatch(name):
            raise UsageError(f"{name} looks like an id. Choose another name for the session.")
        async with self._names[name]:
            yield await self.queries.session_named(name)

    @asynccontextmanager
    async def free_name(self, name: str | None, taker: str | None = None) -> AsyncIterator[None]:
        """Hold a name as `claim` does. Raises ConflictError if a session other than `taker` has it."""
        async with nullcontext() if name is None else self.claim(name) as owner:
            if owner not in (None, taker):
                raise ConflictError(
                    f"{owner} is already named {one_line(name or '', 80)}. Choose another name."
                )
            yield

    async def rename(self, session_id: str, name: str) -> None:
        async with self.free_name(name, session_id), self.hold(session_id) as session:
            await session.journal.append(SessionRenamed(name=name))

    async def fork(self, session_id: str, name: str | None, idempotency_key: str) -> str:
        async with self.free_name(name), self.hold(session_id) as original:
            record = original.journal.records.session
            if record.parent:
                raise ConflictError(
                    f"{session_id} is a task's session. Fork {record.parent}, which is above it."
                )
            if run := original.live_run or next(iter(original.tasks.live), None):
                raise ConflictError(f"{run} is live in {session_id}. Wait for it or stop it, then fork.")
            if original.journal.records.latest_run.best_of and not original.config.checkout:
                raise ConflictError(f"{session_id} only compared attempts, and none was the best.")
            last = original.journal.seq
            await self._store.database.flush()
            events = [event async for event in self.queries.whole_log(session_id)][1:last]
            created = SessionCreated(
                workspace=record.workspace, name=name, fork=Fork(session=session_id, through_seq=last)
            )
            with original.journal.transaction():
                copy = self.create(
                    created,
                    idempotency_key,
                    rewinds=[each for each in events if each.HasField("session_rewound")],
                )
                stored = copy.journal.copy(events)
            await stored
            return copy.id

    async def delete(self, session_id: str, if_unchanged: types_pb2.Session | None) -> None:
        async with self.hold(session_id) as session:
            below = await self.queries.sessions_below(session_id)
            live = [
                session.live_run,
                *session.tasks.live,
                *(
                    run.landing.run
                    for run in session.journal.records.runs.values()
                    if run.landing.state in IN_QUEUE
                ),
                *(s.runs[-1] for s in below if s.state not in ENDED),
            ]
            if run := next(filter(None, live), None):
                raise ConflictError(
                    f"{run} is live in or below {session_id}. Stop it first: `blitz stop {run}`."
                )
            if if_unchanged and if_unchanged != session.journal.records.session:
                raise ConflictError(f"{session_id} has been used since it was listed, so it stays.")
            doomed = [session_id, *(each.id for each in below)]
            loaded = [self._loaded.pop(each) for each in doomed if each in self._loaded]
            await self._store.delete_session(session_id)
            await asyncio.gather(*(each.release() for each in loaded))
            for each in doomed:
                await asyncio.to_thread(shutil.rmtree, self._home.session(each), ignore_errors=True)

    @property
    def loaded(self) -> int:
        return len(self._loaded)

    def let_go(self, *, conversations: bool) -> None:
        """Stop keeping the recent sessions at hand. Those that are in use stay loaded."""
        for session in list(self._recent):
            if conversations or not session.config.configured.interactive:
                self._recent.remove(session)

    async def leave(self, session_id: str) -> None:
        """The person has left. With work still live, the session is left once it has been idle for long."""
        if (session := self._loaded.get(session_id)) and session.on_leave:
            async with self.hold(session_id):
                if not session.live_run:
                    await session.leave("prompt_input_exit")

    async def close(self) -> None:
        await asyncio.gather(*(each.leave() for each in list(self._loaded.values()) if not each.live_run))
        await asyncio.gather(*(session.release() for session in list(self._loaded.values())))

    def _blank(self, session_id: str, rewinds: Sequence[Event]) -> Session:
        return Session(
            self._store.journal(session_id), self._home.session(session_id), self._browsers, rewinds
        )

    def _keep(self, session: Session) -> Session:
        self._recent.append(session)
        self._loaded[session.id] = session
        return session
