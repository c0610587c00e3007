"""The runs that are live."""

import asyncio
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from blitz.errors import UnavailableError
from blitz.v1.events_pb2 import RunEnded, ToolStarted
from blitz.words import Reason, State
from blitzd.core.busy import Busy
from blitzd.library.catalogue import Library
from blitzd.runs.assembly import Services, assemble_loop
from blitzd.runs.budget import Budget
from blitzd.runs.crew import Crew, Spawn
from blitzd.runs.errand import Errand
from blitzd.runs.ground import Groundwork
from blitzd.runs.inbox import Asking, Inbox
from blitzd.runs.meter import Cooldowns, RunMeter
from blitzd.runs.notifier import Notifier
from blitzd.runs.posts import Post
from blitzd.runs.relay import Relay
from blitzd.runs.runner import Runner, ending_below
from blitzd.runs.sessions import Session
from blitzd.runs.setup import Setup
from blitzd.runs.slots import DAEMON, Slots, Ticket
from blitzd.store.journal import RunLog
from blitzd.store.log import Store
from blitzd.system.snapshots.store import Snapshots

logger = logging.getLogger(__name__)

_IDLE_PROCESS_SECONDS = 3600


@dataclass(frozen=True)
class Shared:
    """What all runs draw on."""

    store: Store
    library: Library
    inbox: Inbox
    budget: Budget
    groundwork: Groundwork
    snapshots: Snapshots


class Scheduler:
    def __init__(self, shared: Shared, busy: Busy) -> None:
        self._shared = shared
        self._busy = busy
        self._slots = Slots()
        self._cooldowns = Cooldowns()
        self._runners: dict[str, Runner] = {}
        self._reapers: dict[str, asyncio.Task[None]] = {}
        self._closing = False

    def __iter__(self) -> Iterator[Runner]:
        return iter(list(self._runners.values()))

    def runner_in(self, session: Session) -> Runner | None:
        return next((runner for runner in self._runners.values() if runner.post.session is session), None)

    def require_open(self) -> None:
        if self._closing:
            raise UnavailableError("the daemon is shutting down. Try again in a moment.")

    def log_for(self, post: Post, setup: Setup) -> RunLog:
        notifier = Notifier(post, setup.order.shell, setup.settings.blitz.notify)
        return RunLog(post.session.journal, post.id, [Relay(post), self._shared.budget.observe, notifier])

    def launch(self, post: Post, log: RunLog, setup: Setup, spawn: Spawn) -> None:
        """The run's first state is logged before this returns."""
        logger.info("%s starts in %s with %s", post.id, post.session.id, setup.configured.model)
        self._shared.budget.daily_cap_usd = setup.settings.blitz.max_daily_cost_usd
        if reaper := self._reapers.pop(post.session.id, None):
            reaper.cancel()
        runner = Runner(
            post, log, setup, self._slots, self._ticket(post, setup), partial(self._below, post.id)
        )
        self._runners[post.id] = runner
        for task in (runner, *self._below(post.id)):
            above = (self._runners[each.id] for each in task.post.ancestors() if each.id in self._runners)
            if nearest := next(above, None):
                nearest.activity.adopt(task.activity)
        errand = self._errand(runner, setup, spawn)
        errand.begin()
        runner.start(errand.work)
        self._busy.enter()
        runner.task.add_done_callback(lambda _: self._retire(runner))

    async def stop(self, run: str, ending: RunEnded) -> None:
        """Returns once the run and all its tasks have ended, which the run may have done before."""
        await asyncio.gather(*(runner.ended() for runner in self._interrupt(run, ending)))

    async def close(self) -> None:
        self._closing = True
        for runner in self:
            runner.interrupt(
                RunEnded(state=State.STOPPED, reason=Reason.USER, error="The daemon was stopped.")
            )
        await asyncio.gather(*(runner.ended() for runner in self), return_exceptions=True)

    def _interrupt(self, run: str, ending: RunEnded) -> list[Runner]:
        own = [self._runners[run]] if run in self._runners else []
        for runner in own:
            runner.interrupt(ending)
        for task in self._below(run):
            task.interrupt(ending_below(ending))
        return own + self._below(run)

    def _limit(self, run: str, why: str) -> None:
        self._interrupt(run, RunEnded(state=State.LIMITED, reason=Reason.MAX_COST, error=why))

    def _below(self, run: str) -> list[Runner]:
        return [each for each in self._runners.values() if any(a.id == run for a in each.post.ancestors())]

    def _ticket(self, post: Post, setup: Setup) -> Ticket:
        if post.parent and post.awaited:
            # It works in its parent's stead, so it takes that one's slot and its place in the order.
            parents = self._runners[post.parent.id].activity.ticket
            return Ticket(parents.rank, parents.pools)
        pools = {DAEMON: setup.settings.blitz.max_background_runs} if setup.order.background else {}
        if pools and post.parent:
            pools[post.root.session.id] = setup.settings.tools.max_background_agents
        return self._slots.ticket(pools)

    def _errand(self, runner: Runner, setup: Setup, spawn: Spawn) -> Errand:
        post, log, activity = runner.post, runner.log, runner.activity
        meter = RunMeter(post, activity, self._shared.budget, self._cooldowns, self._limit)
        crew = Crew(post, setup, activity, self._shared.store, self._shared.library, spawn, self.stop)
        person_for = partial(Asking, self._shared.inbox, log, activity, setup.order.no_input)
        assemble = partial(
            assemble_loop, post, log, setup, Services(meter, crew, person_for, self._shared.snapshots)
        )
        person = person_for(ToolStarted())
        return Errand(
            post, setup, activity, log, self._shared.groundwork, assemble, crew, person, self._shared.store
        )

    def _retire(self, runner: Runner) -> None:
        session = runner.post.session
        del self._runners[runner.post.id]
        self._busy.leave()
        if session.processes.running:
            self._reapers[session.id] = asyncio.create_task(self._reap_when_idle(session))

    async def _reap_when_idle(self, session: Session) -> None:
        await asyncio.sleep(_IDLE_PROCESS_SECONDS)
        del self._reapers[session.id]
        await session.release()
