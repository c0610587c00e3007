"""A layout as bubblewrap's mounts."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from pathlib import Path

from blitzd.system.paths import inside, inside_any, kind, links_on_the_way, path_of, real, real_paths
from blitzd.system.sandbox.layout import Layout, Right, by_depth, deepest, movable_parents

TEMP = Path("/tmp")
_NEEDED = ["/etc/resolv.conf", "/run/current-system", "/run/opengl-driver"]
_NEEDED_BY = ("HOME", "PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH")


class _Cover(Enum):
    TEMP = auto()
    EMPTY = auto()


_Mounts = dict[Path, Right | _Cover]
_Step = tuple[str | Path, ...]


def mount_arguments(layout: Layout, env: Mapping[str, str], sockets: Iterable[Path]) -> list[str]:
    """Blocks. It holds only for now, since nothing can be mounted on a path that has gone."""
    rights = {path: right for path, right in layout.rights.items() if kind(path)}
    needed = [*_NEEDED, *(part for name in _NEEDED_BY for part in env.get(name, "").split(":"))]
    mounts, links = _with_covers(rights, [path_of(path) for path in needed if path.startswith("/")], env)
    for socket in sockets:
        if deepest(mounts, socket) in (Right.READ, Right.WRITE, None):
            mounts[socket] = Right.NONE
    mounts = {
        path: mount
        for path, mount in by_depth(mounts).items()
        if path == path.parent or mount is not (deepest(mounts, path.parent) or Right.READ)
    }
    pins = movable_parents(rights, rights)
    steps: list[_Step] = [("--bind" if mounts.pop(Path("/"), None) is Right.WRITE else "--ro-bind", "/", "/")]
    steps += [("--dev", "/dev"), ("--proc", "/proc")]
    if os.geteuid() == 0:
        # Root can write much of /proc, such as the kernel's settings, without any capability.
        steps.append(("--remount-ro", "/proc"))
    seals: list[_Step] = []
    for path, mount in mounts.items():
        if mount is _Cover.TEMP:
            _clear_mount_points(layout.temp, path, mounts)
            steps.append(("--bind", layout.temp, path))
        elif mount is Right.WRITE:
            steps += _writable(path, [pin for pin in pins if inside(pin, path) and pin != path])
        elif mount is Right.READ:
            steps.append(_readable(path, layout))
        elif kind(path) != stat.S_IFDIR:
            steps.append(_mask(path))
        else:
            openings = [below for below in mounts if below != path and inside(below, path)]
            steps.append(("--tmpfs", path))
            if openings and inside(path, layout.workspace):
                steps += _stand_ins(path, openings)
            # Bundlers and test runners list each folder above the project.
            is_on_the_way = layout.workspace in openings or (openings and path in layout.private)
            can_list = mount is _Cover.EMPTY or is_on_the_way
            closed = "111" if openings else "000"
            seals += [("--chmod", "555" if can_list else closed, path), ("--remount-ro", path)]
    steps += [("--symlink", link.readlink(), link) for link in links]
    return [str(word) for step in (*steps, *seals) for word in step]


def _with_covers(
    rights: Mapping[Path, Right], needed: list[Path], env: Mapping[str, str]
) -> tuple[_Mounts, list[Path]]:
    """Replace /tmp and the folders of sockets, and bring back what is needed of them: mounts, and links."""
    temp = real(TEMP)
    runtime = map(path_of, ("/run", "/var/run", env.get("XDG_RUNTIME_DIR", "")))
    folders = real_paths(folder for folder in runtime if folder.is_absolute())
    mounts: _Mounts = {
        folder: _Cover.EMPTY
        for folder in folders
        if kind(folder) == stat.S_IFDIR and folder.name and deepest(rights, folder) is None
    }
    mounts |= rights
    if mounts.get(temp) not in (Right.READ, Right.WRITE):
        mounts[temp] = _Cover.TEMP
    resolved = dict(zip(needed, real_paths(needed), strict=True))
    targets = [target for target in resolved.values() if kind(target)]
    for path in (*targets, *(path for path, cover in mounts.items() if cover is not Right.NONE)):
        if path != temp and inside(path, temp) and mounts[temp] is _Cover.TEMP:
            mounts.setdefault(temp / path.parts[len(temp.parts)], Right.READ)
    for path in targets:
        if deepest(mounts, path) is _Cover.EMPTY:
            mounts.setdefault(path, Right.READ)
    links = {link for path in needed if path != resolved[path] for link in links_on_the_way(path)}
    return mounts, [link for link in links if deepest(mounts, link) is _Cover.EMPTY]


def _readable(path: Path, layout: Layout) -> _Step:
    if inside_any(path, layout.private) and kind(path) == stat.S_IFLNK:
        return ("--symlink", path.readlink(), path)
    return ("--ro-bind", path, path)


def _writable(folder: Path, pins: list[Path]) -> list[_Step]:
    # A mount point can't be renamed, even when a later mount lies over it. Left on top, it would also stop
    # files from being renamed across it, as `git mv` does.
    bind = ("--bind", folder, folder)
    return [bind, *(("--ro-bind", pin, pin) for pin in pins), bind] if pins else [bind]


def _mask(file: Path) -> _Step:
    # A device can't be opened on this mount, so reading fails instead of finding an empty file.
    return ("--ro-bind", os.devnull, file)


def _stand_ins(folder: Path, openings: list[Path]) -> Iterator[_Step]:
    """A hidden folder that must let paths through would make git think that its other entries are gone."""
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
