"""Requests that wait for a person. They are in the log, so any client can see and answer them."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

from blitz.errors import BlitzError, ConflictError, UnavailableError, UsageError
from blitz.text import sendable
from blitz.v1.events_pb2 import MessageQueued, RequestClosed, RequestOpened, RulesAdded, ToolStarted
from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.types_pb2 import Decision, Request
from blitz.words import Decider, Outcome, Reason, Remember, RequestKind, Sender, Verdict
from blitzd.core.errors import RefusedError, parse_enum
from blitzd.core.events import Body, now
from blitzd.core.interfaces import Preview, PreviewFormat
from blitzd.core.rules import ALL_EDITS
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.tree import RunNode
from blitzd.store.store import Store


@dataclass(frozen=True)
class _Waiter:
    run: LiveRun
    answer: asyncio.Future[RequestClosed]

    def close(self, closed: RequestClosed, *more: Body, idempotency_key: str = "") -> asyncio.Future[None]:
        with self.run.log.journal.transaction():
            self.answer.set_result(closed)
            stored = self.run.log.append(closed, *more, idempotency_key=idempotency_key)
            self.run.activity.proceed()
        return stored


class Inbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[str, _Waiter] = {}

    def __len__(self) -> int:
        return len(self._waiters)

    async def ask(self, request: Request, live: LiveRun) -> RequestClosed:
        """Open a request, and wait until it is answered and the run may go on."""
        run, log = live.log.run, live.log
        request.MergeFrom(
            Request(
                id=self._store.new_id("req"),
                run=run.id,
                agent=run.agent or run.kind,
                session=run.session,
                workspace=run.workspace,
                created_at=now(),
            )
        )
        with log.journal.transaction():
            log.append(RequestOpened(request=request))
            live.activity.pause(Reason(request.kind))
        return await self.attend(request.id, live)

    async def review(self, run: LiveRun, request: Request) -> RequestClosed:
        """Ask for an approval that no tool is behind. One with the same `call` is asked only once."""
        if earlier := run.session.approvals.answers.get((request.call, RequestKind.APPROVAL)):
            return earlier[1]
        request.kind = RequestKind.APPROVAL
        return await self.ask(request, run)

    async def attend(self, request: str, run: LiveRun) -> RequestClosed:
        """Wait for the answer to an open request."""
        self._waiters[request] = waiter = _Waiter(run, asyncio.get_running_loop().create_future())
        try:
            closed = await waiter.answer
        finally:
            del self._waiters[request]
        await run.activity.running()
        return closed

    async def answer(self, answer: AnswerRequestRequest) -> list[str]:
        """Returns the other requests that its remembered rules have approved."""
        request = await self._store.queries.request(answer.id)
        waiter = self._waiters.get(answer.id)
        if waiter is None or waiter.answer.done():
            await self._store.database.flush()
            raise _too_late(await self._store.queries.request(answer.id))
        text = _checked(request, answer.outcome, answer.text)
        closed = RequestClosed(request=request.id, outcome=answer.outcome, text=text)
        remembered = _remembered(request, answer)
        # A question that is no call's is the model's own check-in, and its answer a message.
        is_message = not request.call and answer.outcome == Outcome.ANSWERED
        said = [MessageQueued(sender=Sender.USER, text=text)] if is_message else []
        with self._store.database.transaction():
            stored = waiter.close(closed, *remembered, *said, idempotency_key=answer.idempotency_key)
            node = waiter.run.node
            if answer.remember == Remember.EDITS and node.parent:
                node.root.note(*remembered)
            settled = self._settle(node, remembered[0]) if remembered else []
        await stored
        return settled

    def _settle(self, answered: RunNode, added: RulesAdded) -> list[str]:
        settled = []
        for name, waiter in list(self._waiters.items()):
            other = waiter.run.log.journal.records.open_requests.get(name)
            if other is None or waiter.answer.done() or not _covers(added.allow, other):
                continue
            node = waiter.run.node
            is_here = node.session is answered.session or (
                ALL_EDITS in added.allow and node.root.session is answered.root.session
            )
            if is_here or (added.remember == Remember.ALWAYS and other.workspace == answered.run.workspace):
                # Another session's live run has read its settings already.
                waiter.close(
                    RequestClosed(request=name, outcome=Outcome.APPROVED), *([] if is_here else [added])
                )
                settled.append(name)
        return settled

    def approve(self, request: str) -> None:
        """If it still waits. This does not wait for the disk."""
        if (waiter := self._waiters.get(request)) and not waiter.answer.done():
            waiter.close(RequestClosed(request=request, outcome=Outcome.APPROVED))

    def approve_all(self, call: str) -> None:
        """Approve each waiting request that has this `call`."""
        for request, waiter in list(self._waiters.items()):
            if (asked := waiter.run.log.journal.records.open_requests.get(request)) and asked.call == call:
                self.approve(request)


def _remembered(request: Request, answer: AnswerRequestRequest) -> list[RulesAdded]:
    if not answer.remember:
        return []
    if answer.outcome != Outcome.APPROVED:
        raise UsageError("only an approval can be remembered.")
    if not request.rules:
        raise UsageError(f"no narrow rule would cover {request.id}, since {request.reason}. Approve it once.")
    if (span := parse_enum(Remember, answer.remember)) is not Remember.EDITS:
        return [RulesAdded(allow=request.rules, remember=span, request=request.id)]
    if not request.is_edit:
        raise UsageError(f"{request.id} is more than an edit of the workspace's files. Approve it by itself.")
    return [RulesAdded(allow=[ALL_EDITS], remember=Remember.SESSION, request=request.id)]


def _covers(allowed: Sequence[str], request: Request) -> bool:
    """A request's rules are all that it needs, and a rule covers its own offline form."""
    if request.is_edit and ALL_EDITS in allowed:
        return True
    return bool(request.rules) and all(
        rule in allowed or rule.removesuffix(" offline") in allowed for rule in request.rules
    )


