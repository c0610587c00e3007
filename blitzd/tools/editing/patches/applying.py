"""Applying hunks to the content of one file. Only the lines marked + or - change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from blitzd.core.errors import ToolError
from blitzd.tools.editing.draft import Document, end_of, restore_bytes, split_lines
from blitzd.tools.editing.patches.locating import HunkMatch, Locator
from blitzd.tools.editing.patches.model import Hunk


@dataclass(frozen=True)
class _Splice:
    start: int
    stop: int
    added: list[str]


def apply_hunks(content: bytes, hunks: Sequence[Hunk]) -> bytes:
    document = Document(content)
    lines = split_lines(document.text)
    final_newline = not lines or lines[-1].endswith("\n")
    if not final_newline:
        lines[-1] += document.usual_end
    pieces, done = [], 0
    for splice in sorted(_all_splices(document, hunks), key=lambda splice: (splice.start, splice.stop)):
        if splice.start < done:
            raise ToolError(f"Two hunks change line {splice.start + 1}. Make them one.")
        pieces += [*lines[done : splice.start], _written(splice, lines)]
        done = splice.stop
    text = "".join(pieces + lines[done:])
    stated = [hunk.final_newline for hunk in hunks if hunk.final_newline is not None]
    if not (stated[-1] if stated else final_newline):
        text = text.removesuffix(end_of(text))
    return document.encode(text)


def _all_splices(document: Document, hunks: Sequence[Hunk]) -> Iterator[_Splice]:
    locator = Locator(document)
    for number, hunk in enumerate(hunks, 1):
        try:
            yield from _splices(hunk, locator.locate(hunk))
        except ToolError as error:
            raise ToolError(f"Hunk {number} does not apply. {error}") from None


def _splices(hunk: Hunk, match: HunkMatch) -> Iterator[_Splice]:
    row = match.row
    for is_context, group in groupby(hunk.lines, key=lambda line: line[0] == " "):
        run = list(group)
        added = [line[1:] for line in run if line[0] == "+"]
        stop = row + len(run) - len(added)
        if not is_context:
            yield _Splice(row, stop, list(map(match.reindent or str, added)))
        row = stop


def _written(splice: _Splice, lines: list[str]) -> str:
    """Each added line takes the line ending of the line that it replaces, or else of its neighbour."""
    replaced = lines[splice.start : splice.stop]
    templates = replaced or lines[max(0, splice.start - 1) : max(1, splice.start)] or ["\n"]
    ends = (end_of(templates[min(n, len(templates) - 1)]) for n in range(len(splice.added)))
    added = (
        line + ("\n" if line.endswith("\r") else end) for line, end in zip(splice.added, ends, strict=True)
    )
    return restore_bytes("".join(added), "".join(replaced))
