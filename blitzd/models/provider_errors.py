"""Classifying the errors that providers send. Both routes use this."""

import json
import re
from collections.abc import Mapping

from blitzd.models.resets import seconds_to_reset
from blitzd.models.route import ErrorKind, RouteError


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_TOO_LONG = _any_of(
    r"context.(length|size|window).(has been |was |is )?(exceeded|overflow)",
    r"exceed_context_size",
    r"(larger than|exceeded|exceeds) (the )?max(imum)? (context|model|sequence) (size|len|window)",
    r"exceeds? max_(model|seq)_len",
    r"loaded with context length of|reached context length of",
    r"(prompt|input) (is )?too long",
    r"maximum (context|prompt|input) (length|limit)",
    r"exceeds? (the )?(available |model's )?context (size|limit|window|length)",
    r"(longer|greater) than the (model's context|maximum model|context) length",
    r"(context window|payload size|prompt token count of \d+) exceeds (the )?limit",
    r"input tokens exceed the configured limit",
    r"exceeds the maximum number of tokens",
    r"exceeded model token limit",
    r"prompt exceeds max length",
    r"reduce the length of the messages",
    r"(content|output|text)': string too long",
    r"`inputs` tokens \+ `max_new_tokens`",
)
# OpenAI's 429 for one request that is larger than a whole minute's allowance. No wait helps.
_OVER_RATE_LIMIT = _any_of(r"request too large for .* tokens per min")
# Most of these come with status 429, like a rate limit.
_NO_CREDIT = _any_of(
    r"insufficient.(quota|balance)",
    r"credit.balance.(exhausted|is too low)",
    r"spend_limit_(exceeded|reached)",
    r"organization_usage_limit_exceeded",
    r"exceeded_current_quota_error",
    r"reached your (specified )?(workspace )?API usage limits",
    r"usage.limit.(has been )?reached",
    r"(week|month)ly limit exhausted",
    r"key limit exceeded",
    r"billing.hard.limit",
)
_BLOCKED = _any_of(r"_policy_violation", r"(bio|cyber)_policy", r"content filtering policy")
# An error in a stream has a type or a code in the place of a status.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "server_error": 500,
    "server_is_overloaded": 503,
}
_MAX_SAID = 4096
_TYPE_OR_CODE = re.compile(r'"(?:type|code)": "?(?:([45]\d\d)\b|(\w+))')


def http_error(status: int, body: str, headers: Mapping[str, str]) -> RouteError:
    kind = _kind(status, body) or ErrorKind.STATUS
    return RouteError(
        kind, error_sentence(body), status, seconds_to_reset(status, headers, body), body[:_MAX_SAID]
    )


def stream_error(body: str, *, after_output: bool, status: int = 0) -> RouteError:
    """For an error after status 200, which gateways and the Responses API send before they try the call."""
    status = _status_in(body) or status
    kind = _kind(status, body)
    if _BLOCKED.search(body):
        kind = ErrorKind.BLOCKED
    elif after_output and kind is not ErrorKind.TOO_LONG:
        # The output may be billed, and that cost is counted only for a BROKEN reply.
        kind = ErrorKind.BROKEN
    elif 400 <= status < 500:
        return http_error(status, body, {})
    return RouteError(kind or ErrorKind.BROKEN, error_sentence(body))


def _status_in(body: str) -> int:
    found = _TYPE_OR_CODE.findall(body)
    numbers = [int(number) for number, _ in found if number]
    # The highest, since `invalid_request_error` also comes beside the code of a rate limit or an overload.
    return numbers[0] if numbers else max((_STATUSES.get(name, 0) for _, name in found), default=0)


def _kind(status: int, body: str) -> ErrorKind | None:
    if status == 402 or _NO_CREDIT.search(body):
        return ErrorKind.NO_CREDIT
    # A tokens-a-minute rate limit is worded much like a context limit, so a 429 has its own pattern.
    too_long = _OVER_RATE_LIMIT if status == 429 else _TOO_LONG
    return ErrorKind.TOO_LONG if status == 413 or too_long.search(body) else None


def error_sentence(body: str) -> str:
    """The sentence in an error's JSON body, in any of the shapes that providers use."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return re.sub(r"<[^<>]*>", " ", body)  # A gateway's error page.
    code = None
    while isinstance(found, dict | list) and found:
        if isinstance(found, list):
            found = found[0]
        else:
            code = found.get("code") or code
            # OpenRouter says only "Provider returned error", and passes the provider's own body on.
            if isinstance(metadata := found.get("metadata"), dict) and isinstance(metadata.get("raw"), str):
                return error_sentence(metadata["raw"])
            found = found.get("error") or found.get("message") or found.get("detail")
    if not isinstance(found, str):
        return body
    return f"{found.rstrip('.')} ({code})" if isinstance(code, str) else found
