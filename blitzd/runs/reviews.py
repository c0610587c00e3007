"""Handing a worktree's work back to its agent, and remembering what the person had seen of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from blitz.errors import BlitzError, UsageError
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import MessageQueued
from blitz.v1.run_service_pb2 import SendMessageRequest
from blitz.v1.worktree_service_pb2 import LineComment, ReviewWorktreeRequest
from blitz.words import Sender
from blitzd.core.caller import Caller
from blitzd.runs.admission import Admission, Admitted, Submission
from blitzd.runs.messages import PreparedMessage
from blitzd.runs.spec import for_message
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.worktree import Work, Worktree

_MAX_COMMENTS = 500
_OPENING = "I have reviewed your changes. Revise them to answer each point, and say what you did about it."


@dataclass(frozen=True)
class Reviews:
    admission: Admission
    worktrees: Worktrees
    _shown: dict[str, Work] = field(default_factory=dict)
    """A worktree's path -> its work when its diff was last read."""

    def note_shown(self, worktree: Worktree, work: Work) -> None:
        self._shown[worktree.checkout.path] = work

    async def submit(self, review: ReviewWorktreeRequest, caller: Caller) -> Admitted:
        message = PreparedMessage(
            MessageQueued(sender=Sender.USER, text=review_text(review.comments, review.text))
        )
        finder = self.worktrees.finder
        entry = await finder.named(review.name, caller)
        async with finder.idle(entry, caller) as found:
            found.require(review.seen)
        session = await self.admission.store.queries.session(entry.run)
        asked = Submission(for_message(SendMessageRequest()), caller, message, review.idempotency_key)
        return await _marked(await self.admission.send(session.id, asked), found.worktree, found.work)

    async def send(self, session: str, asked: Submission) -> Admitted:
        """Outside a chat, a message is a review of the diff that was last read, or else of the first work."""
        queries = self.admission.store.queries
        runs = () if asked.spec.interactive else (await queries.session(session)).runs
        latest = await queries.find_run(runs[-1]) if runs else None
        path = latest.worktree if latest else ""
        entry, seen = path and await self.worktrees.table.at(path), None
        if entry and not await self.worktrees.finder.live_run(entry):
            # The run that the message starts will say what is wrong with its worktree.
            with suppress(BlitzError):
                worktree = await self.worktrees.open(entry.checkout, asked.caller.env)
                if work := self._shown.get(path):
                    seen = worktree, work
                elif not await worktree.repository.commit_of(worktree.reviewed_ref):
                    seen = worktree, await worktree.work()
        admitted = await self.admission.send(session, asked)
        return await _marked(admitted, *seen) if seen else admitted


async def _marked(sent: Admitted, worktree: Worktree, work: Work) -> Admitted:
    try:
        await worktree.mark_reviewed(work)
    except BlitzError as error:
        return replace(
            sent, warnings=[*sent.warnings, sendable(f"It was sent, but is not noted as a review: {error}")]
        )
    return sent


def review_text(comments: Sequence[LineComment], general: str) -> str:
    """Raises UsageError."""
    if len(comments) > _MAX_COMMENTS:
        raise UsageError(f"a review takes {_MAX_COMMENTS} comments. Send fewer.")
    points = [general.strip()]
    for comment in sorted(comments, key=lambda each: (each.path, each.line)):
        if text := comment.text.strip():
            place = (
                f"{one_line(comment.path, 1000)}:{comment.line}"
                + " (a line that you removed)" * comment.removed
            )
            points.append(f"{place}\n> {one_line(comment.code, 300)}\n{text}")
    if not any(points):
        raise UsageError("the review is empty. Comment on a line, or on the whole change.")
    return sendable("\n\n".join(filter(None, [_OPENING, *points])))
