"""A file's text as it is sent to language servers, and positions in that text."""

import re
from pathlib import Path

from blitzd.core.errors import ToolError
from blitzd.fs.files import is_binary, open_regular

MAX_BYTES = 4 * 2**20


def text_of(content: bytes) -> str | None:
    """None for a binary or huge file. A lone CR becomes a space, since only servers end a line there."""
    if len(content) > MAX_BYTES or is_binary(content):
        return None
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", " ")


def read_text(path: Path) -> str | None:
    try:
        with open_regular(path) as file:
            return text_of(file.read(MAX_BYTES + 1))
    except OSError:
        return None


def position(text: str, line: int, symbol: str, column: int | None) -> dict[str, int]:
    """The LSP position of `symbol`, or else of `column`, on `line`. Both numbers start at 1."""
    lines = text.removesuffix("\n").split("\n")
    if line > len(lines):
        raise ToolError(f"The file ends at line {len(lines)}. Read it again.")
    index = (column or 1) - 1
    if symbol:
        index = _find(lines, line, symbol, index)
    if index >= len(lines[line - 1]):
        raise ToolError(f"Line {line} has no column {column}. Give symbol instead.")
    return {"line": line - 1, "character": len(lines[line - 1][:index].encode("utf-16-le")) // 2}


def _find(lines: list[str], line: int, symbol: str, near: int) -> int:
    """The index in the line of the match that is nearest to the index `near`."""
    pattern = re.compile(rf"(?<!\w){re.escape(symbol)}(?!\w)")
    # For a dotted name such as `cart.total`, point at the last part.
    last = max((word.start() for word in re.finditer(r"\w+", symbol)), default=0)
    if starts := [match.start() for match in pattern.finditer(lines[line - 1])]:
        return min(starts, key=lambda start: abs(start - near)) + last
    others = [number for number, each in enumerate(lines, 1) if pattern.search(each)]
    if not others:
        raise ToolError(f"{symbol} is not in this file. Give the name as it is written there.")
    nearest = min(others, key=lambda number: abs(number - line))
    raise ToolError(f"{symbol} is not on line {line}. The nearest line that has it is {nearest}.")
