"""What a person types to answer a request."""

import re

from blitz.errors import UsageError
from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome, Remember, RequestKind
from blitzctl.caller import new_key

_APPROVALS: dict[str, Remember | None] = {
    "y": None,
    "yes": None,
    "s": Remember.SESSION,
    "session": Remember.SESSION,
    "a": Remember.ALWAYS,
    "always": Remember.ALWAYS,
}
_DENIAL = re.compile(r"no?|n\s+(?P<after>.+)|(?P<whole>no\b.+)", re.IGNORECASE | re.DOTALL)


def answer_prompt(request: Request) -> str:
    if request.kind == RequestKind.QUESTION:
        return f"Answer {request.id}"
    return f"Approve {request.id}? [y]es, {'[s]ession, [a]lways, ' if request.rules else ''}[n]o REASON"


def is_verdict(line: str) -> bool:
    return line.lower() in (*_APPROVALS, "n", "no")


def read_answer(request: Request, line: str) -> AnswerRequestRequest:
    answer = AnswerRequestRequest(id=request.id, idempotency_key=new_key())
    if request.kind == RequestKind.QUESTION:
        answer.outcome, answer.text = Outcome.ANSWERED, line
    elif line.lower() in _APPROVALS:
        answer.MergeFrom(AnswerRequestRequest(outcome=Outcome.APPROVED, remember=_APPROVALS[line.lower()]))
    elif denial := _DENIAL.fullmatch(line):
        answer.outcome, answer.text = Outcome.DENIED, denial["after"] or denial["whole"] or ""
    else:
        raise UsageError("type y to approve, or n and a reason to deny.")
    return answer
