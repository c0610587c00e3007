"""Taking up every run that an earlier daemon left live."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from blitz.errors import BlitzError
from blitz.text import one_line
from blitz.v1.events_pb2 import MessageQueued, RunEnded, RunRecovered, TaskEnded, UsageRecorded
from blitz.words import Reason, Sender, State
from blitzd.core.caller import Caller
from blitzd.core.errors import RunEndError
from blitzd.core.events import Body
from blitzd.core.model import KeySource
from blitzd.library.agents.agent import Agent
from blitzd.mcp.names import PREFIX, covers, is_mcp
from blitzd.runs.config import Preparer, RunConfig
from blitzd.runs.first_events import notices
from blitzd.runs.inbox import Inbox
from blitzd.runs.lifecycle import Driver, Drivers, LiveRun
from blitzd.runs.saved import SavedRun, lack_notice, regain
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.spec import for_recovery
from blitzd.runs.tree import RunNode, find_node, inherited_to_go_on
from blitzd.sandbox.workdir import require_root
from blitzd.sessions.sessions import Session, Sessions
from blitzd.settings.keys import KeyStore, WantedKeys
from blitzd.settings.schema import Settings
from blitzd.store.store import Store
from blitzd.store.tables import InterruptedRun, LiveRuns
from blitzd.tools.delegation import report_of
from blitzd.tools.registry import OPTIONAL, missing_requirements

MAX_STRIKES = 3
_SECONDS_ALONE = 10


logger = logging.getLogger(__name__)

_PROCESSES_GONE = "Blitz was restarted, so none of your background processes runs. Start any that you need."


class CrashLoopGuard:
    """Finds the run whose recovery crashes the daemon, without blaming those recovered with it.

    A run is on trial until it makes a step, and a crash meanwhile is a strike. Runs with a strike take turns.
    """

    def __init__(self, live: LiveRuns) -> None:
        self._live = live
        self._turn = asyncio.Lock()
        self._watches: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def trial(self, node: RunNode, *, suspect: bool) -> AsyncIterator[None]:
        """Put the run on trial. That lasts beyond the block, until the run makes a step."""
        async with AsyncExitStack() as turn:
            if suspect:
                await turn.enter_async_context(self._turn)
            await self._live.put_on_trial(node.id, alone=suspect)
            yield
            watch = asyncio.create_task(self._watch(node, turn.pop_all()))
        self._watches.add(watch)
        watch.add_done_callback(self._watches.discard)

    async def _watch(self, node: RunNode, turn: AsyncExitStack) -> None:
        stepped = asyncio.create_task(_until_step(node))
        async with turn:
            if (await asyncio.wait([stepped], timeout=_SECONDS_ALONE))[0]:
                self._live.clear_strikes(node.id)
                return
        await stepped
        self._live.clear_strikes(node.id)


async def _until_step(node: RunNode) -> None:
    def progress() -> object:
        transcript = node.session.transcript
        return transcript.replies, len(transcript.unanswered), node.run.landing.detail

    before = progress()
    while node.run.state == State.RUNNING and progress() == before:
        await node.session.journal.next_event()


@dataclass(frozen=True)
class _LeftRun:
    """A run that an earlier daemon left live."""

    row: InterruptedRun
    node: RunNode
    driver: Driver
    saved: SavedRun
    caller: Caller
    settings: Settings


@dataclass(frozen=True)
class Recovery:
    store: Store
    sessions: Sessions
    scheduler: Scheduler
    preparer: Preparer
    drivers: Drivers
    inbox: Inbox
    wanted_keys: WantedKeys
    keys: KeyStore
    crash_guard: CrashLoopGuard
    settings: Settings
    """The user's own settings, for a run whose workspace's settings can't be read."""

    async def recover(self, *, after_crash: bool) -> None:
        """Returns once each run is live again. What is slow, or may fail, happens in the run's own task."""
        found: dict[str, _LeftRun] = {}
        for row in await self.store.live_runs.left_over(after_crash=after_crash):
            try:
                found[row.run] = await self._load(row, found)
            except BlitzError:
                raise
            except Exception as error:
                logger.exception("the log of %s can't be read", row.run)
                await self._write_off(row.run, error)
        with self.store.database.transaction():
            runs = [self._enlist(left) for left in found.values()]
            # Those that held a slot get theirs back, ahead of any that were queued before them.
            for state in (State.RUNNING, State.QUEUED):
                for run in runs:
                    if run.record.state == state:
                        run.join_queue()
            for run in runs:
                if ending := found[run.id].row.ending or _failure_of(found[run.id].row):
                    run.interrupt(ending)

    async def _load(self, row: InterruptedRun, earlier: dict[str, _LeftRun]) -> _LeftRun:
        try:
            saved = SavedRun.model_validate_json(row.saved or "")
        except ValidationError:
            saved, row = SavedRun(), replace(row, saved=None)
        node = await find_node(row.run, self.sessions)
        if parent := earlier.get(node.run.parent):
            node = replace(node, parent=parent.node)
        workspace, directory = Path(node.run.workspace), Path(node.spec.directory)
        caller = Caller(directory if directory.is_dir() else workspace, workspace, saved.env)
        try:
            settings = await self.preparer.settings(caller)
        except BlitzError:
            settings = self.settings
        return _LeftRun(row, node, self.drivers[node.spec.kind], saved, caller, settings)

    async def _write_off(self, run_id: str, error: Exception) -> None:
        message = f"its log can't be read ({type(error).__name__}). See `blitz daemon logs`."
        run = await self.store.live_runs.mark_failed(run_id, message)
        # A parent's log may be as unreadable, and is then written off in its own turn.
        with suppress(Exception):
            batch = await find_node(run.batch, self.sessions)
            batch.note(TaskEnded(task=run.id, agent=run.agent, state=run.state, reason=run.reason))
        with suppress(Exception):
            parent = await find_node(run.parent, self.sessions)
            for above in (parent, *parent.ancestors()):
                above.note(TaskEnded(task=run.id, agent=run.agent, state=run.state, reason=run.reason))
            parent.note(MessageQueued(sender=Sender.TASK, task=run.id, text=report_of(run, "", "")))

    def _enlist(self, left: _LeftRun) -> LiveRun:
        node, inherited = left.node, left.node.session.config
        logger.info("%s is recovered", node.id)
        run = self.scheduler.enlist(
            node, for_recovery(node.spec, node.run), left.driver, left.caller, left.settings
        )
        run.log.append(*_loose_ends(node.session), RunRecovered())
        if run.spec.HasField("worktree") and inherited.checkout and not inherited.worktree_ready:
            self.preparer.worktrees.hold(inherited.checkout)
        if run.record.landing.run == run.id and run.record.landing.commit:
            # Its branch may have moved.
            run.pass_point_of_no_return()
        run.activity.take_over(left.row.worked_seconds)
        self.scheduler.start(run, first=partial(self._take_up, run, left))
        return run

    async def _take_up(self, run: LiveRun, left: _LeftRun) -> None:
        """Get back what the log does not hold. Then the driver goes on as for any run."""
        saved = left.saved
        with self.wanted_keys.claim({each.fingerprint for each in (*saved.needs, *saved.spares)}) as claim:
            # The answer is logged, and the call that asked finds it there.
            for request in list(run.session.journal.records.open_requests):
                await self.inbox.attend(request, run)
            _require_workspace(run)
            regained = await regain(saved.needs, saved.spares, claim, self.keys, partial(_wait_for_keys, run))
        if lost := [name for name in saved.lost if name not in regained]:
            told = f"Secrets are not stored, so this run's commands no longer have {', '.join(lost)}."
            run.log.append(*notices([told]))
        run.caller = replace(run.caller, env={**run.caller.env, **regained})
        if run.spec.starts_runs:
            run.await_keys = partial(
                self._regain_all, run, [each for each in saved.spares if each.variable not in regained]
            )
        async with self.crash_guard.trial(run.node, suspect=left.row.strikes > 0):
            if run.driver.kind.uses_agent:
                run.prepared = await self._prepare(run, saved.agent)
            if run.record.reason == Reason.CREDENTIALS:
                run.join_queue()

    async def _regain_all(self, run: LiveRun, keys: Sequence[KeySource]) -> None:
        with self.wanted_keys.claim({each.fingerprint for each in keys}) as claim:
            regained = await regain(keys, [], claim, self.keys, partial(_wait_for_keys, run))
        run.caller = replace(run.caller, env={**run.caller.env, **regained})
        await run.activity.ready()

    async def _prepare(self, run: LiveRun, agent: Agent) -> RunConfig:
        inherited = inherited_to_go_on(run.node)
        try:
            config = await self.preparer.prepare(
                run.spec, run.caller, "", replace(inherited, pinned_agent=agent)
            )
        except BlitzError as error:
            message = f"it can't go on after the daemon's restart: {error}"
            raise RunEndError(State.FAILED, Reason.SETUP, message) from error
        # Settings and upgrades add tools, which the model has not been told of.
        offered = {spec.name for spec in run.session.transcript.system.tools}
        defined = [PREFIX + server.name for server in config.servers]
        lacking = missing_requirements(
            (tool for tool in OPTIONAL if tool.name in offered), config.tool_config
        )
        losses = [f"{names}: {lack}" for lack, names in lacking.items()]
        if lost := sorted(name for name in offered if is_mcp(name) and not covers(defined, name)):
            why = "Their MCP server is no longer defined, or needs a secret that is not at hand."
            losses.insert(0, f"{one_line(', '.join(lost), 200)}. {why}")
        if losses:
            run.log.append(*notices([f"The run goes on without {loss}" for loss in losses]))
        return replace(config, tools=[tool for tool in config.tools if tool.name in offered])


