"""The text of a Word file. Call it through `in_child_process`."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from blitz.text import sendable
from blitzd.core.errors import ToolError
from blitzd.formats.paging import split_pages

_MAX_UNPACKED_BYTES = 500 * 2**20
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
# Deleted or moved text, and the second copy of a drawing that is kept for old versions of Word.
_UNSEEN = ("del", "moveFrom", "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback")


def word_pages(source: Path | bytes, page_bytes: int) -> list[str]:
    """The text in pages. A Word file has no page layout of its own, so they are cut by size."""
    import docx

    file = io.BytesIO(source) if isinstance(source, bytes) else str(source)
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ToolError(f"It unpacks to over {_MAX_UNPACKED_BYTES >> 20} MiB.")
        document = docx.Document(file)
        styles = {style.style_id: style.name or "" for style in document.styles}
        text = sendable("\n".join(_lines(document.element.body, styles))).strip()
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise ToolError("It is damaged, needs a password, or is no Word file.") from None
    pages = split_pages(text or "[It has no text.]", page_bytes, spare_bytes=page_bytes)
    return [page.rstrip() for page in pages]


def _lines(holder: Any, styles: Mapping[str, str]) -> Iterator[str]:
    """Reads the XML, since python-docx's objects skip tracked insertions, content controls and text boxes."""
    for block in _outermost(holder, "p", "tbl"):
        if block.tag == f"{_W}tbl":
            for row in _outermost(block, "tr"):
                cells = (
                    " ".join(_lines(cell, styles)) + " |" * (min(cell.grid_span, 63) - 1)
                    for cell in _outermost(row, "tc")
                )
                yield "| " + " | ".join(cells) + " |"
            continue
        runs = list(_outermost(block, "r"))
        if (text := "".join(run.text for run in runs)).strip():
            style = styles.get(block.style, "")
            heading = re.fullmatch(r"Heading (\d)", style)
            is_item = style.startswith("List") or block.find(f"{_W}pPr/{_W}numPr") is not None
            if heading:
                yield f"{'#' * int(heading[1])} {text}"
            else:
                yield f"- {text}" if is_item else text
        for run in runs:
            for box in _outermost(run, "txbxContent"):
                yield from _lines(box, styles)


def _outermost(holder: Any, *names: str) -> Iterator[Any]:
    for child in holder.iterchildren("*"):
        name = child.tag.removeprefix(_W)
        if name in names:
            yield child
        elif name not in _UNSEEN:
            yield from _outermost(child, *names)
