"""The mounts that make a layout's walls in bubblewrap, and the sockets that they must mask."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from blitzd.fs.paths import inside, inside_any, kind, links_on_the_way, path_of, real, real_paths
from blitzd.sandbox.policy import (
    Layout,
    PathAccess,
    by_depth,
    deepest,
    movable_parents,
)

TEMP = Path("/tmp")
_NEEDED = ["/etc/resolv.conf", "/run/current-system", "/run/opengl-driver"]
_NEEDED_VARIABLES = ("HOME", "PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH")
_Step = tuple[str | Path, ...]

_SOCKET_VARIABLES = ("SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST")
# Docker binds these sockets in another network namespace, so /proc/net/unix doesn't list them.
_SOCKETS_IN_HOME = (".docker/run/docker.sock", ".docker/desktop/docker.sock", ".rd/docker.sock")


class _Cover(Enum):
    TEMP = auto()
    EMPTY = auto()


_Mounts = dict[Path, PathAccess | _Cover]


def mount_steps(layout: Layout, env: Mapping[str, str], sockets: Iterable[Path]) -> list[list[str]]:
    """Reads the disk. Use the result at once, since nothing can be mounted on a path that has since gone."""
    rights = {path: right for path, right in layout.rights.items() if kind(path)}
    needed = [*_NEEDED, *(part for name in _NEEDED_VARIABLES for part in env.get(name, "").split(":"))]
    mounts, links = _with_covers(rights, [path_of(path) for path in needed if path.startswith("/")], env)
    for path in sockets:
        if deepest(mounts, path) in (PathAccess.READ, PathAccess.WRITE, None):
            mounts[path] = PathAccess.NONE
    mounts = {
        path: mount
        for path, mount in by_depth(mounts).items()
        if path == path.parent or mount is not (deepest(mounts, path.parent) or PathAccess.READ)
    }
    pins = movable_parents(rights, rights)
    steps: list[_Step] = [
        ("--bind" if mounts.pop(Path("/"), None) is PathAccess.WRITE else "--ro-bind", "/", "/")
    ]
    steps += [("--dev", "/dev"), ("--proc", "/proc")]
    if os.geteuid() == 0:
        # Root can write much of /proc, such as the kernel's settings, without any capability.
        steps.append(("--remount-ro", "/proc"))
    seals: list[_Step] = []
    home = real(path_of(env.get("HOME", "/")))
    for path, mount in mounts.items():
        if mount is _Cover.TEMP:
            _clear_mount_points(layout.temp, path, mounts)
            steps.append(("--bind", layout.temp, path))
        elif mount is PathAccess.WRITE:
            steps += _writable(path, [pin for pin in pins if inside(pin, path) and pin != path])
        elif mount is PathAccess.READ:
            steps.append(_readable(path, layout))
        elif kind(path) != stat.S_IFDIR:
            steps.append(_mask(path))
        else:
            covering, mode = _empty_folder(path, mounts, layout, home)
            steps += covering
            seals += [("--chmod", mode, path), ("--remount-ro", path)]
    steps += [("--symlink", link.readlink(), link) for link in links]
    return [[str(word) for word in step] for step in (*steps, *seals)]


def _empty_folder(folder: Path, mounts: _Mounts, layout: Layout, home: Path) -> tuple[list[_Step], str]:
    """The steps that cover a folder, and the mode to give it once all below it is mounted."""
    openings = [below for below in mounts if below != folder and inside(below, folder)]
    steps: list[_Step] = [("--tmpfs", folder)]
    if openings and inside(folder, layout.workspace):
        steps += _stand_ins(folder, openings)
    # A program does without a dotfile that is missing, but may fail on one that it can't reach.
    if holds_home := folder in layout.private and inside(home, folder):
        steps.append(("--dir", home))
    # Bundlers and test runners list each folder above the project.
    is_on_the_way = layout.workspace in openings or (openings and folder in layout.private)
    if mounts[folder] is _Cover.EMPTY or is_on_the_way or holds_home:
        return steps, "555"
    return steps, "111" if openings else "000"


def _with_covers(
    rights: Mapping[Path, PathAccess], needed: list[Path], env: Mapping[str, str]
) -> tuple[_Mounts, list[Path]]:
    """The mounts that cover /tmp and /run but keep the `needed` paths in them, and the links to recreate."""
    temp = real(TEMP)
    runtime = map(path_of, ("/run", "/var/run", env.get("XDG_RUNTIME_DIR", "")))
    folders = real_paths(folder for folder in runtime if folder.is_absolute())
    mounts: _Mounts = {
        folder: _Cover.EMPTY
        for folder in folders
        if kind(folder) == stat.S_IFDIR and folder.name and deepest(rights, folder) is None
    }
    mounts |= rights
    if mounts.get(temp) not in (PathAccess.READ, PathAccess.WRITE):
        mounts[temp] = _Cover.TEMP
    resolved = dict(zip(needed, real_paths(needed), strict=True))
    targets = [target for target in resolved.values() if kind(target)]
    for path in (*targets, *(path for path, cover in mounts.items() if cover is not PathAccess.NONE)):
        if path != temp and inside(path, temp) and mounts[temp] is _Cover.TEMP:
            mounts.setdefault(temp / path.parts[len(temp.parts)], PathAccess.READ)
    for path in targets:
        if deepest(mounts, path) is _Cover.EMPTY:
            mounts.setdefault(path, PathAccess.READ)
    links = {link for path in needed if path != resolved[path] for link in links_on_the_way(path)}
    return mounts, [link for link in links if deepest(mounts, link) is _Cover.EMPTY]


def _readable(path: Path, layout: Layout) -> _Step:
    if inside_any(path, layout.private) and kind(path) == stat.S_IFLNK:
        return ("--symlink", path.readlink(), path)
    return ("--ro-bind", path, path)


def _writable(folder: Path, pins: list[Path]) -> list[_Step]:
    # A mount point can't be renamed, even under a later mount. The second bind covers the pins, which would
    # otherwise stop files from being renamed across them, as `git mv` does.
    bind = ("--bind", folder, folder)
    return [bind, *(("--ro-bind", pin, pin) for pin in pins), bind] if pins else [bind]


def _mask(file: Path) -> _Step:
    # A device can't be opened on this mount, so reading fails instead of finding an empty file.
    return ("--ro-bind", os.devnull, file)


def _stand_ins(folder: Path, openings: list[Path]) -> Iterator[_Step]:
    """Unreadable stand-ins for a hidden folder's entries, so that git doesn't take them for deleted."""
    for entry in folder.iterdir():
        if entry in openings:
            continue
        if any(inside(opening, entry) for opening in openings):
            yield from _stand_ins(entry, openings)
        else:
            yield ("--perms", "000", "--dir", entry) if kind(entry) == stat.S_IFDIR else _mask(entry)


def _clear_mount_points(temp: Path, seen_as: Path, mounts: _Mounts) -> None:
    """Bubblewrap would follow a link that an earlier command left where it is about to mount."""
    for path in mounts:
        if path.parent == seen_as and kind(temp / path.name) == stat.S_IFLNK:
            (temp / path.name).unlink()


def outside_sockets(layout: Layout, env: Mapping[str, str]) -> set[Path]:
    """The Unix sockets to mask, since a read-only mount doesn't stop a command from connecting to one.

    The workspace's own sockets, and those that the user opened by name, are left out.
    """
    named = [env.get(name, "").removeprefix("unix://") for name in _SOCKET_VARIABLES]
    named += [f"{env['HOME']}/{name}" for name in _SOCKETS_IN_HOME if "HOME" in env]
    found = _sockets(named) | {
        path for path in _sockets(_bound_sockets()) if not inside(path, layout.workspace)
    }
    closed = {path for path in found if layout.rights.get(path, PathAccess.NONE) is PathAccess.NONE}
    return closed | _sockets([env.get("BLITZ_SOCKET", "")])


def still_existing(sockets: set[Path]) -> set[Path]:
    return {path for path in sockets if kind(path) == stat.S_IFSOCK}


def _bound_sockets() -> list[str]:
    table = os.fsdecode(Path("/proc/net/unix").read_bytes())
    return re.findall(r"^(?:\S+ +){7}(/.*)$", table, re.MULTILINE)


def _sockets(names: list[str]) -> set[Path]:
    paths = (real(Path(name)) for name in set(names) if name.startswith("/") and os.path.exists(name))  # noqa: PTH110
    return {path for path in paths if kind(path) == stat.S_IFSOCK and not _is_other_users(path)}


def _is_other_users(path: Path) -> bool:
    """Whether `path` is in another user's private folder, which root sees but its sandbox can't mount in."""
    with suppress(OSError):
        folders = (folder.stat() for folder in path.parents) if os.geteuid() == 0 else ()
        return any(each.st_uid and not each.st_mode & (stat.S_IXGRP | stat.S_IXOTH) for each in folders)
    return False
