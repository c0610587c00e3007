"""Fast-forwarding the user's checkout, and mending it after git died in the middle of that.

Git deletes files, writes the others in the order of their names, then writes the index, and moves the
branch last. If the index was written the merge is finished, and otherwise it is taken back. Each step can
be done twice.
"""

import asyncio
import errno
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import psutil
from pydantic import BaseModel

from blitz.errors import ConflictError
from blitzd.fs import paths
from blitzd.fs.paths import kind, real
from blitzd.process.git import Git, join_paths, split_paths
from blitzd.worktrees import folders

_DRAFTS = "blitz-restoring"
"""A folder in the checkout's git directory."""
_NO_FILE = ("000000", "160000")
"""The modes of a path that is absent, and of a submodule."""
# The times of files and of processes come from coarser clocks than Python's.
_CLOCK_SLACK_SECONDS = 2


class PreMergeState(BaseModel):
    """The user's checkout as it was when git began the fast-forward."""

    time: float = 0
    edited: list[str] = []
    """The merge's paths that the user had changed, made or deleted."""


class _Change(NamedTuple):
    path: str
    old: str
    """The mode and the blob, as an index takes them. Empty if there is no such file."""
    new: str


@dataclass(frozen=True)
class FastForward:
    git: Git
    branch: str
    old: str
    new: str

    async def run(self, before: PreMergeState, action: str) -> None:
        """All or nothing. `action` is for the reflog. Raises ConflictError."""
        git = self.git.with_env(LC_ALL="C", GIT_REFLOG_ACTION=action)
        # With one worker, at most one file can be left half written.
        git = replace(git, settings=(*git.settings, "checkout.workers=1"))
        safely = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-squash")
        moved = await git.run("merge", "--quiet", *safely, self.new)
        if moved.code and (in_the_way := re.findall(r"^\t(.+)", moved.err, re.MULTILINE)):
            raise ConflictError(
                f"nothing was merged: it would overwrite your own {', '.join(in_the_way[:20])}. "
                "Commit those or move them aside, then merge again."
            )
        if is_killed := moved.code < 0:
            await asyncio.to_thread(self.clear_locks, before)
        if moved.code and not await self.finish_or_take_back(before):
            why = "it was killed" if is_killed else moved.complaint
            raise ConflictError(
                f"git could not merge ({why}), so nothing changed. Mend that, then merge again."
            )

    async def edited_paths(self) -> list[str]:
        changes = await self._changes()
        modified = set(await self.git.paths("ls-files", "--modified", "--deleted"))

        def is_edited(change: _Change) -> bool:
            if change.old:
                return change.path in modified
            return kind(self.git.tree / change.path) in (stat.S_IFREG, stat.S_IFLNK)

        return await asyncio.to_thread(lambda: [change.path for change in changes if is_edited(change)])

    def clear_locks(self, before: PreMergeState) -> None:
        """Delete a killed git's locks, but none that a git of the user's may hold by now. This blocks."""
        git = self.git
        own = ("index", "HEAD", "ORIG_HEAD", "AUTO_MERGE", "reftable/tables.list")
        shared = (f"refs/heads/{self.branch}", "packed-refs", "reftable/tables.list")
        for path in (*(git.folder / name for name in own), *(git.common / name for name in shared)):
            with suppress(FileNotFoundError, NotADirectoryError):
                lock = Path(f"{path}.lock")
                since, written = before.time - _CLOCK_SLACK_SECONDS, lock.stat().st_mtime
                if written >= since and not _has_live_git(git.tree, since, written + _CLOCK_SLACK_SECONDS):
                    lock.unlink()

    async def finish_or_take_back(self, before: PreMergeState) -> bool:
        """Returns whether the branch has the new commit."""
        git, ref = self.git, f"refs/heads/{self.branch}"
        if await git.is_ancestor(self.new, ref):
            return True
        if await git.maybe("symbolic-ref", "-q", "HEAD") == ref and await git.commit_of(ref) == self.old:
            behind = await git.paths("diff-index", "--cached", "--name-only", self.new)
            changed = await git.paths("diff-tree", "-r", "--name-only", self.old, self.new)
            if set(changed).isdisjoint(behind):
                await git.raw("update-ref", "-m", "merge", ref, self.new, self.old)
                return True
        await self.take_back(before)
        return False

    async def take_back(self, before: PreMergeState) -> None:
        git, changes = self.git, await self._changes()
        # What the user has staged or committed is theirs, and a sparse checkout has no file for the rest.
        theirs = {*before.edited, *await git.paths("diff-index", "--cached", "--name-only", self.old)}
        theirs |= {entry[2:] for entry in await git.paths("ls-files", "-t") if entry.startswith("S ")}
        drafts = git.folder / _DRAFTS
        await asyncio.to_thread(folders.delete, drafts)
        drafts.mkdir()
        try:
            rollback = await _Rollback.of(git, [each for each in changes if each.path not in theirs], drafts)
            await rollback.run(self.new)
        finally:
            await asyncio.to_thread(folders.delete, drafts)

    async def _changes(self) -> list[_Change]:
        changes = []
        for path, each in (await self.git.changes(self.old, self.new)).items():
            sides = ((each.old_mode, each.old_blob), (each.new_mode, each.new_blob))
            changes.append(
                _Change(path, *("" if mode in _NO_FILE else f"{mode} {blob}" for mode, blob in sides))
            )
        return changes


