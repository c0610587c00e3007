"""`notebook_edit`: changing the cells of a Jupyter notebook."""

from typing import Literal

from blitz.text import count, one_line
from blitzd.core.effects import Effect, Write
from blitzd.core.errors import ToolError
from blitzd.formats.notebook import Cell, Notebook, NotebookError, is_notebook, joined
from blitzd.formats.notebook_view import cell_lines, unfolded
from blitzd.fs.files import digest
from blitzd.tools.base import ToolContext
from blitzd.tools.editing.diffs import Diff, unified
from blitzd.tools.editing.draft import Change, Document, Draft, split_lines, storable
from blitzd.tools.editing.tool import WritingTool

_EMPTY = b'{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'


class NotebookEdit(WritingTool):
    """Edit a .ipynb cell, by id or number (from 1). insert goes after it (0: first; none: last)."""

    name = "notebook_edit"
    extra = "notebooks"

    path: str
    action: Literal["replace", "insert", "delete"]
    # Two fields, since some tools give cells the ids "0", "1" and so on.
    id: str | None = None
    number: int | None = None
    source: str | None = None
    cell_type: Literal["code", "markdown", "raw"] | None = None

    def summary(self) -> str:
        return self.path

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Write(context.workdir.resolve_writable(self.path))]

    def plan(self, draft: Draft) -> str:
        target = draft.workdir.resolve_writable(self.path)
        if not is_notebook(target):
            raise ToolError(f"{self.path} is not a .ipynb file. Use replace_in_file.")
        before = draft.read(target) if self.action != "insert" or draft.exists(target) else b""
        try:
            notebook = Notebook.parse(before or _EMPTY)
        except NotebookError as error:
            raise ToolError(f"{self.path} has no cells to edit: {error}. Mend it as text.") from None
        actions = {"replace": self._replace, "insert": self._insert, "delete": self._delete}
        text, done = actions[self.action](notebook)
        was_read = draft.workdir.relative(target) in draft.workdir.seen
        if self.action != "insert" and not self.id and not was_read:
            raise ToolError(f"You have not read {self.path}, so that number is a guess. Read it first.")
        # Unlike old_text, an id or a number doesn't show that the cell is still the one that was read.
        draft.overwrite(target, Document(before).encode(text))
        for change in draft.changes:
            change.unseen = bool(before) and not was_read
        return done

    def _replace(self, notebook: Notebook) -> tuple[str, str]:
        index = self._index(notebook)
        old = notebook.cells[index]
        source, kind = unfolded(self._source(), old), self.cell_type or old["cell_type"]
        if (source, kind) == (joined(old["source"]), old["cell_type"]):
            raise ToolError("That would change nothing: the cell has that source already.")
        dropped = ("attachments",) if kind == "code" else ("outputs", "execution_count")
        cell = {key: value for key, value in old.items() if key not in dropped} | _content(kind, source)
        if isinstance(old["source"], str):
            cell["source"] = source
        # A fault that the cell came with is no reason to refuse.
        if (fault := notebook.fault_of(cell)) and not notebook.fault_of(old):
            raise ToolError(f"The cell would not be valid: {one_line(fault, 200)}. Insert a new one instead.")
        cleared = " Its outputs were cleared." if old.get("outputs") else ""
        return notebook.replacing(index, cell), f"Replaced cell {index + 1} of {self.path}.{cleared}"

    def _insert(self, notebook: Notebook) -> tuple[str, str]:
        if self.id or self.number:
            index = self._index(notebook) + 1
        else:
            index = 0 if self.number == 0 else len(notebook.cells)
        cell = {"metadata": {}, **_content(self.cell_type or "code", self._source())}
        if notebook.has_ids:
            # Not random, so that the cell that is written is the one that was approved.
            cell["id"] = digest(notebook.text.encode())[:12]
        named = f" (id={cell['id']})" if notebook.has_ids else ""
        moved = " Later cells' numbers rose by one." if index < len(notebook.cells) else ""
        text = notebook.inserting(index, dict(sorted(cell.items())))
        return text, f"Inserted cell {index + 1}{named} in {self.path}.{moved}"

    def _delete(self, notebook: Notebook) -> tuple[str, str]:
        index = self._index(notebook)
        moved = " Later cells' numbers fell by one." if index + 1 < len(notebook.cells) else ""
        return notebook.deleting(index), f"Deleted cell {index + 1} of {self.path}.{moved}"

    def _source(self) -> str:
        if self.source is None:
            raise ToolError(f"{self.action} needs source: the whole text of the cell.")
        return storable(self.source)

    def _index(self, notebook: Notebook) -> int:
        if not self.id and self.number is None:
            raise ToolError(f"{self.action} needs the cell's id or number. read_file shows both.")
        found = [
            index
            for index, cell in enumerate(notebook.cells)
            if (not self.id or cell.get("id") == self.id) and self.number in (None, index + 1)
        ]
        if len(found) > 1:
            raise ToolError(f"{len(found)} cells have that id. Give the number of one.")
        if not found:
            asked = [f"id {self.id!r}"] if self.id else []
            if self.number is not None:
                asked.append(f"number {self.number}")
            raise ToolError(
                f"{self.path} has {count(len(notebook.cells), 'cell')}, and none with "
                f"{' and '.join(asked)}. read_file shows their ids and numbers."
            )
        return found[0]

    def diff(self, file: Change, limit: int) -> Diff:
        # A diff of the JSON would be all quotes and base64.
        return unified(file.name, _as_cells(file.before), _as_cells(file.after), limit)


def _content(kind: str, source: str) -> Cell:
    unrun: Cell = {"execution_count": None, "outputs": []} if kind == "code" else {}
    return {"cell_type": kind, "source": split_lines(source), **unrun}


def _as_cells(content: bytes | None) -> bytes | None:
    """A notebook as text to diff. Cells are not numbered, since an insertion would renumber the rest."""
    if not content:
        return content
    return "".join(
        f"{line}\n" for cell in Notebook.parse(content).cells for line in cell_lines(cell)
    ).encode()
