"""When a provider that has turned a call down says that it will take calls again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

_NUMBER = r"\d{1,13}(?:\.\d+)?"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(rf"({_NUMBER}) ?(ms|s|m|h|d)(?:ec|econd|in|inute|our|ay)?s?(?![a-z])", re.IGNORECASE)
_WAIT = re.compile(
    rf'(?:(?:retry|try again|resets?) (?:in|after) |wait |"retryDelay": ?")'
    rf"((?:{_AMOUNT.pattern},? ?(?:and )?)+)",
    re.IGNORECASE,
)
_SECONDS_FIELD = re.compile(rf'"resets_in_seconds": ?({_NUMBER})')
# OpenRouter repeats its header in the body.
_EPOCH_FIELD = re.compile(rf'"(?:resets_at|x-ratelimit-reset)": ?"?({_NUMBER})', re.IGNORECASE)
_EPOCH_HEADERS = ("anthropic-ratelimit-unified-reset", "x-ratelimit-reset")
_DATE = re.compile(
    r"(?:regain access|resets?) (?:on|at) (\d{4}-\d\d-\d\d)(?:(?: at |[ T])(\d\d:\d\d(?::\d\d)?))?"
    r"(?:\.\d+)? ?(UTC|Z|[+-]\d\d:\d\d)?"
)
# Z.ai names no zone, and means China's. For any other provider that is early, which costs one more try.
_UNNAMED_ZONE = "+08:00"
_FIRST_MILLISECOND_EPOCH = 10**11
# A longer wait is a mistake, and may have no date.
_MAX_SECONDS = 366 * 86400


def seconds_to_reset(status: int, headers: Mapping[str, str], body: str) -> float | None:
    """From the headers, or else from the body: Gemini sends no header, and an error in a stream has none."""
    seconds = _named_wait(status, headers, body)
    return seconds and min(seconds, _MAX_SECONDS)


def _named_wait(status: int, headers: Mapping[str, str], body: str) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(_NUMBER, headers.get(name, "")):
            return float(headers[name]) / per_second
    if date := parsedate_tz(headers.get("retry-after")):
        return max(mktime_tz(date) - time.time(), 0)
    if wait := _WAIT.search(body):
        return sum(float(number) * _UNIT_SECONDS[unit.lower()] for number, unit in _AMOUNT.findall(wait[1]))
    if seconds := _SECONDS_FIELD.search(body):
        return float(seconds[1])
    # These headers come with every answer, and tell of a limit that may not have been met.
    moment = _moment(headers if status == HTTPStatus.TOO_MANY_REQUESTS else {}, body)
    return moment - time.time() if moment > time.time() else None


def _moment(headers: Mapping[str, str], body: str) -> float:
    """The time of the reset in seconds since the epoch, or 0."""
    if date := _DATE.search(body):
        zone = (date[3] or _UNNAMED_ZONE).replace("UTC", "Z")
        with suppress(ValueError):
            return datetime.fromisoformat(f"{date[1]}T{date[2] or '00:00'}{zone}").timestamp()
    for written in [*_EPOCH_FIELD.findall(body), *(headers.get(name, "") for name in _EPOCH_HEADERS)]:
        if re.fullmatch(_NUMBER, written):
            return float(written) / (1000 if float(written) > _FIRST_MILLISECOND_EPOCH else 1)
    return 0
