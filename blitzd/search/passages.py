"""Reading a file into the passages that are indexed."""

import json
import os
import stat
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from blitz.text import sendable
from blitzd.core.errors import ToolError, missing_extra
from blitzd.core.search import SearchKind
from blitzd.formats.notebook import joined
from blitzd.formats.pdf import pdf_text
from blitzd.fs.files import is_binary
from blitzd.process.child_process import in_child_process
from blitzd.store.search_index import Passage

_TEXT_BYTES = 2**20
_DOCUMENT_BYTES = 32 * 2**20
_PDF_SECONDS = 30
_SECOND = 10**9


def kind_of(name: str) -> SearchKind:
    suffix = name[name.rfind(".") :].lower()
    return {".pdf": SearchKind.PDF, ".ipynb": SearchKind.NOTEBOOK}.get(suffix, SearchKind.FILE)


@cache
def reads_pdfs() -> bool:
    return not (missing_extra("documents") and missing_extra("web"))


def stamp_of(name: str, status: os.stat_result) -> str:
    """A fingerprint of the file that changes whenever its passages might."""
    is_unread = kind_of(name) is SearchKind.PDF and not reads_pdfs()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}{' unread' if is_unread else ''}"


async def read(root: Path, name: str) -> tuple[str, list[Passage]]:
    """A file's stamp and passages. A file that can't be read is still indexed by its path."""
    kind, stamp, texts = kind_of(name), "", []
    with suppress(OSError, ToolError, ValueError, RecursionError):
        stamp, content = _content(root, name, _TEXT_BYTES if kind is SearchKind.FILE else _DOCUMENT_BYTES)
        if kind is SearchKind.FILE:
            texts = [_decoded(content)]
        elif kind is SearchKind.NOTEBOOK:
            texts = _cells(json.loads(content))
        elif content and reads_pdfs():
            texts, _ = await in_child_process(_PDF_SECONDS, pdf_text, content)
    # Only the first passage has the path as its title, or a search for the path would find every page.
    return stamp, [
        Passage(kind, number, text, sendable(name) if number == 1 else "")
        for number, text in enumerate(texts or [""], 1)
    ]


def _content(root: Path, name: str, max_bytes: int) -> tuple[str, bytes]:
    path = f"{root}/{name}".replace("//", "/")
    # The file, or a folder above it, may have become a symlink since it was listed.
    if os.path.realpath(path) != path:
        return "", b""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        status = os.fstat(file.fileno())
        # A second write within one tick of the file system's clock would leave the same stamp.
        tick = _SECOND // 50 if status.st_ctime_ns % _SECOND else 2 * _SECOND
        stamp = "" if abs(time.time_ns() - status.st_ctime_ns) < tick else stamp_of(name, status)
        fits = stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes
        return stamp, file.read(status.st_size) if fits else b""


def _decoded(content: bytes) -> str:
    return "" if is_binary(content) else content.decode("utf-8-sig", "replace")


def _cells(notebook: object) -> list[str]:
    match notebook:
        case {"cells": list(cells)}:
            sources = (cell.get("source") if isinstance(cell, dict) else None for cell in cells)
            return [sendable(joined(source)[:_TEXT_BYTES]) for source in sources]
    return []
