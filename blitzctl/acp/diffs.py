"""The daemon's unified diffs as the old and new text that editors want, one pair for each hunk."""

import re
from collections import deque
from pathlib import Path

from acp import schema

from blitzctl.acp.blocks import text_content
from blitzctl.slash.command import escaped

Content = (
    schema.ContentToolCallContent
    | schema.FileEditToolCallContent
    | schema.TerminalToolCallContent
    | schema.ToolCallContentSession
)

_HUNK = re.compile(r"@@ -\d+,(\d+) \+(\d+),(\d+) @@")
_NO_FILE = "/dev/null"


def read_diff(diff: str, root: Path) -> tuple[list[Content], list[schema.ToolCallLocation]]:
    content: list[Content] = []
    first_lines: dict[str, int | None] = {}
    lines, before, path = deque(diff.split("\n")), "", ""
    while lines:
        line = lines.popleft()
        if line.startswith("--- "):
            before = line[4:]
        elif line.startswith("+++ "):
            path = str(root / (before if line[4:] == _NO_FILE else line[4:])[2:])
            first_lines[path] = None
        elif hunk := _HUNK.match(line):
            old, new = _sides(lines, int(hunk[1]), int(hunk[3]))
            first_lines[path] = first_lines.get(path) or int(hunk[2]) or None
            was = None if before == _NO_FILE else old
            content.append(schema.FileEditToolCallContent(path=path, old_text=was, new_text=new))
        elif line:
            # A mode change, a binary file, or a note that the diff is truncated.
            content.append(text_content(escaped(line)))
    return content, [schema.ToolCallLocation(path=name, line=line) for name, line in first_lines.items()]


def _sides(lines: deque[str], old_count: int, new_count: int) -> tuple[str, str]:
    old: list[str] = []
    new: list[str] = []
    sides = {" ": (old, new), "-": (old,), "+": (new,)}
    while lines and lines[0][:1] in sides and (len(old) < old_count or len(new) < new_count):
        line, end = lines.popleft(), "\n"
        if lines and lines[0].startswith("\\"):
            lines.popleft()
            end = ""
        for side in sides[line[0]]:
            side.append(line[1:] + end)
    return "".join(old), "".join(new)
