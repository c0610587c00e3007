"""One live run, from the queue to its end."""

import asyncio
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from blitz.durations import format_duration
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import RequestClosed, RunEnded
from blitz.words import Outcome, Reason, Sender, State
from blitzd.agent.asking import Asker
from blitzd.agent.calls import Toolbox, interrupted
from blitzd.agent.clearance import Clearance
from blitzd.agent.compaction import Compactor
from blitzd.agent.loop import Loop
from blitzd.agent.review import Reviewer
from blitzd.core.errors import RunEndError
from blitzd.core.model import ModelError
from blitzd.runs.activity import Activity
from blitzd.runs.inbox import Asking, Inbox
from blitzd.runs.sessions import Session
from blitzd.runs.setup import Setup
from blitzd.runs.slots import Slots
from blitzd.store.journal import RunLog
from blitzd.system.outputs import Outputs
from blitzd.system.place import Place
from blitzd.system.sandbox.sandbox import Sandbox

logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, session: Session, log: RunLog, setup: Setup, slots: Slots, inbox: Inbox) -> None:
        """Starts at once. The run's first state is logged before this returns."""
        self.session = session
        self.log = log
        self.ending: RunEnded | None = None
        """Set once it is certain that the run will do no more work."""
        self.model = setup.model.info
        self._interactive = setup.configured.interactive
        self._activity = Activity(log, slots, self._time_out)
        self._loop = _assemble(session, log, setup, self._activity, inbox)
        self._activity.proceed()
        self._working = asyncio.create_task(self._work())
        self.task = asyncio.create_task(self._see_through(), name=log.id)

    def interrupt(self, ending: RunEnded) -> None:
        if self.ending is None:
            self.ending = ending
            self._working.cancel()

    async def ended(self) -> None:
        await asyncio.shield(self.task)

    async def _work(self) -> None:
        await self._activity.running()
        await self._loop.work()

    async def _see_through(self) -> None:
        # The work is a task of its own, so that an interruption can't cut the tidying short.
        await asyncio.wait([self._working])
        while self.ending is None:
            if error := self._working.exception():
                self.ending = _ending_for(error)
            elif self.session.transcript.is_answered:
                self.ending = RunEnded(state=State.DONE)
            else:
                # A message came in just as the model finished.
                self._working = asyncio.create_task(self._work())
                await asyncio.wait([self._working])
        self.ending.worked_seconds = self._activity.end()
        try:
            lasting = self._interactive and self.ending.state != State.STOPPED
            if not (lasting and self.session.processes.running):
                await self.session.release()
        finally:
            await end_run(self.session, self.log, self.ending)

    def _time_out(self) -> None:
        error = f"It worked for all of its {format_duration(self.log.run.limits.timeout_seconds)}."
        self.interrupt(RunEnded(state=State.LIMITED, reason=Reason.TIMEOUT, error=error))


def end_run(session: Session, log: RunLog, ending: RunEnded) -> asyncio.Future[None]:
    """Log a run's end, together with whatever it leaves open."""
    logger.info("%s %s %s", log.id, ending.state, ending.reason)
    if session.transcript.said:
        ending.result = session.transcript.said
    ending.worked_seconds = max(ending.worked_seconds, log.run.worked_seconds)
    ending.unread_messages = sum(m.sender == Sender.USER for m in session.transcript.undelivered.values())
    requests = log.journal.records.open_requests
    withdrawn = [RequestClosed(request=request, outcome=Outcome.WITHDRAWN) for request in requests]
    return log.append(*withdrawn, *interrupted(session.transcript), ending)


def _ending_for(error: BaseException) -> RunEnded:
    match error:
        case RunEndError():
            return RunEnded(state=error.state, reason=error.reason, error=str(error))
        case ModelError():
            return RunEnded(state=State.FAILED, reason=Reason.MODEL, error=sendable(str(error)))
    logger.error("a run failed", exc_info=error)
    cause = one_line(sendable(f"{type(error).__name__}: {error}"), 200)
    message = f"a fault in Blitz ended it ({cause}). See `blitz daemon logs`."
    return RunEnded(state=State.FAILED, reason=Reason.INTERNAL, error=message)


def _assemble(session: Session, log: RunLog, setup: Setup, activity: Activity, inbox: Inbox) -> Loop:
    transcript, confinement = session.transcript, setup.confinement
    outputs = session.folder / "outputs"
    bounds = replace(confinement.gate.bounds, readable=[*confinement.gate.bounds.readable, outputs])
    place = Place(
        root=Path(log.run.workspace),
        env=setup.command_env,
        outputs=Outputs(outputs),
        processes=session.processes,
        seen=session.memory.seen,
        shell_timeout=setup.settings.tools.shell_timeout,
        sandbox=Sandbox(backend, bounds.walls, session.enclosure)
        if (backend := confinement.backend)
        else None,
    )
    asker = Asker(log, transcript, setup.settings.blitz.max_retries, activity.wait_for_provider)
    # A person can stand in for the reviewer, so it is not worth a long wait.
    reviewer = Reviewer(setup.reviewer, replace(asker, max_retries=min(asker.max_retries, 1)), transcript)
    clearance = Clearance(
        log, place, replace(confinement.gate, bounds=bounds), session.memory.remembered, reviewer
    )
    toolbox = Toolbox(
        log, setup.tools, clearance, partial(Asking, inbox, log, activity, setup.configured.no_input)
    )
    compactor = Compactor(log, transcript, asker, setup.model.info, setup.summarizer)
    return Loop(log, transcript, setup.model, asker, compactor, toolbox)
