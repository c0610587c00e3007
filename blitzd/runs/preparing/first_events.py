"""The events with which a run starts or resumes."""

from collections.abc import Iterable, Sequence

from blitz.text import sendable
from blitz.v1.events_pb2 import MessageQueued, MessagesWithdrawn, Notice, RunCreated
from blitz.v1.types_pb2 import Run
from blitz.words import Level, Mode, Sender, State
from blitzd.agent.prompt import mode_reminder
from blitzd.core.events import Body
from blitzd.runs.preparing.setup import Setup
from blitzd.runs.sessions import Session
from blitzd.runs.tree import RunNode
from blitzd.store.notes import Notes
from blitzd.store.store import Store
from blitzd.tools.dialogue import ExitPlanMode
from blitzd.tools.mcp import without_servers
from blitzd.tools.memory import MEMORY, notes_summary

_STOPPED = "The user stopped the work above. Don't go on with it unless their next message asks you to."


def first_events(node: RunNode, setup: Setup, message: MessageQueued, store: Store) -> list[Body]:
    session, records = node.session, node.session.journal.records
    bodies = [*([] if node.id in records.runs else _creation(node, setup, message)), setup.configured]
    mode = Mode(setup.mode.permission_mode)
    if mode != (session.facts.chosen.permission_mode if setup.mode.chosen else records.permission_mode):
        bodies.append(setup.mode)
    if setup.system != without_servers(session.transcript.system):
        bodies.append(setup.system)
    if setup.check_choice:
        bodies.append(Notice(level=Level.INFO, text=sendable(setup.check_choice), topic="check"))
    if setup.options.compact:
        return bodies
    bodies += [message, *_notes_digest(node, setup, store)]
    if reminder := mode_reminder(session.facts.last_mode, mode, can_leave=ExitPlanMode in setup.tools):
        bodies.append(MessageQueued(sender=Sender.BLITZ, text=reminder))
    return bodies


def notices(warnings: Sequence[str]) -> list[Notice]:
    return [Notice(level=Level.WARNING, text=sendable(warning)) for warning in warnings]


def crowding_warnings(node: RunNode, setup: Setup, live: Iterable[Run]) -> list[str]:
    """A warning if another run may be writing in the same checkout."""
    options = setup.options
    if (
        node.parent
        or options.best_of
        or options.compact
        or options.after
        or setup.mode.permission_mode == Mode.PLAN
    ):
        return []
    folder = setup.configured.checkout.path or node.session.journal.records.session.workspace
    others = [
        r.id
        for r in live
        if (r.worktree or r.workspace) == folder
        and r.permission_mode != Mode.PLAN
        and not (r.parent or r.best_of)
    ]
    if not others:
        return []
    return [
        f"{others[-1]} is also at work in this checkout, and the two may spoil each other's edits. "
        f"To keep them apart, use --worktree, or --after {others[-1]}."
    ]


def _creation(node: RunNode, setup: Setup, message: MessageQueued) -> list[Body]:
    created = RunCreated(
        prompt=message.text,
        directory=str(setup.options.shell.directory),
        after=setup.options.after,
        compact=setup.options.compact,
        best_of=setup.options.best_of or None,
        worker=setup.options.worker,
    )
    if node.parent:
        created.parent, created.root = node.parent.id, node.root.id
    return [created, *_after_early_end(node.session)]


def _notes_digest(node: RunNode, setup: Setup, store: Store) -> list[Body]:
    """The digest of notes, for a new run whose model has been told nothing yet."""
    records = node.session.journal.records
    is_first = node.id not in records.runs and not node.session.transcript.context.entries
    if not is_first or not any(tool in MEMORY for tool in setup.tools):
        return []
    text = notes_summary(Notes.of(store, records.session.workspace))
    return [MessageQueued(sender=Sender.BLITZ, text=text)] if text else []


def _after_early_end(session: Session) -> list[Body]:
    """What keeps a new run from taking up a prompt that the user stopped, or that never got to start."""
    facts = session.facts
    stopped = facts.last_state == State.STOPPED
    if not stopped and not (facts.last_state == State.FAILED and not facts.has_replied):
        return []
    unread = [seq for seq, message in session.transcript.undelivered.items() if message.sender != Sender.TASK]
    withdrawn = [MessagesWithdrawn(messages=unread)] if unread else []
    told = (
        [MessageQueued(sender=Sender.BLITZ, text=_STOPPED)]
        if stopped and session.transcript.context.entries
        else []
    )
    return [*withdrawn, *told]