def _require_workspace(run: LiveRun) -> None:
    require_root(run.caller.workspace)
    # Rebuilt from its branch, a worktree would lack what the model believes that it has written there.
    if run.record.worktree and run.record.turns and run.session.progress.has_left_queue:
        require_root(Path(run.record.worktree))


def _wait_for_keys(run: LiveRun, lacking: Sequence[KeySource]) -> None:
    if run.record.reason != Reason.CREDENTIALS:
        run.log.append(*notices([lack_notice(run.id, lacking)]))
        run.activity.pause(Reason.CREDENTIALS)


def _loose_ends(session: Session) -> list[Body]:
    bodies: list[Body] = []
    if cut := session.in_flight.reservation:
        bodies.append(UsageRecorded(model=cut.model, purpose="reply", cost_usd=0, unconfirmed_usd=cut.usd))
    if session.in_flight.has_processes and not session.transcript.is_answered:
        bodies.append(MessageQueued(sender=Sender.BLITZ, text=_PROCESSES_GONE))
    return bodies


def _failure_of(left: InterruptedRun) -> RunEnded | None:
    if left.saved is None:
        error = "the daemon died while it worked, and what it needs to go on by itself was not kept."
    elif left.strikes >= MAX_STRIKES:
        error = f"its recovery crashed the daemon {MAX_STRIKES} times in a row. See `blitz daemon logs`."
    else:
        return None
    return RunEnded(state=State.FAILED, reason=Reason.INTERNAL, error=error)
