"""Changing the items of a YAML list that spans several lines. Only the lines of those items change."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from blitzd.library.agents.tool_lists import split_list

_LINE = re.compile(
    r"(?P<head>[^\s#:\]-][^:]*: *\[? *|\s*(?:- +|\[ *)?)"
    r"(?P<body>.*?)(?P<tail>,? *\]?)(?P<comment>(?:(?<!\S)| +)#.*)?"
)
_PLAIN = re.compile(r"[A-Za-z_](?:[^:#]|:(?=\S))*")


class _Line(NamedTuple):
    text: str
    head: str
    names: list[str]
    tail: str
    comment: str

    def having(self, names: Sequence[str]) -> list[str]:
        """A line that loses all its items goes, with its comment, unless it opens or closes the list."""
        if names == self.names:
            return [self.text]
        if not names and self.head.strip() in ("", "-") and "]" not in self.tail:
            return []
        body = ", ".join(_spelt(name, in_brackets="-" not in self.head) for name in names)
        return [f"{self.head}{body}{self.tail if names else self.tail.lstrip(', ')}{self.comment}"]


def with_items(old: str, items: Sequence[str]) -> str | None:
    """`old` is a key with its value. None if that is no such list, or if the items are in a new order."""
    try:
        lines = [_parsed(text) for text in old.splitlines()]
    except ValueError:
        return None
    names = [name for line in lines for name in line.names]
    in_brackets = any("[" in line.head for line in lines)
    if not any(line.names and ("- " in line.head or in_brackets) for line in lines[1:]):
        return None
    if [name for name in names if name in items] != [item for item in items if item in names]:
        return None
    head = next(line.head for line in reversed(lines) if line.names).replace("[", " ")
    left, rows = list(items), list[str]()
    for line in lines:
        if not line.names:
            rows.append(line.text)
            continue
        # This line takes its own items, and the new ones up to the next line's first.
        later = names[names.index(line.names[-1]) + 1 :]
        end = next((at for at, item in enumerate(left) if item in later), len(left))
        taken, left = left[:end], left[end:]
        if in_brackets:
            rows += line.having(taken)
        else:
            own = [item for item in taken if item in line.names]
            first = taken.index(own[0]) if own else 0
            new = [head + _spelt(item, in_brackets=False) for item in taken if item not in own]
            rows += [*new[:first], *line.having(own), *new[first:]]
    if not (items or in_brackets):
        rows[0] = f"{lines[0].head.rstrip()} []{' ' * lines[0].comment.startswith('#')}{lines[0].comment}"
    return "".join(f"{row}\n" for row in rows)


def _parsed(text: str) -> _Line:
    found = _LINE.fullmatch(text)
    if not found:
        raise ValueError(text)
    names = [name.strip("'\"") for name in split_list(found["body"].strip("'\""))]
    return _Line(text, found["head"], names, found["tail"], found["comment"] or "")


def _spelt(name: str, *, in_brackets: bool) -> str:
    is_plain = _PLAIN.fullmatch(name) and not (in_brackets and re.search(r"[],[{}]", name))
    return name if is_plain else json.dumps(name)
