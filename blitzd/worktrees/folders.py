"""A worktree's two folders: its files, and git's record of it. Most of this blocks."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from blitz.paths import Home
from blitzd.fs import paths
from blitzd.fs.paths import real, small_text


def folder_of(home: Home, common: Path) -> Path:
    """Where a repository's worktrees go. All its checkouts share it, as they share its branches."""
    main = common.parent if common.name == ".git" else common
    return home.root / "worktrees" / home.workspace(main).name


def record_of(common: Path, tree: Path) -> Path | None:
    """Git's record of a worktree. Found from the repository's side, since an agent can write the tree."""
    for pointer in common.glob("worktrees/*/gitdir"):
        if real((pointer.parent / small_text(pointer).strip()).parent) == real(tree):
            return pointer.parent
    return None


def git_draft_of(tree: Path) -> Path:
    """Where a worktree's own git directory is put together."""
    return tree.with_name(f"_git-{tree.name}")


def clear_leftovers(common: Path, tree: Path, refs: Iterable[str]) -> None:
    """Delete what a killed git leaves of a worktree: locks, and a record that points nowhere."""
    record = record_of(common, tree)
    locks = [common / f"{ref}.lock" for ref in refs]
    if record:
        locks += [*record.glob("*.lock"), record / "reftable/tables.list.lock"]
    paths.remove(tree / ".git/index.lock")
    for lock in locks:
        # Where refs are kept in a reftable, `refs/heads` is a file.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()
    for other in common.glob("worktrees/*"):
        if re.fullmatch(rf"{re.escape(tree.name)}\d*", other.name) and not small_text(other / "gitdir"):
            delete(other)


def delete_at_once(tree: Path) -> None:
    """Rename a folder and then delete it, so that a half-deleted one is never taken for an agent's work."""
    doomed = tree.with_name(f"_deleting-{tree.name}")
    delete(doomed)
    with contextlib.suppress(FileNotFoundError):
        tree.rename(doomed)
    delete(doomed)


def delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Some tools, such as Go's, make their folders read-only.
        _unlock(folder)
        for parent, names, _ in os.walk(folder):
            for name in names:
                _unlock(Path(parent, name))
        shutil.rmtree(folder)


def copy_files(paths: Iterable[str], source: Path, tree: Path) -> None:
    for path in paths:
        original, copy = source / path, tree / path
        if os.path.lexists(copy) or not real(copy.parent).is_relative_to(real(tree)):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_symlink() and not real(original).is_relative_to(source):
            copy.symlink_to(real(original))
        elif original.is_symlink() or original.is_file():
            shutil.copy2(original, copy, follow_symlinks=False)


def _unlock(folder: Path) -> None:
    if not folder.is_symlink():
        with contextlib.suppress(OSError):
            folder.chmod(stat.S_IRWXU)
