"""The untracked files that a check has left in a worktree, such as its report. They are not the agent's work.

Each stays out of the worktree's tree until somebody changes it or stages it.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from blitzd.system import nofollow
from blitzd.system.worktrees.git import Git

_LEFTOVERS = "check-leftovers"
"""A file in git's record of a worktree: path -> ctime, as JSON."""


def untouched(git: Git) -> set[str]:
    """This blocks."""
    try:
        noted: dict[str, int] = json.loads((git.folder / _LEFTOVERS).read_bytes())
    except (OSError, ValueError):
        return set()
    return {path for path, ctime in _ctimes(git.tree, noted).items() if ctime == noted[path]}


def add(git: Git, paths: Iterable[str]) -> None:
    """This blocks."""
    nofollow.write(git.folder / _LEFTOVERS, json.dumps(_ctimes(git.tree, [*untouched(git), *paths])).encode())


def _ctimes(tree: Path, paths: Iterable[str]) -> dict[str, int]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = (tree / path).lstat().st_ctime_ns
    return found
