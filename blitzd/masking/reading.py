"""Searching a file for secrets, a block at a time. Call it in a thread."""

import codecs
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from blitzd.fs.file_kinds import is_text_or_database
from blitzd.fs.files import open_regular
from blitzd.masking.detection import Secret, secrets_in_text
from blitzd.masking.excerpts import MAX_VALUE_BYTES, excerpts
from blitzd.masking.files import may_hold_secrets

Finder = Callable[[str, str], Iterable[Secret]]
"""Takes a file's path and text."""

_BLOCK_BYTES = 256 * 1024
# A binary file that is larger, and is no database, is taken for media or a model's weights.
_SMALLEST_MEDIA = 1024 * 1024
# Such a file may be a short token and nothing else.
_TINY_BYTES = 256
_WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
# In a database, control characters stand between the values.
_BREAK = re.compile(r"\r\n?|[\0-\x08\x0b-\x1f]+")
_REMEMBERED_BLOCKS = 8192

_remembered: dict[Hashable, tuple[Secret, ...]] = {}
"""So that a log or a database is searched again only where it has changed."""


def secrets_in_file(file: Path | str, find: Finder = secrets_in_text) -> Iterator[Secret]:
    path = str(file)
    with suppress(OSError), open_regular(path) as stream:
        block = stream.read(_BLOCK_BYTES)
        wide = _WIDE_ENCODINGS.get(block[:2])
        yield from _search(path, block, find, wide, whole=len(block) <= _TINY_BYTES or may_hold_secrets(path))
        if os.fstat(stream.fileno()).st_size > _SMALLEST_MEDIA and not is_text_or_database(path):
            return
        while more := stream.read(_BLOCK_BYTES):
            block = block[-MAX_VALUE_BYTES:] + more
            if (found := _remembered.get(key := (path, find, hash(block)))) is None:
                if len(_remembered) >= _REMEMBERED_BLOCKS:
                    _remembered.clear()
                found = _remembered[key] = tuple(_search(path, block, find, wide, whole=False))
            yield from found


def _search(path: str, block: bytes, find: Finder, wide: str | None, *, whole: bool) -> Iterator[Secret]:
    block = block.decode(wide, "replace").encode() if wide else block
    if not (text := (block if whole else excerpts(block)).decode("utf-8-sig", "replace")):
        return
    for secret in dict.fromkeys(find(path, _BREAK.sub("\n", text))):
        yield secret
        if wide:
            # As a command's output shows UTF-16.
            yield Secret(secret.name, "\ufffd".join(secret.value))
