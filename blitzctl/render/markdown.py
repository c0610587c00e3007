"""Renders Markdown while it is still streaming.

A line of the source is finished once it ends, so its rows are given out once and never looked at again.
What is held back is bounded, which keeps the time linear in the reply.
"""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field

from rich.text import Text

from blitzctl.render.prose import code_rows, inline, painted, table_rows, wrapped
from blitzctl.render.text import paint, safe

_MAX_TAIL = 1000
_MAX_TABLE_LINES = 60
_MAX_CODE_CONTEXT = 150
_USUAL_CODE_CONTEXT = 12

_FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,}) *([\w+#-]*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_START = re.compile(
    r"(?P<quote>(?: {0,3}> ?){0,8})(?P<indent> *)"
    r"(?:(?P<heading>#{1,6} +)|(?P<bullet>[-*+] +)|(?P<number>\d{1,9}[.)] +))?"
)


@dataclass
class _Code:
    marker: str
    language: str
    lines: list[str] = field(default_factory=list)
    """Lines before `emitted` are kept only so that a multi-line string is highlighted as one."""
    emitted: int = 0

    def ends_at(self, line: str) -> bool:
        return line.strip().startswith(self.marker) and not line.strip().strip(self.marker[0])

    def take(self) -> list[str]:
        if self.emitted == len(self.lines):
            return []
        size = sum(map(len, self.lines))
        if size > 40 * _MAX_TAIL:
            rows, is_open = [safe(line) for line in self.lines[self.emitted :]], False
        else:
            rows, is_open = code_rows(self.lines, self.language, self.emitted)
        # A lexer can't be resumed, so each line that is kept is read again for every later one.
        can_restart = not is_open and (len(self.lines) >= _USUAL_CODE_CONTEXT or not self.lines[-1].strip())
        if can_restart or len(self.lines) >= _MAX_CODE_CONTEXT or size > 10 * _MAX_TAIL:
            self.lines = []
        self.emitted = len(self.lines)
        return [f"  {row}" if row else "" for row in rows]


class MarkdownStream:
    """Takes Markdown as it arrives, and gives painted rows."""

    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._partial = ""
        self._code: _Code | None = None
        self._table: list[str] = []
        self._table_tail: tuple[int, list[str]] | None = None
        self._carried: tuple[Text, Text, Text] | None = None
        """For a line too long to buffer: its next margin, its later margins, and its unfinished row."""
        self._after_text = False
        self._gap = False
        """A blank row is owed before the next."""

    def add(self, text: str) -> list[str]:
        """Append text, and return the rows that it completes."""
        rows: list[str] = []
        for start in range(0, len(text), _MAX_TAIL):
            *lines, rest = text[start : start + _MAX_TAIL].split("\n")
            for line in lines:
                whole, self._partial = self._partial + line, ""
                rows += self._line(whole.removesuffix("\r"))
            self._partial += rest
            if self._code:
                if len(self._code.lines) >= _MAX_CODE_CONTEXT:
                    rows += self._spaced(self._code.take())
            elif len(self._partial) > _MAX_TAIL:
                rows += self._shorten()
        return rows + (self._spaced(self._code.take()) if self._code else [])

    def finish(self) -> list[str]:
        return self.add("\n" if self._partial or self._carried else "") + self._end_table()

    def tail(self) -> list[str]:
        """The unfinished rows, as they stand."""
        gap = [""] if self._gap else []
        if self._code:
            line = safe(self._partial[-_MAX_TAIL:]).expandtabs(4)
            if not line.strip(" `~"):
                return []
            return [*gap, *map(painted, wrapped(Text(f"  {line}"), self._width()))]
        if self._table:
            if self._table_tail is None or self._table_tail[0] != self._width():
                self._table_tail = self._width(), table_rows(self._table, self._width())
            return gap + self._table_tail[1]
        if not self._carried and (not self._partial.strip(" `") or _FENCE.match(self._partial)):
            return []
        return gap + copy(self)._prose(self._partial)

    def _line(self, line: str) -> list[str]:
        if code := self._code:
            if not code.ends_at(line):
                code.lines.append(line)
                return []
            self._code = None
            return self._spaced(code.take())
        if self._carried:
            return self._spaced(self._prose(line))
        if line.lstrip().startswith("|"):
            return self._table_line(line)
        rows = self._end_table()
        if fence := _FENCE.match(line):
            self._code = _Code(fence[1], fence[2])
        elif not line.strip():
            self._gap = self._after_text
        elif _RULE.fullmatch(line):
            rows += self._spaced([paint("─" * min(self._width(), 40), "dim")])
        else:
            rows += self._spaced(self._prose(line))
        return rows

    def _spaced(self, rows: list[str]) -> list[str]:
        if not rows:
            return rows
        gap, self._gap, self._after_text = self._gap, False, True
        return ["", *rows] if gap else rows

    def _table_line(self, line: str) -> list[str]:
        rows = []
        if len(self._table) == _MAX_TABLE_LINES:
            head = self._table[:2] if not self._table[1].strip("|-: ") else []
            rows, self._table = self._end_table(), head
        self._table.append(line)
        self._table_tail = None
        return rows

    def _end_table(self) -> list[str]:
        lines, self._table = self._table, []
        return self._spaced(table_rows(lines, self._width())) if lines else []

    def _shorten(self) -> list[str]:
        """Finish the start of a long line, up to a space that is outside any emphasis if there is one."""
        line = self._partial
        spaces = [at + 1 for at in range(len(line) - 1, len(line) - 200, -1) if line[at] == " "]
        even = (at for at in spaces if line.count("`", 0, at) % 2 == line.count("**", 0, at) % 2 == 0)
        cut = next(even, spaces[0] if spaces else len(line))
        self._partial = line[cut:]
        return self._end_table() + self._spaced(self._prose(line[:cut], goes_on=True))

    def _prose(self, line: str, *, goes_on: bool = False) -> list[str]:
        line = line.expandtabs(4)
        if self._carried:
            first, later, begun = self._carried
            text = begun + inline(line)
        else:
            first, later, text = _split_margins(line, self._width())
        rows = wrapped(text, self._width() - later.cell_len)
        margins = [first, *[later] * (len(rows) - 1)]
        self._carried = None
        if goes_on:
            last = rows.pop()
            last.rstrip()
            if line.endswith(" "):
                last.append(" ")
            self._carried = margins.pop(), later, last
        return [painted(margin + row) for margin, row in zip(margins, rows, strict=True)]


def _split_margins(line: str, width: int) -> tuple[Text, Text, Text]:
    """A line's first margin, its later margins, and its text."""
    start = _START.match(line)
    assert start
    text = inline(line[start.end() :])
    if start["heading"]:
        text.stylize("bold")
    margin = Text.assemble(("│ " * start["quote"].count(">"), "dim"), start["indent"][: width // 2])
    mark = ""
    if start["bullet"]:
        mark = "• "
    elif start["number"]:
        mark = f"{start['number'].strip()} "
    return margin + mark, margin + " " * len(mark), text


def painted_markdown(text: str, width: int) -> str:
    draft = MarkdownStream(lambda: width)
    return "\n".join(draft.add(text) + draft.finish())
