"""A page's accessibility tree as the model gets it: in parts, or as what changed."""

import re
from collections import Counter

from blitz.text import sendable
from blitzd.core.errors import ToolError

_PART_BYTES = 16_000
_MAX_CHARACTERS = 2_000_000
_LINE_CHARACTERS = 3000
_NOISE = re.compile(r" \[(?:cursor=pointer|active)\]")


def lines_of(snapshot: str) -> list[str]:
    lines = _NOISE.sub("", sendable(snapshot[:_MAX_CHARACTERS])).splitlines()
    if len(snapshot) > _MAX_CHARACTERS:
        lines.append(f"[The page is cut at {_MAX_CHARACTERS:,} characters. Read one element with `target`.]")
    return [
        line[at : at + _LINE_CHARACTERS] for line in lines for at in range(0, len(line), _LINE_CHARACTERS)
    ]


def part_of(lines: list[str], number: int) -> str:
    parts = _parts(lines)
    if number > len(parts):
        raise ToolError(f"There is no part {number}; the last is {len(parts)}.")
    text = "\n".join(parts[number - 1]) or "(The page is empty.)"
    if number < len(parts):
        return f"{text}\n[Part {number} of {len(parts)}. For the next, read with part={number + 1}.]"
    return text


def changes(before: list[str], after: list[str]) -> str:
    if before == after:
        return "Nothing on the page changed."
    old, new = Counter(map(str.strip, before)), Counter(map(str.strip, after))
    marked = [
        f"{sign} {line.removeprefix('- ')}"
        for sign, lines in (("-", old - new), ("+", new - old))
        for line in lines.elements()
    ]
    if not marked or len(marked) > len(after) or len(_parts(marked)) > 1:
        return part_of(after, 1)
    return "\n".join(["Changed:", *marked])


def _parts(lines: list[str]) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    size = 0
    for line in lines:
        length = len(line.encode()) + 1
        size += length
        if size > _PART_BYTES:
            parts.append([])
            size = length
        parts[-1].append(line)
    return parts
