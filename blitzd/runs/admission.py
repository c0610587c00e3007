"""Admitting runs. A prompt, a message, a resume and a task each become a spec, and then take one path."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.errors import BlitzError, ConflictError, UsageError
from blitz.text import slash_command
from blitz.v1.events_pb2 import MessageQueued, SessionCreated
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Run
from blitz.words import Mode, Sender, State
from blitzd.agent.answers import checked_schema
from blitzd.agent.compaction import check_fit
from blitzd.core.caller import Caller
from blitzd.core.errors import missing_extra
from blitzd.forges.api import TOKENS
from blitzd.library.invocations import Expansion, expand
from blitzd.library.templates import command_text
from blitzd.runs import spec as specs
from blitzd.runs.config import Preparer, RunConfig, as_seen_from
from blitzd.runs.first_events import first_events, notices
from blitzd.runs.lifecycle import Drivers, Kind, LiveRun
from blitzd.runs.messages import PreparedMessage, UserInput
from blitzd.runs.saved import SavedRun
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.spec import Inherited
from blitzd.runs.tree import RunNode, find_if_kept, find_node, inherited_to_go_on, is_capped
from blitzd.sessions.sessions import Session, Sessions
from blitzd.store.store import Store
from blitzd.store.tables import record_agent_use

logger = logging.getLogger(__name__)

_RESUMED = MessageQueued(sender=Sender.BLITZ, text="The run ended early and has now been resumed. Carry on.")
_CROWDED = (
    "{other} is also at work in this checkout, and the two may spoil each other's edits. "
    "To keep them apart, use --worktree, or --after {other}."
)


@dataclass(frozen=True)
class Submission:
    """A request for a run."""

    spec: RunSpec
    caller: Caller
    prompt: UserInput | PreparedMessage = field(default_factory=lambda: PreparedMessage(_RESUMED))
    """Only in what a person has just written does an @ name a file or an agent."""
    key: str = ""
    """An idempotency key, which is stored with the first event."""


@dataclass(frozen=True)
class Admitted:
    run: str
    after_seq: int
    warnings: Sequence[str] = ()
    started: bool = True
    """False if a message steered a live run."""
    may_ask_to_install: bool = False


@dataclass(frozen=True)
class Admission:
    store: Store
    sessions: Sessions
    scheduler: Scheduler
    preparer: Preparer
    drivers: Drivers
    _told: set[str] = field(default_factory=set)
    """The causes of a missing sandbox that a run has warned of."""

    async def start(self, asked: Submission, name: str | None = None) -> Admitted:
        """A run in a new session."""
        batch = await find_if_kept(asked.spec.batch, self.sessions)
        subject = await find_if_kept(asked.spec.landing.run, self.sessions)

        def create(kind: Kind) -> RunNode:
            session = self.sessions.create(SessionCreated(workspace=str(asked.caller.workspace), name=name))
            return RunNode(session, self.store.new_id(kind.id_prefix), batch=batch, subject=subject)

        return await self._admit(asked, Inherited(capped=is_capped(batch)), create)

    async def try_out(self, asked: Submission, *, capped: bool) -> RunConfig:
        """Raise as `start` would for a prompt in a worktree, and start nothing."""
        await self.expand(asked.prompt.text, asked.caller)
        config = await self.preparer.prepare(
            asked.spec, asked.caller, asked.prompt.whole, Inherited(capped=capped)
        )
        self.preparer.worktrees.abandon(config.configured.checkout)
        return config

    async def expand(self, text: str, caller: Caller) -> Expansion | None:
        """What a prompt that starts with /NAME stands for. Raises UsageError."""
        if not slash_command(text):
            return None
        return await asyncio.to_thread(lambda: expand(text, self.preparer.library.read(caller)))

    async def start_in(self, session_id: str, asked: Submission) -> Admitted:
        async with self.sessions.hold(session_id) as session:
            await self._require_idle(session)
            return await self._next_run(session, asked, follows=asked.spec.interactive or asked.spec.compact)

    async def send(self, session_id: str, asked: Submission) -> Admitted:
        """Steer the session's live run, or else start its next."""
        async with self.sessions.hold(session_id) as session:
            if steered := await self._steer(session, asked):
                return steered
            await self._require_idle(session)
            return await self._next_run(session, asked, follows=True)

    async def resume(self, run_id: str, asked: Submission) -> Admitted:
        return await self._resume(await find_node(run_id, self.sessions), asked)

    async def revise(self, run_id: str, asked: Submission) -> Admitted:
        """Resume an ended run with a message, even a done one. It gets only what its limits have left."""
        node = await find_node(run_id, self.sessions)
        async with self.sessions.hold(node.session.id) as session:
            await self._require_idle(session)
            spec = specs.for_revision(node.spec, node.run)
            return await self._admit(
                replace(asked, spec=spec), inherited_to_go_on(node), lambda _: node, session
            )

    async def start_task(self, parent: RunNode, origin: str, asked: Submission, inherited: Inherited) -> str:
        """Returns the task's id. `origin` is as in TaskStarted."""

        def create(_: Kind) -> RunNode:
            created = SessionCreated(
                workspace=parent.run.workspace, parent=parent.session.id, mandate=inherited.mandate
            )
            return RunNode(self.sessions.create(created), self.store.new_id("task"), parent, origin)

        async with self.scheduler.parking_if_closed():
            return (await self._admit(asked, inherited, create)).run

    async def resume_task(self, parent: RunNode, origin: str, asked: Submission, task: str) -> None:
        session = (await find_node(task, self.sessions)).session
        async with self.scheduler.parking_if_closed():
            await self._resume(RunNode(session, task, parent, origin), asked)

    async def _next_run(self, session: Session, asked: Submission, *, follows: bool) -> Admitted:
        last = session.journal.records.latest_run
        has_worktree = session.config.checkout or asked.spec.HasField("worktree")
        kind = self.drivers[last.kind].kind if last.id else None
        # After a best-of with no winner, the run would work in the user's own checkout.
        if kind and ((kind.only_delegates and not has_worktree) or not session.config.configured.agent):
            kind.require_steerable(last.id)
        spec = specs.for_follow_up(asked.spec, session.config, session.progress) if follows else asked.spec
        # What goes on in a task's session stays in its tree, under its caps.
        parent = await find_node(last.parent, self.sessions) if last.parent else None
        return await self._admit(
            replace(asked, spec=spec),
            Inherited.of(session.config, capped=is_capped(parent)),
            lambda kind: RunNode(session, self.store.new_id("task" if parent else kind.id_prefix), parent),
            session,
        )

    async def _resume(self, node: RunNode, asked: Submission) -> Admitted:
        async with self.sessions.hold(node.session.id) as session:
            await self._require_idle(session)
            run = node.run
            _require_resumable(run, session)
            is_live = await self.store.queries.is_live(run.after)
            spec = specs.for_resume(
                node.spec, asked.spec, run, session.progress.granted, after_is_live=is_live
            )
            return await self._admit(
                replace(asked, spec=spec), inherited_to_go_on(node), lambda _: node, session
            )

    async def _admit(
        self,
        asked: Submission,
        inherited: Inherited,
        place: Callable[[Kind], RunNode],
        session: Session | None = None,
    ) -> Admitted:
        """The one path. All that can refuse the run comes first, so a refused run leaves nothing behind.

        `place` gives the run its id and its session.
        """
        spec, prompt = deepcopy(asked.spec), asked.prompt
        caller = caller_within(session, asked.caller) if session else asked.caller
        spec.directory = str(caller.directory)
        expansion = await self._read_asked(spec, asked, caller, is_task=inherited.mandate.depth > 0)
        driver = self.drivers[spec.kind] if spec.kind else self.drivers.choose(spec, prompt.whole)
        spec.kind, kind = driver.kind.name, driver.kind

        if spec.HasField("json_schema"):
            if kind.only_delegates or not kind.queues_prompt:
                raise UsageError("--json-schema is for one agent's answer, so not for --best-of or @AGENT.")
            spec.json_schema = await asyncio.to_thread(checked_schema, spec.json_schema)
        if spec.land and not spec.land_on:
            spec.land_on = await self.preparer.worktrees.landing_branch(caller, spec.worktree.base)

        config = None
        if kind.uses_agent:
            text = "" if inherited.continues else prompt.whole
            config = await self.preparer.prepare(
                spec, caller, text, inherited, only_delegates=kind.only_delegates
            )
        elif spec.HasField("worktree") or spec.HasField("check"):
            raise UsageError(f"this is a run of the kind {kind.name}, which takes no worktree and no check.")
        reader = config.model.info if config and not kind.only_delegates else None
        try:
            if expansion and reader:
                check_fit(expansion.text, reader)
            settings = config.settings if config else await self.preparer.settings(caller)
            if isinstance(prompt, UserInput):
                agent = None if kind.only_delegates else spec.delegate_to or None
                prompt = await prompt.prepare(_where_files_are(session, asked.caller), reader, agent)
            self.scheduler.require_open()
        except BlitzError:
            if config and config.has_new_worktree:
                self.preparer.worktrees.abandon(config.configured.checkout)
            raise

        with self.store.database.transaction():
            node, prompt = place(kind), prompt.invoking(expansion).for_model(reader)
            warnings = [*self._warnings(node, spec, kind, config), *prompt.warnings]
            events = [*first_events(node, spec, kind, config, prompt.message, self.store), *notices(warnings)]
            after_seq, run = (
                node.session.journal.seq,
                self.scheduler.enlist(node, spec, driver, caller, settings),
            )
            run.prepared = config
            stored = run.log.append(*events, idempotency_key=asked.key)
            self._launch(run)
        await stored
        return Admitted(
            run.id, after_seq, warnings, may_ask_to_install=bool(config and config.may_ask_to_install)
        )

    async def _read_asked(
        self, spec: RunSpec, asked: Submission, caller: Caller, *, is_task: bool
    ) -> Expansion | None:
        """Add to `spec` the agent or /command that the prompt names, and make its folders real paths."""
        prompt, is_typed = asked.prompt, isinstance(asked.prompt, UserInput)
        if isinstance(prompt, UserInput) and not is_task:
            addressed = await asyncio.to_thread(
                prompt.addressed, lambda: self.preparer.library.read(caller).files
            )
            spec.MergeFrom(RunSpec(delegate_to=addressed))
        if spec.choices.add_dirs and not is_task:
            spec.choices.add_dirs[:] = await self.preparer.checked_folders(
                spec.choices.add_dirs, asked.caller
            )
        # What a model wrote for a task is never a command.
        expansion = (
            await self.expand(prompt.text, caller) if (is_typed or spec.worker) and not spec.compact else None
        )
        if expansion and expansion.model:
            spec.command_model = expansion.model
        return expansion

    def _launch(self, run: LiveRun) -> None:
        logger.info("%s starts in %s with %s", run.id, run.session.id, run.record.model or run.spec.kind)
        if config := run.prepared:
            agent = config.agent
            record_agent_use(
                self.store.database,
                name=agent.name,
                version=agent.version,
                source=agent.source,
                text=agent.text,
                run=run.id,
            )
        saved = SavedRun.of(
            run.caller, run.settings, run.prepared, TOKENS if run.spec.HasField("follow") else ()
        )
        self.store.live_runs.add(run.id, saved.model_dump_json(exclude_unset=True))
        run.join_queue()
        self.scheduler.start(run)

    async def _steer(self, session: Session, asked: Submission) -> Admitted | None:
        """None if no run of the session can read the message any more."""
        if not (run := self.scheduler.run_in(session)):
            return None
        reader, prompt = run.prepared.model.info if run.prepared else None, asked.prompt
        if isinstance(prompt, UserInput):
            expansion = await self.expand(prompt.text, caller_within(session, asked.caller))
            prompt = (await prompt.prepare(_where_files_are(session, asked.caller), reader)).invoking(
                expansion
            )
        if run.ending:
            return None
        run.driver.kind.require_steerable(run.id)
        if reader:
            check_fit(prompt.whole + command_text(prompt.message.invocation.parts), reader)
        prompt, after_seq = prompt.for_model(reader), session.journal.seq
        await run.log.append(prompt.message, *notices(prompt.warnings), idempotency_key=asked.key)
        return Admitted(run.id, after_seq, prompt.warnings, started=False)

    async def _require_idle(self, session: Session) -> None:
        self.scheduler.require_open()
        if run := self.scheduler.run_in(session):
            if not run.ending:
                raise ConflictError(
                    f'{run.id} is still live in {session.id}. Steer it: `blitz send {run.id} "TEXT"`.'
                )
            await run.ended()

    def _warnings(self, node: RunNode, spec: RunSpec, kind: Kind, config: RunConfig | None) -> list[str]:
        if config is None:
            return []
        warnings, trouble = list(config.warnings), config.policy.trouble
        if config.settings.blitz.notify_urls and not node.parent and (missing := missing_extra("notify")):
            warnings.append(f"Nothing is sent to blitz.notify_urls, since {missing}")
        if trouble and trouble.cause not in self._told:
            self._told.add(trouble.cause)
            warnings.append(f"There is no sandbox, so commands will ask: {trouble.cause}\n{trouble.remedy}")
        if _may_edit(node, kind, config.mode.permission_mode) and not spec.after:
            folder = config.configured.checkout.path or str(config.caller.workspace)
            others = [
                run.id
                for run in self.scheduler
                if (run.record.worktree or run.record.workspace) == folder
                and _may_edit(run.node, run.driver.kind, run.record.permission_mode)
            ]
            warnings += [_CROWDED.format(other=other) for other in others[-1:]]
        return warnings


