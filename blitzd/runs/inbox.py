"""Requests that wait for a person. They are in the log, so any client can see and answer them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from blitz.errors import ConflictError, UsageError
from blitz.text import sendable
from blitz.v1.events_pb2 import RequestClosed, RequestOpened, ToolStarted
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome, Reason, RequestKind
from blitzd.core.errors import RefusedError
from blitzd.core.events import now
from blitzd.core.person import Preview
from blitzd.runs.activity import Activity
from blitzd.store.journal import RunLog
from blitzd.store.log import Store


@dataclass(frozen=True)
class _Waiter:
    log: RunLog
    activity: Activity
    answer: asyncio.Future[RequestClosed]


class Inbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[str, _Waiter] = {}

    def __len__(self) -> int:
        return len(self._waiters)

    async def ask(self, request: Request, log: RunLog, activity: Activity) -> RequestClosed:
        """Open a request, and wait until it is answered and the run may go on."""
        run = log.run
        request.MergeFrom(
            Request(
                id=self._store.new_id("req"),
                run=run.id,
                agent=run.agent,
                session=run.session,
                workspace=run.workspace,
                created_at=now(),
            )
        )
        self._waiters[request.id] = waiter = _Waiter(
            log, activity, asyncio.get_running_loop().create_future()
        )
        log.append(RequestOpened(request=request))
        activity.pause(Reason(request.kind))
        try:
            closed = await waiter.answer
        finally:
            del self._waiters[request.id]
        await activity.running()
        return closed

    async def answer(self, request_id: str, outcome: str, text: str, idempotency_key: str) -> None:
        request = await self._store.queries.request(request_id)
        waiter = self._waiters.get(request_id)
        if waiter is None or waiter.answer.done():
            await self._store.database.write()
            raise _too_late(await self._store.queries.request(request_id))
        closed = RequestClosed(request=request_id, outcome=outcome, text=_checked(request, outcome, text))
        waiter.answer.set_result(closed)
        stored = waiter.log.append(closed, idempotency_key=idempotency_key)
        waiter.activity.proceed()
        await stored


def _too_late(request: Request) -> ConflictError:
    if request.outcome in ("", Outcome.WITHDRAWN):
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
class Asking:
    """The person, as one tool call reaches them."""

    inbox: Inbox
    log: RunLog
    activity: Activity
    no_input: bool
    call: ToolStarted

    async def approve(self, preview: Preview) -> None:
        detail = sendable(preview.text)
        await self._ask(
            Request(
                kind=RequestKind.APPROVAL,
                summary=self.call.summary,
                detail=detail,
                detail_format=preview.format,
            )
        )

    async def answer(self, question: str, options: Sequence[str]) -> str:
        return await self._ask(Request(kind=RequestKind.QUESTION, summary=question, options=options))

    async def _ask(self, request: Request) -> str:
        if self.no_input:
            raise RefusedError("it needs a person, and nobody is there to ask", needs_person=True)
        request.call, request.tool = self.call.call, self.call.tool
        closed = await self.inbox.ask(request, self.log, self.activity)
        if closed.outcome == Outcome.DENIED:
            raise RefusedError("the user denied it" + (f", saying: {closed.text}" if closed.text else ""))
        return closed.text
