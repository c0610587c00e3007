"""Columns, and lists of labelled values."""

import sys
from collections.abc import Iterable, Sequence

from blitz.text import one_line
from blitzctl.render.cells import cell_len, cut
from blitzctl.render.text import Style, out, paint, safe

Cell = str | tuple[str, Style]

_GAP = "  "
_MAX_CELL_WIDTH = 200
_MIN_LAST_WIDTH = 20


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], dispensable: Sequence[str] = ()
) -> None:
    out(table_text(headings, rows, dispensable))


def table_text(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], dispensable: Sequence[str] = (), columns: int = 0
) -> str:
    """One line a row. To fit a terminal, `dispensable` columns are dropped in order, and the last is cut."""
    table = [[_cell((heading, "dim")) for heading in headings], *([*map(_cell, row)] for row in rows)]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*table, strict=True)][:-1]
    room = _MAX_CELL_WIDTH
    if columns or sys.stdout.isatty():
        room = (columns or _terminal_width()) - sum(widths) - len(_GAP) * len(widths)
    for heading in dispensable:
        if room < _MIN_LAST_WIDTH:
            column = [text for text, _ in table[0]].index(heading)
            room += widths.pop(column) + len(_GAP)
            table = [row[:column] + row[column + 1 :] for row in table]
    room = max(room, _MIN_LAST_WIDTH // 2)
    lines = []
    for *cells, (last, last_style) in table:
        padded = (
            paint(text + " " * (width - cell_len(text)), style)
            for (text, style), width in zip(cells, widths, strict=True)
        )
        lines.append(_GAP.join([*padded, paint(fit(last, room), last_style)]).rstrip())
    return "\n".join(lines)


def print_fields(fields: Iterable[tuple[str, Cell]]) -> None:
    """A label and its value on each line. Those with no value are left out."""
    shown = [
        (label, value if isinstance(value, tuple) else (value, "plain")) for label, value in fields if value
    ]
    width = max(len(label) for label, _ in shown) + len(_GAP)
    for label, (text, style) in shown:
        out(paint(label.ljust(width), "dim") + paint(text.replace("\n", "\n" + " " * width), style))


def fit(text: str, width: int) -> str:
    return text if cell_len(text) <= width else cut(text, max(width - 1, 0)) + "…"


def _terminal_width() -> int:
    # Imported late, since shutil loads three compression libraries.
    import shutil

    return shutil.get_terminal_size().columns


def _cell(cell: Cell) -> tuple[str, Style]:
    text, style = cell if isinstance(cell, tuple) else (cell, "plain")
    indent = " " * (len(text[:8]) - len(text[:8].lstrip(" ")))
    return indent + safe(one_line(text, _MAX_CELL_WIDTH)), style
