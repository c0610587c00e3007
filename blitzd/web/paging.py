"""Fetched texts, split into pages and saved with the session, so that a later page needs no request."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blitz.text import sendable
from blitzd.formats.paging import split_pages
from blitzd.fs.files import write_atomically

_PAGE_BYTES = 24 * 1024


@dataclass(frozen=True)
class FetchedText:
    url: str
    """The final URL, after redirects."""
    text: str

    @classmethod
    def load(cls, path: Path) -> Self:
        url, _, text = path.read_bytes().decode(errors="replace").partition("\n")
        return cls(url, text)

    def save(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, sendable(f"{self.url}\n{self.text}").encode())

    def pages(self) -> list[str]:
        return split_pages(self.text, _PAGE_BYTES, spare_bytes=_PAGE_BYTES // 4)


def cache_path(folder: Path, url: str) -> Path:
    return folder / f"web-{hashlib.sha256(sendable(url).encode()).hexdigest()[:16]}.txt"
