"""The ways in which work enters a session: a new prompt, a message, a resume, a delegation."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, UnavailableError
from blitz.v1.events_pb2 import MessageQueued, SessionCreated
from blitz.v1.types_pb2 import Choices, Limits, Run
from blitz.words import Access, Mode, Reason, Sender, State
from blitzd.agent.compaction import check_fit
from blitzd.core.model import ModelInfo
from blitzd.runs.assembly import Assembler
from blitzd.runs.preparing.first_events import crowding_warnings, first_events, notices
from blitzd.runs.preparing.limits import resumed_limits
from blitzd.runs.preparing.messages import PreparedMessage, UserInput
from blitzd.runs.preparing.options import RunOptions
from blitzd.runs.preparing.setup import Preparer, Setup, as_seen_from
from blitzd.runs.recovery.saved import SavedRun
from blitzd.runs.runner import Runner
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.sessions import Session, Sessions
from blitzd.runs.tree import RunNode, find_node, is_capped
from blitzd.runs.workflow import Workflow
from blitzd.store.agent_versions import record_use
from blitzd.store.journal import RunLog
from blitzd.store.live_runs import LiveRuns
from blitzd.store.store import Store
from blitzd.system.workspace import Shell

logger = logging.getLogger(__name__)

_RESUMED = MessageQueued(sender=Sender.BLITZ, text="The run ended early and has now been resumed. Carry on.")


@dataclass(frozen=True)
class Admitted:
    run: str
    after_seq: int
    warnings: Sequence[str] = ()
    started: bool = True
    may_ask_to_install: bool = False


@dataclass(frozen=True)
class Admission:
    """A `key` is an idempotency key, and is stored with the first event of its change."""

    store: Store
    sessions: Sessions
    scheduler: Scheduler
    preparer: Preparer
    assembler: Assembler
    live_runs: LiveRuns
    _told: set[str] = field(default_factory=set)
    """Why there is no sandbox, for each cause that has been said once."""

    async def start_session(
        self, options: RunOptions, user_input: UserInput, key: str, name: str | None = None
    ) -> Admitted:
        # In a chat in the user's own checkout, most answers are not the end of a piece of work.
        is_job = not options.worker and (not options.interactive or options.worktree is not None)
        options = replace(options, takes_default_check=is_job)
        setup = await self.preparer.prepare(options, user_input.whole, Choices())
        prepared = await self._first_message(user_input, setup, options.shell)
        session = self.sessions.create(SessionCreated(workspace=str(options.shell.workspace), name=name))
        return await self._launch(RunNode(session, self.store.new_id("run")), setup, prepared, key)

    async def start(self, session_id: str, options: RunOptions, user_input: UserInput, key: str) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            await self._require_idle(session)
            if options.interactive or options.compact:
                options = _as_follow_up(options, session)
            return await self._start_in(session, options, user_input, key)

    async def send(self, session_id: str, options: RunOptions, user_input: UserInput, key: str) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            reader = live.model if (live := self.scheduler.runner_in(session)) else None
            shell = _where_files_are(session, options.shell)
            prepared = await replace(user_input, reader=reader).prepare(shell) if session.live_run else None
            if prepared and (runner := self.scheduler.runner_in(session)) and not runner.ending:
                _refuse_best_of(runner.node.run, "steer")
                if runner.model:
                    check_fit(prepared.message.text, runner.model)
                    prepared = prepared.for_model(runner.model)
                after_seq = session.journal.seq
                await runner.log.append(prepared.message, *notices(prepared.warnings), idempotency_key=key)
                return Admitted(runner.log.id, after_seq, prepared.warnings, started=False)
            await self._require_idle(session)
            return await self._start_in(session, _as_follow_up(options, session), user_input, key)

    async def resume(self, run_id: str, options: RunOptions, key: str) -> Admitted:
        return await self._resume(await find_node(run_id, self.sessions), options, key)

    async def resume_task(self, parent: RunNode, options: RunOptions, task: str, origin: str) -> None:
        session = (await find_node(task, self.sessions)).session
        try:
            await self._resume(RunNode(session, task, parent, not options.background, origin), options, "")
        except UnavailableError:
            await self.scheduler.until_open()
            raise

    async def start_task(
        self, parent: RunNode, options: RunOptions, message: MessageQueued, origin: str
    ) -> str:
        setup = await self.preparer.prepare(options, message.text, Choices())
        await self.scheduler.until_open()
        created = SessionCreated(
            workspace=parent.run.workspace, parent=parent.session.id, mandate=options.mandate
        )
        node = RunNode(
            self.sessions.create(created), self.store.new_id("task"), parent, not options.background, origin
        )
        return (await self._launch(node, setup, PreparedMessage(message), "")).run

    async def _resume(self, node: RunNode, options: RunOptions, key: str) -> Admitted:
        async with self.sessions.hold(node.session.id) as session:
            await self._require_idle(session)
            run = node.run
            _refuse_if_followed(run, session)
            if run.state == State.DONE:
                raise ConflictError(f'{run.id} is done. To ask for more: `blitz send {run.id} "TEXT"`.')
            if run.best_of and (run.id, f"attempt-{run.best_of}") not in session.facts.ever_started_by:
                # The models and the worktree that were asked for are not in the log.
                raise ConflictError(f"{run.id} ended before its attempts had all begun. Start it afresh.")
            options = replace(
                options,
                limits=resumed_limits(run, options.limits, session.facts.granted),
                default_mode=Mode(run.permission_mode),
                after=await self._still_after(run),
                capped=is_capped(node.parent),
                best_of=run.best_of,
            )
            setup = await self.prepare_in(session, options, "")
            self.scheduler.require_open()
            return await self._launch(node, setup, PreparedMessage(_RESUMED), key)

    async def _start_in(
        self, session: Session, options: RunOptions, user_input: UserInput, key: str
    ) -> Admitted:
        if not session.facts.checkout and options.worktree is None:
            # With no best attempt to go on from, the run would work in the user's own checkout.
            _refuse_best_of(session.journal.records.latest_run, "go on with")
        # What goes on in a task's session stays in its tree, under its caps.
        above = session.journal.records.latest_run.parent
        parent = await find_node(above, self.sessions) if above else None
        setup = await self.prepare_in(session, replace(options, capped=is_capped(parent)), user_input.whole)
        shell = _where_files_are(session, options.shell)
        prepared = await self._first_message(user_input, setup, shell, in_task=parent is not None)
        return await self._launch(
            RunNode(session, self.store.new_id("task" if parent else "run"), parent), setup, prepared, key
        )

    async def _still_after(self, run: Run) -> str | None:
        """To resume a run that has been told of its dependency's failure is to say that it may go ahead."""
        if not run.after or run.turns:
            return None
        excused = run.reason == Reason.DEPENDENCY and not await self.store.queries.is_live(run.after)
        return None if excused else run.after

    async def _require_idle(self, session: Session) -> None:
        self.scheduler.require_open()
        if runner := self.scheduler.runner_in(session):
            if not runner.ending:
                run = runner.log.id
                raise ConflictError(
                    f'{run} is still live in {session.id}. Steer it: `blitz send {run} "TEXT"`.'
                )
            await runner.ended()

    async def prepare_in(self, session: Session, options: RunOptions, prompt: str) -> Setup:
        last, facts = session.facts.configured, session.facts
        options = replace(
            options,
            shell=_shell_within(session, options.shell),
            default_model=last.model,
            mandate=facts.mandate,
            checkout=facts.checkout,
            check=options.check or facts.check,
        )
        return await self.preparer.prepare(options, prompt, facts.chosen, facts.chosen.agent or last.agent)

    async def _launch(self, node: RunNode, setup: Setup, prepared: PreparedMessage, key: str) -> Admitted:
        prepared = prepared.for_model(reader) if (reader := _reader(setup)) else prepared
        live = [runner.log.run for runner in self.scheduler]
        warnings = [
            *setup.warnings,
            *prepared.warnings,
            *self._sandbox_trouble(setup),
            *crowding_warnings(node, setup, live),
        ]
        after_seq, agent = node.session.journal.seq, setup.agent
        log = self.scheduler.log_for(node, setup.options, setup.settings)
        stored = log.append(
            *first_events(node, setup, prepared.message, self.store), *notices(warnings), idempotency_key=key
        )
        record_use(
            self.store.database,
            name=agent.name,
            version=agent.version,
            source=agent.source,
            text=agent.text,
            run=node.id,
        )
        self._set_going(node, log, setup)
        await stored
        workspace, consent = setup.options.shell.workspace, self.assembler.workplaces.consent
        may_ask = setup.may_install and consent.standing(workspace, setup.confinement, Access.NETWORK) is None
        return Admitted(node.id, after_seq, warnings, may_ask_to_install=may_ask)

    def _set_going(self, node: RunNode, log: RunLog, setup: Setup) -> None:
        """It does not await, so the run's first state commits with its first events."""
        logger.info("%s starts in %s with %s", node.id, node.session.id, setup.configured.model)
        saved = SavedRun.of_run(setup, awaited=node.awaited)
        self.live_runs.add(node.id, saved.model_dump_json(exclude_unset=True))
        runner = self.scheduler.enlist(node, log, setup.settings)
        workflow = self.workflow(runner, setup)
        workflow.begin()
        self.scheduler.start(runner, workflow.work)

    def workflow(self, runner: Runner, setup: Setup) -> Workflow:
        return self.assembler.workflow(runner, setup, self)

    async def _first_message(
        self, user_input: UserInput, setup: Setup, shell: Shell, *, in_task: bool = False
    ) -> PreparedMessage:
        """The last step that can refuse a run, and so must free the name that is held for its worktree."""
        agents = () if in_task or setup.options.best_of else setup.catalogue.files
        try:
            prepared = await replace(user_input, reader=_reader(setup)).prepare(shell, agents)
            self.scheduler.require_open()
        except BlitzError:
            if setup.options.worktree:
                self.preparer.worktrees.abandon(setup.configured.checkout)
            raise
        return prepared

    def _sandbox_trouble(self, setup: Setup) -> list[str]:
        trouble = setup.confinement.trouble
        if trouble is None or trouble.cause in self._told:
            return []
        self._told.add(trouble.cause)
        return [f"There is no sandbox, so commands will ask: {trouble.cause}\n{trouble.remedy}"]


