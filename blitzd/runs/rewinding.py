"""Taking a session back to before one of its prompts, and taking that back in its turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from blitz.errors import BlitzError, ConflictError, UsageError
from blitz.text import some_of
from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Run
from blitz.v1.undo_service_pb2 import RewindSessionResponse
from blitz.words import UNDER_WAY, Rewind, Sender
from blitzd.core.events import body_of, make_event
from blitzd.sessions.conversation import Conversation, hidden_spans, is_hidden
from blitzd.sessions.sessions import Session, Sessions
from blitzd.undo.undoer import Undoer

_FILES_KEPT = "The user took back the later part of this conversation, and kept its changes to: {files}."


@dataclass(frozen=True)
class Rewinder:
    sessions: Sessions
    undoer: Undoer

    async def rewind(self, run_id: str, only: Rewind | None, env: Mapping[str, str]) -> RewindSessionResponse:
        queries = self.sessions.queries
        run = await queries.run(run_id)
        if run.id != run_id or not run.agent or run.parent:
            raise UsageError(f"{run_id} is no prompt of yours. See `blitz rewind {run.root or run.session}`.")
        if run.rewound and only is not Rewind.FILES:
            raise ConflictError(f"{run.id} has been rewound already. To get it back, add --back.")
        async with self.sessions.hold(run.session) as session:
            _require_idle(session)
            starts, step = (
                await self._starts(session),
                ev.SessionRewound(before=run.id, from_seq=session.journal.seq),
            )
        later = [session.journal.records.runs[name] for name, seq in starts.items() if seq >= starts[run.id]]
        changed = [
            each for each in reversed(later) if (each.changed_files or each.undoable) and not each.undone
        ]
        if only is not Rewind.FILES:
            step.to_seq = starts[run.id] - 1
        if only is not Rewind.CONVERSATION:
            step.undone.extend(each.id for each in changed)
        kept = [] if step.undone else sorted({path for each in changed for path in each.changed_files})
        response = await self._take(session, step, env, kept)
        response.prompt = run.prompt
        return response

    async def take_back(self, session_id: str, env: Mapping[str, str]) -> RewindSessionResponse:
        async with self.sessions.hold(session_id) as session:
            _require_idle(session)
            step, runs = ev.SessionRewound(from_seq=session.journal.seq), session.journal.records.runs
            rewinds = await self.sessions.queries.rewinds(session_id)
        # A fork's copy of a rewind is about runs that are not its own.
        last = rewinds[-1].session_rewound if rewinds else None
        if last is None or not runs.keys() >= {*last.hidden, *last.shown, *last.undone, *last.redone}:
            raise ConflictError(f"{session_id} has had no rewind to take back.")
        if last.HasField("to_seq"):
            step.to_seq = last.from_seq
        step.undone.extend(run for run in reversed(last.redone) if not runs[run].undone)
        step.redone.extend(run for run in reversed(last.undone) if runs[run].undone)
        return await self._take(session, step, env, [])

    async def _take(
        self, session: Session, step: ev.SessionRewound, env: Mapping[str, str], kept: Sequence[str]
    ) -> RewindSessionResponse:
        """The files first, since only they can refuse. `kept` are changed files that stay as they are."""
        response, reversed_so_far = RewindSessionResponse(session=session.id), list[Run]()
        try:
            for run in (session.journal.records.runs[name] for name in (*step.undone, *step.redone)):
                done = await self.undoer.undo(run, env, dry_run=False)
                reversed_so_far.append(run)
                response.files.extend({file.path for file in done.files}.difference(response.files))
                response.warnings.extend(set(done.warnings).difference(response.warnings))
            async with self.sessions.hold(session.id):
                _require_idle(session)
                await self._log(session, step, kept)
        except BlitzError:
            for run in reversed(reversed_so_far):
                await self.undoer.undo(run, env, dry_run=False)
            raise
        response.files.sort()
        response.rewound.CopyFrom(step)
        return response

    async def _log(self, session: Session, step: ev.SessionRewound, kept: Sequence[str]) -> None:
        journal, queries = session.journal, self.sessions.queries
        if step.HasField("to_seq"):
            starts, rewinds = await self._starts(session), await queries.rewinds(session.id)
            # Its span is left open, so that it also hides what is logged while the log is read.
            rewinds.append(make_event(step, session=session.id, run=None, seq=2**62))
            conversation, spans = Conversation(rewinds), hidden_spans(rewinds)
            async for event in queries.whole_log(session.id):
                conversation.apply(body_of(event), event)
            for name, seq in starts.items():
                if is_hidden(seq, spans) != journal.records.runs[name].rewound:
                    (step.hidden if is_hidden(seq, spans) else step.shown).append(name)
            conversation.reopen()
            session.go_on_with(conversation)
        with journal.transaction():
            journal.append(step)
            if kept:
                session.tell_model(
                    ev.MessageQueued(sender=Sender.BLITZ, text=_FILES_KEPT.format(files=some_of(kept)))
                )
        await journal.flush()

    async def _starts(self, session: Session) -> dict[str, int]:
        """Each of the session's own runs -> the seq of its first event."""
        await session.journal.flush()
        return {
            event.run: event.seq
            async for event in self.sessions.queries.whole_log(session.id)
            if event.HasField("run_created") and event.run in session.journal.records.runs
        }


def _require_idle(session: Session) -> None:
    landings = (
        run.landing.run for run in session.journal.records.runs.values() if run.landing.state in UNDER_WAY
    )
    if live := next(filter(None, [session.live_run, *session.tasks.live, *landings]), None):
        raise ConflictError(f"{live} is live in {session.id}. Stop it first: `blitz stop {live}`.")
