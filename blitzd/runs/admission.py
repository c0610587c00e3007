"""The ways in which work enters a session: a new prompt, a message, a resume."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.errors import ConflictError, UsageError
from blitz.paths import Home
from blitz.text import sendable
from blitz.transport import MAX_PROMPT_BYTES
from blitz.v1.events_pb2 import MessageQueued, MessagesWithdrawn, Notice, RunCreated
from blitz.v1.types_pb2 import Choices
from blitz.words import Level, Mode, Sender, State
from blitzd.agent.compaction import check_fit
from blitzd.agent.mentions import attach_mentions
from blitzd.agent.prompt import mode_reminder
from blitzd.core.events import Body
from blitzd.models.registry import Models
from blitzd.runs.limits import resumed_limits
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.sessions import Session, Sessions
from blitzd.runs.setup import Order, Setup, prepare
from blitzd.store.journal import RunLog
from blitzd.store.log import Store
from blitzd.system.workspace import Shell

_RESUMED = "The run ended early and has now been resumed. Carry on with the task."
_STOPPED = "The user stopped the work above. Don't go on with it unless their next message asks you to."


@dataclass(frozen=True)
class Letter:
    """A person's message, with what it attaches."""

    message: MessageQueued
    warnings: Sequence[str]


@dataclass(frozen=True)
class Admitted:
    run: str
    after_seq: int
    warnings: Sequence[str] = ()
    started: bool = True


async def write_letter(text: str, shell: Shell, data: str = "") -> Letter:
    whole = f"{text}\n\n{data}" if data else text
    if len(whole.encode()) > MAX_PROMPT_BYTES:
        raise UsageError("the prompt is over 8 MiB. Put the text in a file, and name the file.")
    if not whole.strip():
        raise UsageError("the prompt is empty. Say what to do.")
    attachments, warnings = await asyncio.to_thread(attach_mentions, sendable(text), shell)
    return Letter(MessageQueued(sender=Sender.USER, text=sendable(whole), attachments=attachments), warnings)


