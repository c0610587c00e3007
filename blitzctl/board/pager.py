"""A scrollable view of painted text, wrapped so that none of it is hidden."""

import re
from collections.abc import Iterator

from blitzctl.render.cells import cell_len, cut

_PAINT = re.compile(r"(\x1b\[[\d;]*m)")
_RESET = "\x1b[0m"


class Pager:
    def __init__(self, painted: str) -> None:
        self._lines = painted.replace("\t", "    ").split("\n")
        self._rows: list[str] = []
        self._width = self._top = 0
        self._height = 1

    def length(self, width: int) -> int:
        if width != self._width:
            self._width, self._rows = width, [row for line in self._lines for row in wrapped(line, width)]
        return len(self._rows)

    def view(self, width: int, height: int) -> list[str]:
        self.length(width)
        self._height = max(height, 1)
        self.scroll(0)
        return self._rows[self._top : self._top + self._height]

    def scroll(self, rows: int) -> None:
        self._top = max(min(self._top + rows, len(self._rows) - self._height), 0)

    def turn(self, pages: int) -> None:
        self.scroll(pages * max(self._height - 1, 1))

    @property
    def position(self) -> str:
        """A label such as `lines 1-20 of 45`. Empty if all the text fits."""
        if len(self._rows) <= self._height:
            return ""
        return f"lines {self._top + 1}-{self._top + self._height} of {len(self._rows):,}"


def wrapped(line: str, width: int) -> Iterator[str]:
    width = max(width, 2)
    row, room, style = "", width, ""
    for index, text in enumerate(_PAINT.split(line)):
        if index % 2:
            row += text
            style = "" if text == _RESET else style + text
            continue
        start = 0
        while start < len(text):
            piece = text[start : start + room + 1]
            piece = piece[:room] if piece.isascii() else cut(piece, room)
            if not piece:
                yield row + _RESET
                row, room = style, width
            row += piece
            room -= cell_len(piece)
            start += len(piece)
    yield row
