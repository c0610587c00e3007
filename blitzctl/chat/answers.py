"""What a person types to answer a request."""

import re

from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome, Remember, RequestKind

_APPROVALS: dict[str, Remember | None] = {
    "y": None,
    "yes": None,
    "s": Remember.SESSION,
    "session": Remember.SESSION,
    "a": Remember.ALWAYS,
    "always": Remember.ALWAYS,
    "e": Remember.EDITS,
    "edits": Remember.EDITS,
}
_DENIAL = re.compile(r"no?|n\s+(?P<after>.+)|(?P<whole>no\b.+)", re.IGNORECASE | re.DOTALL)


def answer_prompts(request: Request) -> list[str]:
    """Wordings of the prompt for a request, longest first, so that the caller can pick one that fits."""
    if request.kind == RequestKind.QUESTION:
        choose = "a number or " if request.options else ""
        return [
            f"Answer {request.id}: type {choose}your answer, then Enter · Tab declines",
            f"Answer {request.id}",
        ]
    remember = "[s]ession  [a]lways  " if request.rules else ""
    keys = f"Approve {request.id}?  [y]es  {remember}[n]o, then Enter"
    letters = "y/s/a/n" if request.rules else "y/n"
    if request.is_edit:
        edits = f"Approve {request.id}?  [y]es  {remember}[n]o  [e] allow all edits in this session"
        short = f"Approve {request.id}?  [y]es  {remember}all [e]dits  [n]o, then Enter"
        return [
            f"{edits}, then Enter · Tab: no, and why",
            f"{edits}, then Enter",
            short,
            f"Approve {request.id}? y/s/a/e/n, Enter",
        ]
    return [f"{keys} · Tab: no, and why", keys, f"Approve {request.id}? {letters}, Enter"]


def is_verdict(line: str) -> bool:
    return line.lower() in (*_APPROVALS, "n", "no")


def read_answer(request: Request, line: str) -> AnswerRequestRequest | None:
    """The answer that the line gives, or None if it is an ordinary message."""
    if request.kind == RequestKind.QUESTION:
        return AnswerRequestRequest(outcome=Outcome.ANSWERED, text=line)
    if line.lower() in _APPROVALS:
        return AnswerRequestRequest(outcome=Outcome.APPROVED, remember=_APPROVALS[line.lower()])
    if denial := _DENIAL.fullmatch(line):
        return AnswerRequestRequest(outcome=Outcome.DENIED, text=denial["after"] or denial["whole"] or "")
    return None