@dataclass(frozen=True)
class Admission:
    """Each method takes an idempotency key, and stores it with the first event of its change."""

    home: Home
    store: Store
    sessions: Sessions
    scheduler: Scheduler
    models: Models
    _told: set[str] = field(default_factory=set)
    """Why there is no sandbox, for each cause that has been said once."""

    async def start_session(
        self, order: Order, letter: Letter, key: str, name: str | None = None
    ) -> Admitted:
        setup = await self._prepare(order, Choices(), letter)
        session = self.sessions.create(order.shell.workspace, name)
        return await self._begin(session, order, setup, letter, key)

    async def start(self, session_id: str, order: Order, letter: Letter, key: str) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            await self._require_idle(session)
            return await self._start_in(session, order, letter, key)

    async def send(self, session_id: str, order: Order, letter: Letter, key: str) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            runner = self.scheduler.runner_of(session_id)
            if runner and not runner.ending:
                check_fit(letter.message.text, runner.model)
                after_seq = session.journal.seq
                await runner.log.append(letter.message, *_notices(letter.warnings), idempotency_key=key)
                return Admitted(runner.log.id, after_seq, letter.warnings, started=False)
            await self._require_idle(session)
            last = session.journal.records.latest_run
            order = replace(order, limits=session.memory.granted, default_mode=Mode(last.permission_mode))
            return await self._start_in(session, order, letter, key)

    async def resume(self, session_id: str, run_id: str, order: Order, key: str) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            await self._require_idle(session)
            run = session.journal.records.latest_run
            if run.id != run_id:
                raise ConflictError(
                    f"{run_id} can't go on, because {run.id} has followed it in {session_id}."
                )
            if run.state == State.DONE:
                raise ConflictError(f'{run_id} is done. To ask for more: `blitz send {run_id} "TEXT"`.')
            order = replace(
                _within(session, order),
                limits=resumed_limits(run, order.limits, session.memory.granted),
                default_mode=Mode(run.permission_mode),
            )
            letter = Letter(MessageQueued(sender=Sender.BLITZ, text=_RESUMED), [])
            setup = await self._prepare(order, session.memory.chosen, letter)
            return await self._launch(session, run_id, [], setup, letter, key)

    async def _require_idle(self, session: Session) -> None:
        if runner := self.scheduler.runner_of(session.id):
            if not runner.ending:
                run = runner.log.id
                raise ConflictError(
                    f'{run} is still live in {session.id}. Steer it: `blitz send {run} "TEXT"`.'
                )
            await runner.ended()

    async def _prepare(self, order: Order, earlier: Choices, letter: Letter) -> Setup:
        setup = await prepare(order, earlier, self.home, self.models)
        check_fit(letter.message.text, setup.model.info)
        self.scheduler.require_open()
        return setup

    async def _start_in(self, session: Session, order: Order, letter: Letter, key: str) -> Admitted:
        order = _within(session, order)
        return await self._begin(
            session, order, await self._prepare(order, session.memory.chosen, letter), letter, key
        )

    async def _begin(
        self, session: Session, order: Order, setup: Setup, letter: Letter, key: str
    ) -> Admitted:
        created = RunCreated(prompt=letter.message.text, directory=str(order.shell.directory))
        return await self._launch(
            session, self.store.new_id("run"), [created, *_after_stop(session)], setup, letter, key
        )

    async def _launch(
        self, session: Session, run_id: str, opening: list[Body], setup: Setup, letter: Letter, key: str
    ) -> Admitted:
        journal = session.journal
        mode = Mode(setup.mode.permission_mode)
        bodies = [*opening, setup.configured]
        known = (
            session.memory.chosen.permission_mode if setup.mode.chosen else journal.records.permission_mode
        )
        if mode != known:
            bodies.append(setup.mode)
        if setup.system != session.transcript.system:
            bodies.append(setup.system)
        bodies.append(letter.message)
        if reminder := mode_reminder(journal.records.permission_mode, mode):
            bodies.append(MessageQueued(sender=Sender.BLITZ, text=reminder))
        warnings = [
            *setup.warnings,
            *letter.warnings,
            *self._sandbox_trouble(setup),
            *self._crowding(journal.records.session.workspace, mode),
        ]

        after_seq = journal.seq
        log = RunLog(journal, run_id)
        stored = log.append(*bodies, *_notices(warnings), idempotency_key=key)
        self.scheduler.launch(session, log, setup)
        await stored
        return Admitted(run_id, after_seq, warnings)

    def _sandbox_trouble(self, setup: Setup) -> list[str]:
        trouble = setup.confinement.trouble
        if trouble is None or trouble.cause in self._told:
            return []
        self._told.add(trouble.cause)
        return [f"There is no sandbox, so commands will ask: {trouble.cause}\n{trouble.remedy}"]

    def _crowding(self, workspace: str, mode: Mode) -> list[str]:
        runs = (runner.log.run for runner in self.scheduler)
        others = [run.id for run in runs if run.workspace == workspace and run.permission_mode != Mode.PLAN]
        if not others or mode is Mode.PLAN:
            return []
        return [
            f"{others[-1]} is also at work in this checkout, and the two may spoil each other's edits. "
            "Give each a git worktree of its own."
        ]


def _after_stop(session: Session) -> list[Body]:
    """What keeps a new run from taking up a task that the user stopped."""
    if session.journal.records.session.state != State.STOPPED:
        return []
    unread = session.transcript.undelivered
    withdrawn = [MessagesWithdrawn(messages=unread)] if unread else []
    told = [MessageQueued(sender=Sender.BLITZ, text=_STOPPED)] if session.transcript.context.entries else []
    return [*withdrawn, *told]


def _within(session: Session, order: Order) -> Order:
    """A session stays in its workspace, wherever the caller now is; and with its model, if none is named."""
    order = replace(order, default_model=session.journal.records.latest_run.model)
    workspace = Path(session.journal.records.session.workspace)
    if order.shell.workspace == workspace:
        return order
    if not workspace.is_dir():
        raise ConflictError(
            f"{workspace}, the workspace of {session.id}, is gone. Restore it, or start afresh."
        )
    directory = Path(session.memory.directory)
    return replace(
        order, shell=Shell(directory if directory.is_dir() else workspace, workspace, order.shell.env)
    )


def _notices(warnings: Sequence[str]) -> list[Notice]:
    return [Notice(level=Level.WARNING, text=sendable(warning)) for warning in warnings]
