"""Changing a part of a JSON text while every other character stays."""

import json
import re
from dataclasses import dataclass

_PUNCTUATION = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"\s*\{[ \t]*(\r?\n)\s*?([ \t]*)\"")
_ESCAPED_NON_ASCII = re.compile(r"(?<!\\)\\u(?!00[0-7])")
_decode = json.JSONDecoder().raw_decode


def items(text: str, start: int) -> list[slice]:
    """The spans of the items of the array that opens at `start`. `text` must be valid JSON."""
    found, end = [], start + 1
    while (gap := _PUNCTUATION.match(text, end)) and text[gap.end()] not in "]}":
        _, end = _decode(text, gap.end())
        found.append(slice(gap.end(), end))
    return found


def members(text: str, start: int) -> dict[str, slice]:
    """Key -> span of its value, for the object that opens at `start`."""
    found = items(text, start)
    return {json.loads(text[key]): value for key, value in zip(found[::2], found[1::2], strict=True)}


def spliced(text: str, where: slice, new: str) -> str:
    return text[: where.start] + new + text[where.stop :]


@dataclass(frozen=True)
class Layout:
    """The whitespace and escaping style of a JSON text."""

    line_end: str
    """Empty if all is on one line."""
    indent: str
    space: str
    """What follows a colon."""
    only_ascii: bool

    @classmethod
    def of(cls, text: str) -> "Layout":
        line_end, indent = found.groups() if (found := _INDENT.match(text)) else ("", "")
        space = " " if text.partition('":')[2].startswith(" ") else ""
        return cls(line_end, indent, space, text.isascii() and bool(_ESCAPED_NON_ASCII.search(text)))

    def line_at(self, depth: int) -> str:
        return self.line_end + self.indent * depth

    def comma_at(self, depth: int) -> str:
        return "," + (self.line_at(depth) or self.space)

    def write(self, value: object, depth: int) -> str:
        return json.dumps(
            value,
            ensure_ascii=self.only_ascii,
            indent=self.indent if self.line_end else None,
            separators=("," if self.line_end else f",{self.space}", f":{self.space}"),
        ).replace("\n", self.line_at(depth))
