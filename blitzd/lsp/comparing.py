"""Finding the errors that an edit introduced, by comparing diagnostics before and after it."""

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
    """The new errors in the edited files and in other open ones. The edits are on disk already."""
    documents = session.documents
    await session.catch_up({path: edit.before for path, edit in edits.items()})
    paths = [
        path for path in reversed(documents.opened) if path not in edits or edits[path].after is not None
    ]
    texts = {path: documents.opened[path].text for path in paths}
    before = await session.diagnose(paths)
    for path, edit in edits.items():
        documents.show(path, edit.after)
    after = await session.diagnose(paths)
    return {
        path: _new(_errors(before[path], texts[path]), _errors(after[path], documents.opened[path].text))
        for path in paths
    }


@dataclass(frozen=True)
class _Error:
    diagnostic: Diagnostic
    gist: str
    """The message without its digits, since it may quote line numbers that the edit moved."""
    source_line: str
    lines_below: int


_MatchKey = Callable[[_Error], object]

# From the surest sign that two errors are the same one to the weakest.
_MATCH_KEYS: list[_MatchKey] = [
    lambda error: (error.gist, error.source_line, error.diagnostic.line),
    lambda error: (error.gist, error.source_line, error.lines_below),
    lambda error: (error.gist, error.source_line),
    lambda error: error.diagnostic.message,
]


def _errors(found: list[Diagnostic], text: str) -> list[_Error]:
    lines = dict(enumerate(map(str.strip, text.split("\n"))))
    return [
        _Error(each, re.sub(r"\d+", "", each.message), lines.get(each.line, ""), len(lines) - each.line)
        for each in found
        if each.level == "error"
    ]


def _new(old: list[_Error], new: list[_Error]) -> list[Diagnostic]:
    for key in _MATCH_KEYS:
        old, new = _unmatched(old, new, key), _unmatched(new, old, key)
    return [error.diagnostic for error in new]


def _unmatched(errors: list[_Error], others: list[_Error], key: _MatchKey) -> list[_Error]:
    """The `errors` with no match in `others`. Each of `others` matches at most one."""
    partners, left = Counter(map(key, others)), []
    for error in errors:
        partners[key(error)] -= 1
        if partners[key(error)] < 0:
            left.append(error)
    return left
