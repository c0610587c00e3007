"""Plans for approvals and questions. The first answer wins, and a later one raises ConflictError."""

from typing import Literal

from blitz.text import sendable
from blitz.v1.request_service_pb2 import AnswerRequestRequest, ListRequestsRequest
from blitz.v1.types_pb2 import Request, Run
from blitz.words import Outcome
from blitzctl.caller import new_key
from blitzctl.sdk.plans import Origin, Plan, call, read
from blitzctl.sdk.runs import get_run


def list_requests(self: Origin, run: Run | str | None = None) -> Plan[list[Request]]:
    """The requests that wait, oldest first: those of a run and its tasks, or else of every workspace."""
    waiting: list[Request] = []
    method = self.stubs.requests.ListRequests
    yield from read(method, ListRequestsRequest(), lambda part: waiting.extend(part.requests))
    if run is None:
        return waiting
    top = yield from get_run(self, run)
    return [request for request in waiting if request.run in (top.id, *top.tasks)]


def approve(
    self: Origin, request: Request | str, *, remember: Literal["session", "always"] | None = None
) -> Plan[Request]:
    """Let a call go ahead. `remember` also adds the request's `rules`."""
    return _close(self, request, AnswerRequestRequest(outcome=Outcome.APPROVED, remember=remember))


def deny(self: Origin, request: Request | str, reason: str = "") -> Plan[Request]:
    """Refuse a call, or decline a question. The agent is told the reason, and goes on."""
    return _close(self, request, AnswerRequestRequest(outcome=Outcome.DENIED, text=sendable(reason)))


def answer(self: Origin, request: Request | str, text: str | int) -> Plan[Request]:
    """Answer a question, in words or by an option's number, counted from 1."""
    return _close(self, request, AnswerRequestRequest(outcome=Outcome.ANSWERED, text=sendable(str(text))))


def _close(origin: Origin, request: Request | str, how: AnswerRequestRequest) -> Plan[Request]:
    how.id = request if isinstance(request, str) else request.id
    how.idempotency_key = new_key()
    return (yield from call(origin.stubs.requests.AnswerRequest, how)).request
