"""The events with which a run starts or resumes."""

from collections.abc import Sequence

from blitz.text import sendable
from blitz.v1.events_pb2 import (
    LandingChanged,
    MessageQueued,
    MessagesWithdrawn,
    Notice,
    RunConfigured,
    RunCreated,
    RunResumed,
)
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Landing
from blitz.words import LandingState, Level, Mode, Sender, State
from blitzd.agent.answers import schema_reminder
from blitzd.agent.prompt import mode_reminder
from blitzd.core.events import Body
from blitzd.runs.config import RunConfig
from blitzd.runs.lifecycle import Kind
from blitzd.runs.tree import RunNode
from blitzd.sessions.sessions import Session
from blitzd.store.notes import Notes
from blitzd.store.store import Store
from blitzd.tools.dialogue import ExitPlanMode
from blitzd.tools.mcp import without_servers
from blitzd.tools.memory import MEMORY, notes_summary

_STOPPED = "The user stopped the work above. Don't go on with it unless their next message asks you to."


def first_events(
    node: RunNode, spec: RunSpec, kind: Kind, config: RunConfig | None, message: MessageQueued, store: Store
) -> list[Body]:
    session, records = node.session, node.session.journal.records
    bodies: list[Body] = (
        [RunResumed(spec=spec)] if node.id in records.runs else _creation(node, spec, message)
    )
    if spec.HasField("landing"):
        queued = Landing(state=LandingState.QUEUED, target=spec.landing.target, run=node.id)
        bodies.append(LandingChanged(landing=queued))
    elif spec.land and node.id not in records.runs:
        bodies.append(LandingChanged(landing=Landing(state=LandingState.PLANNED, target=spec.land_on)))
    if config is None:
        return [*bodies, RunConfigured(limits=spec.limits, background=spec.background)]
    bodies.append(config.configured)
    mode = Mode(config.mode.permission_mode)
    if mode != (session.config.chosen.permission_mode if config.mode.chosen else records.permission_mode):
        bodies.append(config.mode)
    if config.system != without_servers(session.transcript.system):
        bodies.append(config.system)
    if config.check_choice:
        bodies.append(Notice(level=Level.INFO, text=sendable(config.check_choice), topic="check"))
    if not kind.queues_prompt:
        return bodies
    bodies += [message, *_notes_digest(node, config, store)]
    if spec.json_schema:
        bodies.append(MessageQueued(sender=Sender.BLITZ, text=schema_reminder(spec.json_schema)))
    if reminder := mode_reminder(
        session.conversation.last_mode, mode, can_leave=ExitPlanMode in config.tools
    ):
        bodies.append(MessageQueued(sender=Sender.BLITZ, text=reminder))
    return bodies


def notices(warnings: Sequence[str]) -> list[Notice]:
    return [Notice(level=Level.WARNING, text=sendable(warning)) for warning in warnings]


def _creation(node: RunNode, spec: RunSpec, message: MessageQueued) -> list[Body]:
    created = RunCreated(
        prompt=message.text,
        spec=spec,
        directory=spec.directory,
        after=spec.after or None,
        compact=spec.compact,
        best_of=spec.best_of or None,
        worker=spec.worker or None,
    )
    if node.parent:
        created.parent, created.root = node.parent.id, node.root.id
    return [created, *_after_early_end(node.session)]


def _notes_digest(node: RunNode, config: RunConfig, store: Store) -> list[Body]:
    """The digest of notes, for a new run whose model has been told nothing yet."""
    records = node.session.journal.records
    is_first = node.id not in records.runs and not node.session.transcript.context.entries
    if not is_first or not any(tool in MEMORY for tool in config.tools):
        return []
    text = notes_summary(Notes.of(store, records.session.workspace))
    return [MessageQueued(sender=Sender.BLITZ, text=text)] if text else []


def _after_early_end(session: Session) -> list[Body]:
    """What keeps a new run from taking up a prompt that the user stopped, or that never got to start."""
    progress = session.progress
    stopped = progress.last_state == State.STOPPED
    if not stopped and not (progress.last_state == State.FAILED and not progress.has_replied):
        return []
    unread = [seq for seq, message in session.transcript.undelivered.items() if message.sender != Sender.TASK]
    withdrawn = [MessagesWithdrawn(messages=unread)] if unread else []
    told = (
        [MessageQueued(sender=Sender.BLITZ, text=_STOPPED)]
        if stopped and session.transcript.context.entries
        else []
    )
    return [*withdrawn, *told]
