"""Closing whatever may be a login in the folder of a program that Blitz does not know. Call it in a thread.

It runs before each command, and each path that it names costs a mount. So it has limits, and what lies past
one is closed.
"""

import stat
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.paths import kind
from blitzd.fs.stamps import cache_key, stamp_of
from blitzd.sandbox.program_folders import Contents, contents_of

_MAX_RULES = 500
# These three hold for each subfolder of the program's folder, so that a large cache closes only itself.
_MAX_ENTRIES = 50_000
_MAX_DEPTH = 50
# A change of a file's mode leaves its folder's stamp as it was, so this many entries are always listed anew.
_FRESH_ENTRIES = 100
_REMEMBERED_FOLDERS = 32_768
_FEW_OPENINGS = 30


class _Tree(NamedTuple):
    path: str
    is_open: bool
    exceptions: dict[str, bool]
    """Path -> whether it is open. The deepest decides."""
    has_code: bool = False


class _TooLargeError(Exception):
    pass


def rules_for_program(folder: Path) -> dict[Path, bool]:
    """Path -> whether it is open, for the folder and for some paths in it. The deepest decides."""
    if kind(folder) != stat.S_IFDIR:
        return {folder: True}
    try:
        contents = _contents(str(folder), _FRESH_ENTRIES)
    except OSError:
        return {folder: False}
    subtrees = [_subtree(f"{folder}/{name}", is_private) for name, is_private in contents.subfolders.items()]
    tree = _joined(str(folder), contents, subtrees, is_top=True)
    return {folder: tree.is_open} | {Path(path): is_open for path, is_open in tree.exceptions.items()}


def _subtree(top: str, is_private: bool) -> _Tree:
    seen = 0

    def walk(folder: str, is_private: bool, depth: int) -> _Tree:
        nonlocal seen
        try:
            contents = _contents(folder, _FRESH_ENTRIES - seen)
        except OSError:
            return _Tree(folder, False, {})
        if (seen := seen + contents.size) >= _MAX_ENTRIES or depth > _MAX_DEPTH:
            raise _TooLargeError
        below = [walk(f"{folder}/{name}", each, depth + 1) for name, each in contents.subfolders.items()]
        tree = _joined(folder, contents, below)
        # An installer often unpacks into a temporary folder, which is private, and then renames it.
        return tree if tree.has_code or not is_private else _Tree(folder, False, {})

    try:
        return walk(top, is_private, 1)
    except _TooLargeError:
        return _Tree(top, False, {})


def _contents(folder: str, fresh_up_to: int) -> Contents:
    if (key := cache_key(stamp_of(folder))) and (old := _remembered_contents(folder, key)).size > fresh_up_to:
        return old
    return contents_of(folder, _MAX_ENTRIES)


@lru_cache(_REMEMBERED_FOLDERS)
def _remembered_contents(folder: str, key: Hashable) -> Contents:
    return contents_of(folder, _MAX_ENTRIES)


def _joined(folder: str, contents: Contents, subtrees: Sequence[_Tree], *, is_top: bool = False) -> _Tree:
    """The folder is open but for its closed entries, or closed but for its open ones, whichever are fewer."""
    has_code = contents.has_code or any(each.has_code for each in subtrees)
    mixed = sorted((each for each in subtrees if each.exceptions), key=lambda each: len(each.exceptions))
    closed = [f"{folder}/{name}" for name in contents.closed]
    closed += [each.path for each in subtrees if not each.is_open]
    is_whole = contents.size < _MAX_ENTRIES
    if is_whole and not (closed or mixed):
        return _Tree(folder, True, {}, has_code)
    opened = [f"{folder}/{name}" for name in contents.opened]
    opened += [each.path for each in subtrees if each.is_open]
    # A program does without settings that are missing, but may fail on ones that it can't read.
    has_few_openings = len(opened) < len(closed) or (is_top and len(opened) <= _FEW_OPENINGS)
    is_open = is_whole and not has_few_openings and len(closed) + len(mixed) <= _MAX_RULES
    exceptions = dict.fromkeys(closed if is_open else opened[:_MAX_RULES], not is_open)
    for subtree in mixed:
        if len(exceptions) + len(subtree.exceptions) <= _MAX_RULES:
            exceptions |= subtree.exceptions
        elif is_open:
            exceptions[subtree.path] = False
        else:
            exceptions.pop(subtree.path, None)
    return _Tree(folder, is_open, exceptions, has_code)
