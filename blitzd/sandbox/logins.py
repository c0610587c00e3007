"""Closing whatever may be a login in the folder of a program that Blitz does not know. Call it in a thread.

It runs before each command, and each path that it names costs a mount. So it has limits, and what lies past
one is closed.
"""

import math
import stat
from bisect import bisect
from collections.abc import Hashable, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.paths import kind
from blitzd.fs.stamps import cache_key, stamp_of
from blitzd.sandbox.home import PARTS_OF_INSTALLATION
from blitzd.sandbox.program_folders import Contents, Inherited, contents_of

# A program's subfolders share the first, and each gets the second. One that does not fit uses none of it.
_MAX_ENTRIES = 100_000
_MIN_ENTRIES = 1000
# Masking reads the data that is open before a run's first step.
_MAX_DATA_BYTES = 500_000_000
_MAX_DEPTH = 50
_FEW_OPENINGS = 30
_REMEMBERED_FOLDERS = 100_000

_remembered: dict[tuple[str, Inherited | None], tuple[Hashable, Contents]] = {}
_too_large: dict[str, Hashable] = {}


class _Tree(NamedTuple):
    path: str
    is_open: bool
    exceptions: dict[str, bool]
    """Path -> whether it is open. The deepest decides."""
    has_code: bool = False
    data_sizes: Sequence[int] = ()


class _TooLargeError(Exception):
    pass


def rules_for_program(folder: Path, room: int) -> dict[Path, bool]:
    """Path -> whether it is open, for the folder and up to about `room` paths in it. The deepest decides."""
    if kind(folder) != stat.S_IFDIR:
        return {folder: True}
    tree = _tree(str(folder), room, math.inf)
    if sum(tree.data_sizes) > _MAX_DATA_BYTES:
        # The largest files give way.
        sizes = sorted(tree.data_sizes)
        tree = _tree(str(folder), room, sizes[bisect(list(accumulate(sizes)), _MAX_DATA_BYTES)])
    return {folder: tree.is_open} | {Path(path): is_open for path, is_open in tree.exceptions.items()}


def _tree(top: str, room: int, closing_size: float) -> _Tree:
    """Data files of `closing_size` or more are closed."""
    try:
        contents = _contents(top, None).closing_data_from(closing_size)
    except OSError:
        return _Tree(top, False, {})
    subtrees, left = [], _MAX_ENTRIES
    for name in sorted(contents.subfolders, key=lambda name: name not in PARTS_OF_INSTALLATION.split()):
        limit = max(left, _MIN_ENTRIES)
        tree, size = _subtree(f"{top}/{name}", contents.subfolders[name], room, limit, closing_size)
        subtrees.append(tree)
        left -= size
    # A program does without settings that are missing, but may fail on ones that it can't read.
    return _joined(top, contents, subtrees, room, close_up_to=_FEW_OPENINGS)


def _subtree(top: str, inherited: Inherited, room: int, limit: int, closing_size: float) -> tuple[_Tree, int]:
    """With the number of entries that it takes of the `limit`."""
    if (key := cache_key(stamp_of(top))) and _too_large.get(top) == key:
        return _Tree(top, False, {}), 0
    seen = 0

    def walk(folder: str, inherited: Inherited, depth: int) -> _Tree:
        nonlocal seen
        try:
            contents = _contents(folder, inherited).closing_data_from(closing_size)
        except OSError:
            return _Tree(folder, False, {})
        if (seen := seen + contents.size) >= limit or depth > _MAX_DEPTH:
            raise _TooLargeError
        below = [walk(f"{folder}/{name}", each, depth + 1) for name, each in contents.subfolders.items()]
        tree = _joined(folder, contents, below, room)
        return tree if tree.has_code or not inherited.is_private else _Tree(folder, False, {})

    try:
        return walk(top, inherited, 1), seen
    except _TooLargeError:
        _too_large[top] = key
        return _Tree(top, False, {}), 0


def _contents(folder: str, inherited: Inherited | None) -> Contents:
    key, old = cache_key(stamp_of(folder)), _remembered.get((folder, inherited))
    # A change of a file's mode leaves its folder's stamp as it was.
    if key and old and old[0] == key and old[1].has_same_modes(folder):
        return old[1]
    if len(_remembered) >= _REMEMBERED_FOLDERS:
        _remembered.clear()
    contents = contents_of(folder, inherited, _MAX_ENTRIES)
    _remembered[folder, inherited] = key, contents
    return contents


def _joined(
    folder: str, contents: Contents, subtrees: Sequence[_Tree], room: int, *, close_up_to: int = 0
) -> _Tree:
    """The folder is open but for its closed entries, or closed but for its open ones.

    It takes the second form if that needs fewer rules, or no more than `close_up_to`.
    """
    has_code = bool(contents.code) or any(each.has_code for each in subtrees)
    sizes = {folder: [*contents.data_sizes.values()]} | {each.path: [*each.data_sizes] for each in subtrees}
    mixed = sorted((each for each in subtrees if each.exceptions), key=lambda each: len(each.exceptions))
    closed = [f"{folder}/{name}" for name in contents.closed]
    closed += [each.path for each in subtrees if not each.is_open]
    is_whole = contents.size < _MAX_ENTRIES
    if is_whole and not (closed or mixed):
        return _Tree(folder, True, {}, has_code, [*chain(*sizes.values())])
    opened = [f"{folder}/{name}" for name in contents.code]
    opened += [each.path for each in subtrees if each.is_open]
    opened += [f"{folder}/{name}" for name in contents.opened]
    has_few_openings = len(opened) < len(closed) or len(opened) <= close_up_to
    is_open = is_whole and not has_few_openings and len(closed) + len(mixed) <= room
    exceptions = dict.fromkeys(closed if is_open else opened[:room], not is_open)
    for subtree in mixed:
        if len(exceptions) + len(subtree.exceptions) <= room:
            exceptions |= subtree.exceptions
            continue
        del sizes[subtree.path]
        if is_open:
            exceptions[subtree.path] = False
        else:
            exceptions.pop(subtree.path, None)
    return _Tree(folder, is_open, exceptions, has_code, [*chain(*sizes.values())])
