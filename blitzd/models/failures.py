"""Turning a RouteError into a ModelError: whether to retry, and a message with no secrets in it."""

import re
from collections.abc import Iterable, Iterator, Mapping

from blitz.text import one_line, sendable
from blitzd.core.model import Failure, ModelError
from blitzd.models.providers import Credential, Endpoint, custom_headers
from blitzd.models.route import ErrorKind, RouteError

_MEANINGS = {
    ErrorKind.TOO_LONG: (Failure.TOO_LONG, "the input is too long for {model}"),
    ErrorKind.NO_CREDIT: (Failure.NO_CREDIT, "the account at {who} is out of credit"),
    ErrorKind.BLOCKED: (Failure.FATAL, "{who} blocked the reply"),
    ErrorKind.UNREACHABLE: (Failure.TEMPORARY, "can't reach {who}"),
    ErrorKind.BROKEN: (Failure.CUT, "the reply from {who} broke off"),
    ErrorKind.UNSENDABLE: (Failure.FATAL, "can't call {model}"),
}
_MIN_HEADER_SECRET = 8
_TEMPORARY_STATUSES = {408, 409, 425, 498}
# Providers echo a refused key with only its middle starred out.
_STARRED = re.compile(r"[\w-]*\*{3,}[\w-]*")
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD|CREDENTIALS")


def secrets_in(environment: Mapping[str, str]) -> Iterator[str]:
    yield from (value for name, value in environment.items() if _SECRET_NAME.search(name))
    for value in custom_headers(environment).values():
        # A short value is a team's name or the like, and may be a word of the message too.
        yield from (word for word in value.split() if len(word) >= _MIN_HEADER_SECRET)


def redact(text: str, secrets: Iterable[str | None]) -> str:
    for secret in filter(None, secrets):
        # A placeholder key such as "x" is replaced only where it is a whole word.
        text = re.sub(re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b", "[key]", text)
    return _URL_PASSWORD.sub("[key]", _STARRED.sub("[key]", text[:4000]))


def explain(error: RouteError, model: str, endpoint: Endpoint, credential: Credential) -> ModelError:
    secrets = [credential.secret, *secrets_in(endpoint.environment)]
    detail = one_line(sendable(redact(error.detail, secrets)), 500).rstrip(".: ") or "no reason was given"
    why = f" (HTTP {error.status}): {detail}." if error.status else f": {detail}."
    who = endpoint.label
    if error.kind is ErrorKind.NO_CREDIT and error.retry_after:
        return ModelError(Failure.TEMPORARY, f"the quota at {who} is used up{why}", error.retry_after)
    if error.kind is not ErrorKind.STATUS:
        failure, what = _MEANINGS[error.kind]
        return ModelError(failure, what.format(model=model, who=who) + why)
    if error.status in (401, 403):
        return ModelError(
            Failure.FATAL, f"{who} refused {credential.origin}{why} {credential.remedy}", no_access=True
        )
    if error.status == 404:
        remedy = "Check the model's name and the endpoint's URL."
        return ModelError(Failure.FATAL, f"{who} does not serve {model}{why} {remedy}", no_access=True)
    if error.status == 429:
        message = f"{who} is limiting requests{why}"
        return ModelError(Failure.TEMPORARY, message, error.retry_after, rate_limited=True)
    if error.status in _TEMPORARY_STATUSES or error.status >= 500:
        return ModelError(Failure.TEMPORARY, f"{who} failed{why}", error.retry_after)
    return ModelError(Failure.FATAL, f"{who} rejected the request{why}")
