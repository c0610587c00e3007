"""The runs that are live."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial

from blitz.errors import UnavailableError
from blitz.paths import Home
from blitz.v1.events_pb2 import RunEnded
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.words import Reason, State
from blitzd.core.caller import Caller
from blitzd.core.concurrency import UseCounter
from blitzd.runs.activity import Activity
from blitzd.runs.budget import Budget
from blitzd.runs.lifecycle import Driver, LiveRun, ending_below
from blitzd.runs.notifier import Channels, Notifier
from blitzd.runs.slots import DAEMON, Slots, Ticket, Timekeeper
from blitzd.runs.tree import Relay, RunNode
from blitzd.sessions.sessions import Session
from blitzd.settings.schema import Settings
from blitzd.store.journal import RunLog
from blitzd.store.store import Store

logger = logging.getLogger(__name__)

_IDLE_PROCESS_SECONDS = 3600
# For ending the processes of calls that outlast their time, and logging that.
_TIDYING_SECONDS = 15


class Scheduler:
    def __init__(
        self, home: Home, store: Store, budget: Budget, timekeeper: Timekeeper, busy: UseCounter
    ) -> None:
        self._home = home
        self._store = store
        self._budget = budget
        self._timekeeper = timekeeper
        self._busy = busy
        self._slots = Slots()
        self._live: dict[str, LiveRun] = {}
        self._reapers: dict[str, asyncio.Task[None]] = {}
        self._closing = False

    def __iter__(self) -> Iterator[LiveRun]:
        return iter(list(self._live.values()))

    def run_in(self, session: Session) -> LiveRun | None:
        return next((live for live in self._live.values() if live.node.session is session), None)

    def require_open(self) -> None:
        if self._closing:
            raise UnavailableError("the daemon is shutting down. Try again in a moment.")

    @asynccontextmanager
    async def parking_if_closed(self) -> AsyncIterator[None]:
        """For a run that starts another. If the daemon is leaving, it waits to be parked."""
        try:
            yield
        except UnavailableError:
            if self._closing:
                await asyncio.Event().wait()
            raise

    def enlist(
        self, node: RunNode, spec: RunSpec, driver: Driver, caller: Caller, settings: Settings
    ) -> LiveRun:
        """Give a run its place in the order and in its tree. `start` it in the same transaction."""
        self._budget.daily_cap_usd = settings.blitz.max_daily_cost_usd
        if reaper := self._reapers.pop(node.session.id, None):
            reaper.cancel()
        notifier = Notifier(node, caller, Channels.of(self._home, settings))
        log = RunLog(node.session.journal, node.id, [Relay(node), self._budget.observe, notifier])
        run = LiveRun(node, spec, driver, caller, settings, log, self._store, partial(self._below, node.id))
        run.activity = Activity(log, self._slots, self._ticket(run), self._timekeeper, run.time_out)
        self._live[node.id] = run
        for task in (run, *self._below(node.id)):
            above = (self._live[each.id] for each in task.node.ancestors() if each.id in self._live)
            if nearest := next(above, None):
                nearest.activity.adopt(task.activity)
        return run

    def start(self, run: LiveRun, first: Callable[[], Awaitable[None]] | None = None) -> None:
        run.start(first)
        self._busy.enter()
        run.task.add_done_callback(lambda _: self._retire(run))

    async def stop(self, run: str, ending: RunEnded) -> None:
        """Returns once the run and all its tasks have ended, which the run may have done before."""
        self.require_open()
        await self.stop_task(run, ending)

    async def close(self, seconds: float) -> None:
        """Park every run. Calls that are under way get `seconds` to finish."""
        self._closing = True
        for live in self:
            live.park(seconds)
        if tasks := [live.task for live in self]:
            await asyncio.wait(tasks, timeout=seconds + _TIDYING_SECONDS)

    async def stop_task(self, run: str, ending: RunEnded) -> None:
        """As `stop`, for a live run's own use, which goes on while the daemon is leaving."""
        await asyncio.gather(*(live.ended() for live in self._interrupt(run, ending)))

    async def stop_along_with(self, starter: LiveRun, run: str) -> None:
        """Stop a run that `starter` began, unless that is only being parked for the next daemon."""
        if starter.ending:
            await self.stop_task(run, RunEnded(state=State.STOPPED, reason=Reason.USER))

    def end_at_cap(self, owner: str, spender: RunNode, why: str) -> None:
        """A batch goes on, so that what is done can land, and so do its items that may need no more money."""
        ending = partial(RunEnded, state=State.LIMITED, reason=Reason.MAX_COST, error=why, capped_by=owner)
        is_batch = spender.root.run.batch == owner
        unstarted = [
            run.id for run in self if run.spec.batch == owner and not run.session.progress.has_left_queue
        ]
        for run in {spender.root.id, *unstarted} if is_batch else [owner]:
            self._interrupt(run, ending())

    @asynccontextmanager
    async def turn_in(self, queue: str) -> AsyncIterator[None]:
        """Take a turn among the runs whose specs name this queue."""
        ticket = self._slots.ticket({queue: 1})
        try:
            await self._slots.request(ticket)
            yield
        finally:
            self._slots.release(ticket)

    def looking_after(self, worktree: str) -> list[LiveRun]:
        """The runs that land the worktree at this path, or follow its pull request."""
        return [
            run
            for run in self
            if worktree
            and worktree in (run.spec.landing.worktree, run.spec.follow.worktree)
            and not run.ending
        ]

    def _interrupt(self, run: str, ending: RunEnded) -> list[LiveRun]:
        own = [self._live[run]] if run in self._live else []
        for live in own:
            live.interrupt(ending)
        members = [each for each in self if (each.node.subject or each.node).run.batch == run]
        for other in (*self._below(run), *members):
            other.interrupt(ending_below(ending))
        return own + self._below(run) + members

    def _below(self, run: str) -> list[LiveRun]:
        return [each for each in self._live.values() if any(a.id == run for a in each.node.ancestors())]

    def _ticket(self, run: LiveRun) -> Ticket:
        node, spec, settings = run.node, run.spec, run.settings
        if spec.awaited and node.parent and (parent := self._live.get(node.parent.id)):
            # It works in its parent's stead, so it takes that one's slot and its place in the order.
            return Ticket(parent.activity.ticket.rank, parent.activity.ticket.pools)
        takes_slot = spec.background and run.driver.kind.uses_agent
        pools = {DAEMON: settings.blitz.max_background_runs} if takes_slot else {}
        if pools and node.parent:
            pools[node.root.session.id] = settings.tools.max_background_agents
        return self._slots.ticket(pools | ({spec.queue: 1} if spec.queue else {}))

    def _retire(self, live: LiveRun) -> None:
        if self._closing:
            # A parked task stays listed, so that a run above it that ends now can still end it.
            return
        session = live.node.session
        del self._live[live.node.id]
        self._busy.leave()
        if session.processes.running or session.on_leave:
            self._reapers[session.id] = asyncio.create_task(self._reap_when_idle(session))

    async def _reap_when_idle(self, session: Session) -> None:
        await asyncio.sleep(_IDLE_PROCESS_SECONDS)
        del self._reapers[session.id]
        await session.leave()
        await session.release()
