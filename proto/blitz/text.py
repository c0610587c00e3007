"""Text that can be stored and sent, and durations as people type and read them."""

import math
import re
from collections.abc import Sequence

_UNSENDABLE = re.compile("[\x00\ud800-\udfff]")
_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 604800),
}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")


def sendable(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which UTF-8 can't hold, and each NUL."""
    return _UNSENDABLE.sub("\ufffd", text)


def one_line(text: str, width: int) -> str:
    """The start of `text` on one line of at most `width` characters."""
    start = text[: width * 8]
    line = " ".join(start.split())
    return line if len(line) <= width and start == text else line[: width - 1] + "…"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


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


def some_of(paths: Sequence[str], most: int = 20) -> str:
    """The first `most` paths as a list for a sentence: `a, b and 3 more`."""
    names = ", ".join(one_line(sendable(path), 200) for path in paths[:most])
    return names + (f" and {len(paths) - most} more" if len(paths) > most else "")


SEE_COMMANDS = "`blitz context` lists the commands."
"""In the error for an unknown /command. A client that has commands of its own gives better advice."""


def slash_command(line: str) -> tuple[str, str] | None:
    """The name and the arguments of a line that has the form /NAME ARGUMENTS. /usr/bin has not."""
    found = re.fullmatch(r"/(\w[\w.:-]*)(?:\s+(.*))?", line.rstrip(), re.DOTALL)
    return (found[1], found[2] or "") if found else None