def _too_late(request: Request) -> BlitzError:
    if not request.outcome:
        return UnavailableError(f"{request.run} is being parked or ended. Answer again in a moment.")
    if request.outcome == Outcome.WITHDRAWN:
        return ConflictError(f"{request.id} was withdrawn when {request.run} ended.")
    how = "" if request.outcome == Outcome.ANSWERED else f" ({request.outcome})"
    return ConflictError(f"{request.id} was already answered{how}. See `blitz inbox` for what still waits.")


def _checked(request: Request, outcome: str, text: str) -> str:
    """The text of an answer, if this is a way to answer this request."""
    text = sendable(text).strip()
    if outcome == Outcome.DENIED:
        return text
    if request.kind == RequestKind.APPROVAL:
        if outcome != Outcome.APPROVED:
            raise UsageError(f"{request.id} is an approval. Use `blitz approve` or `blitz deny`.")
        return ""
    if outcome != Outcome.ANSWERED or not text:
        raise UsageError(f'{request.id} is a question. Use `blitz answer {request.id} "TEXT"`.')
    numbered = {str(number): option for number, option in enumerate(request.options, start=1)}
    return text if text in request.options else numbered.get(text, text)


@dataclass(frozen=True)
class InboxPerson:
    """The `Person` that one tool call asks, by way of the inbox."""

    inbox: Inbox
    run: LiveRun
    call: ToolStarted

    def earlier(self) -> tuple[Preview, Decision] | None:
        if (found := self.run.session.approvals.answers.get((self.call.call, RequestKind.APPROVAL))) is None:
            return None
        request, closed = found
        return Preview(request.detail, cast(PreviewFormat, request.detail_format)), _decision(closed)

    async def approve(self, preview: Preview, reason: str, rules: Sequence[str]) -> Decision:
        request = Request(
            kind=RequestKind.APPROVAL,
            summary=self.call.summary,
            detail=sendable(preview.text),
            detail_format=preview.format,
            reason=reason,
            rules=map(sendable, rules),
            is_edit=bool(rules) and all(rule.startswith("write(./") for rule in rules),
        )
        return _decision(await self._ask(request))

    async def answer(self, question: str, options: Sequence[str]) -> str:
        closed = await self._ask(Request(kind=RequestKind.QUESTION, summary=question, options=options))
        if closed.outcome == Outcome.DENIED:
            raise RefusedError(_as_told(closed))
        return closed.text

    async def _ask(self, request: Request) -> RequestClosed:
        if found := self.run.session.approvals.answers.get((self.call.call, request.kind)):
            return found[1]
        if self.run.spec.no_input:
            raise RefusedError(
                f"{request.reason or 'it needs a person'}, and nobody is there to ask", needs_person=True
            )
        request.call, request.tool = self.call.call, self.call.tool
        kind = "permission_prompt" if request.kind == RequestKind.APPROVAL else "elicitation_dialog"
        hooks, said = self.run.hooks, f"{self.run.id} asks: {request.summary}"
        async with hooks.notifying(kind, said) if hooks else nullcontext():
            return await self.inbox.ask(request, self.run)


def _decision(closed: RequestClosed) -> Decision:
    verdict = Verdict.ALLOW if closed.outcome == Outcome.APPROVED else Verdict.DENY
    return Decision(verdict=verdict, by=Decider.PERSON, reason=_as_told(closed), request=closed.request)


def _as_told(closed: RequestClosed) -> str:
    return f"the user {closed.outcome} it" + (f", saying: {closed.text}" if closed.text else "")
