"""The runs that are live."""

import asyncio
import logging
from collections.abc import Iterator

from blitz.errors import UnavailableError
from blitz.v1.events_pb2 import RunEnded
from blitz.words import Reason, State
from blitzd.core.busy import Busy
from blitzd.runs.inbox import Inbox
from blitzd.runs.runner import Runner, end_run
from blitzd.runs.sessions import Session, Sessions
from blitzd.runs.setup import Setup
from blitzd.runs.slots import Slots
from blitzd.store.journal import RunLog
from blitzd.store.queries import Queries

logger = logging.getLogger(__name__)

_IDLE_PROCESS_SECONDS = 3600


class Scheduler:
    def __init__(self, inbox: Inbox, busy: Busy) -> None:
        self._inbox = inbox
        self._busy = busy
        self._slots = Slots(limit=1)
        self._runners: dict[str, Runner] = {}
        self._reapers: dict[str, asyncio.Task[None]] = {}
        self._closing = False

    def __iter__(self) -> Iterator[Runner]:
        return iter(list(self._runners.values()))

    def runner_of(self, session: str) -> Runner | None:
        return self._runners.get(session)

    def require_open(self) -> None:
        if self._closing:
            raise UnavailableError("the daemon is shutting down. Try again in a moment.")

    def launch(self, session: Session, log: RunLog, setup: Setup) -> None:
        self._slots.resize(setup.settings.blitz.max_background_runs)
        if reaper := self._reapers.pop(session.id, None):
            reaper.cancel()
        logger.info("%s starts in %s with %s", log.id, session.id, setup.configured.model)
        self._runners[session.id] = runner = Runner(session, log, setup, self._slots, self._inbox)
        self._busy.enter()
        runner.task.add_done_callback(lambda _: self._retire(runner))

    async def stop(self, session: str, run: str) -> None:
        """Returns once the run has ended, which it may have done before."""
        if (runner := self.runner_of(session)) and runner.log.id == run:
            runner.interrupt(RunEnded(state=State.STOPPED, reason=Reason.USER))
            await runner.ended()

    async def close(self) -> None:
        self._closing = True
        for runner in self:
            runner.interrupt(
                RunEnded(state=State.STOPPED, reason=Reason.USER, error="The daemon was stopped.")
            )
        await asyncio.gather(*(runner.ended() for runner in self), return_exceptions=True)

    def _retire(self, runner: Runner) -> None:
        session = runner.session
        del self._runners[session.id]
        self._busy.leave()
        if session.processes.running:
            self._reapers[session.id] = asyncio.create_task(self._reap_when_idle(session))

    async def _reap_when_idle(self, session: Session) -> None:
        await asyncio.sleep(_IDLE_PROCESS_SECONDS)
        del self._reapers[session.id]
        await session.release()


async def end_abandoned_runs(queries: Queries, sessions: Sessions) -> None:
    """A run that an earlier daemon left live is dead, and must not be listed as running."""
    for run in await queries.live_runs():
        async with sessions.hold((await queries.session(run)).id) as session:
            ending = RunEnded(
                state=State.FAILED, reason=Reason.INTERNAL, error="the daemon died while it worked."
            )
            await end_run(session, RunLog(session.journal, run), ending)
