"""Finding where in a file a hunk belongs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from blitz.text import sendable
from blitzd.core.errors import ToolError
from blitzd.tools.base import line_numbers
from blitzd.tools.editing.draft import BOM, Document
from blitzd.tools.editing.patches.model import Hunk
from blitzd.tools.editing.replacing import Reindent, learn_indentation, occurrences, show_nearest

_NEAR_ROWS = 5


@dataclass(frozen=True)
class HunkMatch:
    row: int
    reindent: Reindent | None = None


class Locator:
    """Locates one file's hunks. Pass them in patch order: each search starts after the previous hunk."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._lines = document.lines if document.lines[-1] else document.lines[:-1]
        self._joined: dict[Callable[[str], str], str] = {}
        self._cursor = 0
        self._drift = 0

    def locate(self, hunk: Hunk) -> HunkMatch:
        old = [sendable(line) for line in hunk.old]
        if old and self._document.bom:
            old[0] = old[0].removeprefix(BOM)
        anchor = self._anchor(hunk.anchors)
        match = self._best_match(hunk, old, anchor) if old else HunkMatch(self._insertion_row(hunk, anchor))
        self._cursor = match.row + len(old)
        if hunk.stated_row is not None:
            self._drift = match.row - hunk.stated_row
        return match

    def _anchor(self, anchors: list[str]) -> int | None:
        row = None
        for anchor in anchors:
            rows = [n for n, line in enumerate(self._lines) if anchor in line and (row is None or n > row)]
            rows = [n for n in rows if self._lines[n].strip() == anchor] or rows
            if not rows:
                raise ToolError(f"Its @@ line is not in the file. {show_nearest(self._document, anchor)}")
            # Several hunks may name the same class or function, which is then behind the cursor.
            row = next((n for n in rows if n >= self._cursor), rows[-1])
        return row

    def _insertion_row(self, hunk: Hunk, anchor: int | None) -> int:
        if hunk.at_end or (anchor is None and hunk.stated_row is None):
            return len(self._lines)
        return min(hunk.stated_row or 0, len(self._lines)) if anchor is None else anchor + 1

    def _best_match(self, hunk: Hunk, old: list[str], anchor: int | None) -> HunkMatch:
        stated = hunk.stated_row
        if stated is not None and not hunk.at_end:
            for row in (stated + self._drift, stated):
                if row >= self._cursor and self._lines[row : row + len(old)] == old:
                    return HunkMatch(row)
        matches = self._matches(old, anchor or 0)
        if hunk.at_end:
            matches = [match for match in matches if match.row + len(old) == len(self._lines)] or matches
        matches = [match for match in matches if match.row >= self._cursor] or matches
        if stated is not None:
            matches = [
                match for match in matches if abs(match.row - stated - self._drift) <= _NEAR_ROWS
            ] or matches
        if not matches:
            nearest = show_nearest(self._document, "\n".join(old))
            after = " after its @@ line" if anchor else ""
            raise ToolError(f"Its lines are not in the file{after}. {nearest}")
        if len(matches) > 1 and anchor is None:
            where = line_numbers([match.row + 1 for match in matches])
            raise ToolError(f"It matches at {where}. Give it more lines of context.")
        return matches[0]

    def _matches(self, old: list[str], first_row: int) -> list[HunkMatch]:
        for form in (str, str.rstrip):
            if matches := [HunkMatch(row) for row in self._rows(old, form) if row >= first_row]:
                return matches
        fits = ((row, self._reindent(old, row)) for row in self._rows(old, str.strip) if row >= first_row)
        return [HunkMatch(row, reindent) for row, reindent in fits if reindent]

    def _reindent(self, old: list[str], row: int) -> Reindent | None:
        pairs = zip(old, self._lines[row : row + len(old)], strict=True)
        return learn_indentation(pairs, self._document.uses_tabs)

    def _rows(self, old: list[str], form: Callable[[str], str]) -> Iterator[int]:
        if form not in self._joined:
            self._joined[form] = "\n".join(["", *map(form, self._lines), ""])
        text, row, last = self._joined[form], 0, 0
        for at in occurrences(text, "\n".join(["", *map(form, old), ""])):
            row, last = row + text.count("\n", last, at), at
            yield row
