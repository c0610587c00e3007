"""Temporary files beside a user's own. Each is on record first, so that none outlasts a kill."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ASIDE = "aside-"

_records: list[Path] = []
"""The daemon's folder for them, once it has one."""


def record_drafts_in(folder: Path) -> None:
    """First clear away those that the last daemon left, and put back what it had set aside."""
    for record in folder.glob("*"):
        with suppress(OSError):
            original, name = record.readlink(), record.name.removeprefix(_ASIDE)
            if name != record.name and not os.path.lexists(original):
                original.with_name(name).rename(original)
            original.with_name(name).unlink(missing_ok=True)
        record.unlink()
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
    _records[:] = [folder]


@contextmanager
def draft_beside(path: Path, *, holds_original: bool = False) -> Iterator[Path]:
    """A free name in the same folder. What has it at the end is deleted, but not an original on failure."""
    draft = path.with_name(f".blitz-{secrets.token_hex(6)}.tmp")
    records = [folder / f"{_ASIDE if holds_original else ''}{draft.name}" for folder in _records]
    with suppress(OSError):
        for record in records:
            record.symlink_to(path.absolute())
    try:
        yield draft
    except BaseException:
        if not holds_original:
            _delete(draft, *records)
        raise
    _delete(draft, *records)


def _delete(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
