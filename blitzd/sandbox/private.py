"""The user's other files, which commands can't read, and the toolchains among them that they can.

Everything here reads the disk. Call it in a thread.
"""

import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from blitzd.fs.paths import (
    entries,
    has_any,
    inside,
    inside_any,
    kind,
    links_on_the_way,
    real,
    real_paths,
)
from blitzd.sandbox.home import UserHome, belongs_to_toolchain
from blitzd.sandbox.logins import rules_for_program
from blitzd.sandbox.program_folders import is_runtime
from blitzd.sandbox.programs import find_programs, is_own_virtualenv
from blitzd.sandbox.toolchains import MANIFESTS, installations_on_path, toolchain_paths

_HOMES_AND_VOLUMES = ("/home", "/Users", "/root", "/mnt", "/media", "/Volumes")
_DOCUMENTS_IN_LIBRARY = (
    "Mobile Documents",
    "CloudStorage",
    "Containers",
    "Group Containers",
    "Application Support",
)
_DOCUMENTS = ("Desktop", "Documents", "Downloads")
# Programs may be installed anywhere under these folders.
_SYSTEM_TREES = """
    /usr /opt /etc /bin /sbin /lib /lib64 /nix /gnu /snap /run /dev /proc /sys /System /Library /Applications
    /private/etc /private/var/folders
"""
_SYSTEM_FOLDERS = "/ /tmp /var /var/lib /var/tmp /private /private/tmp /private/var /private/var/tmp"
# Each rule about a program's folder costs a mount. The programs share the first, and each gets the second.
_MAX_RULES = 200
_MIN_RULES = 40


@dataclass(frozen=True)
class PrivateFolders:
    """Real paths. Where paths nest, the deepest one decides."""

    closed: tuple[Path, ...] = ()
    opened: tuple[Path, ...] = ()
    """Toolchains inside the closed folders, and the links that lead to them."""
    too_wide: frozenset[Path] = field(default=frozenset(), repr=False)
    """The folders that hold projects or logins, and are never opened whole. A variable may name one."""
    programs: tuple[Path, ...] = ()
    """The folders of programs that Blitz does not know, whose open data masking searches."""
    with_logins: tuple[Path, ...] = ()
    """The folders in which `as_of_now` closes the logins: the user's own programs, and other dot-folders."""
    needed: tuple[Path, ...] = field(default=(), repr=False)
    """What builds need in those: a file opens, and a folder counts as a program's. Outermost first."""
    listable: tuple[Path, ...] = ()
    """The closed folders of programs. An interpreter lists a folder to import what is open in it."""
    dependencies: tuple[Path, ...] = ()
    """Those of the opened folders that are the user's own packages."""

    def hides(self, path: Path) -> bool:
        nearest = next((up for up in (path, *path.parents) if up in self.closed or up in self.opened), None)
        return nearest in self.closed

    def with_new_toolchains(self, user_home: Path, env: Mapping[str, str]) -> "PrivateFolders":
        """With the toolchains installed since, but not their settings."""
        if not self.closed:
            return self
        home = UserHome.of(user_home, env)
        return _with_toolchains(self, home, home.stamp())

    def as_of_now(self, user_home: Path, env: Mapping[str, str]) -> "PrivateFolders":
        """With the new toolchains, and without what may be a program's login."""
        if not self.closed:
            return self
        now = self.with_new_toolchains(user_home, env)
        rules = dict.fromkeys(now.opened, True) | dict.fromkeys(now.closed, False)
        most = len(rules) + _MAX_RULES
        for root in (*self.with_logins, *self.needed):
            is_open = next((rules[up] for up in (root, *root.parents) if up in rules), True)
            if root in self.with_logins or not is_open:
                found = rules_for_program(root, max(most - len(rules), _MIN_RULES))
                stay_closed = [path for path in self.closed if inside(path, root)]
                rules |= {path: found[path] for path in found if not inside_any(path, stay_closed)}
        closed = tuple(path for path, is_open in rules.items() if not is_open)
        opened = tuple(filter(rules.get, rules))
        listable = {path.parent for path in opened}.intersection(closed).difference(self.closed)
        return replace(now, closed=closed, opened=opened, listable=tuple(sorted(listable)))


@lru_cache(32)
def _with_toolchains(folders: PrivateFolders, home: UserHome, stamp: tuple[int, ...]) -> PrivateFolders:
    for path in sorted(_to_open(home.installations(), folders.too_wide)):
        if folders.hides(path):
            folders = replace(folders, opened=(*folders.opened, path))
    parts = (path for path in home.parts_of_other_programs() if path in folders.opened)
    unsearched = [
        path for path in parts if not (is_runtime(path.parent) or inside_any(path, folders.programs))
    ]
    return replace(folders, programs=(*folders.programs, *unsearched))


