"""A checkout's files as a git tree, taken without touching its index."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from blitz.text import sendable
from blitzd.fs import paths
from blitzd.process.git import Git, join_paths, split_paths

_LEFTOVERS = "check-leftovers"
"""A file in git's record of a worktree: path -> ctime, as JSON, of each file that a check left."""
_SUBMODULE_MODE = "160000"
_COUNTED = re.compile(r"(\d+|-)\t(\d+|-)\t(?:\0[^\0]+\0)?([^\0]+)\0")
# With more paths a command line may be too long, and they cover nearly all that has changed anyway.
_MAX_PATHS = 2000


def check_leftovers(git: Git) -> set[str]:
    """The untracked files that a check left, such as its report, and that nobody has edited. This blocks."""
    try:
        noted: dict[str, int] = json.loads((git.folder / _LEFTOVERS).read_bytes())
    except (OSError, ValueError):
        return set()
    return {path for path, ctime in _ctimes(git.tree, noted).items() if ctime == noted[path]}


def note_leftovers(git: Git, names: Iterable[str]) -> None:
    """Keep the files that a check made out of the work, until somebody edits or stages them. This blocks."""
    paths.write(
        git.folder / _LEFTOVERS, json.dumps(_ctimes(git.tree, [*check_leftovers(git), *names])).encode()
    )


def _ctimes(tree: Path, paths: Iterable[str]) -> dict[str, int]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = (tree / path).lstat().st_ctime_ns
    return found


@dataclass(frozen=True)
class Changes:
    files: list[str]
    added: int
    removed: int


async def snapshot(git: Git, ignored: Sequence[str] = ()) -> str:
    """The id of a tree with the checkout's files. `ignored`: files to include although git ignores them."""
    with tempfile.TemporaryDirectory(prefix="blitz-index-") as folder:
        index = Path(folder, "index")
        await asyncio.to_thread(_copy_index, git.index, index)
        git = git.with_env(GIT_INDEX_FILE=str(index))
        if forced := await forced_dependencies(git):
            await git.raw("update-index", "--force-remove", "-z", "--stdin", input=join_paths(forced))
        # `git add` would run git in each nested repository, under a config that an agent wrote.
        paths = [path for path in await _unrecorded(git, "--modified") if not path.endswith("/")]
        if left := await asyncio.to_thread(check_leftovers, git):
            left.difference_update(await git.paths("ls-files"))
            paths = [path for path in paths if path not in left]
        paths += ignored
        if paths:
            # Git refuses to look at a path whose folder has become a link, even to remove it.
            if gone := await asyncio.to_thread(_gone, git.tree, paths):
                await git.raw("update-index", "--force-remove", "-z", "--stdin", input=join_paths(gone))
            present = join_paths(path for path in paths if path not in gone)
            await git.raw("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=present)
        return await git.text("write-tree")


async def nested_work(git: Git, base: str) -> list[str]:
    """Repositories inside the checkout that hold work which no commit of the outer one can carry."""
    nested = [path[:-1] for path in await _unrecorded(git) if path.endswith("/")]
    return [path for path in (*nested, *await submodules_of(git)) if await _has_own_work(git, path, base)]


async def submodules_of(git: Git) -> dict[str, str]:
    """Submodule path -> commit."""
    entries = (entry.partition("\t") for entry in await git.paths("ls-files", "--stage"))
    return {path: about.split()[1] for about, _, path in entries if about.startswith(_SUBMODULE_MODE)}


async def changes_between(git: Git, old: str, new: str) -> Changes:
    """A file that was renamed counts once, by its new name."""
    rows = _COUNTED.findall(await git.raw("diff-tree", "-z", "-r", "--numstat", "-M", old, new))
    # A binary file's counts are dashes.
    added, removed = (sum(int(row[side]) for row in rows if row[side] != "-") for side in (0, 1))
    return Changes([sendable(row[2]) for row in rows], added, removed)


async def _unrecorded(git: Git, *options: str) -> list[str]:
    own = [f"--exclude-from={git.own_excludes}"] if git.own_excludes.exists() else []
    return await git.paths("ls-files", "--others", "--exclude-standard", *own, *options)


async def forced_dependencies(git: Git) -> list[str]:
    """Installed packages, or links to them, that the agent has added with `--force`."""
    if not git.own_excludes.exists():
        return []
    forced = await git.paths("ls-files", "--ignored", "--cached", f"--exclude-from={git.own_excludes}")
    if not forced:
        return []
    users = await git.run("ls-tree", "-z", "-r", "--name-only", "main-worktree/HEAD")
    return sorted(set(forced).difference(split_paths(users.out)))


async def git_inside(outer: Git, path: str) -> Git | None:
    """A `Git` for a submodule or a nested repository. It runs no scripts: an agent may have set them."""
    tree = outer.tree / path
    folder = await outer.maybe("rev-parse", "--resolve-git-dir", str(tree / ".git"))
    if not folder:
        return None
    git = await replace(outer, common=Path(folder)).at(tree, Path(folder)).without_scripts(keep_known=False)
    # To fetch a missing object, git would run the commands that this repository's config names.
    return git.with_env(GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="")


async def _has_own_work(outer: Git, path: str, base: str) -> bool:
    if not (git := await git_inside(outer, path)):
        return False
    published = ["--remotes", "--tags"]
    # The commit that a submodule is pinned to may have been fetched by its id, and be on no branch here.
    pinned = await outer.maybe("rev-parse", "-q", "--verify", f"{base}:{path}")
    if pinned and await git.commit_of(pinned):
        published.append(pinned)
    return bool(
        await _unrecorded(git, "--modified")
        or not await git.commit_of("HEAD")
        or await git.paths("diff-index", "--cached", "--name-only", "HEAD")
        or await git.text("rev-list", "-1", "HEAD", "--not", *published)
    )


def _copy_index(index: Path, copy: Path) -> None:
    # Keep the mtime: git uses it to find the index entries whose own times can't be trusted.
    with suppress(FileNotFoundError):
        shutil.copy2(index, copy)


def _gone(tree: Path, paths: list[str]) -> set[str]:
    tree = tree.resolve()
    return {path for path in paths if _is_gone(tree / path)}


def _is_gone(file: Path) -> bool:
    """Deleted, or replaced by a plain folder, or now behind a link."""
    if not os.path.lexists(file) or os.path.realpath(file.parent) != str(file.parent):
        return True
    return file.is_dir() and not file.is_symlink() and not (file / ".git").exists()


async def uncommitted_diff(git: Git, only: Sequence[str] = ()) -> str:
    git = await git.with_env(GIT_LITERAL_PATHSPECS="1").without_scripts()
    head = await git.commit_of("HEAD") or await git.text("mktree")
    paths = only if len(only) <= _MAX_PATHS else ()
    return sendable(
        await git.raw("diff-tree", "-r", "-M", "--patch", head, await snapshot(git), "--", *paths)
    )
