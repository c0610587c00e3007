"""A Jupyter notebook's file, and changes to its cells.

nbformat's writer would lay the whole file out afresh, so changes are spliced into the text.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blitzd.formats.json_text import Layout, items, members, spliced

Cell = dict[str, Any]

_CELL_DEPTH = 2
_FIRST_MINOR_WITH_IDS = 5


class NotebookError(Exception):
    """The message is a clause that says what is wrong with the file."""


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def joined(text: object) -> str:
    """A notebook's text as one string. The format allows a string or a list of lines."""
    return "".join(map(str, text)) if isinstance(text, list) else str(text or "")


@dataclass(frozen=True)
class Notebook:
    text: str
    cells: list[Cell]
    minor: int

    @classmethod
    def parse(cls, content: bytes) -> "Notebook":
        """Raises NotebookError. Like Jupyter, it accepts much that the schema would reject."""
        try:
            text = content.decode("utf-8-sig")
            whole = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise NotebookError(f"it is not JSON in UTF-8 ({error})") from None
        match whole:
            case {"nbformat": 4, "cells": list(cells)} if all(map(_is_cell, cells)):
                minor = whole.get("nbformat_minor")
                return cls(text, cells, minor if isinstance(minor, int) and minor > 0 else 0)
            case {"nbformat": int(version)} if version != 4:
                raise NotebookError(f"it is in format {version}, not 4")
        raise NotebookError("it lacks `nbformat`, `cells`, or a cell's `cell_type` or `source`")

    @property
    def has_ids(self) -> bool:
        return self.minor >= _FIRST_MINOR_WITH_IDS

    def fault_of(self, cell: Cell) -> str | None:
        """Why the schema of this notebook's version rejects the cell."""
        from nbformat.validator import iter_validate

        if cell["cell_type"] not in ("code", "markdown", "raw"):
            return "its type is unknown"
        faults = iter_validate(cell, f"{cell['cell_type']}_cell", 4, self.minor)  # type: ignore[no-untyped-call]
        return next((str(fault.message) for fault in faults), None)

    def replacing(self, index: int, cell: Cell) -> str:
        text, layout, old = self.text, Layout.of(self.text), self.cells[index]
        span = self._cell_spans()[1][index]
        if cell.keys() != old.keys():
            return spliced(text, span, layout.write(dict(sorted(cell.items())), _CELL_DEPTH))
        for key, value in reversed(members(text, span.start).items()):
            if cell[key] != old[key]:
                text = spliced(text, value, layout.write(cell[key], _CELL_DEPTH + 1))
        return text

    def inserting(self, index: int, cell: Cell) -> str:
        layout, (array, spans) = Layout.of(self.text), self._cell_spans()
        if not spans:
            return spliced(self.text, array, layout.write([cell], _CELL_DEPTH - 1))
        written, comma = layout.write(cell, _CELL_DEPTH), layout.comma_at(_CELL_DEPTH)
        at, new = (spans[index - 1].stop, comma + written) if index else (spans[0].start, written + comma)
        return spliced(self.text, slice(at, at), new)

    def deleting(self, index: int) -> str:
        array, spans = self._cell_spans()
        if len(spans) == 1:
            return spliced(self.text, array, "[]")
        if index:
            return spliced(self.text, slice(spans[index - 1].stop, spans[index].stop), "")
        return spliced(self.text, slice(spans[0].start, spans[1].start), "")

    def _cell_spans(self) -> tuple[slice, list[slice]]:
        array = members(self.text, self.text.index("{"))["cells"]
        return array, items(self.text, array.start)


def _is_cell(cell: object) -> bool:
    match cell:
        case {"cell_type": str(), "source": str() | list()}:
            return True
    return False
