"""Approvals and questions. The first answer wins, and a later one raises ConflictError."""

from typing import Literal

from blitz.text import sendable
from blitz.v1.request_service_pb2 import AnswerRequestRequest, ListRequestsRequest
from blitz.v1.types_pb2 import Request, Run
from blitz.words import Outcome
from blitzctl.connection.caller import new_key
from blitzctl.sdk.base import id_of
from blitzctl.sdk.runs import RunMethods


class RequestMethods(RunMethods):
    async def list_requests(self, run: Run | str | None = None) -> list[Request]:
        """The requests that wait, oldest first: those of a run and its tasks, or else of every workspace."""
        parts = self.api.stream(self.api.requests.ListRequests, ListRequestsRequest())
        waiting = [request async for part in parts for request in part.requests]
        if run is None:
            return waiting
        top = await self.get_run(run)
        return [request for request in waiting if request.run in (top.id, *top.tasks)]

    async def approve(
        self, request: Request | str, *, remember: Literal["session", "always"] | None = None
    ) -> Request:
        """Let a call go ahead. `remember` also adds the request's `rules`."""
        return await self._answer(request, Outcome.APPROVED, remember=remember)

    async def deny(self, request: Request | str, reason: str = "") -> Request:
        """Refuse a call, or decline a question. The agent is told the reason, and goes on."""
        return await self._answer(request, Outcome.DENIED, reason)

    async def answer(self, request: Request | str, text: str | int) -> Request:
        """Answer a question, in words or by an option's number, counted from 1."""
        return await self._answer(request, Outcome.ANSWERED, str(text))

    async def _answer(
        self, request: Request | str, outcome: Outcome, text: str = "", remember: str | None = None
    ) -> Request:
        answer = AnswerRequestRequest(
            id=id_of(request),
            outcome=outcome,
            text=sendable(text),
            remember=remember,
            idempotency_key=new_key(),
        )
        return (await self._call(self.api.requests.AnswerRequest, answer)).request
