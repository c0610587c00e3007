"""The walls of one command, as a right for each path. Both backends build on it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from blitzd.system.paths import inside_any, links_on_the_way, real, real_paths
from blitzd.system.sandbox.walls import Walls

_T = TypeVar("_T")


class Right(Enum):
    WRITE = auto()
    READ = auto()
    NONE = auto()


@dataclass(frozen=True)
class Layout:
    workspace: Path
    temp: Path
    rights: Mapping[Path, Right]
    """By real path, shallowest first. The deepest decides, and what is under none can be read."""
    private: Sequence[Path] = ()
    """Those of the closed paths that hold the user's other files. A link in one can have a right too."""


def lay_out(walls: Walls, temp: Path, *, read_only: bool) -> Layout:
    """`walls` must by now hold what git and the package managers need."""
    roots = [walls.workspace, real(temp), *map(real, walls.writable)]
    opened = [walls.workspace, *_not_redirected(walls.writable, roots)]
    rights = dict.fromkeys(opened, Right.READ if read_only else Right.WRITE)
    hidden = real_paths(walls.hidden)
    rights |= dict.fromkeys(hidden, Right.NONE)
    readable = _not_redirected(walls.readable, roots)
    for path in readable:
        if deepest(rights, path) is not Right.WRITE:
            rights[path] = Right.READ
    frozen = real_paths(walls.frozen)
    for path in (*frozen, *filter(None, map(_closed_parent, frozen + hidden))):
        if deepest(rights, path) is Right.WRITE:
            rights[path] = Right.READ
    decided = [*opened, *readable, *hidden]
    for paths, right in ((walls.private.closed, Right.NONE), (walls.private.opened, Right.READ)):
        rights |= {path: right for path in paths if not inside_any(path, decided)}
    return Layout(walls.workspace, real(temp), by_depth(rights), walls.private.closed)


def deepest(rules: Mapping[Path, _T], path: Path) -> _T | None:
    return next((rules[up] for up in _upwards(path) if up in rules), None)


@lru_cache(1024)
def _upwards(path: Path) -> tuple[Path, ...]:
    """Each command asks about much the same paths, and making them is most of the cost."""
    return path, *path.parents


def by_depth(rules: Mapping[Path, _T]) -> dict[Path, _T]:
    return dict(sorted(rules.items(), key=lambda rule: len(rule[0].parts)))


def movable_parents(rights: Mapping[Path, Right], paths: Iterable[Path]) -> list[Path]:
    """The folders whose renaming would take one of `paths` from under its rule."""
    parents = dict.fromkeys(parent for path in paths for parent in reversed(_upwards(path)[1:]))
    return [parent for parent in parents if deepest(rights, parent.parent) is Right.WRITE]


def _not_redirected(paths: Sequence[Path], writable: Sequence[Path]) -> list[Path]:
    """A link where commands can write could have been aimed anywhere, so it opens nothing."""
    return [
        real(path) for path in paths if not any(inside_any(link, writable) for link in links_on_the_way(path))
    ]


def _closed_parent(path: Path) -> Path | None:
    """A folder whose mode keeps `path` from being mounted on. Left writable, it could be opened again."""
    try:
        path.lstat()
    except PermissionError:
        return next(parent for parent in path.parents if os.path.lexists(parent))
    except OSError:
        pass
    return None
