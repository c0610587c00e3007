"""The user's other projects and documents, which commands can't read. It blocks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitzd.system.paths import inside, inside_any, kind, links_on_the_way, real, real_paths
from blitzd.system.sandbox.toolchains import entries, toolchain_paths

_HOMES_AND_VOLUMES = ("/home", "/Users", "/root", "/mnt", "/media", "/Volumes")
_DOCUMENTS_IN_LIBRARY = ("Mobile Documents", "CloudStorage", "Containers", "Group Containers")
_DOCUMENTS = ("Desktop", "Documents", "Downloads")
# Programs are installed anywhere in these.
_SYSTEM_TREES = """
    /usr /opt /etc /bin /sbin /lib /lib64 /nix /gnu /snap /run /dev /proc /sys /System /Library /Applications
    /private/etc /private/var/folders
"""
_SYSTEM_FOLDERS = "/ /tmp /var /var/lib /var/tmp /private /private/tmp /private/var /private/var/tmp"
# Each is a mount. With more, it may take fewer to close the whole home and open its dotfiles.
_MAX_HOME_ENTRIES = 32


@dataclass(frozen=True)
class PrivateFolders:
    """Real paths. Where they nest, the deepest decides."""

    closed: Sequence[Path] = ()
    opened: Sequence[Path] = ()
    """Toolchains inside what is closed, and the links that lead to them."""

    def hides(self, path: Path) -> bool:
        nearest = next((up for up in (path, *path.parents) if up in self.closed or up in self.opened), None)
        return nearest in self.closed


def find_private(checkouts: Sequence[Path], user_home: Path, env: Mapping[str, str]) -> PrivateFolders:
    """`checkouts` are the workspace and, for a worktree, the user's own."""
    home = real(user_home)
    in_home, dotfiles = _in_home(home)
    elsewhere = [path for path in real_paths(map(Path, _HOMES_AND_VOLUMES)) if path != home and entries(path)]
    elsewhere += [path for checkout in checkouts for path in _around(checkout, home)]
    # A variable or a link may name the folder that all projects are in.
    too_wide = {home, *home.parents, *(home / name for name in _DOCUMENTS)}
    too_wide |= {parent for checkout in checkouts for parent in checkout.parents}
    wanted = [each for each in {*toolchain_paths(checkouts, user_home, env), *dotfiles} if kind(each)]
    needed = {real(path) for path in wanted} - too_wide
    needed |= {link for path in (user_home, *wanted) for link in links_on_the_way(path)}
    if home not in in_home:
        needed.add(home)
    closed: list[Path] = []
    opened: list[Path] = []
    folders = PrivateFolders(closed, opened)
    for path in sorted({*in_home, *elsewhere, *needed}):
        if not inside_any(path, checkouts) and folders.hides(path) == (path in needed):
            (opened if path in needed else closed).append(path)
    return folders


def _in_home(home: Path) -> tuple[list[Path], list[Path]]:
    """What to close, and what to open in it."""
    if _is_system(home):
        return [], []
    found = entries(home)
    dotfiles = [each for each in found if each.name.startswith(".")]
    documents = [each for each in found if not each.name.startswith(".")]
    closed = [home / "Library" / name for name in _DOCUMENTS_IN_LIBRARY]
    is_crowded = len(documents) > max(len(dotfiles), _MAX_HOME_ENTRIES)
    closed += filter(os.path.islink, documents) if is_crowded else documents
    closed = [
        path for path in real_paths(closed) if kind(path) and not (_is_system(path) or inside(home, path))
    ]
    return ([home, *closed], dotfiles) if is_crowded else (closed, [])


def _around(checkout: Path, home: Path) -> Iterator[Path]:
    """The outermost folder above it that is the user's; and in those that are not, the other repositories."""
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
