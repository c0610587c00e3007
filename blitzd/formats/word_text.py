"""The text of a Word file. Call it through `apart`."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from blitz.text import sendable
from blitzd.core.errors import ToolError

if TYPE_CHECKING:
    from docx.document import Document
    from docx.table import _Cell

_MOST_UNPACKED_BYTES = 500 * 2**20


def word_pages(source: Path | bytes, page_bytes: int) -> list[str]:
    """Word lays out pages only on screen, so these are cut by size, at the end of a line if there is one."""
    import docx

    file = io.BytesIO(source) if isinstance(source, bytes) else str(source)
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
                raise ToolError(f"It unpacks to over {_MOST_UNPACKED_BYTES >> 20} MiB.")
        rest = sendable("\n".join(_lines(docx.Document(file)))).strip().encode()
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise ToolError("It is damaged, needs a password, or is no Word file.") from None
    pages = []
    while rest:
        text = rest[:page_bytes].decode(errors="ignore")
        if len(rest) > page_bytes:
            text = text[: text.rfind("\n") + 1] or text
        pages.append(text.rstrip())
        rest = rest[len(text.encode()) :]
    return pages or ["[It has no text.]"]


def _lines(holder: "Document | _Cell") -> Iterator[str]:
    from docx.table import Table

    for block in holder.iter_inner_content():
        if isinstance(block, Table):
            for row in block.rows:
                yield "| " + " | ".join(" ".join(_lines(cell)) for cell in row.cells) + " |"
        elif block.text.strip():
            style = (block.style.name or "") if block.style else ""
            heading = re.fullmatch(r"Heading (\d)", style)
            mark = "#" * int(heading[1]) + " " if heading else "- " * style.startswith("List")
            yield mark + block.text
