"""What a failed call means for the loop, in a sentence for a person."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz

from blitz.text import one_line, sendable
from blitzd.core.model import Failure, ModelError
from blitzd.models.credentials import Credential
from blitzd.models.endpoints import Endpoint
from blitzd.models.route import RouteError, Trouble

_TEMPORARY = {408, 409, 425, 429}
# OpenAI reports an empty account as a rate limit.
_NO_CREDIT = "insufficient_quota"
# Providers echo a refused key with only its middle starred out.
_STARRED = re.compile(r"[\w-]*\*{3,}[\w-]*")
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD|CREDENTIALS")


def secrets_in(environment: Mapping[str, str]) -> Iterator[str]:
    return (value for name, value in environment.items() if _SECRET_NAME.search(name))


def redact(text: str, secrets: Iterable[str | None]) -> str:
    for secret in filter(None, secrets):
        # A stand-in such as "x" must not eat the words around it.
        text = re.sub(re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b", "[key]", text)
    return _URL_PASSWORD.sub("[key]", _STARRED.sub("[key]", text[:4000]))


def explain(error: RouteError, model: str, endpoint: Endpoint, credential: Credential) -> ModelError:
    secrets = [credential.secret, *secrets_in(endpoint.environment)]
    detail = one_line(sendable(redact(error.detail, secrets)), 500).rstrip(".: ") or "no reason was given"
    who = endpoint.label
    match error.trouble:
        case Trouble.TOO_LONG:
            return ModelError(Failure.TOO_LONG, f"the input is too long for {model}: {detail}.")
        case Trouble.UNREACHABLE:
            return ModelError(Failure.REFUSED, f"can't reach {who}: {detail}.")
        case Trouble.BROKEN:
            return ModelError(Failure.CUT, f"the reply from {who} broke off: {detail}.")
        case Trouble.UNSENDABLE:
            return ModelError(Failure.FATAL, f"can't call {model}: {detail}.")
        case Trouble.STATUS:
            return _refusal(error, f"(HTTP {error.status}): {detail}.", model, who, credential)


def _refusal(error: RouteError, answer: str, model: str, who: str, credential: Credential) -> ModelError:
    if error.status in (401, 403):
        return ModelError(Failure.FATAL, f"{who} refused {credential.origin} {answer} {credential.remedy}")
    if error.status == 402 or _NO_CREDIT in error.detail:
        return ModelError(Failure.FATAL, f"the account at {who} is out of credit {answer}")
    if error.status == 404:
        remedy = "Check the model's name and the endpoint's URL."
        return ModelError(Failure.FATAL, f"{who} does not serve {model} {answer} {remedy}")
    if error.status == 413:
        return ModelError(Failure.TOO_LONG, f"the input is too long for {model} {answer}")
    if error.status in _TEMPORARY or error.status >= 500:
        limited = error.status == 429
        message = f"{who} {'is limiting requests' if limited else 'failed'} {answer}"
        return ModelError(Failure.REFUSED, message, _seconds(error.retry_after), rate_limited=limited)
    return ModelError(Failure.FATAL, f"{who} rejected the request {answer}")


def _seconds(retry_after: str | None) -> float | None:
    if retry_after is None:
        return None
    if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0) if date else None