def _where_files_are(session: Session, shell: Shell) -> Shell:
    """A file that a message names is the one that the agent works on, and not the checkout's older copy."""
    there = as_seen_from(session.facts.checkout, shell)
    is_same_project = str(shell.workspace) == session.journal.records.session.workspace
    return there if is_same_project and there.directory.is_dir() else shell


def _reader(setup: Setup) -> ModelInfo | None:
    """The attempts of a best-of run each have a model of their own."""
    return None if setup.options.best_of else setup.model.info


def _as_follow_up(options: RunOptions, session: Session) -> RunOptions:
    """The next run of a conversation has the limits and the mode of the last, unless it is given others."""
    limits = Limits()
    for each in (session.facts.granted, options.limits):
        limits.MergeFrom(each)
    return replace(options, limits=limits, default_mode=Mode(session.facts.mode or options.default_mode))


def _refuse_if_followed(run: Run, session: Session) -> None:
    """A compaction is no obstacle, unless it may have withdrawn messages that the run had yet to read."""
    latest = session.journal.records.latest_run.id
    if run.id != latest and not (
        run.id == session.facts.last_at_work and run.turns and not run.unread_messages
    ):
        raise ConflictError(
            f"{run.id} can't go on, because {latest} has followed it in {session.id}. "
            f'To go on there: `blitz send {latest} "TEXT"`.'
        )


def _refuse_best_of(run: Run, verb: str) -> None:
    if run.best_of:
        raise ConflictError(
            f"{run.id} only compares attempts. You can {verb} one of them: `blitz tasks list {run.id}`."
        )


def _shell_within(session: Session, shell: Shell) -> Shell:
    """A session stays in its workspace, wherever the caller now is."""
    workspace = Path(session.journal.records.session.workspace)
    if shell.workspace == workspace:
        return shell
    if not workspace.is_dir():
        raise ConflictError(
            f"{workspace}, the workspace of {session.id}, is gone. Restore it, or start afresh."
        )
    directory = Path(session.facts.directory or workspace)
    return Shell(directory if directory.is_dir() else workspace, workspace, shell.env)
