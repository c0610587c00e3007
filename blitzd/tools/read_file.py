"""`read_file`: text and notebooks, a page at a time."""

import asyncio
import codecs
import io
import os
from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

from pydantic import Field

from blitz.media import VIEWERS, kind_of, type_of
from blitz.text import count, sendable
from blitz.v1.events_pb2 import FileVersion
from blitzd.core.effects import Effect, Read
from blitzd.core.errors import ToolError
from blitzd.formats.notebook import Notebook, NotebookError, is_notebook
from blitzd.formats.notebook_view import cell_lines
from blitzd.fs.files import digest, holds_text, open_regular
from blitzd.process.output import RESULT_BYTES
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolContext, clip, missing, numbered, page
from blitzd.tools.editing.draft import EDIT_BYTES, count_lines

_WIDTH = 2000
_CHUNK_BYTES = 256 * 1024


class LineReader:
    """Reads lines in bounded memory, however long the file or the line."""

    def __init__(self, file: BinaryIO) -> None:
        self.number = 0
        """The number of the last line that was read or skipped."""
        self._file = file
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)

    def skip(self, count: int) -> None:
        unfinished = False
        while count and (chunk := self._file.read(_CHUNK_BYTES)):
            passed = min(count, chunk.count(b"\n"))
            self.number += passed
            count -= passed
            unfinished = not chunk.endswith(b"\n")
            if not count:
                self._file.seek(-len(chunk.split(b"\n", passed)[-1]), os.SEEK_CUR)
        if count and unfinished:
            self.number += 1

    def __iter__(self) -> Iterator[str]:
        """Lines as the model is shown them."""
        while start := self._file.readline(4 * _WIDTH + 4):
            rest = start
            while rest and not rest.endswith(b"\n"):
                rest = self._file.readline(_CHUNK_BYTES)
            self.number += 1
            line = start.removesuffix(b"\r\n").removesuffix(b"\n").decode(errors="surrogateescape")
            yield sendable(clip(line, _WIDTH))

    def at_end(self) -> bool:
        return not self._file.read(1)


class ReadFile(Tool):
    """Read a text file. Each line comes after its number and a tab, which are not part of the file. A long
    file comes in pages."""

    name = "read_file"
    read_only = True
    core = True

    path: str
    offset: int | None = Field(default=None, ge=0, description="First line to read, from 1")
    limit: int | None = Field(default=None, ge=1, description="Most lines to read")

    def summary(self) -> str:
        return f"{self.path}:{self.offset}" if self.offset and self.offset > 1 else self.path

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(context.workdir.resolve(self.path))]

    async def run(self, context: ToolContext) -> Result:
        return await asyncio.to_thread(self._read, context.workdir)

    def _read(self, workdir: Workdir) -> Result:
        target = workdir.resolve(self.path)
        if not target.exists():
            raise missing(workdir, target)
        if target.is_dir():
            raise ToolError(f"{self.path} is a folder. Use list_files.")
        size = target.stat().st_size
        kind, is_text = kind_of(type_of(target.name)), holds_text(target)
        # A PDF can look like text. A media file that looks like text is a Git LFS pointer or the like.
        if kind == "pdf" or (kind and not is_text):
            raise ToolError(f"{self.path} is not text. Use {VIEWERS[kind]}.")
        if not is_text:
            raise ToolError(
                f"{self.path} is binary or UTF-16 ({count(size, 'byte')}). Inspect it with a command."
            )
        is_inside = workdir.holds(target)
        with open_regular(target) as file:
            if size > EDIT_BYTES or not (is_inside or is_notebook(target)):
                note = _as_text(f"it is over {EDIT_BYTES >> 20} MiB") if is_notebook(target) else ""
                return Result(*self._page(file, None, note))
            # One read serves the digest and the page, so that the digest is of what the model is shown.
            content = file.read()
        versions = [FileVersion(path=workdir.relative(target), digest=digest(content))] if is_inside else []
        shown, note = _as_cells(content) if is_notebook(target) else (content, "")
        return Result(*self._page(io.BytesIO(shown), count_lines(shown), note), files=versions)

    def _page(self, file: BinaryIO, total: int | None, note: str) -> tuple[str, str]:
        first = self.offset or 1
        lines = LineReader(file)
        lines.skip(first - 1)
        wanted = islice(lines, min(self.limit or RESULT_BYTES, RESULT_BYTES))
        heading = [note] if note else []
        shown = page(chain(heading, (numbered(lines.number, line) for line in wanted)))[len(heading) :]
        if not shown:
            if first == 1:
                return "[The file is empty.]", "empty"
            raise ToolError(f"{self.path} has only {count(lines.number, 'line')}. Use a smaller offset.")
        brief, last = count(len(shown), "line"), first + len(shown) - 1
        if lines.number > last or not lines.at_end():
            of_all = f" of {total}" if total else ""
            shown.append(f"[Lines {first}-{last}{of_all}. Go on with offset={last + 1}.]")
        return "\n".join([*heading, *shown]), brief


def _as_cells(content: bytes) -> tuple[bytes, str]:
    """What to show of a notebook, and a note to put above each page."""
    try:
        cells = Notebook.parse(content).cells
    except NotebookError as error:
        return content, _as_text(str(error))
    lines = [line for number, cell in enumerate(cells, 1) for line in cell_lines(cell, number)]
    note = f"[A notebook of {count(len(cells), 'cell')}. These lines are a view of it; the file is JSON.]"
    return "\n".join(lines or ["[no cells]"]).encode(), note


def _as_text(why: str) -> str:
    return f"[This notebook is shown as text, since {why}.]"
