"""A session's choices: changing them, and seeing what they come to."""

from dataclasses import dataclass

from blitz.errors import ConflictError
from blitz.v1.events_pb2 import ChoicesChanged, MessageQueued, ModeChanged, SessionCreated
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.session_service_pb2 import HeldTool, Outlook
from blitz.v1.types_pb2 import Choices
from blitz.words import Mode, Sender
from blitzd.agent.compaction import input_budget
from blitzd.agent.prompt import mode_reminder
from blitzd.agent.transcript import Context, preamble_size
from blitzd.core.caller import Caller
from blitzd.core.events import Body
from blitzd.runs.admission import caller_within
from blitzd.runs.config import Preparer, RunConfig
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.spec import Inherited
from blitzd.sessions.sessions import Session, Sessions
from blitzd.store.journal import RunLog
from blitzd.tools.dialogue import ExitPlanMode


@dataclass(frozen=True)
class SessionChoices:
    """Choices are checked by preparing a run with them, so none is kept that a prompt would refuse."""

    sessions: Sessions
    scheduler: Scheduler
    preparer: Preparer

    async def outlook(self, session_id: str | None, caller: Caller, choices: Choices) -> Outlook:
        if session_id is None:
            return _outlook(await self._prepare_new(caller, choices))
        async with self.sessions.hold(session_id) as session:
            return _outlook(await self._prepare(session, caller, choices), session.transcript.context)

    async def create(self, caller: Caller, name: str | None, choices: Choices, key: str) -> str:
        bodies: list[Body] = []
        choices.add_dirs[:] = await self.preparer.checked_folders(choices.add_dirs, caller)
        if choices.ListFields():
            bodies = _changes(choices, await self._prepare_new(caller, choices))
        async with self.sessions.free_name(name):
            session = self.sessions.create(
                SessionCreated(workspace=str(caller.workspace), name=name), key, *bodies
            )
            await session.journal.flush()
        return session.id

    async def configure(self, session_id: str, caller: Caller, choices: Choices, key: str) -> Outlook:
        choices.add_dirs[:] = await self.preparer.checked_folders(choices.add_dirs, caller)
        async with self.sessions.hold(session_id) as session:
            config = await self._prepare(session, caller, choices)
            bodies, mode = _changes(choices, config), Mode(config.mode.permission_mode)
            live = [run for run in self.scheduler if not run.ending]
            own = next((run.log for run in live if run.node.session is session), None)
            tasks = [r.log for r in live if any(above.session is session for above in r.node.ancestors())]
            if (own or tasks) and (choices.ask or choices.deny or choices.sandbox):
                raise ConflictError("live work would not be held to that. Wait for it or stop it first.")
            if choices.permission_mode and own:
                bodies += _reminder(own, mode, can_leave=ExitPlanMode in config.tools)
            if choices.permission_mode and Mode(session.config.mode or mode).is_looser_than(mode):
                _tighten(tasks, mode)
            await (own or session.journal).append(*bodies, idempotency_key=key)
            return _outlook(config, session.transcript.context)

    async def _prepare_new(self, caller: Caller, choices: Choices) -> RunConfig:
        return await self.preparer.prepare(
            RunSpec(choices=choices, interactive=True), caller, "", Inherited()
        )

    async def _prepare(self, session: Session, caller: Caller, choices: Choices) -> RunConfig:
        spec = RunSpec(choices=choices, default_mode=session.config.mode)
        return await self.preparer.prepare(
            spec, caller_within(session, caller), "", Inherited.of(session.config)
        )


def _tighten(tasks: list[RunLog], mode: Mode) -> None:
    for task in tasks:
        if Mode(task.run.permission_mode).is_looser_than(mode):
            task.append(
                ModeChanged(permission_mode=mode, chosen=True), *_reminder(task, mode, can_leave=False)
            )


def _reminder(log: RunLog, mode: Mode, *, can_leave: bool) -> list[Body]:
    before = log.run.permission_mode
    text = mode_reminder(before, mode, can_leave=can_leave) if mode != before else None
    return [MessageQueued(sender=Sender.BLITZ, text=text)] if text else []


def _changes(asked: Choices, config: RunConfig) -> list[Body]:
    """The events that record these choices, with the model's name and the mode as they were resolved."""
    kept = Choices(**{field.name: value for field, value in asked.ListFields()})
    kept.ClearField("permission_mode")
    if kept.model:
        kept.model = config.configured.chosen.model
    bodies: list[Body] = [ChoicesChanged(choices=kept)] if kept.ListFields() else []
    if asked.permission_mode:
        bodies.append(ModeChanged(permission_mode=config.mode.permission_mode, chosen=True))
    return bodies


def _outlook(config: RunConfig, context: Context | None = None) -> Outlook:
    context, configured = context or Context(), config.configured
    return Outlook(
        agent=config.agent.name,
        model=configured.model,
        permission_mode=config.mode.permission_mode,
        agency=config.agency,
        effort=configured.chosen.effort or None,
        sandbox=configured.sandbox,
        workspace=str(config.caller.workspace),
        worktree=configured.checkout.path or None,
        context_tokens=context.tokens_at(context.size - context.preamble_size + preamble_size(config.system)),
        context_budget=input_budget(config.model.info),
        tools=[
            HeldTool(name=spec.name, description=spec.description, in_plan_mode=tool.in_plan_mode)
            for tool, spec in zip(config.tools, config.system.tools, strict=True)
        ],
        warnings=config.warnings,
    )
