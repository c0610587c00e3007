"""The ways in which work enters a session: a new prompt, a message, a resume, a delegation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.errors import ConflictError
from blitz.v1.events_pb2 import MessageQueued, SessionCreated
from blitz.v1.types_pb2 import Choices, Limits, Run
from blitz.words import Mode, Reason, Sender, State
from blitzd.agent.compaction import check_fit
from blitzd.core.model import ModelInfo
from blitzd.runs.letters import Letter, Writing
from blitzd.runs.limits import resumed_limits
from blitzd.runs.opening import crowding, notices, opening_events
from blitzd.runs.orders import Order
from blitzd.runs.posts import Post, find_post, is_capped
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.sessions import Session, Sessions
from blitzd.runs.setup import Preparer, Setup, as_seen_from
from blitzd.store.agent_versions import record_use
from blitzd.store.log import Store
from blitzd.system.workspace import Shell

_RESUMED = MessageQueued(sender=Sender.BLITZ, text="The run ended early and has now been resumed. Carry on.")


@dataclass(frozen=True)
class Admitted:
    run: str
    after_seq: int
    warnings: Sequence[str] = ()
    started: bool = True


@dataclass(frozen=True)
class Admission:
    """A `key` is an idempotency key, and is stored with the first event of its change."""

    store: Store
    sessions: Sessions
    scheduler: Scheduler
    preparer: Preparer
    _told: set[str] = field(default_factory=set)
    """Why there is no sandbox, for each cause that has been said once."""

    async def start_session(
        self, order: Order, writing: Writing, key: str, name: str | None = None
    ) -> Admitted:
        setup = await self.preparer.prepare(order, writing.whole, Choices())
        writing = replace(writing, reader=_reader(setup))
        letter = await writing.letter(order.shell, () if order.best_of else setup.catalogue.files)
        self.scheduler.require_open()
        session = self.sessions.create(SessionCreated(workspace=str(order.shell.workspace), name=name))
        return await self._launch(Post(session, self.store.new_id("run")), setup, letter, key)

    async def start(self, session_id: str, order: Order, writing: Writing, key: str) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            await self._require_idle(session)
            if order.interactive or order.compact:
                order = _as_follow_up(order, session)
            return await self._start_in(session, order, writing, key)

    async def send(self, session_id: str, order: Order, writing: Writing, key: str) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            reader = live.model if (live := self.scheduler.runner_in(session)) else None
            shell = _where_files_are(session, order.shell)
            letter = await replace(writing, reader=reader).letter(shell) if session.live_run else None
            if letter and (runner := self.scheduler.runner_in(session)) and not runner.ending:
                _refuse_best_of(runner.post.run, "steer")
                if runner.model:
                    check_fit(letter.message.text, runner.model)
                    letter = letter.for_model(runner.model)
                after_seq = session.journal.seq
                await runner.log.append(letter.message, *notices(letter.warnings), idempotency_key=key)
                return Admitted(runner.log.id, after_seq, letter.warnings, started=False)
            await self._require_idle(session)
            return await self._start_in(session, _as_follow_up(order, session), writing, key)

    async def resume(self, run_id: str, order: Order, key: str) -> Admitted:
        post = await find_post(run_id, self.store.queries, self.sessions)
        async with self.sessions.hold(post.session.id) as session:
            await self._require_idle(session)
            run = post.run
            _refuse_if_followed(run, session)
            if run.state == State.DONE:
                raise ConflictError(f'{run_id} is done. To ask for more: `blitz send {run_id} "TEXT"`.')
            _refuse_best_of(run, "resume")
            if run.tasks and not run.turns:
                raise ConflictError(
                    f"{run_id} only passed its prompt on. To go on: `blitz resume {run.tasks[0]}`."
                )
            order = replace(
                order,
                limits=resumed_limits(run, order.limits, session.memory.granted),
                default_mode=Mode(run.permission_mode),
                after=await self._still_after(run),
                capped=is_capped(post.parent),
            )
            setup = await self.prepare_in(session, order, "")
            self.scheduler.require_open()
            return await self._launch(post, setup, Letter(_RESUMED), key)

    async def start_task(self, parent: Post, order: Order, message: MessageQueued, origin: str) -> str:
        setup = await self.preparer.prepare(order, message.text, Choices())
        await self.scheduler.until_open()
        created = SessionCreated(
            workspace=parent.run.workspace, parent=parent.session.id, mandate=order.mandate
        )
        post = Post(
            self.sessions.create(created), self.store.new_id("task"), parent, not order.background, origin
        )
        return (await self._launch(post, setup, Letter(message), "")).run

    async def _start_in(self, session: Session, order: Order, writing: Writing, key: str) -> Admitted:
        if not session.memory.checkout and order.worktree is None:
            # With no best attempt to go on from, the run would work in the user's own checkout.
            _refuse_best_of(session.journal.records.latest_run, "go on with")
        # What goes on in a task's session stays in its tree, under its caps.
        above = session.journal.records.latest_run.parent
        parent = await find_post(above, self.store.queries, self.sessions) if above else None
        setup = await self.prepare_in(session, replace(order, capped=is_capped(parent)), writing.whole)
        agents = () if parent or order.best_of else setup.catalogue.files
        shell = _where_files_are(session, order.shell)
        letter = await replace(writing, reader=_reader(setup)).letter(shell, agents)
        self.scheduler.require_open()
        return await self._launch(
            Post(session, self.store.new_id("task" if parent else "run"), parent), setup, letter, key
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

    async def prepare_in(self, session: Session, order: Order, prompt: str) -> Setup:
        last, memory = session.memory.configured, session.memory
        order = replace(
            order,
            shell=_shell_within(session, order.shell),
            default_model=last.model,
            mandate=memory.mandate,
            checkout=memory.checkout,
            check=order.check or memory.check,
        )
        return await self.preparer.prepare(order, prompt, memory.chosen, memory.chosen.agent or last.agent)

    async def _launch(self, post: Post, setup: Setup, letter: Letter, key: str) -> Admitted:
        letter = letter.for_model(reader) if (reader := _reader(setup)) else letter
        live = [runner.log.run for runner in self.scheduler]
        warnings = [
            *setup.warnings,
            *letter.warnings,
            *self._sandbox_trouble(setup),
            *crowding(post, setup, live),
        ]
        after_seq, agent = post.session.journal.seq, setup.agent
        log = self.scheduler.log_for(post, setup.order, setup.settings)
        stored = log.append(
            *opening_events(post, setup, letter.message, self.store), *notices(warnings), idempotency_key=key
        )
        record_use(
            self.store.database,
            name=agent.name,
            version=agent.version,
            source=agent.source,
            text=agent.text,
            run=post.id,
        )
        self.scheduler.launch(post, log, setup, self.start_task)
        await stored
        return Admitted(post.id, after_seq, warnings)

    def _sandbox_trouble(self, setup: Setup) -> list[str]:
        trouble = setup.confinement.trouble
        if trouble is None or trouble.cause in self._told:
            return []
        self._told.add(trouble.cause)
        return [f"There is no sandbox, so commands will ask: {trouble.cause}\n{trouble.remedy}"]


def _where_files_are(session: Session, shell: Shell) -> Shell:
    """A file that a message names is the one that the agent works on, and not the checkout's older copy."""
    there = as_seen_from(session.memory.checkout, shell)
    is_same_project = str(shell.workspace) == session.journal.records.session.workspace
    return there if is_same_project and there.directory.is_dir() else shell


def _reader(setup: Setup) -> ModelInfo | None:
    """The attempts of a contest each have a model of their own."""
    return None if setup.order.best_of else setup.model.info


def _as_follow_up(order: Order, session: Session) -> Order:
    """The next run of a conversation has the limits and the mode of the last, unless it is given others."""
    limits = Limits()
    for each in (session.memory.granted, order.limits):
        limits.MergeFrom(each)
    return replace(order, limits=limits, default_mode=Mode(session.memory.mode or order.default_mode))


def _refuse_if_followed(run: Run, session: Session) -> None:
    """A compaction is no obstacle, unless it may have withdrawn messages that the run had yet to read."""
    latest = session.journal.records.latest_run.id
    if run.id != latest and not (
        run.id == session.memory.last_at_work and run.turns and not run.unread_messages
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
    directory = Path(session.memory.directory or workspace)
    return Shell(directory if directory.is_dir() else workspace, workspace, shell.env)