@dataclass(frozen=True)
class _Rollback:
    """Takes back a partial checkout. Only files that hold what git wrote are touched, so later edits stay."""

    git: Git
    """Has an index of its own, which holds the old side of each change."""
    changes: Sequence[_Change]
    drafts: Path
    unwritten: Collection[str]
    written: Collection[str]

    @classmethod
    async def of(cls, git: Git, changes: Sequence[_Change], drafts: Path) -> Self:
        old, new = (git.with_env(GIT_INDEX_FILE=str(drafts / name)) for name in ("old", "new"))
        unwritten = await _matching(old, {each.path: each.old for each in changes if each.old})
        written = await _matching(new, {each.path: each.new for each in changes if each.new})
        return cls(old, changes, drafts, unwritten, written - unwritten)

    async def run(self, commit: str) -> None:
        tree = self.git.tree
        # Torn files come first, since they are recognised by their position among the written files.
        await self._restore(await self._torn(commit))
        await self._restore([each for each in self.changes if each.path in self.written])
        await asyncio.to_thread(
            _remove_empty_folders, tree, [each.path for each in self.changes if not each.old]
        )
        await self._restore([each for each in self.changes if not each.new and not kind(tree / each.path)])

    async def _torn(self, commit: str) -> list[_Change]:
        """The files that git died on. It unlinks a file and then writes it, so they are missing or short."""
        writes = [each for each in self.changes if each.new]
        start = max((n + 1 for n, each in enumerate(writes) if each.path in self.written), default=0)
        torn = []
        for each in writes[start:]:
            if each.path in self.unwritten:
                break
            if await self._is_torn(each, commit):
                torn.append(each)
                break
        # A filter such as Git LFS may put its files off until the end.
        others = {
            each.path: each
            for each in writes
            if each.path not in self.written and each.path not in self.unwritten
        }
        said = await self.git.raw("check-attr", "-z", "--stdin", "filter", input=join_paths(others))
        fields = said.split("\0")
        for path, value in zip(fields[::3], fields[2::3], strict=False):
            if (
                value != "unspecified"
                and others[path] not in torn
                and await self._is_torn(others[path], commit)
            ):
                torn.append(others[path])
        return torn

    async def _is_torn(self, change: _Change, commit: str) -> bool:
        file = self.git.tree / change.path
        if kind(file) != stat.S_IFREG:
            return bool(change.old) and not kind(file)
        whole = os.fsencode(await self.git.raw("cat-file", "--filters", f"{commit}:{change.path}"))
        return file.stat().st_size < len(whole) and whole.startswith(await asyncio.to_thread(file.read_bytes))

    async def _restore(self, changes: Sequence[_Change]) -> None:
        """By renaming, so that another kill leaves no file half written."""
        files = self.drafts / "files"
        wanted = join_paths(each.path for each in changes if each.old)
        await self.git.raw("checkout-index", "--force", f"--prefix={files}/", "-z", "--stdin", input=wanted)
        await asyncio.to_thread(_put_back, changes, files, real(self.git.tree))


async def _matching(git: Git, entries: dict[str, str]) -> set[str]:
    """The paths whose files match their index entries, after any filter."""
    listed = join_paths(f"{entry}\t{path}" for path, entry in entries.items())
    await git.raw("update-index", "-z", "--index-info", input=listed)
    await git.run("update-index", "-q", "--refresh")
    return set(entries).difference(split_paths(await git.raw("diff-files", "-z", "--name-only")))


def _put_back(changes: Iterable[_Change], drafts: Path, tree: Path) -> None:
    for change in changes:
        file = tree / change.path
        if not change.old:
            paths.remove(file)
        elif real(file.parent) == file.parent:
            # The user may have put a file where its folder was.
            with suppress(FileExistsError, NotADirectoryError):
                file.parent.mkdir(parents=True, exist_ok=True)
                _replace(drafts / change.path, file)


def _replace(draft: Path, file: Path) -> None:
    try:
        draft.replace(file)
    except OSError as error:
        # A linked worktree may be on another disk than its git directory.
        if error.errno != errno.EXDEV:
            raise
        file.unlink(missing_ok=True)
        shutil.copy2(draft, file, follow_symlinks=False)


def _remove_empty_folders(tree: Path, paths: Iterable[str]) -> None:
    for folder in sorted({parent for path in paths for parent in Path(path).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (tree / folder).rmdir()


def _has_live_git(tree: Path, earliest: float, latest: float) -> bool:
    """Whether a git process that started between the two times is running in this checkout."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, SystemError):
            is_candidate = process.name() == "git" and earliest <= process.create_time() <= latest
            if is_candidate and Path(process.cwd()).is_relative_to(real(tree)):
                return True
    return False
