"""Handing a worktree's work back to its agent, and remembering what the person had seen of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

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

_MAX_COMMENTS = 500
_OPENING = "I have reviewed your changes. Revise them to answer each point, and say what you did about it."


@dataclass(frozen=True)
class Reviews:
    admission: Admission
    worktrees: Worktrees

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
        admitted = await self.admission.send(session.id, asked)
        await found.worktree.mark_reviewed(found.work)
        return admitted

    async def send(self, session: str, asked: Submission) -> Admitted:
        """A message to an idle worktree counts as a review of its work, unless it is part of a chat."""
        queries = self.admission.store.queries
        runs = () if asked.spec.interactive else (await queries.session(session)).runs
        latest = await queries.find_run(runs[-1]) if runs else None
        path = latest.worktree if latest else ""
        entry, seen = path and await self.worktrees.table.at(path), None
        if entry and not await self.worktrees.finder.live_run(entry):
            # The run that the message starts will say what is wrong with its worktree.
            with suppress(BlitzError):
                worktree = await self.worktrees.open(entry.checkout, asked.caller.env)
                seen = worktree, await worktree.work()
        admitted = await self.admission.send(session, asked)
        if seen:
            await seen[0].mark_reviewed(seen[1])
        return admitted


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
