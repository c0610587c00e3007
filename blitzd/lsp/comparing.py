"""Telling the errors that an edit made from those that were there."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from blitzd.lsp.session import Session
from blitzd.lsp.shapes import Diagnostic


@dataclass(frozen=True)
class Edit:
    before: str
    after: str | None
    """None if the file was deleted."""


async def introduced(session: Session, edits: Mapping[Path, Edit]) -> dict[Path, list[Diagnostic]]:
    """In the edited files, and in the others that are open. The edits are on disk already."""
    mirror = session.mirror
    await session.catch_up({path: edit.before for path, edit in edits.items()})
    paths = [path for path in reversed(mirror.opened) if path not in edits or edits[path].after is not None]
    texts = {path: mirror.opened[path].text for path in paths}
    before = await session.diagnose(paths)
    for path, edit in edits.items():
        mirror.show(path, edit.after)
    after = await session.diagnose(paths)
    return {
        path: _new(_traits(before[path], texts[path]), _traits(after[path], mirror.opened[path].text))
        for path in paths
    }


@dataclass(frozen=True)
class _Traits:
    error: Diagnostic
    gist: str
    """The message without its numbers, which may be those of lines."""
    source: str
    from_end: int


# From the surest sign that two errors are the same one to the weakest.
_LIKENESSES: list[Callable[[_Traits], object]] = [
    lambda each: (each.gist, each.source, each.error.line),
    lambda each: (each.gist, each.source, each.from_end),
    lambda each: (each.gist, each.source),
    lambda each: each.error.message,
]


def _traits(found: list[Diagnostic], text: str) -> list[_Traits]:
    lines = dict(enumerate(text.split("\n")))
    return [
        _Traits(
            each, re.sub(r"\d+", "", each.message), lines.get(each.line, "").strip(), len(lines) - each.line
        )
        for each in found
        if each.level == "error"
    ]


def _new(old: list[_Traits], new: list[_Traits]) -> list[Diagnostic]:
    for likeness in _LIKENESSES:
        old, new = _without(old, new, likeness), _without(new, old, likeness)
    return [each.error for each in new]


def _without(
    these: list[_Traits], those: list[_Traits], likeness: Callable[[_Traits], object]
) -> list[_Traits]:
    partners, left = Counter(map(likeness, those)), []
    for each in these:
        partners[likeness(each)] -= 1
        if partners[likeness(each)] < 0:
            left.append(each)
    return left
