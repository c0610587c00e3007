"""Reading lines in bounded memory, however long the file or the line."""

import codecs
import os
from collections.abc import Iterator
from typing import BinaryIO

from blitz.text import sendable
from blitzd.tools.base import clip

_WIDTH = 2000
_CHUNK_BYTES = 256 * 1024


class LineReader:
    def __init__(self, file: BinaryIO) -> None:
        self.number = 0
        """Of the last line that was read or skipped."""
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
