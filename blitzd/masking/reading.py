"""Searching a file for secrets, a block at a time. Call it in a thread."""

import codecs
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from blitzd.fs.file_kinds import is_packed
from blitzd.fs.files import open_regular
from blitzd.masking.detection import Secret, secrets_in_text
from blitzd.masking.excerpts import MAX_VALUE_LENGTH, excerpts
from blitzd.masking.files import may_hold_secrets

Finder = Callable[[str, str], Iterable[Secret]]
"""Takes a file's path and some of its text."""

_BLOCK_BYTES = 256 * 1024
# Further on, a file of secrets or settings is searched in excerpts, which is much faster.
_EARLY_BYTES = 16 * _BLOCK_BYTES
_WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
# In a database, control characters stand between the values.
_CONTROLS = bytes(byte for byte in range(32) if byte != ord("\t"))
_TO_LINES = bytes.maketrans(_CONTROLS, b"\n" * len(_CONTROLS))
_REMEMBERED_BLOCKS = 8192

_remembered: dict[Hashable, tuple[Secret, ...]] = {}
"""So that a log or a database is searched again only where it has changed."""


def secrets_in_file(file: Path | str, also: Finder | None = None) -> Iterator[Secret]:
    """Those that a file of its name holds, and those that `also` finds."""
    path = str(file)
    with suppress(OSError), open_regular(path) as stream:
        if is_packed(block := stream.read(_BLOCK_BYTES)):
            return
        wide = _WIDE_ENCODINGS.get(block[:2])
        yield from _search(path, block, wide, also, is_early=True)
        while more := stream.read(_BLOCK_BYTES):
            block = block[-MAX_VALUE_LENGTH:] + more
            if (found := _remembered.get(key := (path, also, hash(block)))) is None:
                if len(_remembered) >= _REMEMBERED_BLOCKS:
                    _remembered.clear()
                found = _remembered[key] = tuple(
                    _search(path, block, wide, also, is_early=stream.tell() <= _EARLY_BYTES)
                )
            yield from found


def _search(
    path: str, block: bytes, wide: str | None, also: Finder | None, *, is_early: bool
) -> list[Secret]:
    block = block.decode(wide, "replace").encode() if wide else block
    text = _COLOUR.sub(b"", block).replace(b"\r\n", b"\n").translate(_TO_LINES).decode("utf-8-sig", "replace")
    found = (
        list(secrets_in_text(path, text if is_early else excerpts(text))) if may_hold_secrets(path) else []
    )
    found = list(dict.fromkeys([*found, *(also(path, text) if also else ())]))
    # As a command's output shows UTF-16.
    return found + [Secret(each.name, "\ufffd".join(each.value)) for each in found if wide]
