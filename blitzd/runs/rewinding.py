"""Taking a session back to before one of its prompts, and taking that back in its turn."""

import math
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

_FILES_DIFFER = (
    "The user has rewound this conversation, and these files are not as it leaves them: {files}. "
    "Read them again before you rely on them."
)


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
            raise ConflictError(
                f"{run.id} has been rewound already. To get it back: blitz rewind {run.id} --back"
            )
        async with self.sessions.hold(run.session) as session:
            _require_idle(session)
            starts, step = (
                await self._starts(session),
                ev.SessionRewound(before=run.id, from_seq=session.journal.seq),
            )
        changed = _changed_since(session, starts, starts[run.id] - 1)
        if only is not Rewind.FILES:
            step.to_seq = starts[run.id] - 1
        if only is not Rewind.CONVERSATION:
            step.undone.extend(changed)
        if only is Rewind.FILES and not changed:
            return RewindSessionResponse(session=session.id, rewound=step, prompt=run.prompt)
        response = await self._take(session, step, env)
        response.prompt = run.prompt
        return response

    async def take_back(self, reference: str, env: Mapping[str, str]) -> RewindSessionResponse:
        """Make the session as it was before a rewind. Prompts that came since are rewound in their turn."""
        async with self.sessions.hold((await self.sessions.queries.session(reference)).id) as session:
            _require_idle(session)
            step, runs = ev.SessionRewound(from_seq=session.journal.seq), session.journal.records.runs
            starts, own = await self._starts(session), session.journal.records.copied_through
            logged = [each for each in await self.sessions.queries.rewinds(session.id) if each.seq > own]
        wanted = reference if reference in runs and runs[reference].rewound else ""
        if not (steps := _to_take_back([each.session_rewound for each in logged], wanted)):
            raise ConflictError(f"{session.id} has no rewind to take back.")
        step.back_to_seq, was_undone, later = steps[0].from_seq, dict[str, bool](), []
        for each in reversed(steps):
            was_undone |= dict.fromkeys(each.undone, False) | dict.fromkeys(each.redone, True)
        if any(each.HasField("to_seq") for each in steps):
            step.to_seq = step.back_to_seq
            later = _changed_since(session, starts, step.to_seq) if was_undone else []
        older = [name for name in starts if starts[name] <= step.back_to_seq and name in was_undone]
        step.undone.extend(
            [*later, *(name for name in older[::-1] if was_undone[name] and not runs[name].undone)]
        )
        step.redone.extend(name for name in older if runs[name].undone and not was_undone[name])
        return await self._take(session, step, env)

    async def _take(
        self, session: Session, step: ev.SessionRewound, env: Mapping[str, str]
    ) -> RewindSessionResponse:
        """The files first, since only they can refuse."""
        response, reversed_so_far = RewindSessionResponse(session=session.id), list[Run]()
        try:
            for run in (session.journal.records.runs[name] for name in (*step.undone, *step.redone)):
                done = await self.undoer.undo(run, env, dry_run=False)
                reversed_so_far.append(run)
                response.files.extend({file.path for file in done.files}.difference(response.files))
                response.warnings.extend(set(done.warnings).difference(response.warnings))
            async with self.sessions.hold(session.id):
                _require_idle(session)
                await self._log(session, step)
        except BlitzError:
            for run in reversed(reversed_so_far):
                await self.undoer.undo(run, env, dry_run=False)
            raise
        response.files.sort()
        response.rewound.CopyFrom(step)
        return response

    async def _log(self, session: Session, step: ev.SessionRewound) -> None:
        news = await self._move_conversation(session, step) if step.HasField("to_seq") else []
        with session.journal.transaction():
            stored = session.journal.append(step)
            for text in news:
                session.tell_model(ev.MessageQueued(sender=Sender.BLITZ, text=text))
        await stored

    async def _move_conversation(self, session: Session, step: ev.SessionRewound) -> list[str]:
        """Completes `step`. Returns what the model must be told, where the files are not as it last heard."""
        queries, runs = self.sessions.queries, session.journal.records.runs
        starts, rewinds = await self._starts(session), await queries.rewinds(session.id)
        # Its span is left open, so that it also hides what is logged while the log is read.
        rewinds.append(make_event(step, session=session.id, run=None, seq=2**62))
        conversation, spans, told_undone = Conversation(rewinds), hidden_spans(rewinds), {}
        async for event in queries.whole_log(session.id):
            conversation.apply(body_of(event), event)
            if event.HasField("run_undone") and not is_hidden(event.seq, spans):
                told_undone[event.run] = not event.run_undone.redo
        conversation.reopen()
        session.go_on_with(conversation)
        differing = set[str]()
        for name, seq in starts.items():
            if (is_gone := is_hidden(seq, spans)) != runs[name].rewound:
                (step.hidden if is_gone else step.shown).append(name)
            if runs[name].undone != (is_gone or told_undone.get(name, False)):
                differing.update(runs[name].changed_files)
        return [_FILES_DIFFER.format(files=some_of(sorted(differing)))] if differing else []

    async def _starts(self, session: Session) -> dict[str, int]:
        """Each of the session's own runs -> the seq of its first event."""
        await session.journal.flush()
        return {
            event.run: event.seq
            async for event in self.sessions.queries.whole_log(session.id)
            if event.HasField("run_created") and event.run in session.journal.records.runs
        }


def _changed_since(session: Session, starts: Mapping[str, int], seq: int) -> list[str]:
    """The runs that began after that event and whose changes stand, the last first."""
    later = (session.journal.records.runs[name] for name in reversed(list(starts)) if starts[name] > seq)
    return [run.id for run in later if (run.changed_files or run.undoable) and not run.undone]


def _to_take_back(steps: Sequence[ev.SessionRewound], hidden_run: str) -> Sequence[ev.SessionRewound]:
    """The steps from the one that last hid this run on or, with no run, from the last rewind that stands."""
    taken_back_from = math.inf
    for at, step in reversed(list(enumerate(steps))):
        stands = step.from_seq < taken_back_from
        if hidden_run in step.hidden if hidden_run else stands and step.before:
            return steps[at:]
        if stands and not step.before:
            taken_back_from = step.back_to_seq
    return []


def _require_idle(session: Session) -> None:
    landings = (
        run.landing.run for run in session.journal.records.runs.values() if run.landing.state in UNDER_WAY
    )
    if live := next(filter(None, [session.live_run, *session.tasks.live, *landings]), None):
        raise ConflictError(f"{live} is live in {session.id}. Stop it first: `blitz stop {live}`.")
