"""Durations as people type and read them."""

import math
import re

_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 604800),
}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")


def parse_duration(text: str) -> float:
    """Seconds in `90`, `90s`, `30 min` or `1h30m`. Raises ValueError for anything else."""
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        cleaned += "s"
    parts = _PART.findall(cleaned)
    if not parts or _PART.sub("", cleaned) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 30m or 1h30m")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if not math.isfinite(seconds):
        raise ValueError(f"{text!r} is too long a duration")
    return seconds


def format_duration(seconds: float) -> str:
    """`0.5s`, `45s`, `2m` or `1h30m`: the two largest units."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    rest = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        count, rest = divmod(rest, _UNITS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