def _may_edit(node: RunNode, kind: Kind, mode: str) -> bool:
    """A task's edits count as its parent's."""
    return kind.queues_prompt and not kind.only_delegates and not node.parent and mode != Mode.PLAN


def caller_within(session: Session, caller: Caller) -> Caller:
    """A session stays in its workspace, wherever the caller now is."""
    workspace = Path(session.journal.records.session.workspace)
    if caller.workspace == workspace:
        return caller
    if not workspace.is_dir():
        raise ConflictError(
            f"{workspace}, the workspace of {session.id}, is gone. Restore it, or start afresh."
        )
    directory = Path(session.progress.latest.directory or workspace)
    return Caller(directory if directory.is_dir() else workspace, workspace, caller.env)


def _where_files_are(session: Session | None, caller: Caller) -> Caller:
    """A file that a message names is the worktree's, and not the checkout's older copy."""
    if session is None or str(caller.workspace) != session.journal.records.session.workspace:
        return caller
    there = as_seen_from(session.config.checkout, caller)
    return there if there.directory.is_dir() else caller


def _require_resumable(run: Run, session: Session) -> None:
    latest = session.journal.records.latest_run.id
    if run.rewound:
        raise ConflictError(f"{run.id} has been rewound. To get it back: `blitz rewind {run.id} --back`.")
    # A later compaction is no obstacle, unless it may have withdrawn messages that the run had yet to read.
    only_compacted = run.id == session.progress.last_prompted and run.turns and not run.unread_messages
    if run.id != latest and not only_compacted:
        raise ConflictError(
            f"{run.id} can't go on, because {latest} has followed it in {session.id}. "
            f'To go on there: `blitz send {latest} "TEXT"`.'
        )
    if run.state == State.DONE:
        raise ConflictError(f'{run.id} is done. To ask for more: `blitz send {run.id} "TEXT"`.')
