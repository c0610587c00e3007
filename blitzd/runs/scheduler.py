"""The runs that are live."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

from blitz.errors import UnavailableError
from blitz.v1.events_pb2 import RunEnded, ToolStarted
from blitz.words import Reason, State
from blitzd.core.busy import Busy
from blitzd.library.catalogue import Library
from blitzd.runs.activity import Activity
from blitzd.runs.assembly import Services
from blitzd.runs.budget import Budget
from blitzd.runs.crew import Crew, Spawn
from blitzd.runs.errand import Errand
from blitzd.runs.ground import Groundwork
from blitzd.runs.inbox import Asking, Inbox
from blitzd.runs.meter import Cooldowns, RunMeter
from blitzd.runs.notifier import Notifier
from blitzd.runs.orders import Order
from blitzd.runs.papers import Papers
from blitzd.runs.posts import Post
from blitzd.runs.relay import Relay
from blitzd.runs.runner import Runner, ending_below
from blitzd.runs.sessions import Session
from blitzd.runs.setup import Setup
from blitzd.runs.slots import DAEMON, Slots, Ticket
from blitzd.runs.timekeeper import Timekeeper
from blitzd.settings.schema import Settings
from blitzd.store.journal import RunLog
from blitzd.store.live_runs import LiveRuns
from blitzd.store.log import Store
from blitzd.system.snapshots.store import Snapshots

logger = logging.getLogger(__name__)

_IDLE_PROCESS_SECONDS = 3600
# For ending the processes of calls that outlast their time, and logging that.
_TIDYING_SECONDS = 15


@dataclass(frozen=True)
class Shared:
    """What all runs draw on."""

    store: Store
    library: Library
    inbox: Inbox
    budget: Budget
    groundwork: Groundwork
    snapshots: Snapshots
    live: LiveRuns
    timekeeper: Timekeeper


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

    async def until_open(self) -> None:
        """For a run's own work, which is about to be parked if the daemon is leaving."""
        if self._closing:
            await asyncio.Event().wait()

    def log_for(self, post: Post, order: Order, settings: Settings) -> RunLog:
        notifier = Notifier(post, order.shell, settings.blitz.notify)
        return RunLog(post.session.journal, post.id, [Relay(post), self._shared.budget.observe, notifier])

    def launch(self, post: Post, log: RunLog, setup: Setup, spawn: Spawn) -> None:
        """The run's first state is logged before this returns."""
        logger.info("%s starts in %s with %s", post.id, post.session.id, setup.configured.model)
        self._shared.live.add(
            post.id, Papers.of(setup, awaited=post.awaited).model_dump_json(exclude_unset=True)
        )
        runner = self.enlist(post, log, setup.settings)
        errand = self.errand(runner, setup, spawn)
        errand.begin()
        self.start(runner, errand.work)

    def enlist(self, post: Post, log: RunLog, settings: Settings) -> Runner:
        """Give a run its place in the order and in its tree. `start` must follow with no await between."""
        shared = self._shared
        shared.budget.daily_cap_usd = settings.blitz.max_daily_cost_usd
        if reaper := self._reapers.pop(post.session.id, None):
            reaper.cancel()
        activity = partial(Activity, log, self._slots, self._ticket(post, settings), shared.timekeeper)
        self._runners[post.id] = runner = Runner(
            post, log, activity, shared.live, partial(self._below, post.id)
        )
        for task in (runner, *self._below(post.id)):
            above = (self._runners[each.id] for each in task.post.ancestors() if each.id in self._runners)
            if nearest := next(above, None):
                nearest.activity.adopt(task.activity)
        return runner

    def start(self, runner: Runner, work: Callable[[], Awaitable[RunEnded]]) -> None:
        runner.start(work)
        self._busy.enter()
        runner.task.add_done_callback(lambda _: self._retire(runner))

    def errand(self, runner: Runner, setup: Setup, spawn: Spawn) -> Errand:
        shared, post, log, activity = self._shared, runner.post, runner.log, runner.activity
        runner.model = setup.model.info
        meter = RunMeter(post, activity, shared.budget, self._cooldowns, self._limit)
        crew = Crew(post, setup, activity, shared.store, shared.library, spawn, self._stop)
        answers = post.session.memory.answers
        person_for = partial(Asking, shared.inbox, log, activity, answers, setup.order.no_input)
        services = Services(meter, activity, crew, person_for, shared.snapshots)
        person = person_for(ToolStarted())
        return Errand(post, setup, activity, log, shared.groundwork, services, crew, person, shared.store)

    async def stop(self, run: str, ending: RunEnded) -> None:
        """Returns once the run and all its tasks have ended, which the run may have done before."""
        self.require_open()
        await self._stop(run, ending)

    async def close(self, seconds: float) -> None:
        """Park every run. Calls that are under way get so long to finish."""
        self._closing = True
        for runner in self:
            runner.park(seconds)
        if tasks := [runner.task for runner in self]:
            await asyncio.wait(tasks, timeout=seconds + _TIDYING_SECONDS)

    async def _stop(self, run: str, ending: RunEnded) -> None:
        await asyncio.gather(*(runner.ended() for runner in self._interrupt(run, ending)))

    def _interrupt(self, run: str, ending: RunEnded) -> list[Runner]:
        own = [self._runners[run]] if run in self._runners else []
        for runner in own:
            runner.interrupt(ending)
        for task in self._below(run):
            task.interrupt(ending_below(ending))
        return own + self._below(run)

    def _limit(self, run: str, why: str) -> None:
        self._interrupt(run, RunEnded(state=State.LIMITED, reason=Reason.MAX_COST, error=why, capped_by=run))

    def _below(self, run: str) -> list[Runner]:
        return [each for each in self._runners.values() if any(a.id == run for a in each.post.ancestors())]

    def _ticket(self, post: Post, settings: Settings) -> Ticket:
        if post.awaited and post.parent and (parent := self._runners.get(post.parent.id)):
            # It works in its parent's stead, so it takes that one's slot and its place in the order.
            return Ticket(parent.activity.ticket.rank, parent.activity.ticket.pools)
        pools = {DAEMON: settings.blitz.max_background_runs} if post.run.background else {}
        if pools and post.parent:
            pools[post.root.session.id] = settings.tools.max_background_agents
        return self._slots.ticket(pools)

    def _retire(self, runner: Runner) -> None:
        if self._closing:
            # A parked task stays listed, so that a run above it that ends now can still end it.
            return
        session = runner.post.session
        del self._runners[runner.post.id]
        self._busy.leave()
        if session.processes.running:
            self._reapers[session.id] = asyncio.create_task(self._reap_when_idle(session))

    async def _reap_when_idle(self, session: Session) -> None:
        await asyncio.sleep(_IDLE_PROCESS_SECONDS)
        del self._reapers[session.id]
        await session.release()