def find_private(
    checkouts: Sequence[Path], user_home: Path, env: Mapping[str, str], writable: Sequence[Path] = ()
) -> PrivateFolders:
    """`checkouts` are the workspace and, if that is a worktree, the user's main checkout."""
    home = UserHome.of(user_home, env)
    folders = PrivateFolders(too_wide=_too_wide(checkouts, home))
    # A link that commands can write could be aimed anywhere.
    planted = real_paths([*checkouts, *writable])
    in_home = (
        each
        for each in home.toolchains()
        if not (each.is_symlink() and inside_any(real(each.parent), planted))
    )
    toolchains = _to_open(in_home, folders.too_wide)
    on_path = _to_open(installations_on_path(user_home, env), folders.too_wide)
    needed = toolchains | on_path | _to_open(toolchain_paths(checkouts, user_home, env), folders.too_wide)
    programs = [path for path in home.other_programs() if path in needed and not inside_any(path, checkouts)]
    # A link shows nothing by itself, and may lead to a path that the settings open.
    needed |= {link for path in (user_home, *home.links()) for link in links_on_the_way(path)}
    private = _elsewhere(checkouts, real(user_home))
    if _is_system(real(user_home)):
        needed.add(real(user_home))
    else:
        private += _in_home(real(user_home), needed)
    for path in sorted({*private, *needed}):
        if not inside_any(path, checkouts) and folders.hides(path) == (path in needed):
            if path in needed:
                folders = replace(folders, opened=(*folders.opened, path))
            else:
                folders = replace(folders, closed=(*folders.closed, path))
    others = [path for path in folders.opened if path not in toolchains]
    apart = (path for path in on_path - toolchains if _is_apart(path, folders, checkouts))
    searched, with_logins = find_programs(programs, apart, others)
    virtualenvs = sorted(filter(is_own_virtualenv, {*on_path, *programs}))
    searched += tuple(path for path in virtualenvs if not inside_any(path, [*checkouts, *searched]))
    # Unlike the other parts of an installation, `share` holds data, and may be private by choice.
    needed -= {*with_logins, *(program / "share" for program in programs)}
    return replace(
        folders,
        programs=searched,
        with_logins=with_logins,
        needed=tuple(sorted(path for path in needed if inside_any(path, with_logins))),
        dependencies=tuple(path for path in others if has_any(path, MANIFESTS)),
    )


def _is_apart(path: Path, folders: PrivateFolders, checkouts: Sequence[Path]) -> bool:
    """Whether it is a folder among the user's other files, and part of no toolchain."""
    if kind(path) != stat.S_IFDIR or inside_any(path, checkouts) or not inside_any(path, folders.closed):
        return False
    above = (up for up in path.parents if inside_any(up, folders.opened))
    return not any(belongs_to_toolchain(up) or is_runtime(up) for up in above)


def _too_wide(checkouts: Sequence[Path], user_home: UserHome) -> frozenset[Path]:
    home = real(user_home.path)
    # Julia, for one, keeps the packages that are being worked on in its own dot-folder.
    above = (
        up
        for each in checkouts
        for up in each.parents
        if not (up.name[:1] == "." and belongs_to_toolchain(up))
    )
    shared = real_paths([*user_home.shared, home / ".local"])
    return frozenset({home, *home.parents, *(home / name for name in _DOCUMENTS), *shared, *above})


def _to_open(wanted: Iterable[Path], too_wide: frozenset[Path]) -> set[Path]:
    found = list(filter(kind, set(wanted)))
    # A socket with a rule of its own counts as opened by the user.
    targets = {path for path in map(real, found) if kind(path) != stat.S_IFSOCK}
    return (targets - too_wide) | {link for path in found for link in links_on_the_way(path)}


def _in_home(home: Path, needed: set[Path]) -> list[Path]:
    """The home, the folders elsewhere that it links to, and the private parts of macOS's Library."""
    links = [each for each in entries(home) if each.is_symlink()]
    # A dotfile may share a toolchain's file, as `.fdignore` does with git's.
    found = [real(each) for each in links if not (each.name[0] == "." and inside_any(real(each), needed))]
    found += real_paths(home / "Library" / name for name in _DOCUMENTS_IN_LIBRARY)
    found += filter(Path.is_dir, entries(home / "Library/Preferences"))
    return [home, *(path for path in found if kind(path) and not (_is_system(path) or inside(home, path)))]


def _elsewhere(checkouts: Sequence[Path], home: Path) -> list[Path]:
    volumes = [path for path in real_paths(map(Path, _HOMES_AND_VOLUMES)) if path != home and entries(path)]
    return [*volumes, *(path for checkout in checkouts for path in _around(checkout, home))]


def _around(checkout: Path, home: Path) -> Iterator[Path]:
    """The user's outermost folder above the checkout, and other repositories in the folders above that."""
    for parent in reversed(checkout.parents):
        in_dot_folder = inside(parent, home) and str(parent.relative_to(home)).startswith(".")
        if parent == home or (inside(home, parent) and inside(checkout, home)):
            continue
        if not (_is_system(parent) or in_dot_folder):
            yield parent
            return
        # The sandbox has a /tmp of its own, and the checkout may be a worktree in Blitz's hidden home.
        if parent != Path("/tmp"):
            repositories = (each for each in entries(parent) if kind(each / ".git") and not each.is_symlink())
            yield from (each for each in repositories if not (inside(checkout, each) or inside(home, each)))


def _is_system(folder: Path) -> bool:
    return str(folder) in _SYSTEM_FOLDERS.split() or inside_any(folder, map(Path, _SYSTEM_TREES.split()))
