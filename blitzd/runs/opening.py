"""The events with which a run starts or resumes."""

from collections.abc import Iterable, Sequence

from blitz.text import sendable
from blitz.v1.events_pb2 import MessageQueued, MessagesWithdrawn, Notice, RunCreated
from blitz.v1.types_pb2 import Run
from blitz.words import Level, Mode, Sender, State
from blitzd.agent.prompt import mode_reminder
from blitzd.core.events import Body
from blitzd.runs.posts import Post
from blitzd.runs.sessions import Session
from blitzd.runs.setup import Setup
from blitzd.store.log import Store
from blitzd.store.notes import Notes
from blitzd.tools.dialogue import ExitPlanMode
from blitzd.tools.mcp import without_servers
from blitzd.tools.memory import MEMORY, digest

_STOPPED = "The user stopped the work above. Don't go on with it unless their next message asks you to."


def opening_events(post: Post, setup: Setup, message: MessageQueued, store: Store) -> list[Body]:
    session, records = post.session, post.session.journal.records
    bodies = [*([] if post.id in records.runs else _creation(post, setup, message)), setup.configured]
    mode = Mode(setup.mode.permission_mode)
    if mode != (session.memory.chosen.permission_mode if setup.mode.chosen else records.permission_mode):
        bodies.append(setup.mode)
    if setup.system != without_servers(session.transcript.system):
        bodies.append(setup.system)
    if setup.order.compact:
        return bodies
    bodies += [message, *_recollection(post, setup, store)]
    if reminder := mode_reminder(session.memory.last_mode, mode, can_leave=ExitPlanMode in setup.tools):
        bodies.append(MessageQueued(sender=Sender.BLITZ, text=reminder))
    return bodies


def notices(warnings: Sequence[str]) -> list[Notice]:
    return [Notice(level=Level.WARNING, text=sendable(warning)) for warning in warnings]


def crowding(post: Post, setup: Setup, live: Iterable[Run]) -> list[str]:
    """A warning if another run may be writing in the same checkout."""
    order = setup.order
    if (
        post.parent
        or order.best_of
        or order.compact
        or order.after
        or setup.mode.permission_mode == Mode.PLAN
    ):
        return []
    folder = setup.configured.checkout.path or post.session.journal.records.session.workspace
    others = [
        r.id
        for r in live
        if (r.worktree or r.workspace) == folder
        and r.permission_mode != Mode.PLAN
        and not (r.parent or r.best_of)
    ]
    return [
        f"{other} is also at work in this checkout, and the two may spoil each other's edits. "
        f"To keep them apart, use --worktree, or --after {other}."
        for other in others[-1:]
    ]


def _creation(post: Post, setup: Setup, message: MessageQueued) -> list[Body]:
    created = RunCreated(
        prompt=message.text,
        directory=str(setup.order.shell.directory),
        after=setup.order.after,
        compact=setup.order.compact,
        best_of=setup.order.best_of or None,
        worker=setup.order.worker,
    )
    if post.parent:
        created.parent, created.root = post.parent.id, post.root.id
    return [created, *_after_early_end(post.session)]


def _recollection(post: Post, setup: Setup, store: Store) -> list[Body]:
    """The digest of notes, for a new run whose model has been told nothing yet."""
    records = post.session.journal.records
    is_first = post.id not in records.runs and not post.session.transcript.context.entries
    if not is_first or not any(tool in MEMORY for tool in setup.tools):
        return []
    text = digest(Notes.of(store, records.session.workspace))
    return [MessageQueued(sender=Sender.BLITZ, text=text)] if text else []


def _after_early_end(session: Session) -> list[Body]:
    """What keeps a new run from taking up a prompt that the user stopped, or that never got to start."""
    memory = session.memory
    stopped = memory.last_state == State.STOPPED
    if not stopped and not (memory.last_state == State.FAILED and not memory.has_replied):
        return []
    unread = [seq for seq, message in session.transcript.undelivered.items() if message.sender != Sender.TASK]
    withdrawn = [MessagesWithdrawn(messages=unread)] if unread else []
    told = (
        [MessageQueued(sender=Sender.BLITZ, text=_STOPPED)]
        if stopped and session.transcript.context.entries
        else []
    )
    return [*withdrawn, *told]
